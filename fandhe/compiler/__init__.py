"""Compiles a tape to a program of loops, for any device. `pipeline.compile_tape` is the entry point."""
