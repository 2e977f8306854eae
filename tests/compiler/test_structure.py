"""What the passes together make of typical programs. Speed rests on these shapes."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn
from fandhe.backends.cpu.source import render
from fandhe.compiler import ir
from tests.compiler.helpers import (
    assert_compiles_right,
    nests,
    normal,
    program_of,
    program_without_regions,
    steps,
)


def operations(program):
    """The name of each operation that the program's loops are written with, as often as it is written."""
    loops = [*nests(program), *(gemm.epilogue for gemm in steps(program, ir.Gemm) if gemm.epilogue)]
    return [expr.data.name for nest in loops for expr in nest.expressions if expr.op == "apply"]


def test_views_broadcasts_and_a_reduction_are_one_loop_nest():
    def function(x, y, i):
        return xp.sum(
            xp.exp(x.T[::2, 1:] * y[:, None]) + xp.reshape(x, (-1,))[: 5 * 19].reshape(5, 19) * i, 1
        )

    args = normal(20, 10), normal(5), 2.0
    program = program_of(function, *args)
    assert (len(nests(program)), program.arena_bytes) == (1, 0)
    assert_compiles_right(function, *args)


def test_a_costly_value_with_two_readers_stays_in_a_register():
    program = program_of(lambda x: (xp.sin(y := xp.exp(x)), xp.sum(y * y)), normal(100, 30))
    assert (len(nests(program)), program.arena_bytes) == (1, 0)
    assert operations(program).count("exp") == 1


def test_softmax_and_its_gradient_work_a_tile_of_rows_at_a_time():
    def function(x, u):
        y, pullback = fd.vjp(nn.softmax, x)
        return y, pullback(u)

    args = normal(1031, 211), normal(1031, 211, seed=1)
    (kernel,) = (program := program_of(function, *args)).steps
    assert kernel.tasks > 1
    assert kernel.tile < kernel.rows_per_task
    assert program.arena_bytes == 0
    assert_compiles_right(function, *args)


def test_all_pairs_need_no_pairwise_array():
    function = fd.value_and_grad(lambda x: xp.sum(1 / (1 + xp.sum((x[:, None] - x) ** 2, axis=-1)) ** 3))
    x = normal(499, 3)
    program = program_of(function, x)
    assert [nest.extents for nest in nests(program)].count((499, 499)) == 1
    assert program.arena_bytes < 8 * 499**2 / 8
    assert_compiles_right(function, x)


def test_a_batch_of_small_jacobians_is_one_loop_over_the_batch():
    function = fd.vmap(fd.jacfwd(lambda v: xp.sin(v[:2]) * v[3:5] / (2 + v[6] ** 2)))
    assert [nest.extents for nest in nests(program_of(function, normal(301, 7)))] == [(301,)]
    assert_compiles_right(function, normal(301, 7))


def test_the_basis_of_a_jacobian_takes_no_memory():
    function = fd.hessian(lambda x: xp.sum((x[1:] - x[:-1] ** 2) ** 2))
    assert not program_of(function, normal(50)).constants
    assert_compiles_right(function, normal(50))


def train_step(params, x, y):
    def loss(p):
        return nn.mse_loss(nn.relu(x @ p[0] + p[1]) @ p[2], y)

    return fd.tree.map(lambda p, g: p - 0.1 * g, params, fd.grad(loss)(params))


def test_a_training_step_fuses_into_its_products_and_transposes_nothing():
    args = [normal(70, 90), normal(90), normal(90, 20)], normal(33, 70), normal(33, 20)
    program = program_of(train_step, *args)
    first, *_ = products = steps(program, ir.Gemm)
    assert len(products) == 5
    assert first.bias is not None
    assert first.relu
    updates = [gemm for gemm in products if gemm.c.root.role == "output"]
    assert sorted(gemm.shape for gemm in updates if gemm.epilogue) == [(70, 90), (90, 20)]
    assert all(nest.size < 90 * 20 or nest.extents[0] == 33 for nest in nests(program))
    assert_compiles_right(train_step, *args)


