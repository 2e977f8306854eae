"""Sends heavy op-by-op work to the native library. Light work stays with NumPy, which is quicker to call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fandhe.backends.cpu import kernels
from fandhe.backends.cpu.factorise_once import as_compiled, remembering
from fandhe.backends.cpu.native_calls import native_kernel
from fandhe.control.fused_attention import attention_gradient_p, attention_p
from fandhe.control.fused_rows import rowwise_p
from fandhe.core import dispatch
from fandhe.core.dispatch import UfuncKernel
from fandhe.core.dtypes import FLOAT32, FLOAT64, DType
from fandhe.core.ownership import writeable
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shape, Value
from fandhe.primitives import transcendental as t
from fandhe.primitives.arithmetic import relu
from fandhe.primitives.contraction import matmul_p
from fandhe.primitives.elementwise import Elementwise, chain, convert_p, where
from fandhe.primitives.indexing import gather_p, scatter_p
from fandhe.primitives.layout import sum_p
from fandhe.primitives.linalg.determinants import cofactors_p, det_p, slogdet_p
from fandhe.primitives.linalg.routines import ROUTINES, lu
from fandhe.primitives.linalg.solve import checked_solve_p, solve_p
from fandhe.primitives.linalg.structured import STRUCTURED
from fandhe.primitives.reduction import max_p, min_p
from fandhe.primitives.sort import argsort_p
from fandhe.primitives.spatial.convolution import conv_input_p, conv_p, conv_weight_p
from fandhe.primitives.spatial.pooling import max_pool_p
from fandhe.primitives.special import beta, error_function, gamma, incomplete_gamma
from fandhe.primitives.special.partials import partial_p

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
    error_function.erf: 0,
}
# The same for gathers and scatters. NumPy has quick loops for a single index, unless it adds to rows.
_GATHER_SIZE = 1 << 12
_TAKE_SIZE = 1 << 19
_SCATTER_SIZE = 1 << 9
_SORT_SIZE = 1 << 8


def _matmul(a: Value, b: Value, *, zero_wins: bool, dtype: DType | None = None) -> Value:
    if a.dtype in _NATIVE or b.dtype in _NATIVE:
        return dispatch.matmul(a, b, zero_wins, None, False)
    return matmul_p.evaluate(a, b, zero_wins=zero_wins, dtype=dtype)


def _map(primitive: Elementwise, size: int) -> Callable[[Value], Value]:
    name, reference = primitive.name, primitive.reference

    def large(x: Value) -> Value:
        return kernels.vector_map(name, x) if x.size >= size and x.dtype in _NATIVE else reference(x)

    return UfuncKernel(reference, "f", large, size) if isinstance(reference, np.ufunc) else large


def _convert(x: Value, *, dtype: DType) -> Value:
    out = dispatch.convert_half(x, dtype)
    return convert_p.evaluate(x, dtype=dtype) if out is None else out


def _sum(x: Value, *, axes: Shape, dtype: DType) -> Value:
    out = dispatch.reduce(0, x, axes) if dtype is x.dtype else None
    return sum_p.evaluate(x, axes=axes, dtype=dtype) if out is None else out


def _extremum(primitive: Primitive, operation: int) -> Callable[..., Value]:
    def kernel(x: Value, *, axes: Shape) -> Value:
        out = dispatch.reduce(operation, x, axes)
        return primitive.evaluate(x, axes=axes) if out is None else out

    return kernel


def _gather(x: Value, *indices: Value) -> Value:
    if len(indices) == 1:
        heavy = indices[0].size * x.size > _TAKE_SIZE * len(x)
    else:
        heavy = max([index.size for index in indices]) >= _GATHER_SIZE
    if heavy and x.dtype in _NATIVE and x.flags.c_contiguous:
        return kernels.gather(x, indices)
    return gather_p.evaluate(x, *indices)


def _scatter(x: Value, part: Value, *indices: Value, add: bool, unique: bool) -> Value:
    if not (add and part.size >= _SCATTER_SIZE and x.ndim > 1 and x.dtype in _NATIVE):
        return scatter_p.evaluate(x, part, *indices, add=add, unique=unique)
    out = writeable(x)
    if out.flags.c_contiguous:
        kernels.scatter_add(out, part, indices)
    else:
        np.add.at(out, indices, part)
    return out


_native_argsort = native_kernel(argsort_p)


def _argsort(x: Value, **params: Any) -> Value:
    return (_native_argsort if x.size >= _SORT_SIZE else argsort_p.evaluate)(x, **params)


argsort_p.kernel = _argsort
for _special in (
    *(gamma.gamma, gamma.polygamma, beta.betainc, beta.betaincc),
    *(incomplete_gamma.gammainc, incomplete_gamma.gammaincc, partial_p),
):
    _special.kernel = native_kernel(_special)
convert_p.kernel = _convert
sum_p.kernel = _sum
max_p.kernel = _extremum(max_p, 1)
min_p.kernel = _extremum(min_p, 2)
matmul_p.kernel = _matmul
gather_p.kernel = _gather
scatter_p.kernel = _scatter
for _native in (
    conv_p,
    conv_input_p,
    conv_weight_p,
    max_pool_p,
    attention_p,
    attention_gradient_p,
    rowwise_p,
    *ROUTINES,
    *STRUCTURED,
):
    _native.kernel = native_kernel(_native)
lu.kernel = remembering(lu.kernel)
for _system in (solve_p, checked_solve_p, det_p, slogdet_p, cofactors_p):
    _system.kernel = as_compiled(_system)
for _primitive, _ufunc in (chain, dispatch.chain), (where, dispatch.where), (relu, dispatch.relu):
    _primitive.kernel = UfuncKernel(_ufunc, "f", _primitive.reference)
for _primitive, _size in _MAP_SIZES.items():
    _primitive.kernel = _map(_primitive, _size)
