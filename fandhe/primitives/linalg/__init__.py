"""Norms, factorisations and functions of matrices. The last two axes are the matrix, the rest a batch."""
