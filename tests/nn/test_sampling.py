"""Initializers, and models that draw random numbers at inference."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, optim, random
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError
from fandhe.nn import initializers

KEY = random.key(0)


@pytest.mark.parametrize(
    ("init", "variance"),
    [
        (initializers.he_normal(), 2 / 90),
        (initializers.lecun_uniform(), 1 / 90),
        (initializers.glorot_normal(), 2 / (90 + 150)),
        (initializers.variance_scaling(3.0, "fan_out", "normal"), 3 / 150),
        (initializers.orthogonal(), 1 / 90),
    ],
)
def test_a_layer_gives_an_initializer_its_fans(init, variance):
    for layer in (
        nn.Linear(90, 150 if variance != 1 / 90 else 50, weight_init=init, bias_init=initializers.zeros),
        nn.Conv1d(30, 50, 3, weight_init=init, bias_init=initializers.zeros),
        nn.ConvTranspose2d(30, 50, (3, 1), weight_init=init, bias_init=initializers.zeros),
    ):
        params = layer.init(KEY)
        assert np.var(params["weight"]) == pytest.approx(variance, rel=0.06) and not xp.any(params["bias"])
        assert {x.dtype for x in params.values()} == {np.dtype(np.float32)}
        assert fd.tree.map(lambda x: x.shape, params) == fd.tree.map(lambda x: x.shape, layer._param_specs)
        assert {layer: 1}[pickle.loads(pickle.dumps(layer))]


def test_other_initializers():
    table = nn.Embedding(3, 2, 0, weight_init=initializers.constant(0.5)).init(KEY)["weight"]
    assert table.tolist() == [[0, 0], [0.5, 0.5], [0.5, 0.5]]
    kernel = initializers.delta_orthogonal(2.0)(KEY, (3, 2, 4))
    np.testing.assert_allclose(kernel[1] @ kernel[1].T, 4 * np.eye(2), atol=1e-14)
    assert not xp.any(kernel[::2])
    assert initializers.he_normal(dtype=xp.bfloat16)(KEY, (2, 0)).dtype == xp.bfloat16
    with pytest.raises(ShapeError, match="no inputs and outputs"):
        initializers.he_normal()(KEY, (3,))
    with pytest.raises(DTypeError, match=r"he_normal\(\)"):
        nn.Linear(2, 2, weight_init=initializers.he_normal)


def test_group_norm_layer():
    x = np.random.default_rng(0).normal(3, 2, (2, 6, 5))
    layer = nn.GroupNorm(3, 6, eps=0)
    groups = np.asarray(layer.apply(layer.init(KEY), x)).reshape(2, 3, 10)
    np.testing.assert_allclose([groups.mean(-1) + 1, groups.var(-1)], 1)
    with pytest.raises(ShapeError, match="do not divide"):
        nn.GroupNorm(4, 6)
    with pytest.raises(ShapeError, match=r"\[batch, 6, \.\.\.\]"):
        layer.apply(layer.init(KEY), x.mT)


@dataclass(frozen=True)
class Noise(nn.Layer):
    def forward(self, scope, x):
        return x + random.normal(scope.next_key(), x.shape, x.dtype) if scope.has_key else x


X = np.ones((4, 2), np.float32)


def test_a_key_leaves_dropout_and_batch_norm_in_inference_mode():
    model = nn.Sequential(nn.BatchNorm(2, eps=0), nn.Dropout(), Noise())
    params, stats = model.init(KEY), model.init_stats()
    assert xp.all(model.apply(params, X, stats=stats) == X)
    first, second = fd.vmap(lambda key: model.apply(params, X, key=key, stats=stats))(random.split(KEY))
    assert xp.all(first != second)
    np.testing.assert_allclose(
        model.apply(params, 5 * X, key=random.split(KEY)[0], stats=stats) - first, 4, rtol=1e-6
    )


def test_monte_carlo_dropout():
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout(at_inference=True))
    params = model.init(KEY)
    assert xp.all(model.apply(params, X, key=KEY) == model.apply_train(params, X, key=KEY)[0])
    with pytest.raises(ArgumentError, match=r"^apply: this model draws"):
        model.apply(params, X)
    with pytest.raises(DTypeError, match="expected a key"):
        model.apply(params, X, key=X)
    options = {"loss": nn.mse_loss, "optimizer": optim.sgd(0.0), "progress": False}
    result = nn.fit(model, params, (X, X), validation=(X, X), **options)
    same = nn.evaluate(model, params, (X, X), loss=nn.mse_loss, key=random.fold_in(result.key, 2))
    assert result.history["val_loss"] == [same["loss"]]
