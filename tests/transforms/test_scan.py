import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from benchmarks.checkpoint_memory import peak_bytes
from fandhe.backends import control_kernels
from fandhe.compiler import ir
from fandhe.core.errors import (
    ArgumentError,
    DTypeError,
    ShapeError,
    TracerBoolError,
    TreeError,
    UnsupportedError,
)
from fandhe.core.ownership import writeable
from tests.compiler.helpers import program_without_regions
from tests.transforms.comparing import (
    assert_close,
    both_ways,
    equations,
    forward,
    normal,
    second_derivatives,
)


def python_scan(f, init, xs, reverse=False):
    steps = range(len(fd.tree.leaves(xs)[0]))
    carry, ys = init, {}
    for i in reversed(steps) if reverse else steps:
        carry, ys[i] = f(carry, fd.tree.map(lambda x, i=i: x[i], xs))
    return carry, fd.tree.map(lambda *rows: xp.stack(rows), *(ys[i] for i in steps))


def network(scan, **options):
    """A closure, a pytree carry with an integer and a leaf that is only passed on, and two sequences."""

    def run(w, h, xs, gain):
        def step(carry, x):
            state = xp.tanh(carry["h"] @ w + x[0]) * carry["gain"] + 0.1 * carry["old"]
            new = {"h": state, "old": carry["h"], "gain": carry["gain"], "n": carry["n"] + 1}
            return new, (state * x[1] * carry["n"], xp.sum(w))

        return scan(step, {"h": h, "old": xp.zeros(2), "gain": gain, "n": 0}, (xs, xs[:, 0]), **options)

    return run


def total(f):
    return lambda *args: sum(xp.sum(xp.sin(leaf * 1.0)) for leaf in fd.tree.leaves(f(*args)))


ARGS = (normal(2, 2), normal(2), normal(5, 2), np.array(0.8))
ALL = (0, 1, 2, 3)


@both_ways
@pytest.mark.parametrize("reverse", [False, True])
def test_values_and_derivatives_against_a_python_loop(run, reverse):
    def everything(scan, *args):
        f = network(scan, reverse=reverse)
        return f(*args), fd.jvp(f, args, args), fd.grad(total(f), ALL)(*args), fd.hvp(total(f), args, args)

    assert_close(run(lambda *args: everything(fd.scan, *args))(*ARGS), everything(python_scan, *ARGS))


@pytest.mark.parametrize("argnum", ALL)
def test_one_argument_differentiated_or_batched(argnum):
    ours, plain = total(network(fd.scan)), total(network(python_scan))
    axes = tuple(-1 if i == argnum else None for i in ALL)
    batch = [np.stack([x, x / 2, -x], -1) if i == argnum else x for i, x in enumerate(ARGS)]
    assert_close(fd.jacfwd(ours, argnum)(*ARGS), fd.grad(plain, argnum)(*ARGS))
    assert_close(*(fd.vmap(network(scan), axes)(*batch) for scan in (fd.scan, python_scan)))
    assert_close(*(fd.vmap(fd.grad(f, argnum), axes)(*batch) for f in (ours, plain)))
    assert_close(*(fd.grad(total(fd.vmap(f, axes)), ALL)(*batch) for f in (ours, plain)))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("unroll", [2, 3, 5, 9, True, False])
def test_unroll(unroll, reverse):
    ours, plain = network(fd.scan, unroll=unroll, reverse=reverse), network(python_scan, reverse=reverse)
    assert_close(ours(*ARGS), plain(*ARGS))


@both_ways
def test_nested_loops_to_third_order(run):
    def sixth_power(x):
        return fd.scan(lambda c, _: (fd.fori_loop(0, 2, lambda _, d: d * x, c), None), 1.0, length=3)[0]

    def everything(x):
        return second_derivatives(sixth_power, x), second_derivatives(fd.grad(sixth_power), x)

    assert_close(run(everything)(2.0), ((30 * 16,) * 4, (120 * 8,) * 4))


def test_transforms_in_the_body_and_round_a_compiled_loop():
    def descend(target):
        slope = fd.grad(lambda x: xp.sum((x - target) ** 2))
        return fd.fori_loop(0, 3, lambda _, x: x - 0.25 * slope(x), xp.zeros(2))

    assert_close(fd.jacrev(fd.jit(descend))(normal(2)), 7 / 8 * np.eye(2))
    assert_close(fd.linearize(descend, normal(2))[1](np.ones(2)), [7 / 8, 7 / 8])


def test_complex_carry():
    fd.gradcheck(
        lambda a, z: fd.scan(lambda c, x: (c * a + x, c), z[0], z), (0.5 + 0.2j, normal(3) * (1 + 1j))
    )


@both_ways
def test_no_steps_and_no_carry(run):
    def everything(x, empty):
        def f(x):
            return fd.scan(lambda c, row: (c * x, row * c), x, empty)

        mapped = fd.scan(lambda _, row: (None, row * x), None, xp.arange(2.0))[1]
        return f(x), fd.grad(lambda x: f(x)[0])(x), mapped, fd.fori_loop(3, 1, lambda i, c: c + 1, x)

    assert_close(run(everything)(2.0, np.zeros((0, 3))), (2.0, np.zeros((0, 3)), 1.0, [0.0, 2.0], 2.0))


