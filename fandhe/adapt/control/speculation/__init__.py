"""Attempts at a body, and the variables, arrays and aliases that they change."""
