"""Indices out of range in `x.at`, and the segment reductions, against loops in plain Python."""

import operator

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import ArgumentError, ShapeError

RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(0.5, 2, (2, 4)), RNG.uniform(0.5, 2, (2, 6))
PLACES = np.array([3, 1, -1, 1, 9, -7])
UPDATES = {"set": lambda old, new: new, "add": operator.add, "subtract": operator.sub, "min": np.minimum}
UPDATES |= {"max": np.maximum, "multiply": operator.mul, "divide": operator.truediv, "power": operator.pow}


def looped(update, mode, wraps, places=PLACES):
    out = X.copy()
    for place, new in zip(places, NEW.T, strict=True):
        position = place + 4 if wraps and place < 0 else place
        if mode == "clip" or 0 <= position < 4:
            position = np.clip(position, 0, 3)
            out[:, position] = update(out[:, position], new)
    return out


@pytest.mark.parametrize(("mode", "wraps"), [("drop", True), ("clip", True), ("fill", False)])
def test_updates(mode, wraps):
    def updated(x, places):
        at, options = xp.asarray(x).at[:, places], {"mode": mode, "wrap_negative_indices": wraps}
        return [*(getattr(at, name)(NEW, **options) for name in UPDATES), at.apply(xp.cos, **options)]

    for places in (PLACES, np.full(6, 8)):
        want = [looped(f, mode, wraps, places) for f in (*UPDATES.values(), lambda old, _: np.cos(old))]
        np.testing.assert_allclose((fd.jit(updated) if mode == "drop" else updated)(X, places), want)


def test_a_dropped_write_has_no_gradient():
    gradient = fd.grad(lambda new: xp.zeros(4).at[PLACES].set(new, mode="drop") @ np.arange(4.0))(NEW[0])
    assert gradient.tolist() == [0, 0, 3, 1, 0, 0]


def test_reads():
    x = xp.asarray([1.0, 2.0, 3.0, 4.0])
    np.testing.assert_array_equal(x.at[PLACES].get(mode="fill"), [4, 2, 4, 2, np.nan, np.nan])
    assert x.at[PLACES].get(mode="clip", indices_are_sorted=False).tolist() == [4, 2, 4, 2, 4, 1]
    assert xp.take(x, PLACES, fill_value=0).tolist() == [4, 2, 4, 2, 0, 0]
    assert xp.take_along_axis(x, PLACES, 0, "fill", -1).tolist() == [4, 2, 4, 2, -1, -1]


@pytest.mark.parametrize("options", [{}, {"mode": "promise_in_bounds"}, {"wrap_negative_indices": False}])
def test_without_a_mode_an_index_is_checked(options):
    with pytest.raises(IndexError):
        xp.zeros(4).at[PLACES[: 3 if "wrap_negative_indices" in options else 6]].add(1, **options)


def test_inplace_false_leaves_the_argument():
    x = xp.zeros((2, 2))
    results = [
        xp.fill_diagonal(x, 1, inplace=False),
        xp.put(x, [0, 3], 1, inplace=False),
        xp.place(x, np.eye(2) > 0, 1, inplace=False),
        xp.put_along_axis(x, [[0], [1]], 1, 1, inplace=False),
    ]
    np.testing.assert_array_equal([x, *results], [np.zeros((2, 2)), *[np.eye(2)] * 4])


def test_segments():
    reductions = {"sum": 0, "prod": 1, "max": -np.inf, "min": np.inf}

    def each(rows, ids):
        return [getattr(xp, f"segment_{name}")(rows, ids, 4) for name in reductions]

    want = [
        [getattr(NEW.T[i == PLACES], name)(0, initial=empty) for i in range(4)]
        for name, empty in reductions.items()
    ]
    np.testing.assert_allclose(each(NEW.T, PLACES), want)
    batched = fd.jit(fd.vmap(each, (None, 0), 1))(NEW.T, np.stack([PLACES - 20, PLACES]))
    np.testing.assert_allclose(np.array(batched)[:, :, 1], want)
    assert fd.ops.segment_max(np.int8([5]), [1]).tolist() == [-128, 5]
    assert xp.segment_sum(np.ones((0, 2)), np.zeros(0, int)).shape == (0, 2)


def test_the_gradient_of_a_segment_product_is_right_at_zeros():
    gradient = fd.grad(lambda x: xp.segment_prod(x, [0, 0, 1, 1, 5], 2).sum())(np.array([0.0, 3, 0, 0, 7]))
    assert gradient.tolist() == [3, 0, 0, 0, 0]


def test_bad_arguments():
    with pytest.raises(ArgumentError, match="segment_sum: the ids are traced"):
        fd.jit(xp.segment_sum)(NEW[0], PLACES)
    with pytest.raises(ShapeError, match=r"segment_min: .* an id for each row"):
        xp.segment_min(NEW, PLACES)
    with pytest.raises(IndexError, match="segment_sum: the id -7"):
        xp.segment_sum(NEW[0], PLACES, mode="promise_in_bounds")
    with pytest.raises(ArgumentError, match="mode must be one of"):
        xp.zeros(2).at[0].set(1, mode="wrap")
