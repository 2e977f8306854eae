"""The public transforms: pytrees, options and messages, round the interpreters and control primitives."""

from fandhe.backends import control_kernels as control_kernels
