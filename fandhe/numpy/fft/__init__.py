"""Fourier transforms: the Array API's extension with NumPy's signatures, and `stft` and `istft`."""

# ruff: noqa: F403

import numpy as _numpy

from fandhe.core import namespaces as _namespaces
from fandhe.numpy import memory_order as _memory_order
from fandhe.numpy.fft.short_time import *
from fandhe.numpy.fft.transforms import *
from fandhe.numpy.indexing.assignment import with_out as _with_out

_namespaces.export_names(__name__)
_namespaces.export_operations(__name__)
_memory_order.follow_numpy_order(globals(), _numpy.fft, globals().keys() & _numpy.fft.__all__)
_namespaces.export_operations(
    __name__,
    lambda function: _with_out(function) if function.__name__.rstrip("2n").endswith("fft") else function,
)
