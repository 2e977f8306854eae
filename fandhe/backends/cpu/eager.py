"""Sends heavy op-by-op work to the native library. Light work stays with NumPy, which is quicker to call."""

from __future__ import annotations

from collections.abc import Callable

from fandhe.backends.cpu import kernels
from fandhe.core.dtypes import FLOAT32, FLOAT64
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value
from fandhe.primitives import special
from fandhe.primitives import transcendental as t
from fandhe.primitives.contraction import matmul_p

_NATIVE = frozenset({FLOAT32, FLOAT64})
# The number of elements from which each native map is quicker than the reference.
_MAP_SIZES = {
    t.exp: 1 << 14,
    t.log: 1 << 14,
    t.log1p: 1 << 14,
    t.expm1: 1 << 15,
    t.tanh: 1 << 15,
    t.sin: 1 << 11,
    t.cos: 1 << 11,
    special.erf: 0,
}


def _matmul(a: Value, b: Value, *, zero_wins: bool) -> Value:
    if a.dtype in _NATIVE:
        return kernels.matmul(a, b, zero_wins=zero_wins)
    return matmul_p.evaluate(a, b, zero_wins=zero_wins)


def _map(primitive: Primitive, size: int) -> Callable[[Value], Value]:
    name, reference = primitive.name, primitive.kernel
    return lambda x: kernels.vector_map(name, x) if x.size >= size and x.dtype in _NATIVE else reference(x)


matmul_p.kernel = _matmul
for _primitive, _size in _MAP_SIZES.items():
    _primitive.kernel = _map(_primitive, _size)
