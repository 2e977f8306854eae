import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import ArgumentError, NonScalarError, StepLimitError
from tests.transforms.comparing import assert_close, both_ways, equations, forward, second_derivatives


def power_past_ten(x, max_steps=None):
    return fd.while_loop(lambda y: y < 10, lambda y: y * x, x, max_steps=max_steps)


def bounded(x):
    return power_past_ten(x, 8)


XS, POWERS = np.array([1.5, 2.0, 4.0, 11.0]), np.array([6, 4, 2, 1])


def test_op_by_op_it_is_python_and_needs_no_bound():
    def collatz(n):
        return fd.while_loop(
            lambda s: s[0] != 1, lambda s: (3 * s[0] + 1 if s[0] % 2 else s[0] // 2, s[1] + 1), (n, 0)
        )

    assert collatz(27)[1] == 111
    assert_close(second_derivatives(power_past_ten, 2.0), (48,) * 4)
    assert_close(fd.linearize(power_past_ten, 2.0)[1](1.0), 32)
    assert_close(fd.hessian(power_past_ten)(2.0), 48)


@both_ways
def test_batched_loops_of_different_lengths(run):
    def everything(xs):
        outer = fd.grad(lambda xs: xp.sum(fd.vmap(bounded)(xs)))
        slopes = fd.vmap(forward(power_past_ten))(xs), fd.vmap(fd.grad(bounded))(xs), outer(xs)
        curvatures = (
            fd.vmap(lambda x: second_derivatives(bounded, x))(xs),
            fd.jvp(outer, (xs,), (xs / xs,))[1],
        )
        return fd.vmap(fd.vmap(power_past_ten))(xs.reshape(2, 2)), slopes, curvatures

    slope, curvature = POWERS * XS ** (POWERS - 1), POWERS * (POWERS - 1) * XS ** (POWERS - 2.0)
    assert_close(run(everything)(XS), ((XS**POWERS).reshape(2, 2), (slope,) * 3, (curvature,) * 5))


def test_compiled_to_third_order_and_differentiated_from_outside():
    assert_close(fd.jit(lambda x: second_derivatives(fd.grad(bounded), x))(2.0), (48,) * 4)
    assert_close(fd.grad(fd.jit(bounded))(2.0), 32)


def test_a_batch_with_one_predicate_for_all():
    def f(x, n):
        return fd.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[2], s[1] + x), (0, 0.0, 0.0))

    assert_close(fd.jit(fd.vmap(f, (0, None), (None, 0, 0)))(XS, 3), (3, XS, 2 * XS))


def test_a_known_predicate_does_not_unroll_when_compiled():
    tape = fd.make_tape(lambda x: fd.while_loop(lambda s: s[0] < 50, lambda s: (s[0] + 1, s[1] * x), (0, x)))(
        1.0
    )
    assert len(tape.equations) == len(equations(tape, "while")) == 1


def test_a_predicate_that_becomes_batched_on_the_way():
    def f(x, max_steps):
        return fd.while_loop(lambda s: s[0] < 3, lambda s: (s[1], s[1] + x), (0.0, 0.0), max_steps=max_steps)[
            0
        ]

    assert_close(fd.vmap(lambda x: f(x, 4))(np.array([1.0, 2.0])), [3, 4])
    with pytest.raises(StepLimitError):
        fd.vmap(lambda x: f(x, 3))(np.array([1.0, 2.0]))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        fd.grad,
        fd.jit,
        lambda f: fd.jit(fd.grad(f)),
        lambda f: lambda x: fd.vmap(fd.grad(f))(x[None]),
    ],
    ids=["plain", "grad", "jit", "jit_grad", "vmap_grad"],
)
def test_running_past_max_steps_is_an_error(transform):
    f = transform(lambda x: power_past_ten(x, 3))
    assert np.asarray(f(np.array(2.0))).item() in (16, 32)
    with pytest.raises(StepLimitError, match=r"while_loop: .* max_steps=3"):
        f(np.array(1.7))


@both_ways
def test_a_generous_bound_is_exact(run):
    def steps(rate):
        return fd.while_loop(lambda y: y < 1, lambda y: y + rate, 0 * rate, max_steps=143) ** 2

    slopes = run(fd.vmap(fd.value_and_grad(fd.grad(steps))))
    counts = np.array([1, 12, 13, 143])
    rates = 1 / (counts - 0.5)
    assert_close(slopes(rates), (2 * counts**2 * rates, 2 * counts**2))
    with pytest.raises(StepLimitError):
        slopes(1 / (counts + 0.5))


