import jax
import numpy as np
import optax
import pytest
import torch

import fandhe as fd
from fandhe import optim

OPTIMIZERS = {
    "sgd": lambda o: o.sgd(0.05),
    "momentum": lambda o: o.sgd(o.cosine_decay_schedule(0.05, 15, 0.1), 0.9),
    "nesterov": lambda o: o.sgd(0.05, 0.9, True),
    "adam": lambda o: o.adam(0.1),
    "adam options": lambda o: o.adam(0.1, 0.8, 0.9, 1e-3, 1e-2, nesterov=True),
    "adamw": lambda o: o.adamw(0.1),
    "adamw mask": lambda o: o.adamw(0.1, weight_decay=0.3, mask={"w": True, "b": False}),
    "adamw scheduled": lambda o: o.adamw(0.1, weight_decay=lambda step: 0.5 / (1.0 + step.astype(float))),
    "adagrad": lambda o: o.adagrad(0.1),
    "adagrad options": lambda o: o.adagrad(0.1, 0.0, 1e-2),
    "rmsprop": lambda o: o.rmsprop(0.05),
    "rmsprop centered": lambda o: o.rmsprop(0.05, 0.8, 1e-2, 0.5, False, True),
    "rmsprop corrected": lambda o: o.rmsprop(0.05, eps=1e-2, centered=True, bias_correction=True),
    "rmsprop momentum": lambda o: o.rmsprop(
        lambda n: 0.05 / (1.0 + n.astype(float)), momentum=0.9, nesterov=True
    ),
    "lion": lambda o: o.lion(0.05),
    "lion options": lambda o: o.lion(
        0.05, 0.7, 0.8, weight_decay=0.5, mask=lambda p: {"w": False, "b": True}
    ),
    "chain": lambda o: o.chain(o.clip_by_global_norm(3.0), o.sgd(0.05, 0.5)),
}


def descend(library, make, start):
    optimizer, params = make(library), start
    state = optimizer.init(params)
    for step in range(20):
        grads = fd.tree.map(lambda p, step=step: 2 * np.asarray(p) + np.sin(step + 3 * np.asarray(p)), params)
        updates, state = optimizer.update(grads, state, params)
        params = library.apply_updates(params, updates)
    return params


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_twenty_steps_against_optax(name):
    start = {"w": np.random.default_rng(0).normal(size=(2, 3)), "b": np.linspace(-1, 2, 6).reshape(2, 3)}
    with jax.enable_x64():
        want = descend(optax, OPTIMIZERS[name], start)
    got = descend(optim, OPTIMIZERS[name], start)
    # optax takes its schedules in float32.
    tolerance = 1e-6 if name == "momentum" else 1e-10
    for key in start:
        np.testing.assert_allclose(got[key], want[key], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("exponential_decay", (0.1, 4, 0.5)),
        ("exponential_decay", (0.1, 4, 0.5, 3, True, 0.01)),
        ("exponential_decay", (0.1, 4, 1.5, 0, False, 0.3)),
        ("cosine_decay_schedule", (0.1, 15)),
        ("cosine_decay_schedule", (0.1, 15, 0.2, 2.0)),
        ("piecewise_constant_schedule", (0.1,)),
        ("piecewise_constant_schedule", (0.1, {12: 0.1, 5: 0.5})),
        ("warmup_cosine_decay_schedule", (0.01, 0.1, 5, 15)),
        ("warmup_cosine_decay_schedule", (0.01, 0.1, 0, 15, 0.02, 0.5)),
    ],
)
def test_schedules_against_optax(name, args):
    ours, theirs = getattr(optim, name)(*args), getattr(optax, name)(*args)
    with jax.enable_x64():
        want = [float(theirs(step)) for step in range(20)]
    np.testing.assert_allclose([float(ours(step)) for step in range(20)], want, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("max_norm", [0.5, 100.0])
def test_clip_grad_norm_against_pytorch(max_norm):
    grads = [np.arange(6.0).reshape(2, 3), np.array(-4.0)]
    params = [torch.zeros(g.shape, dtype=torch.float64) for g in grads]
    for p, g in zip(params, grads, strict=True):
        p.grad = torch.tensor(g)
    torch.nn.utils.clip_grad_norm_(params, max_norm)
    for got, p in zip(optim.clip_grad_norm(grads, max_norm), params, strict=True):
        # PyTorch adds 1e-6 to the norm.
        np.testing.assert_allclose(got, p.grad, rtol=2e-7)
