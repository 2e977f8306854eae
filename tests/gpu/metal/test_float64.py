"""A program's own float64 gets a clear error."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import DTypeError, UnsupportedError
from tests.gpu.comparing import normal
from tests.gpu.test_placement import TRANSFORMS


@pytest.fixture
def x(on_metal):
    return fd.device_put(normal(6, 7), "metal")


def test_float64_gets_a_clear_error(x):
    for attempt in (
        lambda: fd.device_put(np.ones(3), "metal"),
        lambda: xp.zeros(3, device="metal"),
        lambda: x + np.ones(3),
        lambda: fd.jit(xp.add)(x, np.ones(7)),
        lambda: fd.jit(lambda x: xp.astype(x, xp.float64))(x),
    ):
        with pytest.raises(DTypeError, match=r"Metal has no float64.*xp\.float32"):
            attempt()
    with pytest.raises(UnsupportedError, match="atan: Metal has no float64"):
        fd.jit(lambda x, t: x * xp.astype(xp.atan(t), xp.float32))(x, 0.5)


# Each comes back to float32, so only a check on the way can tell.
DOUBLES = {
    "astype": lambda x: xp.astype(x, xp.float64),
    "astype of one number": lambda x: x * xp.astype(xp.sum(x), xp.float64).astype(x.dtype),
    "asarray": lambda x: xp.asarray(x, dtype=xp.float64),
    "complex": lambda x: xp.real(x.astype(xp.complex128)),
    "sum": lambda x: xp.sum(x, -1, dtype=xp.float64, keepdims=True),
    "zeros": lambda x: xp.zeros(x.shape, device=x.device),
    "full": lambda x: xp.full(x.shape, 1.0, device=x.device),
    "ones_like": lambda x: xp.ones_like(x, dtype=xp.float64),
    "NumPy operand": lambda x: x + np.ones(7),
    "NumPy scalar": lambda x: x * np.float64(2),
    "integers": lambda x: x.astype(xp.int32) / 3,
    "where": lambda x: xp.where(x > 0, 1.0, 0.0),
    "table": lambda x: xp.take(np.ones(2), (x > 0).astype(int)),
}


@pytest.mark.parametrize("name", DOUBLES)
def test_metal_refuses_float64_wherever_it_is_asked_for(x, name):
    def f(x):
        return x * DOUBLES[name](x).astype(xp.float32)

    calls = [f, *(transform(f) for transform in TRANSFORMS.values())]
    for call in [*calls, lambda _: fd.jit(f).lower(normal(6, 7), device="metal")]:
        with pytest.raises(DTypeError, match=r"Metal has no .* xp\.astype\(x, xp\.(float32|complex64)\)"):
            call(x)


def test_metal_refuses_float64_at_the_edges_of_a_transform(x):
    calls = [
        lambda: fd.jit(lambda a: x * (a.astype(float) + 1).astype("f4"))(normal(7)),
        lambda: fd.vmap(lambda x: xp.argmax(x) * 0.5)(x),
        lambda: fd.scan(lambda total, _: (total + 1, total), 0.0, x),
        lambda: fd.jit(lambda x: xp.zeros(3))(x),
        lambda: fd.jit(lambda x: x.astype("f4")).lower(np.ones(3), device="metal"),
    ]
    for call in calls:
        with pytest.raises(DTypeError, match="Metal has no float64"):
            call()
    assert "float64" not in xp.__array_namespace_info__().dtypes(device="metal")
