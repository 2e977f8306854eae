"""Reverse mode through loops on a stack, against Python's own loops and finite differences."""

import contextlib

import ml_dtypes
import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.compiler.tape_passes.reversal.reverse_loops import reverse_loops
from fandhe.control.reverse_loop import reverse_loop_p
from fandhe.interpreters.tape_edits import all_equations
from fandhe.primitives.stack import push_p


class Traced:
    fori_loop, while_loop, cond = map(staticmethod, (fd.fori_loop, fd.while_loop, fd.cond))


class Plain:
    @staticmethod
    def fori_loop(lower, upper, body, carry):
        for i in range(lower, upper):
            carry = body(i, carry)
        return carry

    @staticmethod
    def while_loop(holds, body, carry):
        while holds(carry):
            carry = body(carry)
        return carry

    @staticmethod
    def cond(flag, yes, no, *operands):
        return (yes if flag else no)(*operands)


def lu(c, x):
    def row(i, a):
        def entry(j, a):
            total = c.fori_loop(0, xp.minimum(i, j), lambda k, s: s + a[i, k] * a[k, j], 0.0)
            a = a.copy()
            a[i, j] = (a[i, j] - total) / xp.where(j < i, a[j, j], 1.0)
            return a

        return c.fori_loop(0, 5, entry, a)

    return xp.sum(c.fori_loop(0, 5, row, xp.reshape(x, (5, 5)) + 4 * xp.eye(5)) ** 2)


def insertion_sort(c, x):
    def shift(state):
        j, y = state
        y[j], y[j - 1] = y[j - 1] * (1 + 0.1 * y[j]), y[j]
        return j - 1, y

    def insert(i, y):
        return c.while_loop(lambda s: (s[0] > 0) & (s[1][s[0] - 1] > s[1][s[0]]), shift, (i, y))[1]

    return xp.sum(c.fori_loop(1, 25, insert, 0.1 * x) * xp.arange(25.0))


def newton(c, x):
    def step(state):
        return (state[0] + x / state[0]) / 2, state[0]

    return xp.sum(c.while_loop(lambda s: xp.max(abs(s[0] - s[1])) > 1e-13, step, (x + 1, x))[0] ** 3)


def swapped_buffers(c, x):
    def sweep(state):
        t, old, new = state

        def cell(i, new):
            new[i] = xp.sin(old[i - 1]) * old[i + 1] + 0.3 * new[i - 1] * x[0]
            return new

        return t + x[1], c.fori_loop(1, 24, cell, new), old

    return xp.sum(c.while_loop(lambda s: s[0] < 3, sweep, (0.0, x * 1, x * 2))[1] ** 2)


def branches(c, x):
    def step(i, state):
        def write(y, s):
            y[i] = y[i - 1] * y[i] + s
            return y, xp.cos(s)

        def inner(y, s):
            return y, c.fori_loop(0, i, lambda k, s: 0.9 * s + 0.1 * y[k] * x[k], s)

        return c.cond(state[0][i] > state[0][i - 1], write, inner, *state)

    y, s = c.fori_loop(1, 25, step, (x * 0.7, x[0]))
    return xp.sum(y * x) + s


def old_values_read_late(c, x):
    def step(state):
        n, u, v = state
        before, first = u.copy(), u[n]
        u[1:-1] = 0.5 * xp.tanh(u[2:] * v[:-2])
        v[n] *= first
        flat = xp.reshape(v, (5, 5))
        flat[n % 5, 2] += xp.sum(before * u) / 25
        return n + 1, u, v

    _, u, v = c.while_loop(lambda s: (s[0] < 7) & (s[1][0] > 0), step, (0, x * 1, x[::-1] * 1))
    return xp.sum(u * v)


def integers_changed_in_place(c, x):
    def step(state):
        n, order, total = state
        total = total * 0.5 + x[order[n]] * x[order[0]]
        order[n], order[0] = order[0], order[(7 * n) % 25]
        return n + 1, order, total

    return c.while_loop(lambda s: s[0] < 20 * x[0] / x[0], step, (0, xp.arange(25)[::-1].copy(), 0.0))[2]


