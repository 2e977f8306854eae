"""The parts of `numpy.lib` that compute with arrays."""

from fandhe.numpy.lib import scimath, stride_tricks

__all__ = ["scimath", "stride_tricks"]
