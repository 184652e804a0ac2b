"""The compiled moves. They allocate nothing, and work on the records of `records`."""
