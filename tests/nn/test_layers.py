import dataclasses
import pickle

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, optim, random
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError, TreeError, UnsupportedError

KEY = random.key(0)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


LAYERS = [
    (nn.Sequential(nn.Linear(3, 4), nn.tanh, nn.Sequential(nn.Dropout(), nn.Linear(4, 2))), normal(2, 3)),
    (nn.Linear(3, 2, bias=False), normal(2, 3)),
    (nn.Conv1d(2, 2, 2, groups=2), normal(2, 2, 4)),
    (nn.Conv2d(2, 1, [2, 1], padding="same"), normal(2, 2, 3, 3)),
    (nn.Conv3d(1, 2, 2), normal(2, 1, 2, 3, 2)),
    (nn.ConvTranspose2d(2, 1, 2, 2), normal(2, 2, 2, 2)),
    (nn.Embedding(4, 2), np.array([[0, 3], [3, 1]])),
    (nn.LayerNorm(3), normal(2, 3)),
    (nn.RMSNorm(3), normal(2, 3)),
    (nn.BatchNorm(2), normal(3, 2, 2)),
    (nn.GroupNorm(2, 4), normal(2, 4, 2)),
    (nn.Dropout(0.3), normal(2, 3)),
    (nn.MultiheadAttention(4, 2, 0.2), normal(2, 3, 4)),
    (nn.TransformerEncoderLayer(4, 2, 3, activation="gelu"), normal(2, 3, 4)),
    (nn.RNN(2, 2, 2, dropout=0.3), normal(2, 3, 2)),
    (nn.LSTM(2, 2), normal(2, 3, 2)),
    (nn.GRU(2, 2, bidirectional=True), normal(2, 3, 2)),
]
each_layer = pytest.mark.parametrize(
    ("layer", "x"), LAYERS, ids=[type(layer).__name__ for layer, _ in LAYERS]
)


def trained(layer, params, x):
    return layer.apply_train(params, x, key=KEY, stats=layer.init_stats())[0]


def test_every_layer_has_a_case():
    classes = {each for each in vars(nn).values() if isinstance(each, type) and issubclass(each, nn.Layer)}
    assert {type(layer) for layer, _ in LAYERS} == classes - {nn.Layer}


@each_layer
def test_a_layer_is_a_frozen_description(layer, x):
    params = layer.init(KEY)
    trained(layer, params, x)
    assert all(leaf.dtype == xp.float32 for leaf in fd.tree.leaves(params))
    assert layer.num_params == sum(leaf.size for leaf in fd.tree.leaves(params))
    assert not any(isinstance(leaf, (fd.Array, np.ndarray)) for leaf in fd.tree.leaves(vars(layer)))
    assert {layer: 1}[pickle.loads(pickle.dumps(layer))]
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(layer, dataclasses.fields(layer)[0].name, 1)


@each_layer
def test_derivatives_to_second_order(layer, x):
    """Along a line through the parameters and the input, since each leaf on its own would take long."""
    start, direction = (layer.init(key, xp.float64) for key in random.split(KEY))

    def along(t):
        params = fd.tree.map(lambda p, d: p + t * d, start, direction)
        return trained(layer, params, x + t * np.cos(x) if x.dtype.kind == "f" else x)

    fd.gradcheck(along, (np.array(0.1),), order=2)


@each_layer
def test_an_ensemble_under_vmap(layer, x):
    def run(key):
        return trained(layer, layer.init(key), x)

    keys = random.split(KEY, 2)
    want = fd.tree.map(lambda *ys: xp.stack(ys), *map(run, keys))
    for got, each in zip(fd.tree.leaves(fd.vmap(run)(keys)), fd.tree.leaves(want), strict=True):
        np.testing.assert_allclose(got, each, atol=1e-5)


@each_layer
def test_half_precision_input_gives_half_precision_output(layer, x):
    params = layer.init(KEY) if x.dtype.kind == "f" else layer.init(KEY, xp.bfloat16)
    outs = trained(layer, params, x.astype(xp.bfloat16) if x.dtype.kind == "f" else x)
    assert {y.dtype.name for y in fd.tree.leaves(outs)} == {"bfloat16"}


