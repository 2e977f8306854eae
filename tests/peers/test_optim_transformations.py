"""Each transformation against optax's, step for step, and every signature."""

import inspect
from functools import partial

import jax
import numpy as np
import optax
import pytest

import fandhe as fd
from fandhe import optim
from tests.peers.extent import EVERY_CASE, chosen

MASK = {"w": True, "b": False, "k": True}


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def rate(count):
    return 0.1 / (1.0 + count.astype(float))


def kernels(o):
    numbers = o.contrib.MuonDimensionNumbers
    return {"w": numbers(), "b": None, "k": numbers(1, (0, 2))}


PLAIN = [
    "adabelief", "adadelta", "adamax", "adamaxw", "adan", "amsgrad", "lamb", "lars", "nadam", "nadamw",
    "novograd", "radam", "rprop", "optimistic_gradient_descent", "sign_sgd", "signum", "sm3", "yogi",
]  # fmt: skip
DIRECTIONS = [
    "centralize", "identity", "keep_params_nonnegative", "normalize_by_update_norm", "scale_by_adam",
    "scale_by_lion", "scale_by_param_block_norm", "scale_by_rms", "scale_by_rss", "scale_by_stddev",
    "scale_by_trust_ratio", "set_to_zero",
]  # fmt: skip
CASES = {
    **{name: lambda o, name=name: getattr(o, name)(0.05) for name in PLAIN},
    **{name: lambda o, name=name: o.chain(getattr(o, name)(), o.scale(-0.05)) for name in DIRECTIONS},
    "adafactor": lambda o: o.adafactor(
        0.1, 3, momentum=0.5, dtype_momentum=float, weight_decay_rate=0.01, weight_decay_mask=MASK
    ),
    "fromage": lambda o: o.chain(o.fromage(0.1), o.scale(-1), o.fromage(rate)),
    "optimistic": lambda o: o.optimistic_adam_v2(0.1, beta=0.5),
    "belief": lambda o: o.adabelief(rate, weight_decay=rate, nesterov=True),
    "clipping": lambda o: o.chain(
        o.clip(2.0), o.adaptive_grad_clip(0.7), o.clip_by_block_rms(0.5), o.sgd(0.1)
    ),
    "lion modes": lambda o: o.chain(
        o.scale_by_lion(mode="refined"), o.scale_by_lion(mode="smooth"), o.scale(-1)
    ),
    "dog": lambda o: o.chain(o.scale_by_distance_over_gradients(0.01, param_dtype=float), o.scale(-1.0)),
    "ema and trace": lambda o: o.chain(
        o.ema(0.8), o.trace(0.5, True), o.scale_by_schedule(rate), o.scale(-1)
    ),
    "apply_every": lambda o: o.chain(o.apply_every(3), o.sgd(0.02)),
    "noise": lambda o: o.noisy_sgd(0.1, 0.5, key=3),
    "named": lambda o: o.named_chain(("a", o.add_decayed_weights(0.1, MASK)), ("b", o.polyak_sgd(0.2))),
    "masked": lambda o: o.chain(o.masked(o.scale_by_adam(), MASK), o.freeze(MASK | {"w": False}), o.sgd(0.1)),
    "partition": lambda o: o.multi_transform(
        {"a": o.adamw(0.1, mask=MASK), "b": o.sgd(0.1, 0.5), "c": o.set_to_zero()},
        {"w": "a", "b": "b", "k": "a"},
    ),
    "selective": lambda o: o.selective_transform(o.adam(0.1), freeze_mask=MASK),
    "multi-step": lambda o: o.MultiSteps(o.adamw(rate), 3, accumulator_dtype=float),
    "multi-step sum": lambda o: o.MultiSteps(
        o.sgd(0.02), lambda n: n + 1, False, partial(o.skip_large_updates, max_squared_norm=150), float
    ),
    "inject": lambda o: o.inject_hyperparams(o.adamw)(rate, b1=lambda n: 0.9 - rate(n)),
    "plateau": lambda o: o.chain(o.sgd(0.9), o.contrib.reduce_on_plateau(0.5, 2, 0.3, cooldown=1)),
    "plateau means": lambda o: o.chain(o.sgd(0.9), o.contrib.reduce_on_plateau(0.5, 1, 0.9, 0, 1, 2, 0.3)),
    "muon": lambda o: o.contrib.muon(0.05, weight_decay=0.1),
    "muon kernels": lambda o: o.contrib.muon(
        rate,
        "dion",
        adaptive=True,
        nesterov=False,
        muon_weight_dimension_numbers=kernels(o),
        consistent_rms=0.2,
    ),
    **{
        f"muon {kind}": lambda o, kind=kind: o.contrib.muon(0.05, preconditioning=kind)
        for kind in ("spectral", "aol", "schatten")
    },
}


