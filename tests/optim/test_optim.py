"""Closed forms, dtypes and errors. `tests/peers/test_optim.py` compares whole runs with optax."""

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import optim
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError, TreeError

SCHEDULE = optim.warmup_cosine_decay_schedule(0.05, 0.1, 2, 100)
OPTIMIZERS = {
    "sgd": optim.sgd(0.1),
    "momentum": optim.sgd(SCHEDULE, 0.5, nesterov=True),
    "adam": optim.adam(SCHEDULE),
    "adamw": optim.adamw(np.float64(0.1), weight_decay=SCHEDULE),
    "adagrad": optim.adagrad(0.5),
    "rmsprop": optim.rmsprop(0.05, centered=True, momentum=0.3),
    "lion": optim.lion(SCHEDULE, 0.5, 0.5),
    "chain": optim.chain(optim.clip_by_global_norm(1.0), optim.adam(0.1)),
}
each_optimizer = pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)


def step(optimizer, params, state):
    """Down the bowl `sum(abs(p)**2)`."""
    updates, state = optimizer.update(fd.tree.map(lambda p: 2 * p, params), state, params)
    return optim.apply_updates(params, updates), state


def signature(tree):
    return repr(fd.tree.map(lambda x: (x.shape, x.dtype, (x * xp.ones((), xp.float16)).dtype), tree))


def test_first_steps_in_closed_form():
    g, p = np.array([4.0, -0.5]), np.array([1.0, 3.0])

    def updates(optimizer):
        first, state = optimizer.update(g, optimizer.init(p), p)
        return [first, optimizer.update(g, state, p)[0]]

    for optimizer, want in [
        (optim.sgd(0.1, 0.9), [g, 1.9 * g]),
        (optim.sgd(0.1, 0.9, True), [1.9 * g, 2.71 * g]),
        (optim.sgd(optim.piecewise_constant_schedule(0.1, {1: 0.5})), [g, g / 2]),
        (optim.adamw(0.1, eps=0, weight_decay=0.5), [np.sign(g) + 0.5 * p] * 2),
        (optim.adamw(0.1, eps=0, weight_decay=0.5, mask=False), [np.sign(g)] * 2),
        (optim.adagrad(0.1, 0, 0), [np.sign(g), np.sign(g) / 2**0.5]),
        (optim.rmsprop(0.1, eps=0), [np.sign(g) / 0.1**0.5, np.sign(g) / 0.19**0.5]),
        (optim.lion(0.1, weight_decay=0.5), [np.sign(g) + 0.5 * p] * 2),
    ]:
        np.testing.assert_allclose(updates(optimizer), -0.1 * np.array(want), rtol=1e-12)


@each_optimizer
def test_it_descends_and_keeps_its_structure_and_dtypes(optimizer):
    dtypes = {"w": xp.float32, "half": xp.float16, "brain": xp.bfloat16, "c": xp.complex64, "a": xp.float64}
    params = {name: xp.full(2, 0.6 + 0.8j if name == "c" else 1, dtype) for name, dtype in dtypes.items()}
    state = optimizer.init(params)
    before = signature((params, state))
    for _ in range(25):
        params, state = step(optimizer, params, state)
    assert signature((params, state)) == before
    assert all(xp.all(abs(p) < 0.35) for p in params.values())


def test_compiled_and_batched_against_op_by_op():
    def run(p):
        return [step(each, *step(each, p, each.init(p)))[0] for each in OPTIMIZERS.values()]

    starts = np.float32([[1, -2], [0.5, 0]])
    got = fd.jit(fd.vmap(run))(starts)
    np.testing.assert_allclose(got, np.swapaxes([run(p) for p in starts], 0, 1), rtol=1e-5)


@pytest.mark.parametrize("make", [optim.adam, optim.adamw, optim.adagrad, optim.rmsprop, optim.lion])
def test_derivatives_in_the_hyperparameters(make):
    def run(p, rate, decay):
        optimizer = make(rate, decay)
        return step(optimizer, *step(optimizer, p, optimizer.init(p)))[0]

    fd.gradcheck(run, (np.array([1.0, -2.0]), 0.1, 0.7), order=2)


def test_clipping():
    exploded = {"a": np.float32([3e30]), "b": np.float32(4e30)}
    clipped = optim.clip_grad_norm(exploded, 1.0)
    assert {x.dtype for x in clipped.values()} == {np.dtype(np.float32)}
    assert [x.item() for x in clipped.values()] == pytest.approx([0.6, 0.8])
    assert optim.clip_grad_norm([0.0, 3.0, 4j], 5.0) == [0, 3, 4j]
    assert optim.clip_grad_norm([0.0], 0.0) == [0]
    assert optim.clip_grad_norm({}, 1.0) == {}
    assert xp.isnan(optim.clip_grad_norm([np.nan, 1.0], 1.0)[1])


@each_optimizer
def test_gradients_that_do_not_match_are_refused(optimizer):
    params = {"w": np.ones((2, 3)), "b": np.ones(3)}
    state = optimizer.init(params)
    for grads, error, message in [
        (params | {"w": np.ones(3)}, ShapeError, r"\['w'\] float64\[3\] stands against float64\[2,3\]"),
        ({"w": params["w"]}, TreeError, "structure"),
        (list(params.values()), TreeError, "structure"),
    ]:
        with pytest.raises(error, match=message):
            optimizer.update(grads, state, params)
        with pytest.raises(error, match=message):
            optim.apply_updates(params, grads)


ADAM = optim.adam(0.1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ADAM.update(np.ones(1), ADAM.init(np.ones(2))), ShapeError, r"state\['mu'\]"),
        (lambda: ADAM.update(1.0, optim.sgd(0.1).init(1.0)), TreeError, "this optimiser's init"),
        (lambda: optim.adamw(0.1).update(1.0, ADAM.init(1.0)), ArgumentError, "needs the parameters"),
        (lambda: optim.adamw(0.1, mask=[True]).update(1.0, ADAM.init(1.0), 1.0), TreeError, "mask"),
        (
            lambda: optim.apply_updates({"n": np.arange(2)}, {"n": np.ones(2)}),
            DTypeError,
            r"\['n'\] is int64",
        ),
        (lambda: optim.adam(0.1, b1=1.0), ArgumentError, "b1"),
        (lambda: optim.sgd(0.1, nesterov=True), ArgumentError, "momentum"),
        (lambda: optim.chain(optim.adam), DTypeError, "chain"),
        (lambda: optim.clip_grad_norm(1.0, -1), ArgumentError, "max_norm"),
        (lambda: optim.warmup_cosine_decay_schedule(0, 1, 10, 10), ArgumentError, "more than 10"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
