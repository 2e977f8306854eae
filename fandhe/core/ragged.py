"""The base class of arrays whose length is known only at run time. `fandhe.numpy.ragged` implements them."""

from __future__ import annotations

import dis
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from fandhe.core.array import Array
from fandhe.core.dtypes import DType
from fandhe.core.errors import TracerConversionError
from fandhe.core.spec import Shape, Value
from fandhe.core.trace import Trace, Tracer


def needs_static_shape(what: str = "This operation") -> TracerConversionError:
    return TracerConversionError(
        f"{what} needs a static shape, but the array comes from a boolean mask or a slice that is traced, so "
        "its length is not known until the function runs.\nSuch an array can be indexed, assigned, and used "
        "in elementwise functions, reductions and products. For anything else, or to return it, keep the "
        "whole array and use xp.where, give nonzero a size=, or mark the argument that it depends on as "
        "static (static_argnums)."
    )


def _refuse(*_: object) -> NoReturn:
    raise needs_static_shape()


class _Opaque(Tracer):
    """The value of a ragged array. Code that knows nothing of those raises as soon as it uses it."""

    __slots__ = ()
    shape: Any = property(_refuse)

    def __init__(self, dtype: DType) -> None:
        self.trace, self.dtype = _REFUSING, dtype

    def concrete(self, conversion: str, keeps_derivative: bool) -> Value:
        raise needs_static_shape(conversion)


class _Refusing(Trace):
    def __init__(self) -> None:
        super().__init__("jit")
        self.level, self.handle = sys.maxsize, _refuse

    def note_refusal(self, error: Exception) -> None:
        """It never closes, so it would keep the error for ever."""


_REFUSING = _Refusing()


class Ragged(Array):
    """An array with an axis whose length is traced. Its `shape` has a traced integer there."""

    __slots__ = ()

    @property
    def _value(self) -> Value:
        return _Opaque(self.dtype)

    def _edit(self, edit: Callable[[Value], Value]) -> None:
        raise needs_static_shape()

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def __len__(self) -> int:
        raise TracerConversionError(
            "len() must give a Python integer, but the length of this array is traced. Use x.shape[0], or "
            "wrap the function in fd.adapt."
        )

    def _full_shape(self) -> Shape | None:
        """That of a slice such as `x[i:i + 3]`, unless an end of `x` cuts it short."""
        return None

    def _with_shape(self, operation: str, shape: tuple[Any, ...]) -> Array:
        """A view with these sizes for the first axes, which are checked when the program runs."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Array]:
        """A number of items is known to an assignment that unpacks them, which only its bytecode tells."""
        caller, length = sys._getframe(1), self.shape[0]
        opcode, count = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
        if type(length) is not int and dis.opname[opcode] == "UNPACK_SEQUENCE":
            length = count
        elif type(length) is not int and not (length := (self._full_shape() or [0])[0]):
            raise TracerConversionError(
                "Python cannot iterate over an array whose length is traced. Use fd.fori_loop up to "
                "x.shape[0], or wrap the function in fd.adapt."
            )
        return map(self._with_shape("unpacking", (length,)).__getitem__, range(length))

    def _item(self, conversion: str, *, piecewise_constant: bool = False) -> NoReturn:
        raise needs_static_shape(conversion)

    def __repr__(self) -> str:
        sizes = ",".join(str(size) if type(size) is int else "?" for size in self.shape)
        return f"Array({self.dtype}[{sizes}] of traced length)"
