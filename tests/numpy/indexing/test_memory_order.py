"""Results alias what NumPy's do, and have NumPy's order in memory, which decides what `ravel` aliases."""

import contextlib
import inspect
import itertools
import warnings
from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import AliasingError, FandheError
from tests.numpy.support import assert_same, central_differences

LAYOUTS = {
    "C": lambda a: a[0],
    "Fortran": lambda a: a[0, 0].copy().T,
    "strided": lambda a: a[:, ::-1, 1].transpose(1, 2, 0),
    "batches": lambda a: a.transpose(1, 0, 3, 2),
}
# Each function is called with those of these argument lists that NumPy's takes.
ARGUMENTS = """
    x; x, x; x, 1; x, 2; x, axis=0; x, axis=1, keepdims=True; x, 2, axis=1; x, [0, 2], axis=1; [x, x]
    [x, x], axis=1; x > 1, x, 0; x, 1, 0.5, axis=1; x, x, axis=0; x, 'f4'; 'ij...,jk...->ik...', x, x
    'ij...->ji...', x; x, order='F'; x, order='C'; x, order='A'; x, -1, order='A'; x, 'f8', copy=False
"""
CALLS = [
    eval(f"lambda f, x: f({each})") for line in ARGUMENTS.split("\n") for each in line.split(";") if each
]
SOURCE = np.random.default_rng(0).random((3, 3, 3, 3)) + 0.7 + 4 * np.eye(3)


def aliasing(result, source):
    """Whether `result` is a view of `source`, and the orders of its axes in which `ravel` gives a view."""
    orders = (
        itertools.permutations(range(result.ndim)) if result.ndim < 4 else [(1, 0, *range(2, result.ndim))]
    )
    flat = [np.shares_memory(result, result.transpose(axes).ravel()) for axes in orders if axes[1:]]
    return (result.shape, result.dtype.kind), np.shares_memory(result, source), flat


def observed(call, function, layout, convert):
    source = convert(SOURCE.copy())
    found = call(function, LAYOUTS[layout](source))
    parts = found if isinstance(found, (tuple, list)) else [found]
    return [
        aliasing(x, source) for x in parts if isinstance(x, (np.ndarray, xp.ndarray)) and x.ndim and x.size
    ]


def method(name):
    return lambda x, *args, **options: getattr(x, name)(*args, **options)


def counterparts(ours, theirs):
    names = [
        name for name in ours.__all__ if inspect.isfunction(getattr(ours, name)) and hasattr(theirs, name)
    ]
    return {name: (getattr(ours, name), getattr(theirs, name)) for name in names}


METHODS = [name for name in dir(xp.ndarray) if name[0] != "_" and callable(getattr(np.ndarray, name, None))]
FAMILIES = {
    "functions": lambda: counterparts(xp, np),
    "linalg": lambda: counterparts(xp.linalg, np.linalg),
    "fft": lambda: counterparts(xp.fft, np.fft),
    "methods": lambda: {name: (method(name),) * 2 for name in METHODS},
    "through NumPy": lambda: {
        function.__name__: (function, function)
        for function in (
            np.copy,
            np.zeros_like,
            np.exp,
            np.maximum.reduce,
            np.subtract.accumulate,
            np.rollaxis,
        )
    },
}


@pytest.mark.parametrize("family", FAMILIES)
def test_results_are_laid_out_as_numpys(family):
    wrong, compared = [], 0
    for (name, (ours, theirs)), call in itertools.product(FAMILIES[family]().items(), CALLS):
        for layout in LAYOUTS:
            try:
                with warnings.catch_warnings(action="ignore"):
                    want = observed(call, theirs, layout, np.asarray)
            except (AttributeError, LookupError, TypeError, ValueError):
                continue
            with contextlib.suppress(FandheError, TypeError), warnings.catch_warnings(action="ignore"):
                got = observed(call, ours, layout, xp.asarray)
                compared += 1
                if got != want and [each[0] for each in got] == [each[0] for each in want]:
                    wrong.append((name, CALLS.index(call), layout))
    assert not wrong
    assert compared > 50