def complex_recurrence(c, x):
    def step(i, z):
        z[i] = z[i - 1] * xp.exp(1j * z[i]) * xp.conj(z[i - 2])
        return z

    return xp.sum(abs(c.fori_loop(2, xp.sum(x > 0) - 18, step, x + 0.2j * x[::-1])) ** 2)


def no_steps(c, x):
    return xp.sum(c.fori_loop(0, xp.sum(x > 9) - 2, lambda i, y: xp.sin(y), x * x))


PROGRAMS = [
    lu,
    insertion_sort,
    newton,
    swapped_buffers,
    branches,
    old_values_read_late,
    integers_changed_in_place,
    complex_recurrence,
    no_steps,
]
X = np.random.default_rng(0).uniform(0.5, 1.2, 25)
V = np.random.default_rng(1).normal(size=25)


@contextlib.contextmanager
def budget(nbytes):
    before = fd.set_memory_budget(nbytes)
    try:
        yield
    finally:
        fd.set_memory_budget(before)


def pair(program):
    return lambda x: program(Traced, x), lambda x: program(Plain, xp.asarray(x))


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_gradient_with_and_without_checkpoints(program):
    f, plain = pair(program)
    compiled = fd.jit(fd.value_and_grad(f))
    value, gradient = compiled(X)
    assert_close(value, plain(X))
    assert_close(gradient, fd.grad(plain)(X))
    assert gradient @ V == pytest.approx(float(plain(X + 1e-6 * V) - plain(X - 1e-6 * V)) / 2e-6, rel=1e-5)
    with budget(100):
        assert_close(compiled(X)[1], gradient)


@pytest.mark.parametrize("program", [lu, branches, complex_recurrence])
def test_the_gradient_of_a_compiled_function_and_of_a_batch(program):
    f, plain = pair(program)
    xs = np.stack([X, X[::-1]])
    want = np.stack([fd.grad(plain)(x) for x in xs])
    assert_close(fd.grad(fd.jit(f))(X), want[0])
    assert_close(fd.jit(fd.vmap(fd.grad(f)))(xs), want)
    assert_close(fd.grad(lambda xs: xp.sum(fd.vmap(f)(xs)))(xs), want)


@pytest.mark.parametrize("program", [lu, branches, complex_recurrence])
def test_second_derivatives(program):
    f, plain = pair(program)
    want = fd.jvp(fd.grad(plain), (X,), (V,))[1]
    assert_close(fd.jit(fd.hessian(f))(X) @ V, want)
    assert_close(fd.jit(fd.grad(lambda x: fd.grad(f)(x) @ V))(X), want)


def test_a_fourth_derivative_against_the_closed_form():
    def root(a):
        return fd.while_loop(lambda s: s[0] < 8 * a / a, lambda s: (s[0] + 1, (s[1] + a / s[1]) / 2), (0, a))[
            1
        ]

    fourth = fd.jit(fd.grad(fd.jacfwd(fd.grad(fd.grad(root)))))
    assert_close(fourth(2.0), -15 / 16 * 2**-3.5)


def test_a_rule_that_is_no_true_gradient_keeps_its_order_in_a_hessian():
    @fd.custom_jvp
    def odd(x):
        return x * x

    odd.defjvp(lambda xs, ts: (xs[0] * xs[0], xp.flip(xs[0]) * ts[0]))

    def program(c, x):
        return xp.sum(c.fori_loop(0, xp.sum(x > 0), lambda i, y: xp.sin(odd(y)), x) ** 2)

    f, plain = pair(program)
    want = fd.hessian(plain)(X[:3])
    assert not np.allclose(want, want.T)
    assert_close(fd.jit(fd.hessian(f))(X[:3]), want)


