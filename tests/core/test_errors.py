import pytest
from fandhe.errors import FandheError, ShapeError

import fandhe.numpy as xp


@pytest.mark.parametrize("caught", [ShapeError, FandheError, ValueError])
def test_an_error_is_also_the_one_that_numpy_raises(caught):
    with pytest.raises(caught, match=r"add: shapes \(2,\) and \(3,\)"):
        xp.ones(2) + xp.ones(3)
