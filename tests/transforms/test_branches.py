import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import ArgumentError, DTypeError, NonScalarError, ShapeError, TreeError
from fandhe.interpreters.tape_edits import all_equations
from tests.transforms.comparing import assert_close, both_ways, normal, second_derivatives


def piecewise(x):
    return fd.cond(x > 0, lambda: xp.sqrt(x) * x, lambda: xp.log(-x))


def test_a_known_predicate_runs_one_branch_in_python():
    assert fd.cond(np.True_, lambda x: x if x > 0 else -x, lambda x: 1 / 0, -2.0) == 2
    assert_close(second_derivatives(piecewise, 4.0), (3 / 8,) * 4)


@both_ways
def test_untaken_branches_leak_no_nan(run):
    def everything(xs):
        outer = fd.grad(lambda xs: xp.sum(fd.vmap(piecewise)(xs)))
        return (
            fd.vmap(fd.value_and_grad(piecewise))(xs),
            outer(xs),
            fd.hessian(lambda xs: xp.sum(fd.vmap(piecewise)(xs)))(xs),
            second_derivatives(piecewise, xs[1]),
        )

    slopes = [3, -0.5]
    wanted = ([8, np.log(2)], slopes, slopes, np.diag([3 / 8, -1 / 4]), (-1 / 4,) * 4)
    assert_close(run(everything)(np.array([4.0, -2.0])), wanted)


BRANCHES = [
    lambda p, y: {"a": p[0] * y, "n": 1},
    lambda p, y: {"a": xp.sin(p[1])[::-1], "n": 2},
    lambda p, y: {"a": xp.ones(2), "n": 3},
]


@both_ways
def test_switch_clamps_and_takes_pytrees(run):
    def loss(choose, k, p, y):
        out = choose(k, p, y)
        return xp.sum(out["a"] ** 2) * out["n"]

    def ours(k, p, y):
        return fd.value_and_grad(loss, (2, 3))(lambda k, *xs: fd.switch(k, BRANCHES, *xs), k, p, y)

    def plain(k, p, y):
        return fd.value_and_grad(loss, (2, 3))(lambda k, *xs: BRANCHES[min(max(k, 0), 2)](*xs), k, p, y)

    def everything(ks, p, ys):
        return fd.vmap(ours, (0, None, 0))(ks, p, ys), fd.vmap(ours, (None, None, 0))(ks[0], p, ys)

    def stacked(results):
        return fd.tree.map(lambda *xs: np.stack(xs), *results)

    ks, p, ys = np.array([0, -3, 1, 2, 7]), (normal(2), normal(2, seed=1)), normal(5)
    wanted = [stacked(plain(k, p, y) for k, y in zip(each, ys, strict=True)) for each in (ks, 0 * ks)]
    assert_close(run(everything)(ks, p, ys), tuple(wanted))


def test_switch_takes_any_integer_dtype():
    branches = [lambda k=k: k for k in range(200)]
    assert fd.switch(np.int8(100), branches) == 100
    assert fd.switch(np.uint64(2**63), branches) == 199
    assert fd.switch(True, branches) == 1


@both_ways
def test_an_index_is_checked_only_in_the_lanes_that_use_it(run):
    table, empty = xp.asarray([1.0, 2.0, 3.0]), xp.zeros(0)

    def lookup(i, limit):
        def inner():
            return fd.cond(
                i == -1, lambda: empty[i], lambda: fd.fori_loop(0, 2, lambda _, c: c + table[i], 0.0)
            )

        return fd.cond((i < limit) & (i != -1), inner, lambda: 0.0)

    f, indices = run(fd.vmap(fd.vmap(lookup, (0, None)), (0, None))), np.array([[10**15, 2], [-1, 3], [0, 1]])
    assert_close(f(indices, 3), [[0, 6], [0, 0], [2, 4]])
    assert_close(f(indices, -5), np.zeros((3, 2)))
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        f(indices, 4)


