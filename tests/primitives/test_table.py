import importlib
import pkgutil

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.primitive import PRIMITIVES
from fandhe.primitives.linalg.routines import ROUTINES
from fandhe.primitives.linalg.structured import STRUCTURED
from fandhe.primitives.stack import pop_p, push_p
from tests.primitives.table import all_rows

ROWS = all_rows()
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)


def is_inexact(x):
    return np.asarray(x).dtype.kind in "fc"


def assert_same(got, want, rtol=1e-11):
    got, want = fd.tree.leaves(got), fd.tree.leaves(want)
    assert len(got) == len(want)
    for a, b in zip(map(np.asarray, got), map(np.asarray, want), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if is_inexact(b):
            np.testing.assert_allclose(a, b, rtol=rtol, atol=rtol / 100)
        else:
            np.testing.assert_array_equal(a, b)


def op_by_op(row, args):
    return row.function(*map(xp.asarray, args))


def smooth_part(row):
    """The row as a function from its floating-point operands to its floating-point results."""
    args = row.draw()
    moving = [i for i, x in enumerate(args) if is_inexact(x)]

    def function(*xs):
        given = dict(zip(moving, xs, strict=True))
        outs = fd.tree.leaves(op_by_op(row, [given.get(i, x) for i, x in enumerate(args)]))
        return [y for y in outs if y.dtype.kind in "fc"]

    return function, [args[i] for i in moving]


def has_derivative(row):
    args = row.draw()
    return any(map(is_inexact, args)) and any(map(is_inexact, fd.tree.leaves(row.reference(*args))))


each_smooth_row = pytest.mark.parametrize("row", list(filter(has_derivative, ROWS)), ids=lambda row: row.id)


def test_every_primitive_has_a_row():
    for module in pkgutil.walk_packages(fd.__path__, "fandhe."):
        if module.module_finder.find_spec(module.name).origin.endswith(".py"):
            importlib.import_module(module.name)
    # The operations on sets have no values to compare. tests/sparse_derivatives checks what they find.
    # A collective has a value only inside vmap. tests/lax checks it.
    internal = {each.name for each in (*ROUTINES, *STRUCTURED, push_p, pop_p)} | {
        "collective",
        "index_sets",
        "index_sets_effect",
    }
    # A GPU's own primitives are reached through the rows of those that they replace.
    internal |= {name for name in PRIMITIVES if name.startswith("device_")}
    assert {row.name for row in ROWS} == set(PRIMITIVES) - internal


@each_row
def test_value(row):
    args = row.draw()
    assert_same(op_by_op(row, args), row.reference(*(x.copy() for x in args)))


@each_row
def test_traced_shapes(row):
    args = row.draw()
    tape = fd.make_tape(row.function)(*args)
    assert row.name in [equation.primitive.name for equation in tape.equations]
    outs = fd.tree.leaves(op_by_op(row, args))
    assert [(var.shape, var.dtype) for var in tape.outputs] == [(y.shape, y.dtype) for y in outs]


@each_smooth_row
def test_derivatives_to_second_order(row):
    fd.gradcheck(*smooth_part(row), order=2)


@each_smooth_row
def test_vjp_is_the_adjoint_of_jvp(row):
    function, xs = smooth_part(row)
    rng = np.random.default_rng(1)

    def like(x):
        return np.asarray(rng.normal(size=x.shape) * (1 + 0.7j if x.dtype.kind == "c" else 1))

    v = list(map(like, xs))
    ys, jv = fd.jvp(function, xs, v)
    w = list(map(like, ys))
    jw = fd.vjp(function, *xs)[1](w)
    assert sum(map(np.vdot, w, jv)).real == pytest.approx(sum(map(np.vdot, jw, v)).real, rel=1e-10, abs=1e-12)


@each_row
def test_vmap_against_a_loop(row):
    draws = [row.draw(seed) for seed in range(3)]
    count = len(row.operands)
    for mapped in {tuple(range(count)), *((i,) for i in range(count))}:
        examples = [[draw[i] if i in mapped else draws[0][i] for i in range(count)] for draw in draws]
        want = fd.tree.map(
            lambda *ys: np.stack(list(map(np.asarray, ys))), *(op_by_op(row, e) for e in examples)
        )
        args = [np.stack([e[i] for e in examples], -1) if i in mapped else draws[0][i] for i in range(count)]
        axes = tuple(-1 if i in mapped else None for i in range(count))
        assert_same(fd.vmap(row.function, axes)(*args), want)


@each_row
def test_compiled_against_op_by_op(row):
    """One program for each row, since compiling is slow: the value, a batch of them, and both derivatives."""
    args = row.draw()
    batch = [np.stack(pair) for pair in zip(args, row.draw(1), strict=True)]
    function, xs = smooth_part(row)

    def everything(args, batch, xs):
        results = [row.function(*args), fd.vmap(row.function)(*batch)]
        if has_derivative(row):
            ys, pullback = fd.vjp(function, *xs)
            results += [fd.jvp(function, xs, xs)[1], pullback(ys)]
        return results

    arguments = (args, batch, xs)
    assert_same(fd.jit(everything)(*arguments), everything(*fd.tree.map(xp.asarray, arguments)))
