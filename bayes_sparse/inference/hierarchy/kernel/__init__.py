"""The compiled moves. They allocate nothing, and work on one `State`."""
