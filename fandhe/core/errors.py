"""Errors. Each also derives from the built-in that NumPy code would expect to catch."""

import numpy as np


class FandheError(Exception):
    """The base of fandhe's own errors."""


class ShapeError(FandheError, ValueError):
    """Shapes do not fit the operation, or each other."""


class AxisError(ShapeError, np.exceptions.AxisError):
    """An axis is out of range or repeated."""


class NonScalarError(ShapeError, TypeError):
    """A single number was needed."""


class DTypeError(FandheError, TypeError):
    """A value has a type or dtype that the operation does not take."""


class TreeError(FandheError, ValueError):
    """Two pytrees differ in structure."""


class TreeDepthError(TreeError, RecursionError):
    """A pytree is nested too deeply to walk, or contains itself."""


class RuleRecursionError(FandheError, RecursionError):
    """A custom derivative rule calls itself without end."""


class ArgumentError(FandheError, ValueError):
    """An option has a value that makes no sense."""


class AliasingError(FandheError, ValueError):
    """A write cannot reach every array that it would reach in NumPy."""


class TracerConversionError(FandheError, TypeError):
    """A traced value was asked for a plain number or buffer, which would lose what is traced."""


class TracerBoolError(TracerConversionError):
    """Python control flow depends on a compiled or batched value."""


class EscapedTracerError(FandheError, RuntimeError):
    """A traced value was used after its transform had returned."""


class UnsupportedError(FandheError, NotImplementedError, TypeError):
    """fandhe has no such operation, option or rule."""


class CompileError(FandheError, RuntimeError):
    """A compiler refused generated code."""


class DeviceError(FandheError, RuntimeError):
    """A device is missing or has failed, or arrays are on two devices."""


class StepLimitError(FandheError, RuntimeError):
    """A loop was still running after `max_steps`."""


class NaNError(FandheError, FloatingPointError):
    """Under `debug_nans`, an operation made a NaN."""


class FileFormatError(FandheError, ValueError):
    """A file is damaged, or is not in a format that fandhe reads."""
