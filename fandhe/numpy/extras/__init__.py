"""Functions beyond the standard, under NumPy's or PyTorch's names."""

from fandhe.numpy.extras.padding import pad

__all__ = ["pad"]