def test_the_arena_is_reused():
    def chain(x, w):
        for _ in range(20):
            x = xp.tanh(x @ w)
        return x

    x = normal(64, 64)
    assert program_of(chain, x, x).arena_bytes == 2 * x.nbytes
    assert_compiles_right(chain, x, x / 8)


def test_equal_kernels_are_compiled_once():
    program = program_of(lambda xs: [xp.sum(xp.exp(x), 0) for x in xs], [normal(40, 30)] * 5)
    assert (len(steps(program, ir.Kernel)), len(render(program).kernels)) == (5, 1)


def fill(x):
    out = xp.zeros_like(x)
    for i in range(1, len(x)):
        out[i] = xp.sin(out[i - 1]) + x[i]
    return out


def test_assignments_happen_in_place():
    function = fd.value_and_grad(lambda x: xp.sum(fill(x) ** 2))
    program = program_of(function, normal(60))
    assert not steps(program, ir.Copy)
    assert sum(nest.size for nest in nests(program)) < 10 * 60
    assert_compiles_right(function, normal(60))


def test_a_value_that_is_read_after_an_assignment_keeps_its_elements():
    def function(x):
        before = xp.exp(x)
        after = before.at[3:20:2].set(0.0)
        return after * before[::-1], before

    assert_compiles_right(function, normal(40))


def test_a_loop_updates_its_carry_in_place_and_does_not_grow_with_its_length():
    def function(x):
        return fd.fori_loop(1, len(x), lambda i, y: y.at[i].set(xp.sin(y[i - 1]) + y[i]), x)

    short, long = (program_without_regions(function, normal(n)) for n in (100, 10_000))
    (loop,) = steps(long, ir.For)
    assert (loop.length, max(carry.size for carry in loop.carries)) == (9999, 10_000)
    assert all(step.target.size == 1 for step in loop.body if isinstance(step, ir.Copy))
    assert {nest.size for step in loop.body if isinstance(step, ir.Kernel) for nest in step.nests} == {1}
    assert sorted(operations(short)) == sorted(operations(long))
    assert_compiles_right(function, normal(100))


@pytest.mark.parametrize("differentiate", [False, True])
@pytest.mark.parametrize("kind", ["cond", "while_loop"])
def test_branches_and_bounded_loops_fill_an_array_in_place(kind, differentiate):
    def step(i, y):
        return y.at[i].set(xp.sin(y[i - 1]) + y[i])

    def total(x, n):
        if kind == "cond":
            return xp.sum(fd.fori_loop(1, 30, lambda i, y: fd.cond(y[i] > 0, step, lambda i, y: y, i, y), x))
        return xp.sum(fd.fori_loop(1, n, step, x, max_steps=30))

    function, args = fd.grad(total) if differentiate else total, (normal(1000), np.int64(20))
    inner = [step for block in program_without_regions(function, *args).all_blocks()[1:] for step in block]
    assert all(step.target.size < 1000 for step in inner if isinstance(step, ir.Copy))
    assert all(nest.size < 1000 for step in inner if isinstance(step, ir.Kernel) for nest in step.nests)
    assert_compiles_right(function, *args)


@pytest.mark.parametrize("taken", [0, 1, 2])
def test_a_branch_may_return_an_array_as_it_was_beside_its_edit(taken):
    branches = [
        lambda y: (y.at[0].set(y[1]), y),
        lambda y: (y, y.at[2].add(1.0)),
        lambda y: (fd.fori_loop(0, 3, lambda i, z: z[::-1] + 1, y), y.at[3].set(0.0)),
    ]
    assert_compiles_right(lambda k, x: fd.switch(k, branches, xp.exp(x)), np.int64(taken), normal(40))


def test_an_epilogue_sees_that_a_product_was_passed_through_a_branch():
    def function(p, a):
        product = a @ a
        first = xp.sin(product)
        same, other = fd.cond(p, lambda y: (y, 1.0), lambda y: (y, 2.0), product)
        return first, same[::-1] * 2, other

    assert_compiles_right(function, np.True_, normal(200, 200))


