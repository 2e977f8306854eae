"""The exception classes. Each also derives from the built-in one that NumPy code would expect to catch."""

import numpy as np


class FandheError(Exception):
    """The base of fandhe's own errors."""


class ShapeError(FandheError, ValueError):
    """Shapes do not fit the operation, or each other."""


class AxisError(ShapeError, np.exceptions.AxisError):
    """An axis is out of range or repeated."""


class NonScalarError(ShapeError, TypeError):
    """An array was given where a scalar is required."""


class DTypeError(FandheError, TypeError):
    """A value has a type or dtype that the operation does not take."""


class NotNumericError(DTypeError):
    """An operand holds something other than numbers, such as text or dates."""


class TreeError(FandheError, ValueError):
    """Two pytrees differ in structure."""


class TreeDepthError(TreeError, RecursionError):
    """A pytree is nested too deeply to walk, or contains itself."""


class RuleRecursionError(FandheError, RecursionError):
    """A custom derivative rule calls itself without end."""


class ArgumentError(FandheError, ValueError):
    """An option has an invalid value."""


class AliasingError(FandheError, ValueError):
    """An assignment would change other arrays in NumPy, and fandhe cannot do the same."""


class DonatedArrayError(FandheError, RuntimeError):
    """An array was used after it had been donated to a compiled function."""


class TracerConversionError(FandheError, TypeError):
    """A traced value was converted to a Python number or a NumPy array, which the transform cannot follow."""


class TracerBoolError(TracerConversionError):
    """Python control flow depends on a compiled or batched value."""


class TracerStoreError(TracerConversionError, ValueError):
    """A refused conversion that NumPy would report as `ValueError`, as in a store to one of its arrays."""


class EscapedTracerError(FandheError, RuntimeError):
    """A traced value was used after its transform had returned."""


class UnsupportedError(FandheError, NotImplementedError, TypeError):
    """fandhe has no such operation, option or rule."""


class CompileError(FandheError, RuntimeError):
    """The C or GPU compiler is missing, or failed on generated code."""


class DeviceError(FandheError, RuntimeError):
    """A device is missing or has failed, or arrays are on two devices."""


class StepLimitError(FandheError, RuntimeError):
    """A loop was still running after `max_steps`."""


class ConvergenceError(FandheError, RuntimeError):
    """A solver did not converge, so its result has no derivative."""


class NaNError(FandheError, FloatingPointError):
    """Under `debug_nans`, an operation made a NaN."""


class FileFormatError(FandheError, ValueError):
    """A file is damaged, or is not in a format that fandhe reads."""


class TooDenseError(FandheError, MemoryError, ValueError):
    """A sparse derivative has too many entries to hold."""


# JAX's names, for `except` clauses.
ConcretizationTypeError = TracerArrayConversionError = TracerIntegerConversionError = TracerConversionError
TracerBoolConversionError = TracerBoolError
UnexpectedTracerError = EscapedTracerError
