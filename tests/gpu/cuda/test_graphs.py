"""Graphs replay wherever the arrays are, and never overwrite a result that is kept."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import optim
from fandhe.backends.cuda import graphs
from fandhe.backends.devices import counters
from fandhe.core.devices import open_gpu
from tests.gpu.comparing import assert_close, normal
from tests.gpu.cuda.standin import controls, count, setting
from tests.gpu.test_programs import training

pytestmark = pytest.mark.usefixtures("emulated_cuda")


def step(w, x):
    hidden = xp.tanh(x @ w)
    y = xp.tanh(hidden @ w) @ w
    return w - 0.001 * x.T @ y, y


def train(step, w, batches):
    """Every result but the weights is kept."""
    kept = []
    for x in batches:
        w, y = step(w, x)
        kept.append(y)
    return w, kept


# In float64, the products are cuBLAS's.
W, BATCHES = normal(21, 21) / np.float64(5), [normal(17, 21, seed=i).astype(float) for i in range(40)]


def run(batches=BATCHES[:6], function=None):
    """The counts for some training, whose results are checked."""
    before = counters("cuda")
    got = train(function or fd.jit(step), *fd.device_put((W, batches), "cuda"))
    counts = counters("cuda") - before
    assert_close(got, train(step, W, batches))
    return counts


@pytest.mark.parametrize("place", ["cuda", None])
def test_a_training_loop_replays_from_its_second_step(place):
    optimizer = optim.adamw(1e-2, eps=1e-4)
    step, start, (x, y) = training("mlp", optimizer)
    batches = [(x + i, np.roll(y, i)) for i in range(6)]

    def history(step, params, batches):
        state = optimizer.init(params)
        for batch in batches:
            params, state, loss = step(params, state, *batch)
            yield params, loss

    steps = history(
        fd.jit(step), fd.device_put(start, "cuda"), fd.device_put(batches, place) if place else batches
    )
    kept, kinds = [next(steps), next(steps)], ("replays", "launches", "products", "waits", "uploaded")
    before, seen = counters("cuda"), list(map(count, kinds))
    kept += steps
    counts, uploaded = counters("cuda") - before, 0 if place else 4 * (x.nbytes + y.nbytes)
    # The driver sees a graph for each step, between one copy in and one out.
    assert [count(kind) - old for kind, old in zip(kinds, seen, strict=True)] == [4, 8, 0, 0, uploaded]
    assert [counts[kind] for kind in ("replays", "graphs", "waits", "uploaded")] == [4, 0, 0, uploaded]
    assert counts["downloaded"] == 4 * 24
    assert_close(kept, list(history(step, start, batches)))


def test_large_arrays_are_staged_only_if_their_addresses_keep_changing(monkeypatch):
    monkeypatch.setattr(graphs, "_CHEAP_BYTES", 0)
    function = fd.jit(step)
    assert run(BATCHES, function)["replays"] >= 25
    (traced,) = function._traces.values()
    # The weights go back and forth between two places.
    assert traced.tape.derived[open_gpu("test", "cuda:0")]._replayer._bound == [0, 2]
    monkeypatch.setattr(graphs, "_AFFORDABLE_BYTES", 0)
    assert run(BATCHES[:12])["replays"] == 0


def test_any_number_of_arrays_of_any_size_is_staged(monkeypatch):
    monkeypatch.setattr(graphs, "_PIECE_BYTES", 1024)
    arrays = [np.arange(n).astype(np.int8) for n in (0, 1, 15, 16, 17, 1024, 2061)] * 40
    function, before = fd.jit(lambda arrays: arrays[::-1]), counters("cuda")
    for i in range(3):
        changed = [x + i for x in arrays]
        assert_close(function(fd.device_put([*changed, *changed[-30:]], "cuda"))[30:], changed[::-1])
    assert (counters("cuda") - before)["replays"] == 2


@pytest.mark.parametrize(("spoiled", "replays"), [(1, 4), (3, 0)])
def test_a_capture_that_fails_falls_back_to_launches(spoiled, replays):
    with setting("spoiled captures", spoiled):
        counts = run()
    assert (counts["failed_graphs"], counts["replays"]) == (spoiled, replays)
    usual = run()
    assert (counts["launches"], counts["library_calls"]) == (usual["launches"], 6 * 4)


def test_a_graph_with_no_room_falls_back_to_launches():
    with setting("graph bytes", 1 << 40):
        counts = run(BATCHES[:2])
    assert (counts["failed_graphs"], counts["replays"]) == (1, 0)


def test_graphs_are_recorded_again_after_memory_has_been_released():
    function, device = fd.jit(step), open_gpu("test", "cuda:0").device
    run(function=function)
    with device.active():
        device.pool.release()
    assert [run(function=function)[kind] for kind in ("graphs", "replays", "graphs")] == [1, 6, 0]


@pytest.mark.parametrize("need", ["module", "function", "launch", "graph"])
def test_the_pool_makes_room_for_the_driver(need):
    device = open_gpu("test", "cuda:0").device
    with device.active():
        device.allocate(8 << 20)
    controls().standin_leave_room(1 << 20)
    try:
        with setting(f"{need} bytes", 4 << 20), device.active():
            releases = device.pool.releases
            device.compile('extern "C" __global__ void __launch_bounds__(256) f(char *) {}', ["f"])
            assert run(BATCHES[:2])["replays"] == 1
    finally:
        controls().standin_leave_room(1 << 30)
    assert device.pool.releases == releases + 1
