from unittest import mock

import numpy as np

import fandhe as fd
from fandhe.backends.cpu import passes
from fandhe.compiler import ir
from fandhe.compiler.loop_passes.coalesce import coalesce
from fandhe.compiler.loop_passes.outline import outline
from fandhe.compiler.tape_passes.simplify import simplify


def normal(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def program_of(function, *args):
    return fd.jit(function).lower(*args).program


def program_without_regions(function, *args):
    """Its loops are still steps, with kernels inside."""
    with mock.patch.object(
        passes, "LOOP_PASSES", [each for each in passes.LOOP_PASSES if each is not outline]
    ):
        return program_of(function, *args)


def steps(program, kind):
    return [step for step in program.all_steps() if isinstance(step, kind)]


def nests(program):
    return [nest for kernel in steps(program, ir.Kernel) for nest in kernel.nests]


def largest_step_in_loops(function, *args, exempt=0, branch=max):
    """The most elements that one step inside a loop writes. A loop of `exempt` steps is not counted.

    `branch` chooses among the results for the branches of a switch.
    """

    def inside(steps, looping):
        for step in steps:
            if looping and isinstance(step, ir.Nest):
                yield np.prod(step.extents) * len(step.stores)
            elif looping and not step.blocks:
                yield from (buffer.size for buffer in (step.writes() or step.reads()))
            repeats = isinstance(step, ir.While) or (isinstance(step, ir.For) and step.length != exempt)
            sizes = [max(inside(block, looping or repeats), default=0) for block in step.blocks]
            yield (branch if isinstance(step, ir.Switch) else max)(sizes, default=0)

    with mock.patch.object(passes, "LOOP_PASSES", [coalesce]):
        return max(inside(passes.cpu_program(fd.make_tape(function)(*args)).steps, False))


def assert_compiles_right(function, *args, rtol=1e-11):
    """Against op by op, which runs NumPy's loops."""
    wanted = fd.tree.leaves(function(*fd.tree.map(fd.numpy.asarray, args)))
    for got, want in zip(fd.tree.leaves(fd.jit(function)(*args)), map(np.asarray, wanted), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want, rtol=rtol, atol=rtol * np.abs(want).max(initial=0))


def simplified(function, *args, by=simplify):
    """The tape after a pass, which must not have changed its results."""
    tape = fd.make_tape(function)(*args)
    result = by(tape)
    for got, want in zip(result(*args), tape(*args), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-13)
    return result


def names(tape):
    return [equation.primitive.name for equation in tape.equations]


def loop_bodies(tape):
    return [equation.params["body"] for equation in tape.equations if "body" in equation.params]
