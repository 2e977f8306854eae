"""Passes over a program in the loop IR. Each changes the program in place, and returns it."""
