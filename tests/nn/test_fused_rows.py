"""On large arrays op by op, `gelu` and `layer_norm` are native kernels. On one row they are compositions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fandhe as fd
from fandhe import nn


@pytest.mark.parametrize("function", [nn.gelu, nn.layer_norm], ids=["gelu", "layer_norm"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_against_a_row_at_a_time(function, dtype, tolerance):
    x, cotangent = np.random.default_rng(0).normal(size=(2, 70, 60)).astype(dtype).mT
    x[:6, 0] = np.nan, np.inf, -np.inf, np.nan, np.inf, -np.inf
    x[6], x[7], cotangent[:3] = 2, x[7] + 1000, 0

    def both(x, cotangent):
        y, pullback = fd.vjp(function, x)
        return np.array([y, *pullback(cotangent)])

    wanted = np.stack(list(map(both, x, cotangent)), 1)
    assert_allclose(both(x, cotangent), wanted, 100 * tolerance, 10 * tolerance, strict=True)
    assert not wanted[1, :3].any()
