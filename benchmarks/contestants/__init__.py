"""Each contestant is a function of a problem and a path, which sets up and returns its run.

Only the run is timed. Libraries are imported in the set-up, so that a contestant's process holds
no other's.
"""
