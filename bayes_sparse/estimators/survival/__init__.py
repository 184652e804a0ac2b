"""Times to an event, by Cox's model with a sparse prior."""
