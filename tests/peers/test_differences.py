"""The silent differences that docs/differences.md lists: JAX's result, ours, and that of the advice."""

import math
from types import SimpleNamespace

import jax
import jax.scipy.ndimage
import jax.scipy.stats
import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp

NAN = math.nan
ASYMMETRIC = [[4.0, 0.0], [2.0, 5.0]]


def update_an_argument(m):
    def step(q):
        q += 1
        return q

    start = m.numpy.zeros(1)
    step(start)
    return start


def update_a_row(m, detach=lambda row: row):
    table = m.numpy.zeros((1, 1))
    row = detach(table[0])
    row += 1
    return table


def count_traces(m, again):
    traces = []
    f = m.jit(double := lambda x: traces.append(x) or 2 * x)
    f(1.0), (m.jit(double) if again else f)(1.0)
    return len(traces)


def sorted_in_place(m):
    x = m.numpy.asarray([2, 1])
    return [x.sort() is None, x[0]]


def masked_attention(m):
    ones = m.numpy.ones((1, 1, 1, 1))
    return m.nn.dot_product_attention(ones, ones, ones, mask=ones < 0)


def past_the_edge(m, mode):
    return m.scipy.ndimage.map_coordinates(
        m.numpy.asarray([2.0, 4.0]), [m.numpy.asarray([1.25])], order=1, mode=mode
    )


def count_prints(m):
    seen = []
    branch = lambda x: m.lax.cond(x > 0, lambda: m.debug.callback(seen.append, x), lambda: None)  # noqa: E731
    m.vmap(branch)(m.numpy.arange(2))
    m.effects_barrier()
    return len(seen)


def half_width(m, sqrt):
    return (m.numpy.ones(1, m.numpy.bfloat16) / sqrt(4.0)).dtype.itemsize


def case(program, in_jax, here, advice=None):
    return SimpleNamespace(program=program, in_jax=in_jax, here=here, advice=advice)


CASES = {
    "argument": case(update_an_argument, 0, 1),
    "view": case(update_a_row, 0, 1, lambda: update_a_row(fd, xp.copy)),
    "gelu": case(lambda m: m.nn.gelu(-3.0), -0.003637, -0.004050, lambda: fd.nn.gelu(-3.0, approximate=True)),
    "one_hot": case(
        lambda m: m.nn.one_hot(0, 1).at[0].set(0.5), 0.5, 0,
        lambda: fd.nn.one_hot(0, 1, dtype=float).at[0].set(0.5),
    ),
    "logsumexp": case(
        lambda m: m.nn.logsumexp(m.numpy.zeros((2, 1))), math.log(2), [0, 0],
        lambda: fd.scipy.special.logsumexp(xp.zeros((2, 1))),
    ),
    "weak scalar": case(lambda m: half_width(m, m.numpy.sqrt), 2, 4, lambda: half_width(fd, math.sqrt)),
    "cache": case(lambda m: count_traces(m, True), 1, 2, lambda: count_traces(fd, False)),
    "where": case(lambda m: m.grad(lambda x: m.numpy.where(x > 0, m.numpy.sqrt(x), 0))(-1.0), NAN, 0),
    "overflow": case(lambda m: m.grad(lambda x: m.numpy.log(1 + m.numpy.exp(x)))(100.0), NAN, 0),
    "abs": case(lambda m: m.grad(m.numpy.abs)(0.0), 1, 0),
    "clip": case(lambda m: m.grad(m.numpy.clip)(0.0, 0.0, 1.0), 0.5, 1),
    "clamp": case(lambda m: m.grad(m.lax.clamp, 1)(0.0, 0.0, 1.0), 0, 1),
    "leaky_relu": case(lambda m: m.grad(m.nn.leaky_relu)(0.0), 1, 0.01),
    "norm": case(lambda m: m.grad(m.numpy.linalg.norm)(m.numpy.zeros(1)), NAN, 0),
    "complex": case(lambda m: m.grad(m.numpy.imag)(1j), -1j, 1j, lambda: fd.grad(xp.imag)(1j).conj()),
    "integers": case(
        lambda m: m.numpy.asarray([2**30]) * 4, 0, 2**32, lambda: xp.asarray([2**30], xp.int32) * 4
    ),
    "saturation": case(lambda m: m.numpy.asarray([300.0]).astype("uint8") == 255, True, False),
    "counts": case(lambda m: m.numpy.histogram(m.numpy.ones(1), 1)[0].dtype.kind == "f", True, False),
    "convolve": case(lambda m: m.numpy.convolve(*[m.numpy.arange(1)] * 2).dtype.kind == "f", True, False),
    "dict": case(lambda m: [*m.tree.map(abs, {"b": 2, "a": 1}).values()], [1, 2], [2, 1]),
    "sort": case(sorted_in_place, [False, 2], [True, 1]),
    "triangle": case(lambda m: m.numpy.linalg.cholesky(m.numpy.asarray(ASYMMETRIC))[1, 0], 0.5, 1),
    "attention": case(masked_attention, 1, 0),
    "edge": case(lambda m: past_the_edge(m, "constant"), 3, 0, lambda: past_the_edge(fd, "grid-constant")),
    "wrap": case(lambda m: past_the_edge(m, "wrap"), 3.5, 2.5, lambda: past_the_edge(fd, "grid-wrap")),
    "squeeze": case(
        lambda m: m.scipy.stats.multivariate_normal.logpdf(np.ones((1, 2)), np.ones(2), np.eye(2)).ndim, 1, 0
    ),
    "prints": case(count_prints, 2, 1),
}  # fmt: skip


@pytest.fixture(autouse=True)
def single_precision():
    with jax.enable_x64(False), fd.default_float("float32"):
        yield


def check(found, wanted):
    np.testing.assert_allclose(np.ravel(np.asarray(found)), np.ravel(wanted), rtol=2e-4)


@pytest.mark.parametrize("name", CASES)
def test_silent_difference(name):
    each = CASES[name]
    check(each.program(jax), each.in_jax)
    check(each.program(fd), each.here)
    if each.advice:
        check(each.advice(), each.in_jax)


def test_samples_are_jaxs_only_if_they_are_continuous_and_float32():
    def agree(sample):
        return np.allclose(*(np.asarray(sample(r, r.key(0))) for r in (jax.random, fd.random)), atol=1e-5)

    assert agree(lambda r, key: r.normal(key, (50,)))
    assert agree(
        lambda r, key: r.bernoulli(key, 0.3, (50,)) if r is jax.random else r.uniform(key, (50,)) < 0.3
    )
    assert not agree(lambda r, key: r.randint(key, (50,), 0, 9))
    assert not agree(lambda r, key: r.permutation(key, 50))
    assert not agree(lambda r, key: r.bernoulli(key, shape=(50,)))
    with fd.default_float("float64"):
        assert not agree(lambda r, key: r.normal(key, (50,)))
        assert (xp.ones(1, xp.float32) * xp.arange(1)).dtype == xp.float64
