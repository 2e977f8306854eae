import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fandhe import nn, random
from tests.peers.nn.compare import agree, close, normal, same_name

X = 3 * normal(2, 3, 4)
# Only first derivatives have a convention at a kink.
KINKS = np.resize([-25.0, -3, -1, 0, 1, 3, 6, 25], X.shape)
PLAIN = "celu elu gelu glu hardswish hardtanh leaky_relu mish relu relu6 rrelu selu sigmoid silu softplus "
PLAIN += "softsign tanh tanhshrink"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in PLAIN.split()),
        ("celu", {"alpha": 0.5}),
        ("elu", {"alpha": 1.3}),
        ("gelu", {"approximate": "tanh"}),
        ("glu", {"axis": 0}),
        ("hardtanh", {"min_val": -3.0, "max_val": 0.5}),
        ("leaky_relu", {"negative_slope": 0.2}),
        ("rrelu", {"lower": 0.1, "upper": 0.7}),
        ("softplus", {"beta": 2.0, "threshold": 5.0}),
        ("threshold", {"threshold": 1.0, "value": -2.0}),
        *((name, {"axis": axis}) for name in ("softmax", "softmin", "log_softmax") for axis in (0, 1, -1)),
    ],
    ids=str,
)
def test_activation(name, options):
    same_name(name, X, **options)
    same_name(name, KINKS, order=1, **options)


def test_hardsigmoid():
    # PyTorch's slope is 1/6 rounded to float32, and has no derivative.
    same_name("hardsigmoid", np.stack([X, KINKS]), order=1, tolerance=1e-7)


def test_log_sigmoid():
    agree(nn.log_sigmoid, F.logsigmoid, np.stack([X, KINKS]))


def test_logsumexp():
    agree(nn.logsumexp, lambda x: torch.logsumexp(x, -1), X)
    agree(lambda x: nn.logsumexp(x, (0, 2), True), lambda x: torch.logsumexp(x, (0, 2), True), X)


@pytest.mark.parametrize("slopes", [1, 3])
def test_prelu(slopes):
    same_name("prelu", X, normal(slopes))
    same_name("prelu", KINKS, normal(slopes), order=1)


def test_softmax_dtype():
    x = X.astype(np.float32)
    close(nn.softmax(x, dtype=np.float64), F.softmax(torch.tensor(x), -1, dtype=torch.float64))


@pytest.mark.parametrize("name", ["dropout", "dropout2d", "alpha_dropout"])
@pytest.mark.parametrize("p", [0.0, 0.3, 1.0])
def test_dropout_gives_the_same_values_as_often(name, p):
    x = np.full((100, 100, 2, 2), 1.5)
    torch.manual_seed(0)
    ours = np.unique(np.asarray(getattr(nn, name)(x, p, True, key=random.key(0))), return_counts=True)
    theirs = np.unique(getattr(F, name)(torch.tensor(x), p, True).numpy(), return_counts=True)
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-12)
    np.testing.assert_allclose(ours[1], theirs[1], atol=0.03 * x.size)
    same_name(name, normal(2, 3, 2, 2), p=p, training=False)
