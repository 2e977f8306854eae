"""Types, literals and elementwise primitives, in the syntax that C and C++ share."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.dtypes import DType
from fandhe.primitives.arithmetic import maximum, minimum, square, subtract
from fandhe.primitives.elementwise import Elementwise, add, multiply, negative

_OVERFLOWING = (add, multiply, negative, subtract, square)


def indent(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *indent(lines), "}"]


def listed(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def wrapping_type(dtype: DType) -> str:
    """The type in which integers wrap, as in NumPy. The flag -fwrapv would keep loops from vectorising."""
    return "uint64_t" if dtype.itemsize == 8 else "uint32_t"


@functools.cache
def _real_type(dtype: DType) -> str:
    if dtypes.is_half(dtype):
        return "uint16_t"  # Half precision is stored as its bits, and converted to compute.
    return {"bool": "uint8_t", "float32": "float", "float64": "double"}.get(dtype.name, f"{dtype.name}_t")


class Dialect(abc.ABC):
    """One target's spelling of scalars."""

    boolean_type: str

    @abc.abstractmethod
    def complex_type(self, dtype: DType) -> str: ...

    @abc.abstractmethod
    def complex_literal(self, real: str, imag: str, dtype: DType) -> str: ...

    def assign(self, place: str, value: str, dtype: DType) -> str:
        return f"{place} = {value};"

    @abc.abstractmethod
    def complex_part(self, z: str, part: str) -> str:
        """The part called `real` or `imag`."""

    @abc.abstractmethod
    def non_finite(self, dtype: DType, *, nan: bool) -> str:
        """NaN or positive infinity."""

    @abc.abstractmethod
    def convert(self, x: str, source: DType, target: DType) -> str:
        """The value for a variable of `target`, given a variable or literal of `source`."""

    def storage_type(self, dtype: DType) -> str:
        """The type of an element in memory."""
        return self.complex_type(dtype) if dtype.kind == "c" else _real_type(dtype)

    def variable_type(self, dtype: DType) -> str:
        """The type of an element in a register."""
        return self.boolean_type if dtype.kind == "b" else self.storage_type(dtype)

    def literal(self, number: Any, dtype: DType) -> str:
        if dtypes.is_half(dtype):
            return f"(uint16_t){np.asarray(number, dtype).view(np.uint16)}"
        if dtype.kind == "c":
            real, imag = (self.literal(part, dtypes.real_dtype(dtype)) for part in (number.real, number.imag))
            return self.complex_literal(real, imag, dtype)
        if dtype.kind != "f":
            digits = int(number) if -(2**62) <= int(number) < 2**63 else f"{int(number) % 2**64}u"
            return f"({self.variable_type(dtype)}){digits}"
        size = abs(float(number))
        if math.isfinite(size):
            # The shortest decimal that reads back as the same double, and so as the same float.
            text = f"{size!r}{'f' * (dtype.itemsize == 4)}"
        else:
            text = self.non_finite(dtype, nan=math.isnan(size))
        return f"(-{text})" if math.copysign(1, number) < 0 else text

    def identity(self, combine: Elementwise, dtype: DType) -> str:
        """The value that a reduction starts from."""
        if combine not in (maximum, minimum):
            ufunc: Any = combine.reference
            return self.literal(ufunc.identity, dtype)
        if dtype.kind in "iu":
            ends: tuple[float, float] = np.iinfo(dtype).min, np.iinfo(dtype).max
        else:
            ends = (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)
        return self.literal(ends[combine is minimum], dtype)

    def call(self, primitive: Elementwise, dtype: DType, *args: str) -> str:
        """An elementwise primitive on operands of `dtype`. Complex ones are only selected or multiplied."""
        if dtype.kind == "c" and primitive is multiply:
            a, b, c, d = (self.complex_part(z, part) for z in args for part in ("real", "imag"))
            return self.complex_literal(f"{a} * {c} - {b} * {d}", f"{a} * {d} + {b} * {c}", dtype)
        if dtype.kind in "iu" and primitive in _OVERFLOWING:
            args = tuple(f"({wrapping_type(dtype)}){arg}" for arg in args)
        template = primitive.c.get(dtype.kind, primitive.c.get("f", ""))
        return template.format(**dict(zip("xyz", args, strict=False)))
