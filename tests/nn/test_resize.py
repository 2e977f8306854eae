"""`fandhe.image`."""

import numpy as np
import pytest

import fandhe as fd
from fandhe import errors
from fandhe.image import resize


@pytest.mark.parametrize(("method", "degree"), [("linear", 1), ("cubic", 2)])
def test_polynomials_are_reproduced_away_from_the_edges(method, degree):
    found = resize((np.arange(8)[None] + 0.5) ** degree, (1, 24), method)
    np.testing.assert_allclose(found[0, 6:-6], ((np.arange(6, 18) + 0.5) / 3) ** degree)


def test_shrinking_averages_unless_told_not_to():
    stripes = np.arange(12) % 3 == 1
    np.testing.assert_allclose(resize(stripes, (4,), "linear")[1:-1], 1 / 3)
    np.testing.assert_allclose(resize(stripes, (4,), "linear", antialias=False), 1)


def test_nearest_keeps_integers_and_has_a_gradient():
    found = resize(np.uint8([[1, 2, 3]]), (2, 2), "nearest")
    assert (found.tolist(), found.dtype) == ([[1, 3], [1, 3]], np.uint8)
    assert fd.grad(lambda x: resize(x, (6,), "nearest").sum())(np.ones(2)).tolist() == [3, 3]


def test_bad_input():
    for image, shape in ((np.ones((2, 2, 3)), (4, 4)), (np.ones(0), (1,))):
        with pytest.raises(errors.ShapeError, match=r"^image.resize"):
            resize(image, shape, "linear")
    with pytest.raises(errors.ArgumentError, match=r"^image.resize: method"):
        resize(np.ones(2), (4,), "area")
    assert resize(np.ones(2), (0,), "cubic").shape == (0,)