@pytest.mark.parametrize("layout", LAYOUTS)
def test_subscripts_are_laid_out_as_numpys(layout):
    mask, grid = np.array([True, False, True]), np.array([[0, 1], [2, 0]])
    items = [
        1,
        slice(None),
        slice(None, None, -2),
        None,
        ...,
        [0, 2],
        [1],
        mask,
        grid,
        grid.T,
        np.array(1),
        True,
    ]
    for index in itertools.chain(itertools.product(items, repeat=2), itertools.product(items[:6], repeat=3)):
        try:
            want = observed(lambda index, x: x[index], index, layout, np.asarray)
        except IndexError:
            continue
        assert observed(lambda index, x: x[index], index, layout, xp.asarray) == want, index


def write_through_flattenings(x):
    y = 2 * x
    y.reshape(-1)[0] = 7
    y.T.reshape(-1)[-1] = y[0, 1]
    return y


def program_in_layout_of(model, x):
    return write_through_flattenings(np.positive(x, out=np.empty_like(model)))


def test_transforms_see_the_order_of_their_arguments():
    batch = np.arange(12.0).reshape(2, 2, 3)
    compiled = fd.jit(write_through_flattenings)
    for x in (batch[0], np.asfortranarray(batch[0]), batch[:, 0].T, batch[0]):
        want = write_through_flattenings(x)
        for given in (x, xp.asarray(x)):
            assert_same(
                [compiled(given), fd.jvp(write_through_flattenings, (given,), (given,))[0]], [want] * 2
            )
        jacobian = central_differences(partial(program_in_layout_of, x), x, 1.0)
        assert_same(fd.jacrev(write_through_flattenings)(x), jacobian)
    for axis, x in itertools.product(range(3), (batch, batch.T, batch.transpose(1, 0, 2))):
        want = np.stack([write_through_flattenings(each) for each in np.moveaxis(x, axis, 0)])
        assert_same(fd.vmap(write_through_flattenings, axis)(x), want)


def test_a_function_that_assigns_nothing_is_traced_once_for_every_order():
    traces = []
    flatten = fd.jit(lambda x: traces.append(x.shape) or x.ravel())
    for x in (SOURCE[0, 0], SOURCE[0, 0].T):
        assert_same(flatten(x), x.ravel())
    assert len(traces) == 1


def test_a_shared_buffer_keeps_its_order():
    buffer = np.zeros((2, 3), order="F")
    x = xp.asarray(buffer, copy=False)
    x.ravel()[0] = 1
    x.ravel("K")[1] = 2
    assert buffer.tolist() == [[0, 0, 0], [2, 0, 0]]


@pytest.mark.parametrize("transform", [lambda f: lambda x: f(xp.asarray(x)), fd.jit, fd.checkpoint])
def test_views_that_numpy_makes_follow_their_array(transform):
    def program(x):
        x = x.T * 1
        windows, halves = sliding_window_view(x, 2, axis=0), np.dsplit(x, [1])
        x[1] = 9
        halves[1][0] += windows[0, :, 1:, 1]
        np.rollaxis(x, 2)[0, 2] = 5
        return x, windows

    assert_same(transform(program)(SOURCE[0]), program(SOURCE[0]))


def test_a_view_that_depends_on_the_elements_follows_its_array():
    x = xp.asarray([0, 1, 2, 0])
    np.trim_zeros(x)[0] = 5
    assert x.tolist() == [0, 5, 2, 0]


@pytest.mark.parametrize("writeable", [False, True])
def test_overlapping_windows_refuse_writes(writeable):
    with pytest.raises(AliasingError, match="read-only"):
        sliding_window_view(xp.zeros(4), 2, writeable=writeable)[0] = 1
