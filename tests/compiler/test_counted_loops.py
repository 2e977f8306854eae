import numpy as np
import pytest

from tests.compiler.helpers import normal
from tests.compiler.looping import assert_as_python, repeat


@pytest.mark.parametrize("reverse", [False, True])
def test_large_carries_are_swapped_for_any_count(reverse):
    def rotate(count, *state):
        return repeat(count, lambda k, s: (s[1], s[2], s[0][::-1] + k), state, reverse)

    for count in (-2, 0, 1, 5, 12):
        assert_as_python(rotate, np.int64(count), *normal(3, 600))
