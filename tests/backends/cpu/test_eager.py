import numpy as np
import pytest

import fandhe.numpy as xp


@pytest.mark.parametrize("other", [0.0, -0.0, 2.0])
@pytest.mark.parametrize("shape", [(), (50,), (40, 50), (3, 1, 50)])
def test_a_large_selection_has_numpy_s_bits(dtype, rng, shape, other):
    x = np.asarray(rng.choice([np.nan, -np.inf, -0.0, -1.5, 3], shape), dtype)
    mask = (rng.random((50, 40)) < 0.5).T
    got, want = np.asarray(xp.where(mask, x, other)), np.where(mask, x, other)
    assert (got.shape, got.dtype, got.tobytes()) == (want.shape, want.dtype, want.tobytes())
