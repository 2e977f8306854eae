"""What each of two ranks runs. Rank 0 prints the name of each check that both have passed."""

import os

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fandhe as fd
import fandhe.numpy as xp
from fandhe.backends.cpu import library
from fandhe.distributed import all_gather, all_reduce, broadcast, rank, size
from fandhe.distributed.world import world

EVERY = np.random.default_rng(0).normal(size=(size(), 4, 3))
MINE = EVERY[rank()]
CHECKS = []


def check(function):
    CHECKS.append(function)


class Logged:
    """The communicator, with a list of the calls made on it."""

    def __init__(self, comm):
        self.comm, self.calls = comm, []

    def __getattr__(self, name):
        self.calls.append(name)
        return getattr(self.comm, name)


def messages(function, *args):
    """The result of a call, and the messages that it sent."""
    world().comm.calls.clear()
    return function(*args), list(world().comm.calls)


def tree_of(r):
    return {
        "w": np.float32(EVERY[r]).T,
        "b": [np.float32([r, 2]), np.zeros((0, 2), np.float32), np.array(r + 0.5, np.float32)],
        "complex": np.array([r + 1j]),
        "half": np.array([r + 1, 3], ml_dtypes.bfloat16),
        "count": np.array([2**60 + r]),
    }


class Narrow:
    """The communicator of an MPI whose counts overflow past `limit` bytes."""

    def __init__(self, comm, limit):
        self.comm, self.limit = comm, limit

    def __getattr__(self, name):
        def send(*args):
            assert max(np.asarray(arg).nbytes for arg in args) <= self.limit
            return getattr(self.comm, name)(*args)

        return send


@check
def long_messages_go_in_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fandhe.distributed.world.LARGEST_MESSAGE", 40)
        patch.setattr(world(), "comm", Narrow(world().comm, 40))
        assert_allclose(all_reduce(MINE.T), EVERY.sum(0).T)
        assert_array_equal(broadcast(MINE.T, root=1), EVERY[1].T)
        assert_array_equal(all_gather(MINE.T), EVERY.transpose(0, 2, 1))
        assert_array_equal(all_gather(MINE[0]), EVERY[:, 0])


@check
def values_and_one_message_for_each_dtype():
    def everything(tree):
        return all_reduce(tree), broadcast(tree, root=1), all_gather(tree)

    first, second = tree_of(0), tree_of(1)
    wanted = fd.tree.map(np.add, first, second), second, fd.tree.map(lambda *xs: np.stack(xs), first, second)
    for run in (everything, fd.jit(everything)):
        found, sent = messages(run, tree_of(rank()))
        assert sent == ["Allreduce"] * 4 + ["Bcast"] * 4 + ["Allgather"] * 4
        for got, want in zip(fd.tree.leaves(found), fd.tree.leaves(wanted), strict=True):
            assert_array_equal(got, want, strict=True)
    assert_allclose(all_reduce(MINE, "mean"), EVERY.mean(0))
    assert (all_reduce(rank(), "mean"), all_reduce(True), all_gather(rank() == 1).tolist()) == (
        0.5,
        2,
        [0, 1],
    )


def local(x):
    y = xp.sin(all_reduce(x * x, "mean")) * x + broadcast(xp.exp(x), 1) * x
    return xp.sum(all_gather(y)[0] * x * y)


def whole(xs):
    """The sum of `local` over the ranks, with no collectives."""
    ys = xp.sin(xp.mean(xs * xs, axis=0)) * xs + xp.exp(xs[1]) * xs
    return xp.sum(ys[0] * xs * ys)


@check
def derivatives_are_those_of_the_whole_job():
    def derivatives(f, x):
        second = fd.grad(lambda x: xp.sum(fd.grad(f)(x) ** 2))(x)
        return fd.grad(f)(x), fd.hvp(f, (x,), (xp.cos(x),))[0], second, fd.grad(fd.checkpoint(f))(x)

    wanted = np.stack(derivatives(whole, xp.asarray(EVERY)))[:, rank()]
    assert_allclose(np.stack(derivatives(local, xp.asarray(MINE))), wanted)
    assert_allclose(fd.jit(lambda x: derivatives(local, x))(MINE), wanted)
    assert_allclose(fd.grad(fd.jit(local))(MINE), wanted[0])
    slope = fd.jvp(whole, (EVERY,), (EVERY,))[1]
    assert_allclose(all_reduce(fd.jvp(local, (MINE,), (MINE,))[1]), slope)
    assert_allclose(all_reduce(fd.linearize(local, MINE)[1](MINE)), slope)


