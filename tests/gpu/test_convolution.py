"""Convolution as an implicit matrix product, and pooling, against the CPU."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn
from fandhe.backends.gpu.routines import convolution
from fandhe.backends.gpu.schedule import Grid
from fandhe.backends.gpu.tiling import TILES
from tests.gpu.comparing import assert_close, check_compiled, device_calls, normal, on_cpu

pytestmark = pytest.mark.usefixtures("one_architecture")


def with_gradients(function, x, w, **options):
    y, pullback = fd.vjp(lambda x, w: function(x, w, **options), x, w)
    return y, pullback(xp.cos(y) / 8)


def test_every_tile_across_its_edges(device, monkeypatch):
    """The five tiles take turns at the three products, and each cuts its depth in two."""
    tiles = iter([*TILES, None])
    monkeypatch.setattr(convolution, "_choose", lambda *_: (tile := next(tiles), 2 if tile else 1))

    def work(x, w, line, filters):
        options = {"stride": (2, 1), "padding": (2, 1), "dilation": (1, 2), "groups": 2}
        return with_gradients(nn.conv2d, x, w, **options), with_gradients(nn.conv1d, line, filters, stride=2)

    check_compiled(
        device, work, normal(2, 10, 9, 8), normal(36, 5, 3, 2) / 4, normal(3, 35, 47), normal(3, 35, 4) / 9
    )
    assert next(tiles, "none is left") == "none is left"


def test_depthwise_transposed_and_double_op_by_op(device):
    dtype = np.float32 if device == "metal" else np.float64

    def work(x, w, wide):
        return with_gradients(nn.conv2d, x, w, padding=1, groups=4), nn.conv_transpose2d(x, wide, stride=2)

    args = [x.astype(dtype) for x in (normal(2, 4, 5, 6), normal(4, 1, 3, 3), normal(4, 17, 2, 3))]
    assert_close(work(*fd.device_put(args, device)), on_cpu(work, *args))


def test_zero_beats_nan(device):
    x, w = normal(2, 4, 9), normal(5, 4, 3)
    x[0, 1, 0] = w[4, 2, 1] = np.inf
    gradient = fd.grad(lambda x, w: xp.sum(nn.conv1d(x, w)[:, :4, 1:]), (0, 1))
    assert all(np.isfinite(each).all() for each in on_cpu(gradient, x, w))
    check_compiled(device, gradient, x, w)


def test_no_windows_are_stored(device):
    x, w = fd.ShapeDtypeStruct((16, 32, 32, 32), "float32"), fd.ShapeDtypeStruct((32, 32, 5, 5), "float32")

    def work(x, w):
        return with_gradients(nn.conv2d, x, w, padding=2)

    assert device_calls(device, work, x, w) == {"convolution": 3}
    assert fd.jit(work).lower(x, w, device=device).program.arena_bytes < 2.5 * x.size * 4


def test_windows_that_tile_need_no_atomics(device):
    def work(x):
        y, pullback = fd.vjp(lambda x: nn.max_pool2d(x, (2, 3)), x)
        return y, pullback(xp.where(y == y, 1 + y * y, 7))

    x = np.round(normal(2, 3, 6, 9))
    x[0, 0, 1, 1:3], x[1, 2, :2, :3] = np.nan, -np.inf
    steps = fd.jit(work).lower(x, device=device).program.all_steps()
    assert not any(step.atomic for step in steps if isinstance(step, Grid))
    check_compiled(device, work, x)