def run(library, optimizer, jit, steps=10):
    rng = np.random.default_rng(0)
    params = {"w": rng.normal(size=(4, 3)), "b": rng.normal(size=3), "k": rng.normal(size=(2, 3, 4))}
    optimizer = library.with_extra_args_support(optimizer)
    state, update, history = optimizer.init(params), jit(optimizer.update), []
    for step in range(steps):
        grads = fd.tree.map(lambda p, step=step: 2 * p + np.sin(step + 3 * p), params)
        updates, state = update(grads, state, params, value=sum(np.sum(p * p) for p in params.values()))
        params = fd.tree.map(lambda p, u: p + np.asarray(u), params, updates)
        history.append(np.concatenate([params[name].ravel() for name in "wbk"]))
    return history


@pytest.mark.parametrize(
    "name", chosen(CASES, "adabelief, amsgrad, lamb, radam, masked, partition, multi-step, inject, muon")
)
def test_steps(name):
    # Without jit, optax would compile each `cond` and loop at every step.
    jit = jax.jit if name.startswith(("mu", "plateau", "novograd")) else lambda f: f
    got, want = run(optim, CASES[name](optim), lambda f: f), run(optax, CASES[name](optax), jit)
    # optax computes Adafactor's decay in float32.
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-6 if name == "adafactor" else 1e-9)


@pytest.mark.parametrize("patience", [1, 5])
def test_apply_if_finite(patience):
    def history(o):
        optimizer, found = o.apply_if_finite(o.adam(0.1), patience), []
        state, update = (
            optimizer.init(np.ones(2)),
            jax.jit(optimizer.update) if o is optax else optimizer.update,
        )
        for g in [1, np.nan, 2, np.inf, np.nan, 3]:
            updates, state = update(np.array([g, 1.0]), state)
            found.append([*np.asarray(updates), *map(float, state[:3])])
        return found

    np.testing.assert_allclose(history(optim), history(optax), rtol=1e-12)


def rosenbrock(x, height):
    return (height * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def barrier(x, height):
    """NaN outside the positive orthant, and nearly flat far from its minimum."""
    return (height * x**-0.5 + x**0.5 * height**2).sum()


SEARCHES = {
    "lbfgs": lambda o: o.lbfgs(memory_size=4),
    "short zoom": lambda o: o.chain(o.sgd(1e-4), o.scale_by_zoom_linesearch(4, 40.0, curv_rtol=0.1)),
    "long zoom": lambda o: o.chain(o.sgd(1.0), o.scale_by_zoom_linesearch(30, curv_rtol=0.01)),
    "backtracking": lambda o: o.lbfgs(
        2.0, 3, False, o.scale_by_backtracking_linesearch(12, decrease_factor=0.5, store_grad=True)
    ),
}


@pytest.mark.parametrize("f", [rosenbrock, barrier] if EVERY_CASE else [rosenbrock])
@pytest.mark.parametrize("name", chosen(SEARCHES, "lbfgs"))
def test_line_searches(name, f):
    def history(o, jit):
        optimizer, found = SEARCHES[name](o), []

        @jit
        def step(x, state):
            value, grad = o.value_and_grad_from_state(f)(x, state=state, height=10.0)
            updates, state = optimizer.update(grad, state, x, value=value, grad=grad, value_fn=f, height=10.0)
            return o.apply_updates(x, updates), state

        x = np.array([0.3, 2.0, 1.5])
        state = optimizer.init(x)
        for _ in range(8):
            x, state = step(x, state)
            found.append([*np.asarray(x), int(o.tree.get(state, "num_linesearch_steps"))])
        return found

    np.testing.assert_allclose(history(optim, lambda f: f), history(optax, jax.jit), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("constant_schedule", (0.1,)),
        ("linear_schedule", (0.1, 0.5, 8, 3)),
        ("linear_schedule", (0.1, 0.5, 0)),
        ("polynomial_schedule", (0.1, 0.0, 2.5, 12)),
        ("warmup_constant_schedule", (0.0, 0.1, 4)),
        ("warmup_exponential_decay_schedule", (0.0, 0.1, 4, 3, 0.5, 2, True, 0.02)),
        ("piecewise_interpolate_schedule", ("linear", 0.1, {4: 2.0, 10: 0.1})),
        ("linear_onecycle_schedule", (17, 0.1)),
        ("cosine_onecycle_schedule", (17, 0.1)),
        ("sgdr_schedule", ([{"init_value": 0, "peak_value": 1, "warmup_steps": 2, "decay_steps": 7}] * 2,)),
        ("join_schedules", ([lambda n: 2.0 * n, lambda n: 1.0, lambda n: -1.0 * n], [3, 9])),
    ],
)
def test_schedules(name, args):
    got = [float(getattr(optim, name)(*args)(step)) for step in range(20)]
    want = jax.jit(jax.vmap(getattr(optax, name)(*args)))(np.arange(20))
    np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-12)


