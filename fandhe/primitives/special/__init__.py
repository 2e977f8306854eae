"""Special functions, as elementwise primitives."""
