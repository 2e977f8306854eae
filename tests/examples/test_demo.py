import re

import numpy as np
import pytest
from scipy.optimize import curve_fit

import fandhe as fd
import fandhe.numpy as xp
from examples import demo
from fandhe import nn, optim, random


def test_derivatives_match_their_closed_forms():
    for got, want in demo.derivatives().values():
        np.testing.assert_allclose(got, want, rtol=1e-13)


def test_the_fit_agrees_with_one_by_finite_differences():
    measured = demo.pressure_drops(demo.PIPE) * np.random.default_rng(0).normal(1, 0.02, 25)
    want, covariance = curve_fit(
        lambda _, *p: np.log(demo.pressure_drops(np.array(p))), None, np.log(measured), demo.PIPE
    )
    pipe, errors = demo.fit_pipe()
    np.testing.assert_allclose([pipe, errors], [want, np.sqrt(np.diag(covariance))], rtol=1e-4)
    assert np.all(abs(pipe - demo.PIPE) < 3 * errors)


def test_the_demo_reads_digits(capsys):
    demo.main()
    printed = capsys.readouterr()
    assert printed.out.count("closed form") == 4
    assert "100%" in printed.err
    assert float(re.search(r"held-out accuracy: ([\d.]+)%", printed.out)[1]) >= 96


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision_reads_digits(dtype):
    assert demo.train(epochs=20, dtype=getattr(xp, dtype)) >= 0.96


def test_the_opening_example_learns_and_compiles_once():
    model = nn.Sequential(nn.Linear(784, 256), nn.relu, nn.Linear(256, 10))
    params = model.init(random.key(0))
    opt = optim.adamw(1e-3)
    state = opt.init(params)
    traces = []

    @fd.jit
    def step(params, state, x, y):
        traces.append(None)
        loss, grads = fd.value_and_grad(lambda p: nn.cross_entropy(model.apply(p, x), y))(params)
        updates, state = opt.update(optim.clip_grad_norm(grads, 1.0), state, params)
        return optim.apply_updates(params, updates), state, loss

    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(64, 784)).astype(np.float32), rng.integers(0, 10, 64)
    losses = []
    for _ in range(20):
        params, state, loss = step(params, state, x, y)
        losses.append(float(loss))
    assert abs(losses[0] - np.log(10)) < 0.1
    assert losses[-1] < 0.05
    assert len(traces) == 1
    assert {leaf.dtype for leaf in fd.tree.leaves([params, state["mu"], state["nu"], loss])} == {
        np.dtype("f4")
    }
