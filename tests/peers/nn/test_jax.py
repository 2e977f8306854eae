"""The names that come from `jax.nn`."""

import inspect

import jax
import numpy as np
import pytest

from fandhe import nn, random
from tests.peers.extent import EVERY_CASE

X = np.random.default_rng(0).normal(size=(3, 4)) * 2
MASK = np.arange(4) < np.array([[2], [4], [0]])


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def test_functions():
    plain = [
        "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh", "identity", "logmeanexp", "soft_sign",
        "sparse_plus", "sparse_sigmoid", "squareplus", "standardize", "swish",
    ]  # fmt: skip
    calls = [
        *((name, X, {}) for name in plain),
        *((name, X, {"axis": 1, "where": MASK}) for name in ("softmax", "log_softmax", "logsumexp")),
        *((name, X, {"axis": 0, "where": MASK}) for name in ("standardize", "logmeanexp")),
        *(("gelu", X, {"approximate": flag}) for flag in (True, False)),
        ("logsumexp", X, {"axis": 0, "b": X, "return_sign": True}),
        ("log1mexp", X**4, {}),
        ("one_hot", np.array([[0, 2]]), {"num_classes": 3, "axis": 1, "dtype": np.float32}),
    ]

    def results(module):
        return [getattr(module, name)(x, **options) for name, x, options in calls]

    for call, *both in zip(calls, results(nn), jax.jit(lambda: results(jax.nn))(), strict=True):
        np.testing.assert_allclose(*map(np.asarray, both), rtol=1e-9, err_msg=call[0], strict=True)


HE = [("he_normal", ()), ("he_uniform", ())]
INITIALIZERS = [
    *((name, ()) for name in nn.initializers.__all__ if name.endswith(("normal", "uniform", "orthogonal"))),
    ("constant", (np.arange(5.0),)),
    ("orthogonal", (2.0, 1)),
    ("truncated_normal", (0.5, None, -1.0, 3.0)),
    ("variance_scaling", (0.5, "fan_out", "normal", 0, (1, 2))),
    ("variance_scaling", (0.5, "fan_geo_avg", "uniform", 2, 1, 0)),
]


@pytest.mark.parametrize(
    ("dtype", "cases"),
    [("f4", HE), (None, INITIALIZERS), ("c16", HE)] if EVERY_CASE else [("f4", HE)],
)
def test_initializers_give_the_same_numbers(dtype, cases):
    for name, args in cases:
        got, want = (
            np.asarray(getattr(m.initializers, name)(*args)(r.key(1), (3, 4, 5), dtype))
            for m, r in ((nn, random), (jax.nn, jax.random))
        )
        np.testing.assert_allclose(
            got, want, atol=1e-6 if dtype == "f4" else 1e-12, err_msg=name, strict=True
        )


def test_initializer_signatures():
    for name in set(dir(jax.nn.initializers)) - {"Initializer"}:
        if name[0] != "_":
            ours, theirs = (inspect.signature(getattr(m.initializers, name)).parameters for m in (nn, jax.nn))
            wanted = [(p.name, p.default) for p in theirs.values() if p.name != "out_sharding"]
            assert [(p.name, p.default) for p in ours.values()] == wanted
