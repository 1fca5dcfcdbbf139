"""A kernel and its schedule to object code."""
