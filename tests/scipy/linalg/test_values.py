"""Values and first derivatives against SciPy, in SciPy's own spelling under `fd.adapt`."""

import functools

import numpy as np
import pytest
import scipy.linalg

import fandhe as fd
from tests.scipy.linalg.cases import CASES, draw


@pytest.mark.parametrize("is_complex", [False, True], ids=["real", "complex"])
@pytest.mark.parametrize("name", CASES)
def test_values_and_slopes_are_those_of_scipy(name, is_complex):
    function, kinds = CASES[name]
    theirs = functools.partial(function, scipy.linalg)
    args, directions = draw(name, kinds, is_complex), draw("along", kinds.replace("+", ""), is_complex)
    values, slopes = map(fd.tree.leaves, fd.jvp(fd.adapt(theirs), args, directions))
    wanted, ahead, behind = (
        list(
            map(
                np.asarray,
                fd.tree.leaves(theirs(*(x + h * v for x, v in zip(args, directions, strict=True)))),
            )
        )
        for h in (0, 1e-6, -1e-6)
    )
    for value, slope, want, up, down in zip(values, slopes, wanted, ahead, behind, strict=True):
        size = np.abs(want).max(initial=1)
        np.testing.assert_allclose(value, want, rtol=0, atol=1e-11 * size, strict=want.dtype.kind != "i")
        if want.dtype.kind != "i":
            np.testing.assert_allclose(slope, (up - down) / 2e-6, rtol=1e-5, atol=1e-6 * size)
