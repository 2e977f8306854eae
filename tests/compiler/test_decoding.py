"""However a decoder is written, its weights and its cache are read where they lie."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn
from fandhe.compiler import ir
from tests.compiler.helpers import nests, normal, steps

LAYERS, BATCH, LENGTH, GROUPS, HEAD, WIDTH = 2, 2, 200, 2, 64, 256
X = normal(BATCH, WIDTH, dtype=np.float32)
WEIGHTS = (normal(LAYERS, WIDTH, WIDTH) / 16).astype(xp.bfloat16)
CACHE = normal(LAYERS, BATCH, LENGTH, GROUPS, HEAD).astype(xp.bfloat16)
WIDE = WEIGHTS.astype(float)


def check(function, args, wanted, half=True):
    """The last argument is donated. No step but a product may touch as much as a cache or a weight."""
    args, compiled = [xp.asarray(x, copy=True) for x in args], fd.jit(function, donate_argnums=-1)
    program = compiled.lower(*args).program
    assert all(nest.size < CACHE[0].size for nest in nests(program))
    assert all(copy.target.size < CACHE[0].size for copy in steps(program, ir.Copy))
    for gemm in steps(program, ir.Gemm):
        assert (2 in (gemm.a.buffer.dtype.itemsize, gemm.b.buffer.dtype.itemsize)) == half
    for got, want in zip(fd.tree.leaves(compiled(*args)), fd.tree.leaves(wanted), strict=True):
        assert_allclose(np.asarray(got, float), want, 1e-4, 1e-4)


def test_weights_in_loops():
    def f(w, x):
        wide = w.astype(xp.float32)
        first = wide[0].T
        return [
            fd.scan(lambda x, w: (x @ w.T, None), x, wide)[0],
            fd.fori_loop(0, LAYERS, lambda i, x: x @ w[i].T, x),
            fd.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] @ first), (0, x))[1],
            fd.scan(lambda x, _: (fd.scan(lambda x, _: (x @ w[1].T, None), x, None, 2)[0], None), x, None, 2)[
                0
            ],
            fd.scan(lambda x, _: (x @ xp.asarray(WEIGHTS[0]).astype(xp.float32).T, None), x, None, 2)[0],
            wide[1][xp.argmax(x, axis=1)],
            xp.einsum("bd,ndh->bnh", x, xp.reshape(w, (4, WIDTH, -1))),
        ]

    through, twice = X @ WIDE[0].T @ WIDE[1].T, X @ WIDE[0].T @ WIDE[0].T
    wanted = [through, through, twice, X @ np.linalg.matrix_power(WIDE[1].T, 4), twice, WIDE[1][X.argmax(1)]]
    check(f, (WEIGHTS, X), [*wanted, np.einsum("bd,ndh->bnh", X, WIDE.reshape(4, WIDTH, -1))])


def test_constants_that_half_precision_cannot_hold_stay_wide():
    w = WIDE[0].astype(np.float32)
    w[-1, -1] = 1 + 2**-20
    check(lambda x: x @ w.T, (X,), X @ w.T.astype(float), half=False)


def by_hand(q, kv, seen):
    kv = xp.repeat(kv, 2, axis=2)
    weights = nn.softmax(xp.where(seen, xp.einsum("bhd,bshd->bhs", q, kv) / 8, -xp.inf))
    return xp.einsum("bhs,bshd->bhd", weights, kv)


def grouped(q, kv, seen):
    return nn.dot_product_attention(q[:, None], kv, kv, mask=seen)[:, 0]


def repeated(q, kv, seen):
    return grouped(q, xp.repeat(kv, 2, axis=2), seen)


def unrolled(layer, x, cache, position):
    for i in range(LAYERS):
        cache = cache.at[i, :, position].set(i + 1)
        x = layer(x, cache[i])
    return x, cache


def counted(layer, x, cache, position):
    def step(i, state):
        cache = state[1].at[i, :, position].set(i + 1)
        return layer(state[0], cache[i]), cache

    return fd.fori_loop(0, LAYERS, step, (x, cache))


def scanned(layer, x, cache, position):
    def step(x, row):
        kv = row[1].at[:, position].set(row[0] + 1)
        return layer(x, kv), kv

    return fd.scan(step, x, (xp.arange(LAYERS), cache))


@pytest.mark.parametrize(("loop", "attend"), [(unrolled, grouped), (counted, repeated), (scanned, by_hand)])
def test_attention_over_a_stacked_cache(loop, attend):
    def f(q, position, cache):
        return loop(lambda q, kv: attend(q, kv, xp.arange(LENGTH) <= position), q, cache, position)

    q = wanted = X.reshape(BATCH, -1, HEAD)
    cache = CACHE.astype(float)
    for i, kv in enumerate(cache):
        kv[:, 70] = i + 1
        kv = np.repeat(kv[:, :71], 2, axis=2)
        weights = np.exp(np.einsum("bhd,bshd->bhs", wanted, kv) / 8)
        wanted = np.einsum("bhs,bshd->bhd", weights / weights.sum(-1, keepdims=True), kv)
    check(f, (q, 70, CACHE), (wanted, cache))


def test_a_scan_may_read_a_row_before_and_between_its_changes():
    def f(rows, places):
        def step(total, row):
            once = row.at[places].add(total)
            twice = once.at[places[0] + 1].set(row[places[0]])
            return xp.sum(row[:4] + once[:4] * twice[:4]) / 9, (twice, total)

        return fd.scan(step, 1.0, rows, reverse=True)

    rows, total, totals = normal(3, 5000), 1.0, np.zeros(3)
    wanted = rows.copy()
    for i in (2, 1, 0):
        np.add.at(wanted[i], [1, 3, 1], total)
        once, wanted[i, 2], totals[i] = wanted[i].copy(), rows[i, 1], total
        total = np.sum(rows[i, :4] + once[:4] * wanted[i, :4]) / 9
    found = fd.tree.leaves(fd.jit(f)(rows, np.array([1, 3, 1])))
    for got, want in zip(found, (total, wanted, totals), strict=True):
        assert_allclose(got, want)
