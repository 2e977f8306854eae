"""Rewrites of a loop, as it is recorded, that keep its steps from copying arrays which they hardly touch."""
