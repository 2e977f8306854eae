"""Every primitive, one module for each family. They work on values, not on `Array` handles."""

from fandhe.primitives import tracer_operators as tracer_operators
