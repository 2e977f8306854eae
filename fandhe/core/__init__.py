"""Arrays, primitives, traces and tapes. Imports nothing else of fandhe."""
