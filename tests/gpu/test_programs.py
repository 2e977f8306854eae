"""Random programs, training steps and a benchmark, against the CPU."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, optim, random
from fandhe.core.devices import open_gpu
from tests.compiler import plain_loops
from tests.compiler.programs import SMALL_SIZES, draw_arguments, values_and_gradients
from tests.gpu.comparing import assert_close, check_compiled, host_calls, normal

# A longer search: FANDHE_TEST_PROGRAMS=200 pytest tests/gpu/test_programs.py
COUNT = int(os.environ.get("FANDHE_TEST_PROGRAMS", "6"))


@pytest.mark.parametrize("start", range(0, COUNT, 6))
@pytest.mark.parametrize(
    ("sizes", "length", "depth"),
    [(SMALL_SIZES, 10, 0), ([2, 9, 37, 150], 8, 0), (SMALL_SIZES, 4, 2)],
    ids=["small", "large", "control-flow"],
)
def test_random_programs(device, start, sizes, length, depth):
    seeds = range(start, start + 6)
    check_compiled(
        device,
        lambda inputs: [
            values_and_gradients(s, length, depth)(*x) for s, x in zip(seeds, inputs, strict=True)
        ],
        [draw_arguments(seed, np.float32, sizes) for seed in seeds],
    )


def attend(x):
    heads = xp.permute_dims(xp.reshape(x, (4, 10, 3, 2, 8)), (2, 0, 3, 1, 4))
    mixed = nn.scaled_dot_product_attention(*heads, is_causal=True)
    return xp.reshape(xp.permute_dims(mixed, (0, 2, 1, 3)), (4, 160))


MODELS = {
    "mlp": (lambda: nn.Sequential(nn.Linear(30, 40), nn.relu, nn.Linear(40, 10)), normal(24, 30)),
    "cnn": (
        lambda: nn.Sequential(
            nn.Conv2d(3, 6, 3, padding=1),
            nn.relu,
            lambda x: nn.max_pool2d(x, 2),
            nn.Conv2d(6, 8, 3, stride=2, groups=2),
            lambda x: xp.reshape(nn.avg_pool2d(x, 2), (4, 8)),
            nn.Linear(8, 10),
        ),
        normal(4, 3, 12, 12),
    ),
    "attention": (
        lambda: nn.Sequential(
            nn.Embedding(11, 16), nn.LayerNorm(16), nn.Linear(16, 48), attend, nn.gelu, nn.Linear(160, 10)
        ),
        np.arange(40).reshape(4, 10) ** 2 % 11,
    ),
}


def training(name, optimizer):
    """A step, the parameters to start from, and a batch."""
    model, x = MODELS[name][0](), MODELS[name][1]

    def step(params, state, x, y):
        loss, grads = fd.value_and_grad(lambda p: nn.cross_entropy(model.apply(p, x), y))(params)
        updates, state = optimizer.update(optim.clip_grad_norm(grads, 1.0), state, params)
        return optim.apply_updates(params, updates), state, loss

    return step, model.init(random.key(0)), (x, np.arange(len(x)) % 10)


@pytest.mark.parametrize("name", MODELS)
def test_moving_the_parameters_is_the_only_change(device, name):
    # With the default eps, Adam would blow up the rounding in gradients that are zero, such as a key's bias.
    optimizer = optim.adamw(1e-2, eps=1e-4)
    step, start, batch = training(name, optimizer)

    def train(step, params):
        state, losses = optimizer.init(params), []
        for _ in range(4):
            params, state, loss = step(params, state, *batch)
            losses.append(loss)
        return losses, params, state

    got = train(fd.jit(step), fd.device_put(start, device))
    assert {x.device for x in fd.tree.leaves(got)} == {device}
    assert_close(got, train(step, start))
    assert got[0][-1] < got[0][0]
    assert not host_calls(device, step, start, optimizer.init(start), *batch)


def test_a_training_step_op_by_op(device):
    optimizer = optim.adamw(optim.cosine_decay_schedule(1e-2, 10), eps=1e-4)
    step, start, batch = training("attention", optimizer)
    params = fd.device_put(start, device)
    got = step(params, optimizer.init(params), *batch)
    assert {x.device for x in fd.tree.leaves(got[::2])} == {device}
    assert_close(got, step(start, optimizer.init(start), *batch))


@pytest.mark.parametrize("library", ["fandhe.jit", "fandhe"])
def test_the_benchmarks_take_a_device(device, library, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import measure
    import workloads

    monkeypatch.setitem(
        workloads.WORKLOADS, "small", partial(workloads.mlp_train, sizes=(20, 30, 10), batch=8)
    )
    trace, waits = open_gpu("test", device), []
    monkeypatch.setattr(trace, "wait", partial(lambda wait: waits.append(wait()), trace.wait))
    results = []
    for place in (device, "cpu"):
        monkeypatch.setattr(workloads, "rng", np.random.default_rng(0))
        results.append(measure.time_here("workloads", "small", library, 1e-6, place)["result"])
    assert_close(*results)
    assert waits


@pytest.mark.parametrize("program", [plain_loops.diffusion, plain_loops.pairs, plain_loops.insertion_sort])
def test_plain_loops_and_their_reverses(device, program):
    x = plain_loops.X[:12].astype(np.float32)
    function = fd.value_and_grad(fd.adapt(program))
    assert_close(fd.jit(function)(fd.device_put(x, device)), fd.jit(function)(x))


def test_a_batch_whose_loops_diverge_masks_what_they_write(device):
    def fill(x):
        def step(state):
            i, y = state
            return i + 1, fd.cond(x[i] > y[i - 1], lambda: y.at[i].set(y[i - 1] * x[i]), lambda: y)

        return fd.while_loop(lambda state: state[0] < 6 + 3 * (x[0] > 0), step, (1, xp.cos(3 * x)))[1]

    x = normal(2, 300)
    check_compiled(device, fd.vmap(fill), np.concatenate([x, -x]))


def test_second_derivatives_through_a_root_that_is_zero(device):
    def matern(x, scale):
        r = xp.linalg.norm(x / scale)
        return (1 + r) * xp.exp(-r)

    x, scale = fd.device_put((np.zeros(2, np.float32), np.float32(2)), device)
    for curvature in (fd.jit(fd.hessian(matern)), fd.hessian(matern)):
        got = curvature(x, scale)
        assert got.device == device
        np.testing.assert_allclose(fd.device_get(got), -np.eye(2) / 4, atol=1e-6)


def test_a_root_that_meets_itself_in_a_product_of_sums(device):
    p, w = fd.device_put((np.array([0, 1, 0], np.float32), np.diag(np.float32([1, 2, 3]))), device)
    assert fd.grad(lambda p: xp.sqrt(p) @ w @ xp.sqrt(p))(p).tolist() == [1, 2, 3]