def test_losses():
    rng = np.random.default_rng(0)
    x, p, labels = 3 * rng.normal(size=(2, 3, 4)), rng.uniform(size=(2, 3, 4)), rng.integers(0, 3, (2, 3))
    mask = np.arange(4) < np.array([3, 4, 0])[None, :, None]
    same = set(optim.losses.__all__) - {"smooth_labels", "softmax_cross_entropy_with_integer_labels"}
    calls = [
        *((name, p, {}) for name in sorted(same)),
        ("smooth_labels", 0.1, {"axis": 1}),
        ("huber_loss", None, {"delta": 2.0}),
        ("sigmoid_focal_loss", p > 0.5, {"alpha": 0.3, "gamma": 1.5}),
        ("softmax_cross_entropy", p, {"where": mask}),
        ("softmax_cross_entropy", p, {"axis": 1}),
        ("softmax_cross_entropy_with_integer_labels", labels, {"where": mask}),
        ("softmax_cross_entropy_with_integer_labels", labels, {"where": labels > 0}),
        ("softmax_cross_entropy_with_integer_labels", np.array([7, 0, 5]), {"axis": (0, 2)}),
    ]

    def losses(o):
        return [getattr(o.losses, name)(x, target, **options) for name, target, options in calls]

    for call, got, want in zip(calls, losses(optim), jax.jit(lambda: losses(optax))(), strict=True):
        np.testing.assert_allclose(np.asarray(got), want, rtol=1e-7, atol=1e-12, err_msg=call[0], strict=True)


def test_tree_functions():
    a, b = {"w": np.array([[1.0, -2], [3, 9]]), "b": np.arange(2.0)}, {"w": np.eye(2) + 1, "b": -np.ones(2)}
    calls = [
        lambda o: [getattr(o.tree, name)(a, b) for name in ("add", "sub", "mul", "div", "vdot")],
        lambda o: [getattr(o.tree, name)(a) for name in ("sum", "max", "min", "size", "norm", "ones_like")],
        lambda o: [o.tree.norm(a, 1), o.tree.norm(a, np.inf, True), o.tree.add_scale(a, 0.5, b)],
        lambda o: [
            o.incremental_update(a, b, 0.1),
            o.periodic_update(a, b, 4, 2),
            o.periodic_update(a, b, 3, 2),
        ],
        lambda o: [o.update_moment(a, b, 0.9, 3), o.update_moment_per_elem_norm(a, b, 0.9, 1)],
        lambda o: [o.bias_correction(a, 0.5, 3), o.safe_increment(np.int8([3, 127]))],
        lambda o: o.per_example_global_norm_clip(a, 3.0),
        lambda o: o.zero_nans().update({"w": np.array([np.nan, 1])}, None)[0],
    ]
    wanted = jax.jit(lambda: [call(optax) for call in calls])()
    for got, want in zip(
        fd.tree.leaves([call(optim) for call in calls]), jax.tree.leaves(wanted), strict=True
    ):
        np.testing.assert_allclose(got, want, rtol=1e-14)


def test_signatures():
    # These defaults are objects of each library's own, or for the accumulator follow the parameters.
    own = {"linesearch", "decay_rate_fn", "param_dtype", "dtype_momentum", "accumulator_dtype"}
    for name in {*optim.__all__, *optim.contrib.__all__} - {"chain", "named_chain", "clip_grad_norm"}:
        ours = getattr(optim, name, None) or getattr(optim.contrib, name)
        theirs = getattr(optax.contrib if name in optim.contrib.__all__ else optax, name)
        if not name.endswith("State"):
            found, wanted = (
                [(p.name, p.name in own or p.default) for p in inspect.signature(f).parameters.values()]
                for f in (ours, theirs)
            )
            assert found == wanted, name
