"""Donated arguments are updated in place on a GPU, unless something else can still read them."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import optim
from fandhe.backends.cuda import graphs
from fandhe.backends.devices import counters
from tests.gpu.comparing import assert_close, normal
from tests.gpu.test_programs import training


def remember(cache, position, row):
    return cache.at[position].set(row)


remembering, ROW = fd.jit(remember, donate_argnums=0), np.ones(8, np.float32)


def test_a_row_is_written_in_place(device):
    old = fd.device_put(normal(50, 8), device)
    memory, before = id(old._value.memory), counters(device)
    with pytest.raises(IndexError):
        remembering(old, 50, ROW)
    new = remembering(old, 3, ROW)
    assert old.is_deleted() and id(new._value.memory) == memory
    # Only the report of the index check is copied, and on CUDA not even that.
    assert (counters(device) - before)["copies"] <= 1 - device.startswith("cuda")
    assert_close(new, remember(xp.asarray(normal(50, 8)), 3, ROW))
    with pytest.raises(fd.errors.DonatedArrayError, match="donated to remember"):
        old + 1


@pytest.mark.parametrize(
    "share", [lambda x: xp.asarray(x, copy=True), lambda x: xp.reshape(x, (1, 50, 8)), fd.stop_gradient]
)
def test_what_shares_the_memory_keeps_its_values(device, share):
    old = fd.device_put(normal(50, 8), device)
    other, new = share(old), remembering(old, 3, ROW)
    assert np.asarray(new)[3].all() and np.array_equal(np.asarray(other).reshape(50, 8), normal(50, 8))
    assert_close(old, normal(50, 8))


def test_only_safe_results_share_memory(device):
    scale = fd.device_put(normal(70), device)

    def function(a, b, c, d, same):
        # One block would overwrite what another has still to read.
        rows = c / xp.sum(xp.roll(c, 1, axis=1), axis=2, keepdims=True)
        return a[::-1] * scale, b.T + 1, rows, d * 2, same[::-1] + 1

    args = [normal(9, 70), normal(40, 40), abs(normal(2, 20, 64)), normal(600)]
    given = fd.device_put(args, device)
    got = fd.jit(function, donate_argnums=range(4))(*given, given[-1])
    assert [x.is_deleted() for x in given] == [True, True, True, False]
    assert_close(got, function(*fd.device_put([*args, args[-1]], device)))


@pytest.mark.parametrize("keep", [False, True])
def test_training(device, keep, monkeypatch):
    """If the parameters are kept, each step gets copies at new addresses, and those come to be staged."""
    monkeypatch.setattr(graphs, "_MOST_GRAPHS", 2)
    optimizer = optim.adamw(1e-2, eps=1e-4)
    step, start, batch = training("mlp", optimizer)

    def train(step, params):
        state, kept = optimizer.init(params), []
        for _ in range(7):
            kept.append(fd.tree.map(lambda x: xp.asarray(x, copy=True), params) if keep else None)
            params, state, loss = step(params, state, *batch)
            kept.append(loss)
        return kept, params, state

    before = counters(device)
    got = train(fd.jit(step, donate_argnums=(0, 1)), fd.device_put(start, device))
    counts = counters(device) - before
    assert counts["replays"] >= (2 if keep else 5) and not counts["waits"]
    assert_close(got, train(step, start))