@both_ways
def test_untaken_lanes_reach_no_loop_callback_or_custom_rule(run):
    @fd.custom_vjp
    def root(x, scale):
        return scale * fd.pure_callback(lambda x: np.float64(x.item() ** 0.5), x, x, vmap_method="sequential")

    root.defvjp(
        lambda x, s: (root(x, s), (x, s)), lambda r, g: (g * r[1] / (2 * xp.sqrt(r[0])), g * xp.sqrt(r[0]))
    )

    def f(x, scale):
        def positive():
            doubled = fd.while_loop(lambda y: y < 4, lambda y: 2 * y, x, max_steps=5)
            return root(doubled, scale)

        return fd.cond(x > 0, positive, lambda: x)

    loss = fd.value_and_grad(lambda xs, s: xp.sum(fd.vmap(f, (0, None))(xs, s)), (0, 1))
    assert_close(run(loss)(np.array([-1.0, 1.0, 9.0]), 2.0), (9, [1, 2, 1 / 3], 5))


def test_a_compiled_branch_does_no_work_unless_taken():
    calls = []

    def noted(x):
        return fd.pure_callback(lambda x: calls.append(x) or x, x, x)

    f = fd.jit(lambda x: fd.cond(x > 0, lambda: noted(x), lambda: -x))
    assert (f(-1.0), len(calls)) == (1, 0)
    assert (f(2.0), len(calls)) == (2, 1)


def test_a_python_scalar_takes_the_dtype_of_the_other_branch():
    f = fd.vmap(lambda x: (fd.cond(x, lambda: x, lambda: 7), fd.cond(x, lambda: 1, lambda: 0.5) * x))
    found = f(np.array([0, 2], np.float32))
    assert [x.dtype for x in found] == [np.float32] * 2
    assert_close(found, ([7, 2], [0, 2]))


def test_operands_are_left_alone():
    def write(x):
        x[0] = 5.0
        return x

    for x in (np.zeros(2), xp.zeros(2)):
        assert_close((fd.cond(True, write, write, x), x), ([5, 0], [0, 0]))


@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        (
            lambda x: [x[:1]],
            ShapeError,
            r"at \[0\] is float64\[1\] from false_fun and float64\[2\] from true_fun",
        ),
        (lambda x: [x > 0], DTypeError, r"bool\[2\] from false_fun"),
        (lambda x: x, TreeError, r"false_fun returns \* and true_fun returns \[\*\]"),
    ],
)
def test_branches_must_agree(other, error, message):
    with pytest.raises(error, match=f"^cond: .*{message}"):
        fd.make_tape(lambda x: fd.cond(x[0] > 0, lambda x: [x], other, x))(np.ones(2))


def test_bad_input():
    with pytest.raises(NonScalarError, match="cond: the predicate"):
        fd.cond(np.ones(2) > 0, float, float)
    with pytest.raises(DTypeError, match="switch: the index must be an integer"):
        fd.switch(1.0, [float])
    with pytest.raises(ArgumentError, match="switch: branches"):
        fd.switch(0, [])
    with pytest.raises(DTypeError, match="expected a function"):
        fd.cond(True, 1.0, 2.0)


def test_a_negative_integer_power_in_an_idle_lane_does_not_raise():
    function = fd.vmap(lambda x, n: fd.cond(n >= 0, lambda: x**n, lambda: x))
    np.testing.assert_array_equal(function(np.array([2, 3, 4]), np.array([-1, 1, 2])), [2, 3, 16])


def test_the_gradient_of_nested_branches_does_not_run_them_again_at_each_level():
    def nested(x, depth):
        for _ in range(20):
            x = 1.1 * xp.sin(x)
        return fd.cond(x > 0, lambda: nested(x, depth - 1) ** 2, lambda: -x) if depth else x

    def sines(depth):
        tape = fd.make_tape(fd.grad(lambda x: nested(x, depth)))(np.array(0.5))
        return sum(each.primitive.name == "sin" for each in all_equations(tape))

    assert sines(8) <= 2 * 20 * 9
    for x in (0.5, -0.5):
        assert fd.jit(fd.grad(nested), static_argnums=1)(np.array(x), 3) == pytest.approx(
            fd.grad(nested)(x, 3)
        )
