"""The public transforms. They flatten pytrees, check options, and call `interpreters` and `control`."""

from fandhe.backends import control_kernels as control_kernels
