"""NumPy's other name for `lib.scimath`: functions that turn complex outside their real domain."""

from fandhe.numpy.lib.scimath import arccos, arcsin, arctanh, log, log2, log10, logn, power, sqrt

__all__ = ["arccos", "arcsin", "arctanh", "log", "log2", "log10", "logn", "power", "sqrt"]