def test_compiled_against_op_by_op():
    def gradients(all_params):
        def total(all_params):
            outs = [trained(layer, p, x) for p, (layer, x) in zip(all_params, LAYERS[-5:], strict=True)]
            return sum(xp.sum(xp.sin(y)) for y in fd.tree.leaves(outs))

        return fd.tree.leaves(fd.value_and_grad(total)(all_params))

    params = [layer.init(KEY) for layer, _ in LAYERS[-5:]]
    for got, want in zip(fd.jit(gradients)(params), gradients(params), strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5, rtol=2e-5)


def test_batch_norm_and_dropout_train_under_jit():
    model = nn.Sequential(nn.BatchNorm(2), nn.Linear(2, 32), nn.relu, nn.Dropout(0.2), nn.Linear(32, 2))
    x = 3 * normal(128, 2) + 10
    y = ((x[:, 0] > 10) ^ (x[:, 1] > 10)).astype(int)
    params, stats, opt, traces = model.init(KEY), model.init_stats(), optim.adamw(0.03, weight_decay=0.1), []
    state = opt.init(params)

    @fd.jit
    def step(params, stats, state, key):
        def loss(params):
            logits, new = model.apply_train(params, x, key=key, stats=stats)
            return nn.cross_entropy(logits, y), new

        traces.append(None)
        grads, stats = fd.grad(loss, has_aux=True)(params)
        updates, state = opt.update(grads, state, params)
        return optim.apply_updates(params, updates), stats, state

    for key in random.split(KEY, 150):
        params, stats, state = step(params, stats, state, key)
    assert len(traces) == 1
    np.testing.assert_allclose(stats[0]["running_mean"], x.mean(0), rtol=1e-5)
    np.testing.assert_allclose(stats[0]["running_var"], x.var(0, ddof=1), rtol=1e-5)
    assert xp.mean(xp.argmax(model.apply(params, x, stats=stats), 1) == y) > 0.95


def test_per_example_gradients_with_dropout():
    model = nn.Sequential(nn.Linear(3, 16), nn.Dropout(), nn.Linear(16, 2))
    params, x, keys = model.init(KEY), normal(3), random.split(KEY, 4)
    grad = fd.grad(lambda p, x, y, key: nn.cross_entropy(model.apply_train(p, x, key=key)[0], y))
    batched = fd.jit(fd.vmap(grad, (None, 0, 0, 0)))(params, np.tile(x, (4, 1)), np.ones(4, int), keys)
    for i, key in enumerate(keys):
        for got, want in zip(fd.tree.leaves(batched), fd.tree.leaves(grad(params, x, 1, key)), strict=True):
            np.testing.assert_allclose(got[i], want, atol=1e-6)
    assert len({tuple(row) for row in (batched[0]["bias"] == 0).tolist()}) == 4


@dataclasses.dataclass(frozen=True)
class Twice(nn.Layer):
    body: nn.Layer

    def forward(self, scope, x):
        return scope.call("body", x), scope.call("body", x)


def test_every_use_of_a_layer_gets_its_own_key():
    model = Twice(Twice(nn.Dropout()))
    outs, _ = model.apply_train(model.init(KEY), np.ones(64), key=KEY)
    assert len({tuple(y.tolist()) for y in fd.tree.leaves(outs)}) == 4
    assert all(xp.all(y == 1) for y in fd.tree.leaves(model.apply(model.init(KEY), np.ones(64))))


def test_statistics_pass_through_layers_of_ones_own():
    model = Twice(nn.Sequential(nn.relu, nn.BatchNorm(1, momentum=0.5)))
    stats = model.init_stats()
    _, new = model.apply_train(model.init(KEY), np.float32([[3], [5]]), stats=stats)
    assert new["body"][1]["running_mean"] == 3
    assert stats["body"][1]["running_mean"] == 0


def test_a_padding_row_stays_zero():
    layer = nn.Embedding(3, 2, padding_idx=-1)
    params = layer.init(KEY)
    assert params["weight"][2].tolist() == [0, 0]
    assert fd.grad(lambda p: layer.apply(p, [0, 2, 0]).sum())(params)["weight"][:, 0].tolist() == [2, 0, 0]


def test_printing():
    assert str(
        Twice(nn.Sequential(nn.Conv2d(3, 64, 7, stride=2, bias=False), nn.relu, nn.BatchNorm(64)))
    ) == (
        "Twice\n"
        "  body: Sequential\n"
        "    0: Conv2d(3, 64, 7, stride=2, bias=False)  weight [64, 3, 7, 7]          9,408\n"
        "    1: relu\n"
        "    2: BatchNorm(64)                           weight [64], bias [64]          128\n"
        "9,536 parameters"
    )


