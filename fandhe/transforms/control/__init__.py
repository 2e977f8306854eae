"""The public branches and loops. Their primitives are in `fandhe.control`."""
