"""Joining, splitting, repeating and padding arrays."""
