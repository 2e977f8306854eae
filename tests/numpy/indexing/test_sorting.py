import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import fandhe as fd
import fandhe.numpy as xp
from tests.numpy.support import assert_same, replayed, seeded

vectors = st.lists(st.sampled_from([-np.inf, -1.0, -0.0, 0.0, 1.0, 2.0, np.inf, np.nan]), max_size=40).map(
    np.array
)


@seeded(80)
@given(vectors, vectors)
def test_traced_searches_with_ties_and_nans(table, x):
    def function(table, x):
        return [np.searchsorted(np.sort(table), x, side) for side in ("left", "right")], np.isin(
            x, np.tile(table, 3)
        )

    assert_same(replayed(function, table, x), function(table, x))


def test_descending_sorts_are_stable():
    x = np.array([1, 2, 1, 2, 0], np.uint8)
    assert xp.argsort(x, descending=True).tolist() == [1, 3, 0, 2, 4]
    slope = fd.grad(lambda x: xp.sort(x, descending=True) @ np.arange(5.0))(x.astype(float))
    assert slope.tolist() == [2, 0, 3, 1, 4]


def test_zeros_of_both_signs_keep_their_order():
    x = np.tile([0.0, -0.0, -0.0, 1.0], 20)
    assert_same(xp.signbit(xp.sort(x)), np.signbit(np.sort(x, stable=True)))


def test_each_nan_is_distinct():
    values, counts = xp.unique_counts([np.nan, 1, np.nan, 1])
    assert_same([values, counts], [np.array([1, np.nan, np.nan]), np.array([2, 1, 1])])
