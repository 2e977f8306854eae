"""`size=` and `fill_value=`: a result whose length depends on the elements is NumPy's, cut or padded."""

import numpy as np
import pytest
from fandhe.errors import TracerConversionError

import fandhe as fd
import fandhe.numpy as xp
from tests.numpy.support import assert_same, central_differences, replayed

BATCH = np.random.default_rng(0).integers(0, 5, (4, 6)).astype(float)
BATCH[0], BATCH[1, 2::2] = 0, np.nan
CALLS = {
    "nonzero": lambda x: [x.reshape(2, 3)],
    "where": lambda x: [x > 1],
    "flatnonzero": lambda x: [x.reshape(2, 3)],
    "argwhere": lambda x: [x.reshape(2, 3)],
    "compress": lambda x: [x[:3] > 1, x.reshape(3, 2), 0],
    "extract": lambda x: [x > 1, x],
    "delete": lambda x: [x, x > 1],
    "repeat": lambda x: [x, (x > 0) * 1 + (x > 2)],
    "bincount": lambda x: [(x > 0) * 1 + (x > 2)],
    "unique": lambda x: [x],
    "union1d": lambda x: [x[:4], x[3:] + 1],
    "intersect1d": lambda x: [x[:4], x[3:]],
    "setdiff1d": lambda x: [x[:4], x[4:]],
    "setxor1d": lambda x: [x[:3], x[3:]],
}


def fitted(y, size, fill_value):
    return np.concatenate([y, np.full((size, *y.shape[1:]), fill_value, y.dtype)])[:size]


@pytest.mark.parametrize("name", CALLS)
def test_the_result_is_cut_or_padded(name):
    has_traced_length = name in ("nonzero", "where", "flatnonzero", "argwhere", "repeat")
    message = "needs a static shape.*\n.*size=" if has_traced_length else f"^{name} without size="
    with pytest.raises(TracerConversionError, match=message):
        replayed(lambda x: getattr(xp, name)(*CALLS[name](x)), BATCH[0])
    for size in (3, 13):

        def ours(x, size=size):
            return getattr(xp, name)(*CALLS[name](x), size=size, fill_value=-1)

        each = [
            [fitted(y, size, -1) for y in fd.tree.leaves(getattr(np, name)(*CALLS[name](x)))] for x in BATCH
        ]
        assert_same(replayed(fd.vmap(ours), BATCH), [np.stack(ys) for ys in zip(*each, strict=True)])
        assert_same(ours(xp.asarray(BATCH[2])), each[2])


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_unique_with_all_its_results(axis):
    x = np.array([[2.0, 1, 2], [0, 5, 0], [2, 1, 2], [0, 4, 0]])
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    along = axis or 0
    rows = np.moveaxis(values, along, 0)
    want = (
        np.moveaxis(fitted(rows, 7, rows[0]), 0, along),
        fitted(first, 7, first[0]),
        inverse,
        fitted(counts, 7, 0),
    )
    assert_same(replayed(lambda x: xp.unique(x, True, True, True, axis, size=7), x), want)


def test_default_padding_and_edges():
    x, none = xp.asarray([3, 3, 0, 1]), xp.zeros(0, int)
    found = [
        *xp.nonzero(x.reshape(2, 2), size=4, fill_value=(8, 9)),
        xp.flatnonzero(x, size=4),
        xp.repeat(x, [1, 0, 1, 0], total_repeat_length=3),
        *xp.unique_consecutive(x, True, True, size=4),
        *xp.unique_counts(x, size=2),
        *xp.intersect1d(x, [1, 3], return_indices=True, size=3),
        xp.unique(none, size=1),
        xp.extract(none, none, size=1, fill_value=4),
        xp.unique_values(x, size=0),
    ]
    assert [each.tolist() for each in found] == [
        *([0, 0, 1, 8], [0, 1, 1, 9], [0, 1, 3, 0], [3, 0, 1]),
        *([3, 0, 1, 3], [0, 0, 1, 2], [2, 1, 1, 0], [0, 1], [1, 1]),
        *([1, 3, 1], [3, 0, 3], [0, 1, 0], [0], [4], []),
    ]


def test_compiled_derivatives():
    def selected(lib, x, **size):
        parts = lib.extract(x > 0, x, **size), lib.union1d(x[:2], x[1:], **size), lib.repeat(x, x < 1, **size)
        return sum(lib.sum(lib.sin(part)) for part in parts)

    x = np.array([0.3, -1.2, 2.0, 0.7])
    got = fd.jit(fd.grad(lambda x: selected(xp, x, size=6, fill_value=0)))(x)
    assert_same(got, central_differences(lambda x: selected(np, x), x), 1e-8)


def test_counts_with_no_bound_need_a_size():
    with pytest.raises(TracerConversionError, match=r"^repeat without size="):
        replayed(lambda x: xp.repeat(x, x.astype(int)).sum(), BATCH[0])
