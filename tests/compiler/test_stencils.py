import itertools

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.backends.cpu.peeling import Interior
from fandhe.compiler import ir
from tests.compiler.helpers import assert_compiles_right, nests, normal, program_of, steps


def periodic(u):
    return sum(xp.roll(u, shift, axis) for shift in (1, -1) for axis in range(u.ndim)) - 2 * u.ndim * u


def wide(u):
    return xp.roll(u, 2, -1) * xp.roll(xp.roll(u, -1, -1), -1, -1) + xp.roll(u, (1, 1), (0, -1))


def flat(u):
    return xp.roll(u, 3) * xp.roll(u, -1)


def padded(u):
    zeros, mirrored = xp.pad(u, 1), xp.pad(u, 1, "reflect")
    return zeros[(slice(2, None),) * u.ndim] * mirrored[(slice(None, -2),) * u.ndim]


def inside(u):
    new = u.at[..., 1:-1].set(u[..., 2:] * u[..., :-2])
    return new.at[..., 0].add(u[..., -1]).at[1:].add(u[:-1])


def strided(u):
    moved = xp.roll(u, 1, -1)
    return xp.sum(moved[..., ::2] ** 2) * moved[..., ::-1] + xp.max(moved[..., ::-3], -1, keepdims=True)


STENCILS = [periodic, wide, flat, padded, inside, strided]


@pytest.mark.parametrize("shape", [(37,), (17, 24), (9, 8, 19), (300, 131), (40, 3)], ids=str)
def test_stencils_and_their_gradients_match_numpy(shape):
    def results(u):
        chosen = STENCILS if len(shape) < 3 else [periodic, padded]
        return [(f(u), fd.grad(lambda u, f=f: xp.sum(f(u) ** 2))(u)) for f in chosen]

    assert_compiles_right(results, normal(*shape))


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.bool_, np.complex128])
def test_shifts_of_any_dtype_keep_what_is_not_finite_in_its_place(dtype):
    u = (3 * normal(16, 20)).astype(dtype)
    if u.dtype.kind in "fc":
        u[0, 0], u[-1, -1] = np.nan, np.inf
    got = fd.jit(lambda u: xp.where(u == 0, xp.roll(u, 1, 0), xp.roll(u, -2, 1)))(u)
    np.testing.assert_array_equal(got, np.where(u == 0, np.roll(u, 1, 0), np.roll(u, -2, 1)))


def test_a_stencil_after_a_product_is_peeled_in_its_epilogue():
    assert_compiles_right(lambda a, u: a @ a + xp.roll(u, 1, 1), normal(200, 200), normal(200, 200, seed=1))


def test_a_periodic_stencil_is_one_nest_whose_interior_has_no_tests():
    (nest,) = nests(program_of(periodic, normal(32, 64)))
    interior = Interior(nest, 1)
    tests = [e for e in nest.expressions if e.axes & 2 and (e.op == "clamp" or e.dtype == bool)]
    assert tests and set(tests) == set(interior.tests)
    assert (interior.starts, interior.stops) == ([({}, 1)], [({}, 63)])


def test_a_shift_that_is_read_transposed_is_stored_first():
    program = program_of(lambda u: xp.roll(u, 1, 1).T + u, normal(64, 64))
    assert sum(len(nest.loads) for nest in nests(program) if nest.extents == (64, 64)) == 2


def test_a_test_that_often_fails_is_not_peeled():
    (nest,) = nests(program_of(lambda u: xp.where(xp.arange(64) < 30, u, 0), normal(32, 64)))
    assert not Interior(nest, 1).tests


def test_an_update_of_an_edge_alone_stays_in_place():
    program = program_of(lambda u: (2 * u).at[0].set(1.0), normal(32, 64))
    assert [nest.size for nest in nests(program) if nest.patch] == [64]


@pytest.mark.parametrize("shape", [(256, 256), (301, 301)], ids=str)
def test_large_transposes_run_in_strips(shape):
    def function(a, b):
        mixed = a.T * xp.roll(b, 1, 1)
        return mixed, xp.sum(mixed), xp.sum(a.T + b, axis=0), xp.max(a - b.T, axis=1), a.at[::2].add(b.T[::2])

    args = normal(*shape), normal(*shape, seed=1)
    assert "strip_end" in fd.jit(function).lower(*args).source
    assert_compiles_right(function, *args)


def rotate(state, length, reverse):
    def step(state, x):
        a, b, c, d = state
        return (b, xp.roll(a, 1) + x * b, d, c), b[0]

    return fd.scan(step, state, xp.arange(float(length)), reverse=reverse)


def test_loops_swap_large_carries_and_end_with_each_in_its_place():
    state = tuple(normal(300, seed=seed) for seed in range(4))
    cases = list(itertools.product((3, 12, 17), (False, True)))
    assert_compiles_right(lambda state: [rotate(state, *case) for case in cases], state)
    (loop,) = steps(program_of(lambda state: rotate(state, 17, False), state), ir.For)
    copies = [step for step in loop.body if isinstance(step, ir.Copy)]
    assert copies and all(copy.swaps for copy in copies)


def test_nested_loops_swap_carries_that_are_also_read_twice():
    def outer(state, _):
        (a, b, c, _), _ = rotate((*state, *state), 7, False)
        return (a + c, b), None

    def twice(state, _):
        new = xp.roll(state[0], 1) + state[1]
        return (new, new), None

    def run(state):
        return fd.scan(twice, fd.scan(outer, state, length=5)[0], length=5)[0]

    assert_compiles_right(run, (normal(300), normal(300, seed=1)))
