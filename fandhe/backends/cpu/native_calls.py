"""Makes a primitive's `NativeCall` op by op, as compiled code would."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.backends.cpu import lapack
from fandhe.backends.cpu.library import load
from fandhe.core.lowering import NativeCall
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Shape, Spec, Value


def _strided(ffi: Any, x: Value) -> tuple[Any, Any]:
    """The members of an `fd_strided`."""
    strides = [
        0 if size == 1 else stride // x.itemsize for size, stride in zip(x.shape, x.strides, strict=True)
    ]
    return ffi.cast("void *", x.ctypes.data), ffi.new("int64_t[]", strides)


@functools.lru_cache(maxsize=1024)
def _prepare(
    primitive: Primitive, signature: tuple[tuple[Shape, Any], ...], **params: Any
) -> Callable[[Sequence[Value]], list[Value]] | None:
    specs = [Spec(*each) for each in signature]
    problem = primitive.lower(*specs, **params)
    if not isinstance(problem, NativeCall):
        return None
    ffi, lib = load()
    lapack.prepare(problem)
    function = getattr(lib.fd_get_runtime(), problem.function)
    pointer = ffi.typeof(f"{problem.struct} *")
    fields = {
        **problem.numbers,
        **{name: ffi.new("int64_t[]", sizes) for name, sizes in problem.lists.items()},
    }
    if problem.windows:
        fields["windows"] = ffi.new("fd_window[]", problem.windows)
    inferred = primitive.infer(*specs, **params)
    results = inferred if primitive.multiple else [inferred]

    def run(operands: Sequence[Value]) -> list[Value]:
        outs = [np.empty(spec.shape, spec.dtype) for spec in results]
        if problem.strided:
            arrays = [x if x.flags.aligned else x.copy() for x in map(np.asarray, operands)]
            given = [_strided(ffi, x) for x in arrays]
        else:
            given = [ffi.from_buffer(np.ascontiguousarray(x)) for x in operands]
        addresses = dict(zip(problem.arrays, [*given, *map(ffi.from_buffer, outs)], strict=True))
        if function(ffi.new(pointer, fields | addresses)):
            raise MemoryError(f"{primitive.name}: no working memory for shape {specs[0].shape}.")
        return outs

    return run


def native_kernel(primitive: Primitive) -> Callable[..., Any]:
    """An op-by-op kernel that makes the `NativeCall`. Operands with another lowering go to the reference."""

    def kernel(*operands: Value, **params: Any) -> Any:
        run = _prepare(primitive, tuple([(x.shape, x.dtype) for x in operands]), **params)
        if run is None:
            return primitive.evaluate(*operands, **params)
        return run(operands) if primitive.multiple else run(operands)[0]

    return kernel