def test_a_gradient_inside_a_loop_that_is_differentiated():
    def program(c, x):
        def energy(y):
            return xp.sum(c.while_loop(lambda z: z[0] < 3, lambda z: z * 1.1 + 0.2 * z * z, y))

        return xp.sum(c.fori_loop(0, xp.sum(x > 0), lambda i, y: y - 0.001 * fd.grad(energy)(y), x))

    f, plain = pair(program)
    assert_close(fd.jit(fd.grad(f))(X[:2]), fd.grad(plain)(X[:2]))


def test_narrow_gradients_are_summed_in_float32():
    def f(w, n):
        return fd.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + w), (0, w * 0))[1]

    assert fd.jit(fd.grad(f))(np.array(0.001, ml_dtypes.bfloat16), 1024) == 1024


def pushed(f, *args):
    """The number of elements in each push of the compiled gradient."""
    tape = reverse_loops(fd.make_tape(fd.grad(f))(*args))
    return [each.inputs[1].size for each in all_equations(tape) if each.primitive is push_p]


def test_a_step_saves_only_what_it_overwrites():
    # The old entry, and the sum that the loop inside has overwritten. That loop saves nothing.
    assert pushed(pair(lu)[0], X) == [1, 1]


def test_a_linear_loop_saves_nothing():
    def f(x, n):
        def step(i, y):
            y[i] = y[i - 1] + 2 * x[i]
            return y

        return xp.sum(fd.fori_loop(1, n, step, x * 1) ** 2)

    assert pushed(f, X, 20) == []


def test_a_scan_is_checkpointed_past_the_budget():
    def f(x):
        return xp.sum(fd.scan(lambda y, w: (xp.sin(y) * w, y[0]), x, xp.linspace(1.0, 2.0, 300))[1])

    want = fd.grad(f)(X)
    for nbytes in (0, 2000, 20000):
        with budget(nbytes):
            assert reverse_loop_p in [each.primitive for each in fd.make_tape(fd.grad(f))(X).equations]
            assert_close(fd.jit(fd.grad(lambda x: f(x)))(X), want)


def test_the_budget_must_be_a_count():
    with pytest.raises(fd.errors.ArgumentError, match="nbytes"):
        fd.set_memory_budget(-1)


SLOW = {
    "eigh": lambda a: (lambda w, v: v / w @ v.T)(*xp.linalg.eigh(a)),
    "svd": xp.linalg.svdvals,
    "cholesky": xp.linalg.cholesky,
    "fourier": lambda a: abs(xp.fft.fft(a)) / 10,
    "qr": lambda a: xp.linalg.qr(a)[0],
}


@pytest.mark.parametrize("name", SLOW)
def test_the_gradient_of_a_scan_keeps_its_factorisations_and_ffts(name):
    def step(x, _):
        x = 0.5 * x + 0.1 * SLOW[name](x @ x.T + np.diag(np.arange(1.0, 7.0)))
        return x, xp.sum(x**3)

    def looped(x, part):
        return xp.sum(fd.scan(step, x, None, length=3)[part])

    def unrolled(x, part):
        results = [step(x, None)]
        while len(results) < 3:
            results.append(step(results[-1][0], None))
        return xp.sum(results[-1][0]) if part == 0 else sum(y for _, y in results)

    x = np.random.default_rng(0).uniform(-1, 1, (6, 6))
    counts = []
    for nbytes in (1 << 20, 1000):
        with budget(nbytes):
            tape = fd.make_tape(fd.grad(lambda x: looped(x, 1)))(x)
        counts.append([each.primitive.name for each in all_equations(tape)].count(name))
    assert counts == ([2, 3] if name == "fourier" else [1, 2])
    for part in (0, 1):
        found, wanted = (
            fd.value_and_grad(lambda x, f=f, part=part: xp.sum(fd.grad(f)(x, part) ** 2))(x)
            for f in (looped, unrolled)
        )
        assert_close(found[0], wanted[0])
        assert_close(found[1], wanted[1])
