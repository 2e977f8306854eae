"""A step of a loop costs what the elements that it names do, for values and gradients."""

import numpy as np
import pytest

import fandhe as fd
from tests.compiler.helpers import largest_step_in_loops, normal
from tests.compiler.looping import branch, put

N = 24


def inner_row(y, i, v):
    y[i, 1:-1] = 0.5 * y[i - 1, 2:] + v


def column(y, i, v):
    y[:, i] = np.sin(y[:, i - 1]) + v


def one_cell(y, i, v):
    y[i, 0] = y[i - 1, 0] * v


def chained(y, i, v):
    y[i][i - 1] += y[i - 1][3] * v


def through_views(y, i, v):
    y.T[::-1][None, i, ..., 2:] *= y[2:].T[i - 1] * v


def held_view(y, i, v):
    row = y[1:-1].T[i]
    row += v
    row[::2] *= row[1]


def static_on_transpose(y, i, v):
    y.T[2][1:] += y.T[3, :-1] * v


def flattened(y, i, v):
    y.reshape(-1)[3 * i] = y.reshape(2, -1)[1, i] * v


def block(y, i, v):
    y[i - 1 : i + 1, i - 1 : i + 1] += v * y[i - 1 : i + 1, :2]


def swap_cells(y, i, v):
    y[i, 0], y[0, i] = y[0, i] * v, y[i, 0]


def swap_rows(y, i, v):
    y[i], y[0] = y[0] * v, y[i].copy()


def swap_rows_by_list(y, i, v):
    y[[i, 2]] = y[[2, i]] * v


def swap_columns_by_list(y, i, v):
    y[1:, [i, 2]] = y[1:, [2, i]] * v


def old_value_after(y, i, v):
    old = y[i, 1:].copy()
    y[i] = v
    y[0, 1:] += old


def old_copy_after(y, i, v):
    old = y.copy()
    y[i, i] = v
    y[0, i] += old[i - 1, i - 1] * old[i, i]


def under_cond(y, i, v):
    old = y[i, 2]
    y[...] = branch(v > 0, lambda y: put(y, np.s_[:, i], y[:, i - 1] * v), lambda y: y, y)
    y[0, 0] += old


def nested(y, i, v):
    def step(j, y):
        return put(y, (j, i), y[j - 1, i] * v + y[j, i - 1])

    old = y[2, i]
    y[...] = loop(1, 4, step, y)
    y[0, 0] += old


def complex_parts(y, i, v):
    y[1:, i] += 1j * v * y[:-1, i - 1]
    y.real[i, 2] = v


WRITES = [
    *(inner_row, column, one_cell, chained, through_views, held_view, static_on_transpose, flattened, block),
    *(swap_cells, swap_rows, swap_rows_by_list, swap_columns_by_list, old_value_after, old_copy_after),
    *(under_cond, nested, complex_parts),
]


def loop(start, stop, step, y):
    if isinstance(y, fd.Array):
        return fd.fori_loop(start, stop, step, y)
    for i in range(start, stop):
        y = step(i, y)
    return y


def filled(write):
    def function(y, x):
        def step(i, y):
            write(y, i, x[i])
            return y

        return np.sum(abs(loop(1, N, step, y + (0j if write is complex_parts else 0))) ** 2)

    return function


@pytest.mark.parametrize("write", WRITES)
def test_a_step_touches_only_what_it_names(write):
    function, args = filled(write), (normal(N, N), normal(N))
    assert largest_step_in_loops(function, *args) <= 4 * N
    assert largest_step_in_loops(fd.grad(function, (0, 1)), *args) <= 4 * N


@pytest.mark.parametrize("write", WRITES)
def test_values_and_gradients_are_those_of_python(write):
    function, y, x = filled(write), normal(N, N), normal(N)
    value, (dy, dx) = fd.jit(fd.value_and_grad(function, (0, 1)))(y, x)
    np.testing.assert_allclose(value, function(y, x), rtol=1e-12)
    u, v = 1e-6 * normal(N, N, seed=1), 1e-6 * normal(N, seed=1)
    difference = (function(y + u, x + v) - function(y - u, x - v)) / 2
    np.testing.assert_allclose(np.vdot(dy, u) + dx @ v, difference, rtol=1e-5)