@check
def batches():
    found, sent = messages(fd.vmap(fd.grad(local), in_axes=1), MINE)
    assert len(sent) == 6
    assert_allclose(found, [fd.grad(whole)(EVERY[:, :, i])[rank()] for i in range(3)])


@check
def loops_and_branches():
    def repeated(mean):
        return lambda x: xp.sum(fd.fori_loop(0, 3, lambda _, y: xp.sin(mean(y)) * x + mean(x), x))

    wanted = fd.grad(repeated(lambda xs: xp.mean(xs, axis=0)))(EVERY)[rank()]
    assert_allclose(fd.jit(fd.grad(repeated(lambda x: all_reduce(x, "mean"))))(MINE), wanted)

    def count(x):
        return fd.while_loop(lambda x: all_reduce(x) < 20, lambda x: x + rank() + 1, x)

    assert count(0) == fd.jit(count)(0) == 7 * (rank() + 1)


@check
def nothing_is_dropped_merged_or_hoisted():
    def function(x):
        all_gather(x)
        # On rank 0 alone, these two have the same operand.
        both = all_reduce(x), all_reduce(x + 1 if rank() else x)
        inner = fd.jit(lambda x: fd.fori_loop(0, 2, lambda _, y: y + broadcast(x), 0.0))
        return *both, inner(x), inner(x)

    found, sent = messages(fd.jit(function), 1.0)
    assert found == (2, 3, 2, 2)
    assert sent == ["Allgather"] + ["Allreduce"] * 2 + ["Bcast"] * 4


@check
def ranks_may_trace_at_different_moments():
    total = fd.jit(all_reduce)

    @fd.jit
    def function(x):
        scanned = fd.fori_loop(0, 2, lambda _, y: all_reduce(y), 1.0)
        looped = fd.while_loop(lambda y: y < 3, all_reduce, 1.0)
        chosen = fd.cond(True, all_reduce, lambda y: y, 1.0)
        slope = fd.grad(lambda y: all_reduce(y * y))(1.0)
        return xp.sum(x) + all_reduce(rank() + 1.0) + total(1.0) + scanned + looped + chosen + slope

    if rank():
        assert messages(function.lower, np.zeros(1))[1] == []
    for length in (1, 1 + rank(), 1):
        found, sent = messages(function, np.zeros(length))
        assert (found, len(sent)) == (3 + 2 + 4 + 4 + 2 + 4, 9)


@check
def a_far_angle_on_one_rank_repeats_nothing():
    def function(x, y):
        first = all_reduce(xp.sin(x))
        return fd.fori_loop(0, 2, lambda _, z: all_reduce(xp.cos(y + 0 * z)), first) + first

    compiled = fd.jit(function)
    for x, y in ((1.0, 1e300), (1e300, 1.0)):
        found, sent = messages(compiled, *((x, y) if rank() else (0.0, 0.0)))
        assert len(sent) == 3
        assert_allclose(found, np.sin(x) + 1 + np.cos(y))


@check
def a_branch_in_python_on_a_checkpointed_collective_is_refused():
    with pytest.raises(fd.errors.TracerConversionError, match="collective inside checkpoint"):
        fd.grad(fd.checkpoint(lambda x: x if all_reduce(x) > 0 else -x))(1.0)


@check
def ranks_share_the_cores():
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    assert library.load()[1].fd_get_threads() == max(1, cpus // 2)


if __name__ == "__main__":
    assert size() == 2
    world().comm = Logged(world().comm)
    for each in CHECKS:
        each()
        if all_reduce(1) == 2 and rank() == 0:
            print(each.__name__, flush=True)
    if rank() == 0:
        print("all passed")
