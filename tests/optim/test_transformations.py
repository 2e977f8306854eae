"""Dtypes, saving, transforms and errors. `tests/peers/test_optim_transformations.py` compares with optax."""

import pickle

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import optim
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError, TreeError
from fandhe.optim import chains

RATE = optim.join_schedules(
    [optim.linear_schedule(0.05, 0.1, 2), optim.cosine_onecycle_schedule(9, 0.1)], [2]
)
MASK = {"w": True, "b": False}
OPTIMIZERS = {
    **{name: getattr(optim, name)(0.1) for name in chains.__all__},
    "adafactor": optim.adafactor(RATE, 2, momentum=0.5),
    "narrow": optim.adamw(RATE, mu_dtype=xp.bfloat16),
    "muon": optim.muon(RATE, weight_decay=0.1),
    "lbfgs": optim.lbfgs(),
    "backtracking": optim.chain(optim.sgd(2.0), optim.scale_by_backtracking_linesearch(9, store_grad=True)),
    "partition": optim.partition({0: optim.adam(RATE), 1: optim.set_to_zero()}, {"w": 0, "b": 1}),
    "masked": optim.chain(
        optim.masked(optim.ema(0.5), MASK), optim.zero_nans(), optim.scale(np.float64(-0.1))
    ),
    "wrapped": optim.apply_if_finite(optim.MultiSteps(optim.lion(0.1), 2, True, optim.skip_not_finite), 3),
    "inject": optim.inject_hyperparams(optim.adamw)(RATE, mask=MASK),
    "plateau": optim.named_chain(("sgd", optim.sgd(0.1)), ("slow", optim.contrib.reduce_on_plateau())),
}


def bowl(params):
    return sum(xp.sum(xp.astype(p, xp.float32) ** 2) for p in params.values())


def step(optimizer, params, state):
    value, grad = fd.value_and_grad(bowl)(params)
    updates, state = optimizer.update(grad, state, params, value=value, grad=grad, value_fn=bowl)
    return optim.apply_updates(params, updates), state


def signature(tree):
    return repr(fd.tree.map(lambda x: (x.shape, x.dtype, (x * xp.ones((), xp.int8)).dtype), tree))


def start(dtype=xp.bfloat16):
    return {"w": xp.asarray([[1, 2], [-3, 0.5]], xp.float32), "b": xp.ones(2, dtype)}


@pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_it_descends_keeps_its_dtypes_and_can_be_saved(optimizer, tmp_path):
    params = start()
    state = optimizer.init(params)
    before = signature((params, state))
    assert "float64" not in before
    for _ in range(3):
        params, state = step(optimizer, params, state)
    assert signature((params, state)) == before and bowl(params) < bowl(start())
    fd.save(tmp_path / "state", state)
    resumed = step(pickle.loads(pickle.dumps(optimizer)), params, fd.load(tmp_path / "state"))
    fd.tree.map(
        np.testing.assert_array_equal, resumed, step(optimizer, params, pickle.loads(pickle.dumps(state)))
    )


def test_scanned_batched_and_compiled_against_op_by_op():
    chosen = [OPTIMIZERS[name] for name in ("wrapped", "inject", "partition")]

    def by_scan(params):
        return [
            fd.fori_loop(0, 3, lambda _, c, o=o: step(o, *c), (params, o.init(params)))[0] for o in chosen
        ]

    batch = fd.tree.map(lambda p: xp.stack([p, -2 * p]), start(xp.float32))
    for optimizer, got in zip(chosen, fd.jit(fd.vmap(by_scan))(batch), strict=True):
        params = fd.tree.map(lambda p: p[1], batch)
        want = step(optimizer, *step(optimizer, *step(optimizer, params, optimizer.init(params))))[0]
        fd.tree.map(lambda x, y: np.testing.assert_allclose(x[1], y, rtol=1e-5), got, want)


def test_lbfgs_minimises_rosenbrock_from_several_starts_in_one_compiled_loop():
    def f(x):
        return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2

    def advance(carry):
        x, state = carry
        value, grad = optim.value_and_grad_from_state(f)(x, state=state)
        updates, state = opt.update(grad, state, x, value=value, grad=grad, value_fn=f)
        return optim.apply_updates(x, updates), state

    def goes_on(carry):
        count, grad = (optim.tree.get(carry[1], name) for name in ("count", "grad"))
        return (count == 0) | ((count < 60) & (optim.tree.norm(grad) > 1e-8))

    opt = optim.lbfgs()
    solve = fd.jit(fd.vmap(lambda x: fd.while_loop(goes_on, advance, (x, opt.init(x)))[0]))
    np.testing.assert_allclose(solve(np.array([[-1.2, 1.0], [2.0, 2.0]])), 1, rtol=1e-7)


def test_accumulated_steps_are_one_step_on_the_mean():
    grads, adam = np.array([[1.0, 2], [3, -8], [2, 0]]), optim.adam(0.1, eps=1.0)
    opt = optim.MultiSteps(adam, 3)
    state = opt.init(grads[0])
    for i, grad in enumerate(grads):
        updates, state = opt.update(grad, state)
        assert opt.has_updated(state) == (i == 2) and xp.all(updates == 0) == (i < 2)
    np.testing.assert_allclose(updates, adam.update(grads.mean(0), adam.init(grads[0]))[0])


