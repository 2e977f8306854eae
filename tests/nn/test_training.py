import numpy as np
import pytest

import fandhe as fd
from fandhe import nn, optim, random
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError

MODEL = nn.Linear(2, 1)
START = MODEL.init(random.key(0))
X = np.random.default_rng(0).normal(size=(40, 2)).astype(np.float32)
Y = X @ np.float32([[2], [-1]]) + 0.5


def fit(data, rate=0.1, **options):
    return nn.fit(
        MODEL, START, data, **{"loss": nn.mse_loss, "progress": False} | options, optimizer=optim.sgd(rate)
    )


def error(out, y):
    return abs(out - y)


def test_fit_learns_and_reports(capsys):
    result = fit(
        (X, Y), epochs=12, batch_size=8, validation=(X[:8], Y[:8]), metrics={"error": error}, progress=True
    )
    np.testing.assert_allclose(result.params["weight"], [[2], [-1]], atol=1e-2)
    assert all(isinstance(leaf, fd.Array) for leaf in fd.tree.leaves(result.params))
    assert {name: len(values) for name, values in result.history.items()} == dict.fromkeys(
        ["loss", "error", "val_loss", "val_error"], 12
    )
    assert result.history["loss"][-1] < 1e-3 < result.history["loss"][0]
    assert result.history["val_loss"][-1] == pytest.approx(
        float(nn.mse_loss(MODEL.apply(result.params, X[:8]), Y[:8])), rel=1e-2
    )
    bar = capsys.readouterr().err
    assert "60/60" in bar
    assert "val_error" in bar


def test_each_kind_of_data_takes_the_same_steps():
    weight, bias = (np.asarray(START[name], np.float64) for name in ("weight", "bias"))
    batches = [(X[i : i + 8], Y[i : i + 8]) for i in range(0, 40, 8)]
    for x, y in 2 * batches:
        slope = 2 * (x @ weight + bias - y) / 8
        weight, bias = weight - 0.1 * x.T @ slope, bias - 0.1 * slope.sum(0)
    for data, options in [
        ((X, Y), {"batch_size": 8, "shuffle": False, "epochs": 2}),
        (batches, {"epochs": 2}),
        (lambda: iter(batches), {"epochs": 2}),
        (iter(2 * batches), {}),
    ]:
        np.testing.assert_allclose(fit(data, **options).params["weight"], weight, atol=1e-6)


def test_every_example_is_seen_once_in_a_new_order_each_epoch():
    """The last of the 17 joins the batch before it."""
    targets, sizes = np.float32(2.0 ** np.arange(17))[:, None], set()

    def first(out, y):
        sizes.add(len(y))
        return y[0]

    metrics = {"mean": lambda out, y: fd.numpy.astype(y, float), "first": first}
    history = fit((X[:17], targets), 0.0, epochs=3, batch_size=8, metrics=metrics).history
    assert history["mean"] == pytest.approx([(2**17 - 1) / 17] * 3, rel=1e-12)
    assert len(set(history["first"])) == 3
    assert sizes == {8, 9}


def test_evaluate_weighs_batches_by_size_and_drops_nothing():
    model = nn.Sequential(nn.Dropout(), nn.BatchNorm(2, eps=0))
    figures = nn.evaluate(
        model, model.init(random.key(0)), (X, Y), metrics={"error": error}, stats=model.init_stats()
    )
    assert figures == {"error": pytest.approx(abs(X - Y).mean(), rel=1e-6)}


@pytest.mark.parametrize(
    ("data", "options", "kind", "message"),
    [
        ((X, Y[1:]), {}, ShapeError, r"\(40, 2\) and \(39, 1\)"),
        ((X[:0], Y[:0]), {}, ShapeError, "at least one"),
        ([X, Y], {}, DTypeError, "tuple"),
        (3, {}, DTypeError, "tuple"),
        ([], {}, ArgumentError, "no batches"),
        (iter([]), {"epochs": 2}, ArgumentError, "runs out"),
        ([(X, Y)], {"batch_size": 4}, ArgumentError, "batch_size"),
        ((X, Y), {"batch_size": 0}, ArgumentError, "batch_size"),
        ((X, Y), {"metrics": {"loss": error}}, ArgumentError, '"loss"'),
    ],
)
def test_bad_input(data, options, kind, message):
    with pytest.raises(kind, match=f"^fit: .*{message}"):
        fit(data, **options)
