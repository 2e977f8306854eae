"""Seeded chains of views, copies, writes and in-place operations give NumPy's result on every dtype."""

import copy
import operator
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import AliasingError
from tests.numpy.support import assert_same, replayed

DTYPES = ["bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def axis_of(rng, a):
    return rng.randrange(a.ndim)


def basic_index(rng, a):
    items = [
        rng.choice([rng.randrange(-n, n), slice(None), slice(rng.randrange(n), None), slice(None, None, -2)])
        for n in a.shape[: rng.randint(1, a.ndim)]
    ]
    if rng.random() < 0.3:
        items.insert(rng.randint(0, len(items)), None)
    return (*items, ...)


def fancy_index(rng, a):
    axis = axis_of(rng, a)
    size = a.shape[axis]
    mask = np.arange(size) % 2 == 0
    return (*[slice(None)] * axis, rng.choice([mask, [rng.randrange(size) for _ in range(2)]]))


def any_index(rng, a):
    return rng.choice([basic_index, fancy_index])(rng, a)


def another_shape(rng, a):
    return rng.choice([-1, a.shape[::-1], (a.shape[-1], -1), (-1, 1, a.shape[0])])


# Whether each of these is a view depends on the function, and often on the order of `a` in memory.
DERIVE = [
    lambda rng, a: a[basic_index(rng, a)],
    lambda rng, a: a[fancy_index(rng, a)],
    lambda rng, a: a.transpose(rng.sample(range(a.ndim), a.ndim)),
    lambda rng, a: a.T,
    lambda rng, a: a.reshape(another_shape(rng, a), order=rng.choice("CCF")),
    lambda rng, a: a.reshape(-1),
    lambda rng, a: a.ravel(rng.choice("CF")),
    lambda rng, a: a.copy(rng.choice("CFAK")),
    lambda rng, a: a.astype(a.dtype, order=rng.choice("CFAK"), copy=rng.random() < 0.5),
    lambda rng, a: rng.choice([np.squeeze, np.flip, np.atleast_3d, np.copy, np.zeros_like, copy.copy])(a),
    lambda rng, a: rng.choice([np.diagonal, np.rot90, np.tril, np.linalg.matrix_transpose])(a),
    lambda rng, a: rng.choice([a.view, a.flatten, a.conj, lambda: a.real, lambda: a.imag])(),
    lambda rng, a: rng.choice([np.add, np.multiply, np.equal])(a, rng.choice([a, np.ones(a.shape, a.dtype)])),
    lambda rng, a: np.where(a == 0, a, a),
    lambda rng, a: np.moveaxis(a, axis_of(rng, a), 0),
    lambda rng, a: np.rollaxis(a, axis_of(rng, a)),
    lambda rng, a: np.array_split(a, 2, axis_of(rng, a))[0],
    lambda rng, a: np.roll(a, rng.randrange(2), axis_of(rng, a)),
    lambda rng, a: np.take(a, [0, -1], axis_of(rng, a)),
    lambda rng, a: np.concatenate([a, a][: rng.randint(1, 2)], axis_of(rng, a)),
    lambda rng, a: np.any(a, axis_of(rng, a)),
    lambda rng, a: np.broadcast_to(a, rng.choice([a.shape, (2, *a.shape)])),
    lambda rng, a: np.einsum(rng.choice(["i...->...i", "ii...->i..."]), a) if a.dtype.kind != "V" else a,
    lambda rng, a: sliding_window_view(a, 2, axis_of(rng, a)),
]
# `b` has the dtype of `a`, and may overlap it.
WRITE = [
    lambda rng, a, b: operator.setitem(a, any_index(rng, a), rng.randrange(4)),
    lambda rng, a, b: operator.setitem(a, ..., b),
    lambda rng, a, b: operator.setitem(a, a == b, 3),
    lambda rng, a, b: operator.setitem(a, (i := any_index(rng, a)), operator.iadd(a[i], b[i].copy())),
    lambda rng, a, b: operator.setitem(a.flat, rng.choice([-1, slice(None, None, 3)]), 2),
    lambda rng, a, b: rng.choice([operator.iadd, operator.isub, operator.ixor, operator.iand])(a, b),
    lambda rng, a, b: rng.choice([operator.iadd, operator.imul])(a, rng.choice([True, 2, 0.5, np.int8(3)])),
    lambda rng, a, b: np.add(a, b, out=a, where=np.arange(a.shape[-1]) % 2 == 0),
    lambda rng, a, b: np.negative(b, out=a),
    lambda rng, a, b: np.copyto(a, b.copy(), where=a != b),
    lambda rng, a, b: np.put(a, [0, -1], [1, 2]),
    lambda rng, a, b: np.putmask(a, a == b, [1, 0]),
    lambda rng, a, b: np.fill_diagonal(a, 1),
    lambda rng, a, b: a.fill(1),
    lambda rng, a, b: operator.setitem(a, ..., a) or np.add.at(a, [0, -1, 0], np.ones((), a.dtype)),
]


def chain(seed, x, steps=16):
    """Every array that the chain made, and which steps were refused. The elements do not steer it."""
    choices, live, refused = random.Random(seed), [x.copy(), x.T.copy("K")], []
    for step in range(steps):
        rng = random.Random(choices.random())
        a = rng.choice(live[-3:] if rng.random() < 0.7 else live)
        try:
            if rng.random() < 0.6:
                new = rng.choice(DERIVE)(rng, a)
                live += [new] if 0 < new.ndim < 5 and new.size < 100 else []
            else:
                b = rng.choice([b for b in live if (b.shape, b.dtype) == (a.shape, a.dtype)])
                rng.choice(WRITE)(rng, a, np.flip(b, 0) if rng.random() < 0.3 else b)
        except (AliasingError, TypeError, ValueError):
            refused.append(step)
    for i, a in enumerate(live):
        try:
            a[(0,) * a.ndim] = i
        except (AliasingError, ValueError):
            refused.append(steps + i)
    return [*live, np.array(refused, int)]


def sample(dtype):
    elements = np.arange(12).reshape(2, 3, 2) % 5
    return (elements * (1 + 1j) if "complex" in dtype else elements).astype(xp.dtype(getattr(xp, dtype)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_op_by_op(dtype):
    x = sample(dtype)
    for seed in (f"{dtype} {i}" for i in range(40)):
        assert_same(chain(seed, xp.asarray(x)), chain(seed, x))


@pytest.mark.parametrize("dtype", DTYPES)
def test_traced(dtype):
    x = sample(dtype)
    for seed in (f"traced {dtype} {i}" for i in range(6)):

        def program(x, seed=seed):
            return chain(seed, x)

        want = program(x)
        assert_same(replayed(program, x), want)
        batched = [np.stack(pair) for pair in zip(want, program(x[::-1]), strict=True)]
        assert_same(fd.vmap(program)(np.stack([x, x[::-1]])), batched)
        if xp.issubdtype(x.dtype, xp.inexact):
            assert_same(fd.jvp(program, (x,), (x,))[0], want)
            assert_same(fd.vjp(program, x)[0], want)


def test_a_refused_write_changes_nothing_under_vmap():
    def program(x):
        x = x.copy()
        with pytest.raises(AliasingError, match="read-only"):
            np.broadcast_to(x, x.shape)[0] = 5
        return x

    assert_same(fd.vmap(program)(np.ones((2, 3))), np.ones((2, 3)))


def test_views_and_copies_of_a_0d_array():
    def program(x):
        converted, flipped, summed = x.astype(np.float32), np.flip(x), np.einsum("...", x)
        alias = converted
        alias += 1
        x.view()[...] = 5
        return x, converted, flipped, summed

    assert_same(program(xp.ones(())), program(np.ones(())))


def test_compiled():
    def programs(samples):
        return [chain(f"compiled {i}", x) for i, x in enumerate(samples)]

    samples = [sample(dtype) for dtype in ("bool", "uint8", "int64", "float16", "float64", "complex64")]
    assert_same(fd.jit(programs)(samples), programs(samples))
