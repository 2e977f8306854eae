"""Functions beyond the standard, under NumPy's or PyTorch's names."""

__all__: list[str] = []
