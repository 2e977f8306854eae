"""Elementwise functions, reductions and matrix products."""