def test_a_threaded_reduction_over_a_batch_of_one():
    assert_compiles_right(lambda x: xp.sum(xp.exp(x), axis=(0, 2)), normal(1, 4000, 7, 3))


def test_repeated_shuffles_do_not_overflow_their_index():
    def function(x):
        for _ in range(20):
            x = xp.reshape(x.T, x.shape)
        return x

    assert_compiles_right(function, normal(6, 35))


@pytest.mark.parametrize("rows", [3, 100])
def test_small_layers_are_written_out_for_each_element_unless_there_are_many(rows):
    def copies(layers):
        def loss(w, x):
            for _ in range(layers):
                x = xp.tanh(x @ w)
            return xp.sum(x)

        program = program_of(fd.value_and_grad(loss), normal(3, 3), normal(rows, 3))
        return operations(program).count("tanh") / layers

    assert (copies(2), copies(60)) == (9 if rows == 3 else 3, 1)


def test_zeros_of_a_small_constant_keep_the_sign_of_zero():
    table = np.array([0.0, 1.0, 0.0])

    def function(x):
        return [xp.atan2(y, -1.0) for y in (table - x, table + -x, -xp.where(x == 0, table, 1))]

    assert_compiles_right(function, np.zeros(3))


def test_carries_may_swap_while_one_is_updated():
    def function(a, b):
        return fd.fori_loop(0, 5, lambda i, s: (s[1].at[i].add(1.0), s[0], s[0] + s[2]), (a, b, a))

    assert_compiles_right(function, normal(9), normal(9, seed=1))


def test_a_long_chain_compiles_without_recursion():
    def function(x):
        for i in range(1500):
            x = x * 0.999 + 0.001 * x[::-1] if i % 50 == 0 else 0.5 * x + 0.25
        return x

    assert_compiles_right(function, normal(8))


@pytest.mark.parametrize("what", ["tape", "program"])
def test_both_forms_print(what):
    text = repr(getattr(fd.jit(lambda x, w: xp.sum(xp.tanh(x @ w), 1)).lower(*[np.ones((20, 20))] * 2), what))
    assert "tanh(" in text
    assert ("matmul(" if what == "tape" else "gemm(") in text


def test_an_unrolled_loop_shares_kernels_that_differ_only_in_their_numbers():
    def unrolled(steps):
        def function(x, w):
            for i in range(steps):
                x = xp.sin(x @ w + 0.01 * i)
                x = x - xp.mean(x, 0) / (i + 2)
            return x

        return function

    args = normal(9, 9), normal(9, 9) / 9
    short, long = (program_of(unrolled(count), *args) for count in (400, 800))
    assert len(steps(short, ir.Kernel)) >= 400
    assert 0 < len(render(short).kernels) == len(render(long).kernels) < 10
    assert_compiles_right(unrolled(400), *args, rtol=1e-9)


def test_a_product_with_a_basis_is_a_selection_in_which_zero_still_wins():
    x = np.linspace(0, 4, 30)
    jacobian = fd.jit(fd.jacfwd(xp.sqrt))
    used = operations(jacobian.lower(x).program)
    assert (used.count("where"), used.count("chain")) == (1, 0)
    np.testing.assert_allclose(jacobian(x), np.diag([np.inf, *(0.5 / np.sqrt(x[1:]))]), rtol=1e-15)


def test_a_batch_of_tangents_reads_each_tile_of_the_primals_once():
    def tangents(x, ways):
        return fd.vmap(lambda way: fd.jvp(lambda x: xp.sin(x) * xp.exp(x[::-1]), (x,), (way,))[1])(ways)

    args = normal(70_001), normal(3, 70_001)
    assert (70_001, 3) in [nest.extents for nest in nests(program_of(tangents, *args))]
    assert_compiles_right(tangents, *args)
