"""Sorting on the device, against NumPy's stable sort."""

import ml_dtypes
import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.backends.gpu.routines import sorting
from fandhe.compiler import ir
from tests.gpu.comparing import assert_close, check_compiled, device_calls, host_calls, normal

pytestmark = pytest.mark.usefixtures("one_architecture")


def awkward(*shape):
    """Many ties, both zeros, both infinities, and NaN of both signs."""
    x = np.round(3 * normal(*shape))
    x.flat[::7], x.flat[::11], x.flat[::13], x.flat[::17] = np.nan, -np.nan, np.inf, -np.inf
    return x


def test_long_short_and_batched_axes(device):
    def work(long, x):
        return xp.argsort(long), [xp.argsort(x, axis=axis) for axis in range(3)], xp.sort(x, axis=1)

    long, x = awkward(4500), awkward(3, 37, 2)
    assert device_calls(device, work, long, x) == {"sort_runs": 4, "merge_runs": 2}
    want = (
        np.argsort(long, stable=True),
        [np.argsort(x, axis, stable=True) for axis in range(3)],
        np.sort(x, 1),
    )
    assert_close(fd.jit(work)(*fd.device_put((long, x), device)), want)


def test_every_dtype_in_both_directions(device):
    def work(xs):
        return [xp.argsort(x, descending=bool(i % 2)) for i, x in enumerate(xs)]

    x = awkward(2, 20)
    arrays = [
        x.astype(np.float16),
        x.astype(ml_dtypes.bfloat16),
        x > 0,
        (x + 1j * normal(2, 20)).astype("c8"),
    ]
    arrays += [x.astype(np.float64) * (1 + 1e-15 * normal(2, 20).astype(float))] * (device != "metal")
    for dtype in (np.int8, np.int32, np.uint32, np.int64, np.uint64):
        ends = np.iinfo(dtype)
        arrays.append(np.array([ends.max, 1, ends.min, 0, ends.max, ends.max // 2 + 1, 1], dtype))
    assert not host_calls(device, work, arrays)
    check_compiled(device, work, arrays)


def test_descending_and_top_k_op_by_op(device):
    for shape in [(2, 2100), (5, 1), (70, 9)]:
        x = awkward(*shape)
        there = fd.device_put(x, device)
        assert_close(xp.argsort(there, descending=True), xp.argsort(x, descending=True))
    assert_close(xp.top_k(there, 3), xp.top_k(x, 3))


def test_top_k_merges_only_the_start_of_each_run(device, monkeypatch):
    monkeypatch.setattr(sorting, "_LONGEST_RUN", 512)

    def work(*xs):
        return [xp.top_k(x, k) for x, k in zip(xs, (5, 128, 1), strict=True)]

    args = np.round(normal(2, 1539)), awkward(1700), np.arange(1024, dtype=np.int32)
    args[0][1, -3:] = 9
    steps = fd.jit(work).lower(*args, device=device).program.all_steps()
    merged = [x for x in steps if isinstance(x, ir.DeviceCall) and x.primitive is sorting.merge_runs_p]
    assert {step.inputs[0][1].shape for step in merged} == {(2, 27), (512,), (2,)}
    check_compiled(device, work, *args)