def test_parameters_that_do_not_fit():
    model, x = Twice(nn.Sequential(nn.relu, nn.Linear(3, 2))), np.ones(3)
    good = model.init(KEY)["body"][1]
    for body, error, message in [
        (
            [{}, good | {"weight": good["weight"].T}],
            ShapeError,
            r"\[1\]\['weight'\] has shape \(2, 3\).* \(3, 2\)",
        ),
        ([{}, good | {"bias": np.ones(1)}], ShapeError, r"\[1\]\['bias'\] has shape \(1,\).* \(2,\)"),
        ([{}, good | {"bias": None}], TreeError, r"\[1\]\['bias'\] must be an array"),
        ([{}, {"weight": good["weight"]}], TreeError, r"\[1\] must be .*'bias'\], not .*\['weight'\]"),
        ([good], TreeError, " must be a list of 2 entries, not a list of 1"),
    ]:
        with pytest.raises(error, match=r"Twice.apply: params\['body'\]" + message):
            model.apply({"body": body}, x)


def run(layer, *args, method="apply", **options):
    return getattr(layer, method)(layer.init(KEY), *args, **options)


X = normal(2, 2, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: run(nn.BatchNorm(2), X), ArgumentError, "init_stats"),
        (
            lambda: run(nn.BatchNorm(2), X, stats=nn.BatchNorm(3).init_stats()),
            ShapeError,
            r"stats\['running_mean'\]",
        ),
        (lambda: run(nn.Dropout(), X, method="apply_train"), ArgumentError, "key="),
        (lambda: run(nn.Dropout(), X, training=True), ArgumentError, "apply_train"),
        (lambda: run(nn.LayerNorm(3, elementwise_affine=False), X), ShapeError, "size 3"),
        (
            lambda: run(nn.MultiheadAttention(4, 2), X, mask=np.ones((2, 2, 2), bool)),
            ShapeError,
            "batch or the heads",
        ),
        (lambda: run(nn.GRU(4, 3), X, np.ones((2, 3))), ShapeError, r"\(1, 2, 3\)"),
        (lambda: run(nn.GRU(3, 3), X), ShapeError, r"\(2, 2, 3\)"),
        (lambda: nn.Sequential([nn.relu]), DTypeError, r"\*layers"),
        (lambda: nn.Sequential(nn.Dropout), DTypeError, "argument 0"),
        (lambda: type("Mine", (nn.Linear,), {"apply": print}), UnsupportedError, "forward"),
        (lambda: nn.Linear(0, 2), ArgumentError, "in_features"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ShapeError, "2 groups"),
        (lambda: nn.Dropout(1.1), ArgumentError, "0 to 1"),
        (lambda: nn.MultiheadAttention(5, 2), ShapeError, "2 heads"),
        (lambda: nn.RNN(1, 1, 1, "gelu"), ArgumentError, "nonlinearity"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@dataclasses.dataclass(frozen=True)
class Repeated(nn.Layer):
    part: nn.Layer
    run: object

    def forward(self, scope, x):
        return self.run(scope, x)


@pytest.mark.parametrize(
    "run",
    [
        lambda scope, x: fd.scan(lambda c, _: (scope.call("part", c), None), x, length=2)[0],
        lambda scope, x: fd.fori_loop(0, 2, lambda _, c: scope.call("part", c), x),
        lambda scope, x: fd.while_loop(lambda c: c.sum() < 0, lambda c: scope.call("part", c), x),
        lambda scope, x: fd.vmap(lambda row: scope.call("part", row))(x),
    ],
)
def test_a_key_is_not_reused_by_a_loop(run):
    model, x = Repeated(nn.Sequential(nn.Dropout()), run), np.ones((2, 3))
    params = model.init(KEY)
    with pytest.raises(UnsupportedError, match=r"Repeated\.forward: a key drawn inside"):
        fd.make_tape(lambda x: model.apply_train(params, x, key=KEY))(x)
    np.testing.assert_array_equal(model.apply(params, x), x)


def test_a_loop_over_split_keys_draws_afresh():
    part = nn.Dropout()

    def run(scope, x):
        keys = random.split(scope.next_key(), 2)
        return fd.scan(lambda c, key: (c, part.apply_train(scope.params["part"], c, key=key)[0]), x, keys)[1]

    model = Repeated(part, run)
    first, second = model.apply_train(model.init(KEY), np.ones(64), key=KEY)[0]
    assert xp.any(first != second)