def test_lookahead_meets_its_fast_parameters_part_of_the_way():
    opt = optim.lookahead(optim.sgd(1.0, 1.0), 2, 0.25, reset_state=True)
    params, path = optim.LookaheadParams.init_synced(xp.zeros(())), []
    state = opt.init(params)
    for _ in range(3):
        updates, state = opt.update(-4.0, state, params)
        params = optim.apply_updates(params, updates)
        path.append(tuple(map(float, params)))
    assert path == [(4, 0), (3, 3), (7, 3)]


def test_muon_moves_singular_values_towards_one():
    g = np.random.default_rng(0).normal(size=(5, 3))
    opt = optim.scale_by_muon((15 / 8, -10 / 8, 3 / 8), 12)
    u, _, vh = np.linalg.svd(g, full_matrices=False)
    np.testing.assert_allclose(opt.update(g, opt.init(g))[0], u @ vh, atol=1e-12)


def test_hyperparameters_can_be_assigned_and_differentiated():
    opt = optim.inject_hyperparams(optim.sgd)(learning_rate=0.1, momentum=0.5)
    g = np.float32([2])
    state = opt.init(g)
    state.hyperparams["learning_rate"] = 0.25
    updates, new = opt.update(g, state)
    assert updates == -0.5 and signature(new) == signature(opt.init(g))
    slope = fd.grad(lambda rate: opt.update(g, optim.tree.set(state, learning_rate=rate))[0][0])(0.3)
    assert slope == -2


def test_a_transformation_of_ones_own_gets_no_keywords():
    halve = optim.GradientTransformation(lambda p: (), lambda g, state, params=None: (g / 2, state))
    opt = optim.chain(halve, optim.MultiSteps(optim.polyak_sgd(9.0), 1))
    assert opt.update(xp.asarray(4.0), opt.init(1.0), value=2.0)[0] == -1


def test_a_failed_search_can_be_reported(capsys):
    opt = optim.scale_by_zoom_linesearch(2, verbose=True)
    opt.update(1.0, opt.init(1.0), 1.0, value=1.0, grad=2.0, value_fn=xp.square)
    assert "no step met the conditions" in capsys.readouterr().out


def test_losses_in_closed_form():
    logits = np.log(np.float32([[1, 3], [1, 1]]))
    for got in (
        optim.softmax_cross_entropy(logits, [[0, 1], [1, 0]]),
        optim.softmax_cross_entropy_with_integer_labels(logits, [1, 0]),
        optim.sigmoid_binary_cross_entropy(logits[:, 1], [True, False]),
    ):
        np.testing.assert_allclose(np.asarray(got), -np.log(np.float32([0.75, 0.5])), rtol=1e-6, strict=True)
    assert optim.huber_loss([0.5, -3.0]).tolist() == [0.125, 2.5]
    assert fd.grad(optim.sigmoid_binary_cross_entropy)(0.0, 1) == -0.5


def update(optimizer, *params, grads=1.0, like=1.0):
    return optimizer.update(grads, optimizer.init(like), *params)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: update(optim.add_decayed_weights(0.1)), ArgumentError, "needs the parameters"),
        (lambda: update(optim.lbfgs(), 1.0), ArgumentError, "value_fn=f"),
        (lambda: update(optim.scale_by_adam(), grads=np.ones(2)), ShapeError, "scale_by_adam.update"),
        (lambda: update(optim.MultiSteps(optim.sgd(0.1), 2), grads=np.ones(2)), ShapeError, "MultiSteps"),
        (lambda: update(optim.scale_by_muon()), ShapeError, "not a matrix"),
        (lambda: optim.trace(0.5).update(1.0, optim.ema(0.5).init(1.0)), TreeError, "TraceState"),
        (lambda: optim.masked(optim.identity(), MASK).init({"w": 1.0}), TreeError, "mask"),
        (lambda: optim.partition({"a": optim.identity()}, {"w": "b"}).init({"w": 1.0}), ArgumentError, "'b'"),
        (lambda: optim.MultiSteps(optim.sgd(0.1), 0), ArgumentError, "every_k_schedule"),
        (lambda: optim.apply_if_finite(optim.adam, 1), DTypeError, "apply_if_finite"),
        (lambda: optim.inject_hyperparams(optim.sgd, "rate"), ArgumentError, "static_args"),
        (lambda: optim.join_schedules([RATE, RATE], []), ArgumentError, "boundary"),
        (lambda: optim.value_and_grad_from_state(xp.sum)(1.0, state=()), ArgumentError, "store_grad"),
        (lambda: optim.tree.get([{"count": 1}, {"count": 2}], "count"), KeyError, "filtering"),
        (lambda: optim.l2_loss(np.ones((2, 1)), np.ones(2)), ShapeError, "one shape"),
        (lambda: optim.softmax_cross_entropy_with_integer_labels([0.0, 1.0], 2), IndexError, "2"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
