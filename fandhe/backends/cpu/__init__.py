"""The CPU back end. Importing it gives the primitives their native kernels."""

from fandhe.backends.cpu import eager as eager
