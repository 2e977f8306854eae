"""The functions and methods of `fandhe.numpy` take their arguments under NumPy's names."""

import inspect

import numpy as np
import pytest
from fandhe.errors import DTypeError, ShapeError

import fandhe as fd
import fandhe.numpy as xp
from tests.numpy.support import assert_same

# These choose where a result is stored, and its type. NumPy's own functions take them for our arrays.
STORAGE = {"out", "subok", "like"}
LACKING = {"array.ndmax"}


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


@pytest.mark.parametrize(("ours", "theirs"), [(xp, np), (xp.linalg, np.linalg), (xp.fft, np.fft)])
def test_signatures_have_numpy_s_keywords(ours, theirs):
    missing = set()
    for name, function in inspect.getmembers(ours, inspect.isfunction):
        original = getattr(theirs, name, None)
        if name[0] == "_" or original is None or isinstance(original, np.ufunc):
            continue
        try:
            wanted = keywords(original)
        except ValueError:  # Before NumPy 2.4 its functions written in C have no signature.
            continue
        missing |= {f"{name}.{each}" for each in set(wanted) - set(keywords(function)) - STORAGE}
    assert missing <= LACKING


CALLS = """
lib.tile(A=x, reps=2), lib.repeat(a=x, repeats=2), lib.moveaxis(a=x, source=0, destination=1)
lib.round(a=x, decimals=1), lib.clip(a=x, a_min=1, a_max=2), lib.tensordot(b=x.T, a=x, axes=1)
lib.correlate(v=x[0, :2], a=x[1]), lib.broadcast_to(array=x[0], shape=(2, 3)), lib.eye(M=3, N=2)
lib.arange(stop=3), lib.arange(start=1, stop=7, step=2), lib.arange(3), lib.arange(stop=5, step=2)
lib.linalg.solve(b=x[0, :2], a=x[:, :2]), lib.fft.rfft(a=x), lib.searchsorted(v=x[0], a=lib.sort(a=x[1]))
lib.logspace(start=x[0], stop=2, num=2, axis=1), lib.geomspace(start=x[0], stop=9, num=4, axis=-1)
lib.indices((2, 3), sparse=True), lib.unravel_index([1, 4], (2, 3), order="F"), lib.corrcoef(x, dtype=complex)
lib.isin(x > 1, [True], True, True), lib.can_cast(float, "f", casting="same_kind"), lib.can_cast(float, "f")
lib.nanmax(x * holes, 0, initial=1.0, where=x < 3), lib.nanmin(x * holes, 0, initial=1.0, where=x > 1)
lib.nanvar(x * holes, correction=1, where=x < 4), lib.nanstd(x * holes, 1, where=x < 4)
(y := lib.tile(x, (4, 1)), lib.fill_diagonal(y, val=[7, 8], wrap=True))[0]
(y := x * 1, lib.put(y, [-9, 9], [7, 8], mode="clip"), y.put(indices=[8], values=5, mode="wrap"))[0]
x.repeat(repeats=2), x.take(indices=[1], axis=1), x.clip(max=2), x[0].searchsorted(v=1), x.dot(b=x.T)
x.round(decimals=1), x.diagonal(offset=1), x.astype(dtype=int), x.var(ddof=1), x.argsort(order=None)
(y := x * 1, y.sort(axis=0, kind="stable", order=None))[0]
lib.var(x, 1, mean=x[:, :1]), lib.std(x, mean=1.0, ddof=1), lib.nanvar(x * holes, 1, mean=x[:, :1])
lib.nanstd(x * holes, mean=2.0), lib.var(lib.arange(0, 200, 50, dtype="u1"), mean=75.0)
lib.isin(x > 1, [True], kind="table"), lib.meshgrid(*x, copy=False), lib.sort(x, 0, None, order=None)
lib.median(x * 1, overwrite_input=True), lib.percentile(x * 1, 30, overwrite_input=True)
lib.stack(x, dtype=int, casting="unsafe"), lib.hstack([x, x > 1], casting="safe"), lib.vstack(x, casting="no")
(y := lib.zeros_like(x, int), lib.copyto(y, x, "unsafe", x > 1))[0]
""".strip().splitlines()


@pytest.mark.parametrize("call", CALLS)
def test_calls_by_keyword_agree_with_numpy(call):
    def run(x, lib=xp):
        return eval(call, {"lib": lib, "x": x, "holes": np.array([1, np.nan, 1])})

    x = np.array([[0.52, 1.27, 2.5], [3.14, 0.75, 4.0]])
    assert_same(run(xp.asarray(x)), run(x, np), 1e-14)
    assert_same(fd.jit(run)(x), run(x, np), 1e-14)


def test_options_are_checked():
    x = xp.ones(3)
    for call in (
        lambda: xp.concat([x, x], dtype=xp.float32, casting="safe"),
        lambda: xp.vstack([x, x > 0], casting="no"),
        lambda: xp.copyto(xp.ones(3, xp.float32), x, casting="safe"),
    ):
        with pytest.raises(DTypeError, match="casting="):
            call()
    with pytest.raises(ShapeError, match="mean must broadcast"):
        xp.var(x, mean=xp.ones((3, 1)))


@pytest.mark.parametrize("order", [None, "C", "F", "A", "K"])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x.T[::2], lambda x: x[:, ::2]])
def test_order_decides_what_is_a_view_as_in_numpy(order, view):
    def run(lib):
        x = view(lib.arange(12.0).reshape(3, 4))
        made = [getattr(lib, name)(x, order=order) for name in ("asarray", "array", "copy", "ones_like")]
        made += [lib.zeros_like(x, order=order), lib.full_like(x, 2, order=order)]
        made += [lib.asarray(x, "f4", order), lib.asarray([[1, 2], [3, 4]], order=order)]
        if order in ("C", "F"):
            made += [lib.zeros((2, 3), int, order), lib.ones((2, 3), order=order)]
            made += [lib.full((2, 3), 4, order=order), lib.eye(2, 3, order=order)]
        for mark, each in enumerate(made):
            each.ravel()[1] = -mark
        return [each.tolist() for each in (x, *made)]

    assert run(xp) == run(np)