def test_program_does_not_grow_with_the_trip_count():
    def size(length):
        f = fd.grad(lambda x: fd.scan(lambda c, _: (xp.sin(c), None), x, length=length)[0])
        steps = list(program_without_regions(f, 1.0).all_steps())
        assert [step.length for step in steps if isinstance(step, ir.For)] == [length] * 2
        return sum(nest.cost for step in steps if isinstance(step, ir.Kernel) for nest in step.nests)

    assert size(1000) == size(2**19) == size(2**21)
    # These have no room to compute the cosines ahead of the loop, so they have one kernel fewer.
    assert size(2**21) > size(10**8) == size(2 * 10**8)
    # These are past the memory budget, and go on a stack.
    assert size(10**10) == size(10**12)


def test_a_long_loop_is_compiled_even_op_by_op(monkeypatch):
    def geometric(length):
        return fd.scan(lambda c, _: (0.5 * c + 1, None), 0.0, length=length)[0]

    with monkeypatch.context() as patch:
        patch.delattr(control_kernels, "executable")
        assert_close(geometric(2), 1.5)
    monkeypatch.setattr(control_kernels.scan_p, "evaluate", None)
    assert_close(geometric(1_000_000), 2.0)


def test_reverse_mode_stacks_only_the_carry():
    def loss(w, h, xs):
        def step(carry, x):
            h, w, total = carry
            return (xp.tanh(xp.sin(h @ xp.exp(w)) * x), w, total + h), None

        return xp.sum(fd.scan(step, (h, w, h), xs)[0][2])

    first, _ = equations(
        fd.make_tape(fd.grad(loss, (0, 1, 2)))(normal(3, 3), normal(3), normal(7, 3)), "scan"
    )
    assert [var.shape for var in first.outputs if var.shape[:1] == (7,)] == [(7, 3)]


def fill_by_assignment(i, y, x):
    y[i] = xp.sin(y[i - 1]) + x[i]
    return y


def fill_by_at(i, y, x):
    return y.at[i].set(xp.sin(y[i - 1]) + x[i])


def fill_in_a_branch(i, y, x):
    return fd.cond(i > 0, fill_by_at, lambda i, y, x: y, i, y, x)


@pytest.mark.parametrize("fill", [fill_by_assignment, fill_by_at, fill_in_a_branch])
def test_filling_an_array_takes_linear_memory(fill):
    def loss(x):
        return xp.sum(fd.fori_loop(1, len(x), lambda i, y: fill(i, y, x), xp.zeros_like(x)))

    def plain(x):
        y = xp.zeros_like(x)
        for i in range(1, len(x)):
            y = fill_by_assignment(i, y, x)
        return xp.sum(y)

    x = normal(40)
    assert_close((fd.grad(loss)(x), fd.jit(fd.grad(loss))(x)), (fd.grad(plain)(x),) * 2)
    assert fd.jit(fd.grad(loss)).lower(np.zeros(10_000)).program.arena_bytes < 20 * 80_000


def test_filling_an_array_copies_it_a_fixed_number_of_times(monkeypatch):
    copies = []

    def counted(x):
        out = writeable(x)
        copies.append(out is not x)
        return out

    monkeypatch.setattr("fandhe.primitives.indexing.writeable", counted)
    fd.grad(lambda x: xp.sum(fd.fori_loop(1, 100, lambda i, y: fill_by_at(i, y, x), 0 * x)))(normal(100))
    assert len(copies) > 300 and sum(copies) < 6


def test_op_by_op_memory_is_that_of_the_carries():
    def loss(h):
        return xp.sum(fd.scan(lambda h, _: (xp.sin(xp.sin(xp.sin(xp.sin(h)))), None), h, length=50)[0])

    assert peak_bytes(fd.grad(loss), normal(10_000)) < 75 * 80_000


def logged(x):
    return fd.pure_callback(np.sin, x, x)


@fd.custom_vjp
def steep(x):
    return x


steep.defvjp(lambda x: (x, None), lambda _, g: (g * np.inf,))


@both_ways
@pytest.mark.parametrize("diagnostic", [logged, steep])
def test_results_that_are_not_used_are_not_differentiated(run, diagnostic):
    def f(x):
        def step(carry, _):
            y, watched = fd.cond(carry[0] > 0, lambda y: (y * x, diagnostic(y)), lambda y: (y, y), carry[0])
            return (y, carry[1] + diagnostic(y)), watched

        return fd.scan(step, (x, 0.0), length=2)[0][0]

    assert_close(run(lambda x: (fd.grad(f)(x), fd.grad(fd.grad(f))(x)))(2.0), (12, 12))
    with pytest.raises(UnsupportedError, match="sin has no derivative"):
        fd.grad(lambda x: fd.scan(lambda c, _: (logged(c), None), x, length=2)[0])(1.0)


