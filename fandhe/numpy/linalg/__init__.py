"""Linear algebra."""

from fandhe.numpy.linalg.vectors import cross, vector_norm

__all__ = ["cross", "vector_norm"]
