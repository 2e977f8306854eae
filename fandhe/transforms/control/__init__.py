"""Branches and loops: the public functions, the primitives under them, and what their rules share."""
