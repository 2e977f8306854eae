import itertools
import math
import random

import numpy as np

from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import walk


def evaluate(index, point):
    values = {}
    for expr in walk([index]):
        args = [values[arg] for arg in expr.args]
        if expr.op == "axis":
            values[expr] = point[expr.data]
        elif expr.op == "divide":
            assert args[0] >= 0
            values[expr] = args[0] // expr.data
        else:
            values[expr] = sum(k * x for k, x in zip(expr.data[0], args, strict=True)) + expr.data[1]
        assert expr.bounds[0] <= values[expr] <= expr.bounds[1]
    return values[index]


def axes(shape):
    return [indices.axis(*loop) for loop in enumerate(shape)]


def test_division_is_floor_division():
    pick = random.Random(0)
    for _ in range(300):
        shape = [pick.randint(2, 6) for _ in range(3)]
        factors, constant = [pick.randint(-12, 12) for _ in shape], pick.randint(-30, 30)
        first, second = pick.randint(1, 12), pick.randint(1, 4)
        index = indices.combine(zip(axes(shape), factors, strict=True), constant)
        quotient = indices.divide(indices.divide(index, first), second)
        for point in itertools.product(*map(range, shape)):
            assert evaluate(quotient, point) == (np.dot(factors, point) + constant) // first // second


def test_reshapes_agree_with_numpy_and_cancel():
    for old, new in itertools.permutations([(24,), (4, 6), (6, 4), (2, 3, 4), (3, 1, 8)], 2):
        flat = indices.ravel(axes(old), old)
        index = indices.unravel(flat, new)
        assert indices.ravel(index, new) is flat
        for position in range(math.prod(old)):
            point = np.unravel_index(position, old)
            assert tuple(evaluate(i, point) for i in index) == np.unravel_index(position, new)


def test_row_length():
    i, j = axes((5, 7))
    assert indices.row_length(indices.combine([(i, 7), (j, 1)])) == 7
    assert indices.row_length(indices.combine([(i, 7), (j, 1)], 1)) is None
    assert indices.row_length(indices.combine([(i, 1), (j, 5)])) is None
    assert indices.row_length(j) is None
