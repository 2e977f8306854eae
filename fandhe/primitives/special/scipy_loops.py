"""SciPy's ufuncs as a primitive. Compiled code calls their inner loops, in parallel and without the GIL.

`fandhe.scipy.special` supplies the derivatives.
"""

from __future__ import annotations

import functools
import importlib
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fandhe.core.dtypes import COMPLEX128, FLOAT64, INT64, DType
from fandhe.core.errors import DTypeError
from fandhe.core.lowering import NativeCall
from fandhe.core.spec import Spec, Value
from fandhe.primitives import layout
from fandhe.primitives.elementwise import convert
from fandhe.primitives.special.vectorised import Vectorised

# For each ufunc's name: the operand's number, the results and the operands, to the slope of each result.
SLOPES: dict[str, Callable[[int, Sequence[Value], Sequence[Value]], list[Value]]] = {}
_DTYPES = {"d": FLOAT64, "D": COMPLEX128, "l": INT64, "q": INT64}


class Loop(NamedTuple):
    ufunc: np.ufunc
    number: int
    operands: tuple[DType, ...]
    results: tuple[DType, ...]


def _ufunc(name: str) -> Any:
    try:
        modules = [
            importlib.import_module(f"scipy.special.{each}") for each in ("_ufuncs", "_special_ufuncs")
        ]
    except ImportError as error:
        raise ImportError(f"{name}: needs SciPy. Install it with `pip install scipy`.") from error
    found = getattr(modules[0], name, None) or getattr(modules[1], name)
    # A tuple has the function alone, and then the function with its derivatives.
    return found[0] if type(found) is tuple else found


@functools.cache
def _loop(name: str, given: tuple[DType, ...]) -> Loop:
    """The first loop in double precision that takes these operands, as NumPy would choose it."""
    ufunc = _ufunc(name)
    for number, types in enumerate(ufunc.types):
        if set(types) <= {*_DTYPES, *"->"}:
            operands, results = (tuple(_DTYPES[letter] for letter in side) for side in types.split("->"))
            if all(map(np.can_cast, given, operands)):
                return Loop(ufunc, number, operands, results)
    raise DTypeError(f"{name.lstrip('_')}: does not take operands of {', '.join(map(str, given))}.")


def _loop_for(name: str, args: Sequence[Value]) -> Loop:
    return _loop(name, tuple([x.dtype for x in args]))


class Ufunc(Vectorised):
    """The ufunc `name`, on operands that have exactly the dtypes of one of its loops."""

    def evaluate(self, *args: Value, name: str) -> list[Value]:
        ufunc = _loop_for(name, args).ufunc
        outs = ufunc(*args)
        return list(outs) if ufunc.nout > 1 else [outs[..., 0] if ufunc.signature else outs]

    def infer(self, *args: Spec, name: str) -> list[Spec]:
        shape = layout.broadcast_shapes(name, *(x.shape for x in args))
        return [Spec(shape, dtype) for dtype in _loop_for(name, args).results]

    def slopes(
        self, operand: int, outs: Sequence[Value], args: Sequence[Value], **params: Any
    ) -> list[Value]:
        return SLOPES[params["name"]](operand, outs, args)

    def call(self, args: Sequence[Spec], outs: Sequence[Spec], **params: Any) -> NativeCall:
        loop = _loop_for(params["name"], args)
        # A key rather than an address keeps the generated source the same from one process to the next.
        key = zlib.crc32(f"{params['name']} {loop.ufunc.types[loop.number]}".encode()) >> 1 | 1
        return NativeCall(
            "ufunc",
            "fd_ufunc",
            (*"abcd"[: len(args)], *"wxyz"[: len(outs)]),
            {"key": key, "operands": len(args), "results": len(outs), "count": outs[0].size},
            lists={"steps": tuple(x.dtype.itemsize * (x.size > 1) for x in (*args, *outs))},
            loop=(loop.ufunc, loop.number),
        )


ufunc_p = Ufunc("scipy_ufunc")


def call_ufunc(name: str, *args: Value) -> list[Value]:
    """The results of the ufunc `name`, in double precision."""
    return list(ufunc_p(*map(convert, args, _loop_for(name, args).operands), name=name))
