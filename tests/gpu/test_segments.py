"""Loops, and functions whose values the host looks at, are replayed a segment at a time."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import optim
from fandhe.backends.devices import counters
from fandhe.backends.gpu import executable, segments
from tests.gpu.comparing import assert_close, normal
from tests.gpu.test_programs import training

pytestmark = pytest.mark.usefixtures("one_architecture")


def replays(device, before):
    counts = counters(device) - before
    assert not counts["failed_graphs"]
    return counts["replays"]


def mix(h):
    return 0.9 * h[::-1] + xp.mean(h) / 20


def test_long_and_nested_loops(device, monkeypatch):
    for module in (executable, segments):
        monkeypatch.setattr(module, "LONGEST_RECORDING", 100)

    def work(h, rows):
        def outer(h, row):
            h = fd.scan(lambda h, x: (mix(h) + x, None), h, row)[0]
            return h, xp.max(h)

        h, tops = fd.scan(outer, h, rows, reverse=True)
        return fd.while_loop(lambda h: xp.max(xp.abs(h)) > 0.01, mix, h), tops

    compiled = fd.jit(work)
    for seed in range(3):
        args, before = (normal(70, seed=seed), normal(24, 9, 70, seed=seed)), counters(device)
        assert_close(compiled(*fd.device_put(args, device)), work(*args))
        assert device == "metal" or replays(device, before) > 20


def test_an_optimiser_that_branches(device):
    optimizer = optim.MultiSteps(optim.adamw(1e-2, eps=1e-4), 2)
    step, start, (x, y) = training("mlp", optimizer)

    def history(step, params):
        state = optimizer.init(params)
        for i in range(7):
            params, state, loss = step(params, state, x + i, y)
            yield params, loss

    steps = history(fd.jit(step), fd.device_put(start, device))
    kept, before = [next(steps) for _ in range(6)], counters(device)
    kept += steps
    assert device == "metal" or replays(device, before) >= 2
    assert_close(kept, list(history(step, start)))


def test_a_callback_may_call_compiled_functions(device):
    """Those must not write where the function that called back has its values."""
    depth = []

    def callback(h):
        if depth:
            return np.sin(h)
        depth.append(1)
        inner = np.asarray(runs[-1](fd.device_put(np.cos(h), places[-1]), 0))
        depth.pop()
        return inner

    def work(h, i):
        h = mix(mix(h))
        return mix(mix(h + fd.pure_callback(callback, h, h))) * h[i]

    runs, places = [work], ["cpu"]
    wanted = [work(xp.asarray(normal(70, seed=seed)), seed) for seed in range(5)]
    runs.append(fd.jit(work))
    places.append(device)
    assert_close([runs[-1](fd.device_put(normal(70, seed=seed), device), seed) for seed in range(5)], wanted)
    with pytest.raises(IndexError, match="index 70"):
        runs[-1](*fd.device_put((normal(70), np.array(70)), device))
