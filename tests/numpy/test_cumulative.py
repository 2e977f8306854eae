import itertools
import math

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from tests.numpy.support import assert_same


def derivative_of_running_products(x, order):
    """Each product is linear in each factor, so a derivative just leaves distinct factors out."""
    found = np.zeros((len(x),) * (order + 1))
    for last, *places in itertools.product(range(len(x)), repeat=order + 1):
        if len(set(places)) == order and max(places) <= last:
            found[last, *places] = math.prod(x[i] for i in range(last + 1) if i not in places)
    return found


@pytest.mark.parametrize("x", [[0.0], [2.0, 0.0], [2.0, 0, 3, 0, 5], [0.0, 0, 0, 2, 3, 4]])
def test_running_products_at_zeros_to_third_order(x):
    for modes in itertools.product([fd.jacfwd, fd.jacrev], repeat=3):
        function = xp.cumulative_prod
        for order, mode in enumerate(modes, 1):
            function = mode(function)
            assert_same(function(np.array(x)), derivative_of_running_products(x, order))


def test_second_derivative_through_a_zero_compiled():
    def slope(function):
        return lambda t: fd.jvp(function, (t,), (1.0,))[1]

    second = slope(slope(lambda t: xp.sum(xp.cumulative_prod([2 + t, t, 3 + t]))))
    assert float(second(0.0)) == float(fd.jit(second)(0.0)) == 12


def test_a_later_nan_does_not_reach_earlier_products():
    x = np.array([2.0, 3, np.nan, np.inf, 5])
    for mode in (fd.jacfwd, fd.jacrev):
        assert_same(mode(lambda x: xp.cumprod(x)[1])(x), np.array([3.0, 2, 0, 0, 0]))
