import numpy as np

import fandhe as fd
import fandhe.numpy as xp
from tests.compiler.helpers import assert_compiles_right, nests, normal, program_of


def test_a_long_body_keeps_its_saved_and_constant_masks_as_floats():
    chosen = normal(40, seed=1) > 0

    def loss(x):
        step = lambda x, _: (xp.where((x > 0) ^ chosen, xp.sin(x), xp.exp(-x * x) - 2), None)  # noqa: E731
        return xp.sum(fd.scan(step, x, length=5)[0])

    costly = [nest for nest in nests(program_of(fd.grad(loss), normal(40))) if nest.cost > 32]
    assert costly
    assert not any(buffer.dtype == bool for nest in costly for buffer, _ in nest.accesses())
    assert_compiles_right(fd.grad(loss), normal(40))


def test_a_mask_that_is_carried_or_returned_stays_boolean():
    def function(x):
        step = lambda on, x: (xp.where(on, xp.sin(x), xp.exp(x) - 1) > 0,) * 2  # noqa: E731
        return fd.scan(step, x[0] > 0, x)

    assert_compiles_right(function, normal(4, 40))


def test_triangles_and_bands_need_no_table():
    gaps = np.arange(9) - np.arange(7)[:, None]
    masks = [gaps <= 0, gaps > 2, gaps < -5, gaps == 8, gaps == 0, gaps != -1, abs(gaps - 1) < 3]

    def function(x):
        return [xp.where(mask, x, 0) for mask in masks]

    assert not program_of(function, normal(2, 7, 9)).constants
    masks += [gaps % 2 == 0, (gaps < 0) ^ (np.arange(63).reshape(7, 9) == 40)]
    assert_compiles_right(function, normal(2, 7, 9))
