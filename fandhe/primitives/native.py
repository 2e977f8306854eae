"""Elementwise primitives that `native/cpu/special/special.c` computes, because they iterate or branch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from fandhe.core import dtypes
from fandhe.core.lowering import Composition, Lowering, NativeCall
from fandhe.core.spec import Spec, Value
from fandhe.primitives import layout
from fandhe.primitives.elementwise import Elementwise, Partial

# In the order of native/cpu/abi.h.
_FUNCTIONS = (
    *("gamma", "polygamma", "gammainc", "gammaincc", "betainc", "betaincc"),
    *("pow", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
)


def _on_vectors(primitive: Elementwise, *args: Value) -> Value:
    shape = primitive.infer(*args).shape
    vectors = (layout.reshape(layout.broadcast(x, shape), (math.prod(shape),)) for x in args)
    return layout.reshape(primitive(*vectors), shape)


def native_lowering(primitive: Elementwise, args: Sequence[Spec]) -> Lowering:
    """The native call. It broadcasts only single elements, so other operands are first made whole."""
    out = primitive.infer(*args)
    if any(x.size not in (1, out.size) for x in args):
        return Composition(partial(_on_vectors, primitive))
    names = "abc"[: len(args)]
    numbers = {
        "function": _FUNCTIONS.index(primitive.name),
        "single": int(dtypes.real_dtype(out.dtype) == dtypes.FLOAT32),
        "count": out.size,
        **{f"{name}_step": int(x.size > 1) for name, x in zip(names, args, strict=True)},
    }
    return NativeCall("special", "fd_special", (*names, "result"), numbers)


class Native(Elementwise):
    """A real function with no NumPy reference. The CPU back end makes its native call op by op too."""

    def __init__(self, name: str, *partials: Partial) -> None:
        super().__init__(name, self._composed, None, *partials, kinds="f")

    def _composed(self, *args: Value) -> Value:
        lowering = self.lower(*args)
        return lowering.function(*args) if isinstance(lowering, Composition) else self.kernel(*args)

    def lower(self, *args: Spec) -> Lowering:
        return super().lower(*args) if dtypes.is_half(args[-1].dtype) else native_lowering(self, args)
