"""Turns each `reverse_loop` into a forward loop that pushes on a stack, and a backward loop that pops."""
