from collections import Counter

import numpy as np

import fandhe as fd
from fandhe.compiler import ir


def assert_close(got, want):
    """Back ends agree within 1e-3 relative or 1e-5 absolute in float32. Double precision is held to 1e-9."""
    got, want = fd.tree.leaves(got), fd.tree.leaves(want)
    assert len(got) == len(want)
    for i, (a, b) in enumerate(zip(map(np.asarray, got), map(np.asarray, want), strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if b.dtype.kind in "biu":
            np.testing.assert_array_equal(a, b, err_msg=f"result {i}")
            continue
        rtol, atol = (1e-9, 1e-11) if b.dtype in (np.float64, np.complex128) else (1e-3, 1e-5)
        a, b = a.astype(complex), b.astype(complex)
        with np.errstate(invalid="ignore"):
            near = np.isfinite(b) & (abs(a - b) <= np.maximum(rtol * abs(b), atol))
        same = near | (a == b) | (np.isnan(a) & np.isnan(b))
        assert same.all(), f"result {i}: {a[~same][:5]} should be {b[~same][:5]}"


def on_cpu(function, *args):
    """The reference: op by op, in NumPy and the native library."""
    return function(*fd.device_put(args, "cpu"))


def check_compiled(device, function, *args):
    got = fd.jit(function)(*fd.device_put(args, device))
    assert {y.device for y in fd.tree.leaves(got)} == {device}
    assert_close(got, on_cpu(function, *args))


def host_calls(device, function, *args):
    steps = fd.jit(function).lower(*args, device=device).program.all_steps()
    return {step.primitive.name for step in steps if isinstance(step, ir.HostCall)}


def device_calls(device, function, *args):
    """How often each hand-written kernel or routine of a library is called."""
    steps = fd.jit(function).lower(*args, device=device).program.all_steps()
    return Counter(step.lowering.function for step in steps if isinstance(step, ir.DeviceCall))


def single(x):
    return x.astype({np.float64: np.float32, np.complex128: np.complex64}.get(x.dtype.type, x.dtype))


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)