def test_a_generous_bound_is_cheap():
    def loss(x):
        return xp.sum(fd.while_loop(lambda y: y[0] < 10, lambda y: y * x, x, max_steps=10**6))

    slope, x = fd.jit(fd.grad(loss)), np.full(100, 2.0)
    assert slope.lower(x).program.arena_bytes < 4000 * x.nbytes
    assert_close(slope(x), np.full(100, 32))


def test_reverse_mode_needs_no_max_steps():
    assert_close(fd.jit(fd.grad(power_past_ten))(2.0), 4 * 2.0**3)
    assert_close(fd.vmap(fd.grad(power_past_ten))(np.array([2.0, 3.0, 4.0])), [32, 27, 8])
    assert_close(fd.jit(fd.grad(lambda x: x * fd.stop_gradient(power_past_ten(x))))(2.0), 16)


@both_ways
def test_finished_lanes_raise_nothing_and_leak_no_nan(run):
    table = xp.asarray([4.0, 3.0, 2.0])

    def f(start, x):
        def step(state):
            i, total = state
            # One more step would be out of range, and the root of a negative number.
            return i + 1, total + fd.jit(lambda i: table[i])(i) * xp.sqrt(x * (2.5 - i))

        return fd.while_loop(lambda state: state[0] < 3, step, (start, 0.0), max_steps=3)[1]

    starts = np.array([2, 0, 3, 99])
    wanted = np.array([2 * 0.5**0.5, 4 * 2.5**0.5 + 3 * 1.5**0.5 + 2 * 0.5**0.5, 0, 0])

    def everything(starts, x):
        shared = fd.grad(lambda x: xp.sum(fd.vmap(f, (0, None))(starts, x)))(x)
        return fd.vmap(fd.value_and_grad(f, 1), (0, None))(starts, x), shared

    compiled = run(everything)
    assert_close(compiled(starts, 1.0), (wanted, wanted / 2, wanted.sum() / 2))
    with pytest.raises(IndexError, match="index -4"):
        compiled(np.array([2, -4, 3, 99]), 1.0)


@both_ways
def test_an_inner_loop_does_not_run_for_ever_in_a_finished_lane(run):
    def f(n):
        def step(state):
            # With n at 0 this would never end, and max_steps would say so.
            down = fd.while_loop(lambda k: k != 1, lambda k: k - 1, state[0], max_steps=50)
            return state[0] - 1, state[1] + down

        return fd.while_loop(lambda state: state[0] > 0, step, (n, 0))[1]

    assert_close(run(fd.vmap(f))(np.array([0, 3, 1])), [0, 3, 1])


@both_ways
def test_fori_loop_with_traced_bounds(run):
    def f(x, n):
        return fd.fori_loop(1, n + 1, lambda i, total: total + x**i, 0.0, max_steps=3)

    found = run(fd.vmap(fd.value_and_grad(f), (None, 0)))(2.0, np.arange(4))
    assert_close(found, ([0, 2, 6, 14], [0, 1, 5, 17]))


def test_constants_that_turn_out_equal():
    def f(x):
        a, b = x + 1, x + 1
        return fd.while_loop(lambda y: y < 10, lambda y: y * a + b, x)

    assert fd.jit(f)(1.0) == 10


def test_empty_batch_and_empty_carry():
    assert fd.vmap(fd.grad(bounded))(np.zeros(0)).shape == (0,)
    assert fd.jit(lambda x: fd.while_loop(lambda _: x < 0, lambda c: c, None))(1.0) is None


def test_bad_input():
    with pytest.raises(NonScalarError, match=r"while_loop: the predicate .* bool\[4\]"):
        power_past_ten(XS)
    with pytest.raises(ArgumentError, match="max_steps must be"):
        power_past_ten(2.0, 1.5)
    with pytest.raises(StepLimitError, match="fori_loop"):
        fd.fori_loop(0, 3, lambda i, c: c, 0, max_steps=2)
    with pytest.raises(ArgumentError, match="unroll"):
        fd.jit(lambda n: fd.fori_loop(0, n, lambda i, c: c, 0, unroll=2))(3)
