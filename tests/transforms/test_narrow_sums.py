"""Gradients of float16 and bfloat16 values are summed in float32. A sum of ones would stop at 2048 or 256."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.compiler.tape_passes.simplify import simplify
from fandhe.control.scan import scan_p
from tests.transforms.comparing import both_ways, normal

STEPS = 4096
narrow = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])


def wide(x):
    return xp.astype(x, xp.float32)


def stacked(step, start, xs):
    return xp.sum(wide(fd.scan(step, start, xs)[1]))


# Each has a slope of STEPS in w[0].
LOOPS = {
    "constant": lambda w, xs: stacked(lambda c, x: (c, w[0] * x), 0.0, xs),
    "passed_on": lambda w, xs: stacked(lambda c, x: (c, c[0] * x), w, xs),
    "carry": lambda w, xs: stacked(lambda c, x: (c * x, c), w[0], xs),
    "carry_in_jit": lambda w, xs: stacked(lambda c, x: (fd.jit(xp.multiply)(c, x), c), w[0], xs),
    "carry_in_branch": lambda w, xs: stacked(
        lambda c, x: (fd.cond(x > 0, lambda: c * x, lambda: x), c), w[0], xs
    ),
    "carry_times_matrix": lambda w, xs: stacked(lambda c, x: (c @ xp.eye(2, dtype=c.dtype), c[0]), w, xs),
    "carry_times_changing_matrix": lambda w, xs: stacked(
        lambda c, x: (fd.jit(xp.matmul)(c, x * xp.eye(2, dtype=c.dtype)), c[0]), w, xs
    ),
    "carry_summed": lambda w, xs: stacked(
        lambda c, x: (xp.sum(c * x * xp.eye(2, dtype=c.dtype), 1), c[0]), w, xs
    ),
    "carry_written": lambda w, xs: stacked(lambda c, x: (c.at[1].set(x), c[0]), w, xs),
    "carry_of_while": lambda w, xs: fd.while_loop(
        lambda c: c[0] < STEPS, lambda c: (c[0] + wide(c[1]), c[1] * 1), (wide(0), w[0]), max_steps=STEPS
    )[0],
    "embedding": lambda w, xs: xp.sum(wide(fd.nn.embedding(np.zeros(STEPS, int), w[:, None]))),
    "gathered": lambda w, xs: stacked(lambda c, i: (c, w[i]), 0.0, np.zeros(STEPS, int)),
    "product": lambda w, xs: stacked(lambda c, x: (c, w @ (x * xp.ones_like(w))), 0.0, xs),
    "branch": lambda w, xs: stacked(lambda c, x: (c, fd.cond(x > 0, lambda: w[0], lambda: x)), 0.0, xs),
    "nested": lambda w, xs: stacked(
        lambda c, row: (c, stacked(lambda c, x: (c, w[0] * x), 0.0, row)), 0.0, xs.reshape(-1, 1)
    ),
    "fori_loop": lambda w, xs: fd.fori_loop(0, STEPS, lambda i, c: c + wide(w[0] * xs[i]), wide(0)),
    "while_loop": lambda w, xs: fd.while_loop(
        lambda c: c < STEPS, lambda c: c + wide(w[0]), wide(0), max_steps=STEPS
    ),
    "repeated_index": lambda w, xs: xp.sum(wide(w[np.zeros(STEPS, int)])),
}


@both_ways
@pytest.mark.parametrize("name", LOOPS)
def test_loops(name, run):
    w, xs = xp.ones(2, dtype="bfloat16"), xp.ones(STEPS, dtype="bfloat16")
    slope = run(fd.grad(LOOPS[name]))(w, xs)
    assert slope.dtype == w.dtype
    assert float(slope[0]) == STEPS


@narrow
@pytest.mark.parametrize("read", [lambda w: w, lambda w: w[0], lambda w: w[np.array([0])]])
def test_python_loops(read, dtype):
    def total(w):
        return sum(wide(read(w)).sum() for _ in range(2100))

    slope = fd.grad(total)(xp.ones(2, dtype=dtype))
    assert slope.dtype == xp.dtype(dtype)
    assert float(slope[0]) == float(xp.asarray(2100.0, dtype=dtype))


def test_debug_nans_does_not_round_a_gradient():
    def total(c):
        return sum(weight * wide(c := c * 1) for weight in (1, 1, 1, 1, 512))

    with fd.debug_nans(strict=True):
        assert float(fd.grad(total)(xp.ones((), dtype="bfloat16"))) == 516


def test_loops_whose_length_is_traced():
    def step(c):
        return c[0] + wide(c[1][0]), c[1] @ xp.eye(2, dtype="bfloat16")

    def total(w, n):
        counted = fd.fori_loop(0, n, lambda i, c: step(c), (wide(0), w))
        return counted[0] + fd.while_loop(lambda c: c[0] < n, step, (wide(0), w))[0]

    assert float(fd.jit(fd.grad(total))(xp.ones(2, dtype="bfloat16"), STEPS)[0]) == 2 * STEPS


@pytest.mark.parametrize("traced", [False, True])
def test_strict_mode_points_at_a_gradient_that_stalls(traced):
    opposite = fd.custom_vjp(lambda c: -c)
    opposite.defvjp(lambda c: (-c, None), lambda _, g: (-g,))

    def same(c):
        return opposite(opposite(c))

    def total(c, weights):
        if traced:
            return stacked(lambda c, weight: (same(c), weight * c[0]), c, weights)
        return sum(weight * wide((c := same(c))[0]) for weight in weights)

    w = xp.ones(2, dtype="bfloat16")
    with fd.debug_nans(strict=True):
        assert float(fd.grad(total)(w, np.float32([1, 1, 128]))[0]) == 130
        with pytest.raises(FloatingPointError, match="lost in rounding its sum to bfloat16"):
            fd.grad(total)(w, np.float32([1, 1, 512]))


def with_rule(backward):
    same = fd.custom_vjp(lambda c, w: c)
    same.defvjp(lambda c, w: (c, w), lambda w, g: (backward(g, w), None))
    return same


def test_what_a_rule_leaves_unchanged_is_not_rounded():
    def pulled(backward, dtype, seed):
        x = xp.ones(len(seed), dtype="float32")
        pullback = fd.vjp(lambda x: wide(with_rule(backward)(xp.astype(x, dtype), 0.0)), x)[1]
        return pullback(xp.asarray(seed, dtype="float32"))[0].tolist()

    assert pulled(lambda g, _: xp.clip(g, -600, 600), "bfloat16", [513, 1025]) == [513, 600]
    # Doubling leaves 0 and infinity as they are, but not the numbers that were rounded to them.
    assert pulled(lambda g, _: 2 * g, "float16", [1e-9, 1e5]) == [0, np.inf]


def test_a_rule_that_changes_nothing_by_chance_keeps_its_own_derivative():
    def slope(w):
        scaled = with_rule(lambda g, w: g * w)
        return wide(fd.grad(lambda c: 3 * wide(scaled(c, w)))(xp.ones((), dtype="bfloat16")))

    assert float(fd.grad(slope)(xp.ones((), dtype="bfloat16"))) == 3


def test_the_gradient_of_stacked_weights_is_not_stacked_in_float32():
    def loss(ws, x):
        return wide(fd.scan(lambda x, w: (xp.sin(x * w), None), x, ws)[0]).sum()

    ws = xp.ones((7, 300), dtype="bfloat16")
    tape = simplify(fd.make_tape(fd.grad(loss))(ws, ws[0]))
    stacks = [var for each in tape.equations if each.primitive is scan_p for var in each.outputs]
    assert {var.dtype for var in stacks if var.shape == ws.shape} == {ws.dtype}


def test_an_unrolled_loop():
    slope = fd.jit(fd.grad(lambda w: sum(wide(w * 1) for _ in range(300))))(xp.ones((), dtype="bfloat16"))
    assert float(slope) == 300


@narrow
def test_values_are_rounded_as_without_a_gradient(dtype):
    def final(w, xs):
        return wide(fd.scan(lambda c, x: (c * w + x, None), xs[0], xs)[0]).sum()

    w, xs = xp.asarray(0.9, dtype=dtype), xp.asarray(normal(50, 4), dtype=dtype)
    value, slope = fd.jit(fd.value_and_grad(final))(w, xs)
    assert value == fd.jit(final)(w, xs)
    np.testing.assert_allclose(wide(slope), fd.grad(final)(wide(w), wide(xs)), rtol=0.03)


def test_second_derivative_through_a_loop():
    def total(w):
        return stacked(lambda c, x: (c, w * w * x), 0.0, xp.ones(STEPS, dtype="bfloat16"))

    assert float(fd.grad(lambda w: wide(fd.grad(total)(w)))(xp.ones((), dtype="bfloat16"))) == 2 * STEPS