def test_a_carry_that_is_overwritten():
    def f(x, length):
        return fd.scan(lambda c, _: ((1.0, c[0] * x), None), (x, x * x), length=length)[0]

    assert_close(tuple(fd.jacrev(f)(3.0, length) for length in range(3)), (1, 6, 0, 6, 0, 1))


def test_results_that_do_not_depend_on_the_argument_are_not_traced():
    def f(x):
        (y, t), _ = fd.scan(lambda c, _: ((c[0] * x, c[1] + 0.5), None), (1.0, 0.0), length=2)
        return y * float(t)

    assert_close((fd.grad(f)(3.0), forward(f)(3.0)), (6.0, 6.0))


@both_ways
def test_a_python_scalar_takes_the_dtype_of_the_body(run):
    def f(xs):
        def step(carry, x):
            total, count, half, _, mixed = carry
            return (total + x, count + 1, half + 0.5, 0.0, mixed + total + half), None

        return fd.scan(step, (0, 0, 0, xs[0], 0.0), xs)[0]

    found = run(f)(np.ones(3, np.float32))
    assert [x.dtype.name for x in found] == ["float32", "int64", "float64", "float32", "float32"]
    assert_close(found, (3, 3, 1.5, 0, 4.5))


def test_the_index_of_fori_loop_is_weak_unless_a_bound_is_not():
    assert fd.fori_loop(0, 3, lambda i, x: x * i, np.float32(1)).dtype == np.float32
    assert fd.fori_loop(np.int8(0), 3, lambda i, _: i, 0).dtype == np.int8


def test_arguments_are_left_alone_and_results_are_fresh():
    def step(carry, x):
        carry[0][0] += x[0]
        x[0] = 0.0
        return carry, x

    init, xs = (np.zeros(2), np.ones(2)), np.ones((3, 1))
    carry, ys = fd.scan(step, init, xs)
    assert_close((carry, ys, init, xs), ([3, 0], [1, 1], np.zeros((3, 1)), [0, 0], [1, 1], np.ones((3, 1))))
    assert type(carry[1]) is np.ndarray and not np.shares_memory(carry[1], init[1])


def test_buffers_changed_after_the_forward_pass():
    w, h, xs = np.array(2.0), np.array(1.0), np.array([1.0, 3.0])
    _, pullback = fd.vjp(lambda w, h, xs: fd.scan(lambda c, x: (c * w * x, None), h, xs)[0], w, h, xs)
    w[...], h[...], xs[...] = 0, 0, 0
    assert_close(pullback(1.0), (12.0, 12.0, [12.0, 4.0]))


@both_ways
def test_an_index_out_of_range_raises(run):
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        run(lambda x: fd.fori_loop(0, 4, lambda i, c: c + x[i], 0.0))(xp.ones(3))


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda c: {"a": c["a"][:1]}, ShapeError, r"carry at \['a'\] .* float64\[2\] .* float64\[1\]"),
        (lambda c: {"a": c["a"] > 0}, DTypeError, r"carry at \['a'\] .* float64\[2\] .* bool\[2\]"),
        (lambda c: {"b": c["a"]}, TreeError, r"as \{'a': \*\} and comes out as \{'b': \*\}"),
    ],
)
def test_a_carry_that_changes_is_named(body, error, message):
    init = {"a": np.ones(2)}
    with pytest.raises(error, match=f"^scan: .*{message}"):
        fd.scan(lambda c, _: (body(c), None), init, length=2)
    with pytest.raises(error, match=f"^fori_loop: .*{message}"):
        fd.fori_loop(0, 2, lambda _, c: body(c), init)
    for run in (lambda f: f, fd.jit):
        with pytest.raises(error, match=f"^while_loop: .*{message}"):
            run(lambda c: fd.while_loop(lambda c: True, body, c))(init)


def keep(carry, _):
    return carry, None


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fd.scan(keep, 0.0), ArgumentError, "length="),
        (lambda: fd.scan(keep, 0.0, length=-1), ArgumentError, "length must be"),
        (lambda: fd.scan(keep, 0.0, np.ones(2), length=3), ShapeError, "length has 3, xs has 2"),
        (lambda: fd.scan(keep, 0.0, (np.ones(2), np.ones(3))), ShapeError, r"xs at \[1\] has 3"),
        (lambda: fd.scan(keep, 0.0, [1.0, 2.0]), ShapeError, "xp.asarray"),
        (lambda: fd.scan(keep, "a", length=1), DTypeError, "carry must be an array"),
        (lambda: fd.scan(lambda c, _: c, 0.0, length=1), DTypeError, "must return a pair"),
        (lambda: fd.scan(lambda c, x: (x, None), 0.5, np.arange(2)), DTypeError, "float64.*int64"),
        (lambda: fd.scan(lambda c, _: (c or c, None), 0.0, length=1), TracerBoolError, "traced by scan"),
        (lambda: fd.fori_loop(0, 2.0, lambda i, c: c, 0), DTypeError, "upper bound must be an integer"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
