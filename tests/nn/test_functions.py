"""Values at the edges, and errors. `tests/peers/nn` compares the ordinary values with PyTorch."""

import itertools

import numpy as np
import pytest
import scipy.signal
import scipy.special

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, optim, random
from fandhe.core.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from fandhe.primitives.spatial import convolution

ones = np.ones
KEY = random.key(0)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def test_cross_entropy_and_its_gradient():
    x, labels = normal(5, 4) + 1000, np.array([0, 3, -100, 1, 1])
    loss, grad = fd.value_and_grad(nn.cross_entropy)(x, labels)
    counted, chosen = labels[:, None] >= 0, labels[:, None] == np.arange(4)
    np.testing.assert_allclose(loss, -scipy.special.log_softmax(x, 1)[chosen].mean(), rtol=1e-13)
    np.testing.assert_allclose(grad, counted * (scipy.special.softmax(x, 1) - chosen) / 4, atol=1e-15)


def test_what_is_masked_leaks_no_nan():
    x = np.array([[0.0, -np.inf, 0.0], [np.nan, np.inf, 1.0]])
    loss, grad = fd.value_and_grad(nn.cross_entropy)(x, np.array([0, -100]))
    assert loss == np.log(2)
    np.testing.assert_array_equal(grad, [[-0.5, 0, 0.5], [0, 0, 0]])
    assert nn.cross_entropy(x[0], [1.0, 0.0, 0.0]) == np.log(2)

    def attend(q):
        return nn.scaled_dot_product_attention(q, q, q, np.array([[True, False], [False, False]]))

    np.testing.assert_array_equal(attend(np.eye(2)), [[1, 0], [0, 0]])
    np.testing.assert_array_equal(fd.grad(lambda q: attend(q).sum())(np.eye(2)), [[1, 1], [0, 0]])


def test_zero_wins_through_a_convolution():
    x, w = np.array([[1.0, 2.0, np.inf]]), np.array([[[3.0, 4.0]]])
    first = fd.grad(lambda x, w: nn.conv1d(x, w)[0, 0], (0, 1))
    for dx, dw in (first(x, w), fd.jit(first)(x, w)):
        assert (dx.tolist(), dw.tolist()) == ([[3, 4, 0]], [[[1, 2]]])


@pytest.mark.parametrize(
    "name", ["elu", "selu", "gelu", "silu", "mish", "softplus", "log_sigmoid", "hardswish"]
)
def test_activations_are_finite_far_out(name):
    function, x = getattr(nn, name), np.float32([-1e30, -200, 200, 1e30])
    for f in (function, fd.vmap(fd.grad(function)), fd.vmap(fd.grad(fd.grad(function)))):
        assert np.isfinite(np.asarray(f(x))).all()


def test_statistics_are_accurate_in_float32():
    x = (1e4 + np.arange(4096) % 2).astype(np.float32)
    np.testing.assert_allclose(nn.layer_norm(x, eps=0), 2 * (x - x[0]) - 1, rtol=1e-6)
    cancelling = np.float32([[1e8, 1, -1e8, 0]])
    assert nn.avg_pool1d(cancelling, 4).item() == 0.25
    assert nn.avg_pool1d(cancelling, 3, 1)[0, 0] == np.float32(1 / 3)


def test_half_activations_stay_half_beside_float32_parameters():
    x, w = ones((2, 3), xp.bfloat16), ones((3, 3), np.float32)
    assert nn.layer_norm(nn.linear(x, w, w[0]), w[0]).dtype == xp.bfloat16
    assert fd.grad(lambda w: nn.mse_loss(nn.linear(x, w), 0.0))(w).dtype == xp.float32
    assert nn.linear(ones((2, 3), np.uint8), w).dtype == xp.float32


def test_convolution_in_blocks_against_scipy(monkeypatch):
    x, w = normal(5, 2, 6, 7), normal(3, 2, 3, 2)
    geometry = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "groups": 1, "zero_wins": False}
    monkeypatch.setattr(convolution, "_BLOCK", 600)
    y = convolution.conv_p.evaluate(x, w, size=(4, 6), **geometry)
    np.testing.assert_allclose(
        y, [[scipy.signal.correlate(a, b, "valid")[0] for b in w] for a in x], atol=1e-13
    )
    assert np.vdot(convolution.conv_input_p.evaluate(w, y, size=(6, 7), **geometry), x) == pytest.approx(
        np.vdot(y, y)
    )
    assert np.vdot(convolution.conv_weight_p.evaluate(x, y, size=(3, 2), **geometry), w) == pytest.approx(
        np.vdot(y, y)
    )


def test_empty_batches():
    x, w = ones((0, 2, 4, 4)), ones((3, 2, 2, 2))
    assert nn.avg_pool2d(nn.max_pool2d(nn.conv2d(x, w), 2, 1), 2).shape == (0, 3, 1, 1)
    assert fd.vmap(nn.conv2d, (0, None))(x, w).shape == (0, 3, 3, 3)
    assert fd.vmap(nn.conv2d)(x, ones((0, *w.shape))).shape == (0, 3, 3, 3)


def test_ctc_loss_sums_over_every_alignment():
    log_probs, total = scipy.special.log_softmax(normal(5, 3), 1), 0
    for path in itertools.product(range(3), repeat=5):
        if [label for label, _ in itertools.groupby(path) if label] == [1, 1, 2]:
            total += np.exp(log_probs[range(5), path].sum())
    joined = fd.jit(lambda *args: nn.ctc_loss(*args, reduction="sum"))
    assert joined(log_probs[:, None], np.array([1, 1, 2]), [5], [3]) == pytest.approx(
        -np.log(total), rel=1e-13
    )
    loss, grad = fd.value_and_grad(nn.ctc_loss)(log_probs, np.array([1, 1, 2]), 3, 3)
    assert loss == np.inf
    assert not grad.any()


def test_dropout_depends_on_its_key_alone():
    x = ones(20_000, np.float32)
    y = np.asarray(nn.dropout(x, 0.2, key=KEY))
    assert set(y) == {0, 1.25}
    assert np.mean(y == 0) == pytest.approx(0.2, abs=0.01)
    np.testing.assert_array_equal(fd.jit(lambda p, key: nn.dropout(x, p, key=key))(0.2, KEY), y)
    assert np.mean(y != np.asarray(nn.dropout(x, 0.2, key=random.key(1)))) == pytest.approx(0.32, abs=0.02)


def test_rrelu_draws_its_slopes():
    slopes = -np.asarray(nn.rrelu(-ones(5000), 0.2, 0.4, True, key=KEY))
    np.testing.assert_allclose(np.quantile(slopes, [0, 0.5, 1]), [0.2, 0.3, 0.4], atol=0.01)


def test_no_derivative_passes_through_running_statistics():
    grad = fd.grad(lambda x: sum(nn.batch_norm(x, ones(2), ones(2), training=True)[1:]).sum())(normal(3, 2))
    assert not grad.any()


@pytest.mark.parametrize(
    ("function", "good", "bad", "error", "message"),
    [
        (
            lambda i: nn.cross_entropy(ones((2, 3)), i),
            [0, 2],
            [[0, 3], [-1, 0]],
            IndexError,
            "label (3|-1) is out",
        ),
        (lambda i: nn.embedding(i, ones((3, 2))), [0, 2], [[0, 3], [-1, 0]], IndexError, "from 0 to 2"),
        (
            lambda p: nn.binary_cross_entropy(p, 1.0),
            [0.5],
            [[1.5], [-0.1], [np.nan]],
            ArgumentError,
            "0 to 1",
        ),
    ],
)
def test_values_out_of_range_raise_compiled_or_not(function, good, bad, error, message):
    compiled = fd.jit(function)
    np.testing.assert_allclose(compiled(np.array(good)), function(np.array(good)))
    for run, values in itertools.product((function, compiled), bad):
        with pytest.raises(error, match=message):
            run(np.array(values))


IMAGE = ones((1, 4, 5, 5))


@pytest.mark.parametrize(
    ("name", "args", "options", "error", "message"),
    [
        ("linear", (ones((2, 3)), ones((4, 3))), {}, ShapeError, r"\[in, out\]"),
        ("mse_loss", (ones(3), None), {}, DTypeError, "NoneType"),
        ("gru_cell", (ones(3), None, ones((6, 3)), ones((6, 2))), {}, DTypeError, "NoneType"),
        ("mse_loss", (ones((3, 1)), ones(3)), {}, ShapeError, "does not broadcast"),
        ("mse_loss", (ones(3), ones(3)), {"reduction": "avg"}, ArgumentError, "'avg'"),
        ("mse_loss", (ones(3, complex), ones(3)), {}, DTypeError, "real"),
        ("cross_entropy", (ones((2, 3)), ones(2)), {}, ShapeError, "Labels must be integers"),
        ("cross_entropy", (ones((2, 5, 3)), ones((2, 5), int)), {}, ShapeError, "reshape"),
        ("cross_entropy", (ones((1, 3)), [0]), {"label_smoothing": 2}, ArgumentError, "0 to 1"),
        ("cross_entropy", (ones((1, 3)), [0], ones(2)), {}, ShapeError, r"weight must have shape \(3,\)"),
        ("nll_loss", (ones((1, 3)), [1.0]), {}, DTypeError, "integers"),
        ("multi_margin_loss", (ones((1, 3)), [-100]), {}, IndexError, "-100"),
        ("multilabel_margin_loss", (ones(2), [-2, 0]), {}, IndexError, "-2"),
        ("hinge_embedding_loss", (ones(2), [0, 1]), {}, ArgumentError, "1 or -1"),
        ("gaussian_nll_loss", (ones(2), ones(2), -ones(2)), {}, ArgumentError, "negative"),
        ("huber_loss", (ones(2), ones(2)), {"delta": 0}, ArgumentError, "positive"),
        ("ctc_loss", (ones((4, 3)), [0], 4, 1), {}, ArgumentError, "blank"),
        ("ctc_loss", (ones((4, 3)), [3], 4, 1), {}, IndexError, "label 3"),
        ("ctc_loss", (ones((4, 3)), [1], 5, 1), {}, ArgumentError, "input_lengths"),
        ("conv2d", (IMAGE, ones((3, 1, 3, 3))), {"groups": 3}, ShapeError, "4 channels do not divide into 3"),
        ("conv2d", (IMAGE, ones((3, 2, 3, 3))), {"groups": 2}, ShapeError, "3 channels do not divide into 2"),
        ("conv2d", (IMAGE, ones((2, 5, 3, 3))), {}, ShapeError, "has 4 channels.*takes 5"),
        ("conv2d", (IMAGE, ones((2, 4, 6, 3))), {}, ShapeError, "does not fit"),
        ("conv2d", (IMAGE, ones((2, 4, 3, 3)), ones(1)), {}, ShapeError, "bias"),
        ("conv2d", (IMAGE, ones((2, 4, 3, 3))), {"stride": 0}, ArgumentError, "stride"),
        ("conv2d", (IMAGE, ones((2, 4, 3, 3))), {"stride": 2, "padding": "same"}, ArgumentError, "stride 1"),
        ("conv1d", (IMAGE, ones((2, 4, 3))), {}, ShapeError, "length"),
        ("conv_transpose2d", (IMAGE, ones((4, 2, 3, 3))), {"output_padding": 1}, ArgumentError, "less than"),
        ("max_pool2d", (IMAGE, 2), {"padding": 2}, ArgumentError, "half"),
        ("max_pool2d", (IMAGE, (2, 2, 2)), {}, ArgumentError, "one integer or 2"),
        ("max_pool1d", (ones((1, 1)), 2, 1, 1, 2), {}, ShapeError, "misses"),
        ("max_unpool1d", (ones((1, 1)), [[2]], 2), {}, IndexError, "index 2"),
        ("fold", (ones((4, 3)), 3, 2), {}, ShapeError, "4 windows"),
        ("pixel_shuffle", (IMAGE, 3), {}, ShapeError, "multiple of 9"),
        ("interpolate", (IMAGE,), {}, ArgumentError, "either size"),
        ("interpolate", (IMAGE, 3), {"mode": "linear"}, ShapeError, "takes 1"),
        ("interpolate", (IMAGE, 3), {"align_corners": True}, ArgumentError, "align_corners"),
        ("group_norm", (IMAGE, 3), {}, ShapeError, "do not divide"),
        ("layer_norm", (IMAGE, ones(4)), {}, ShapeError, r"shape \(5,\)"),
        ("batch_norm", (IMAGE, None, None), {}, ArgumentError, "running"),
        ("batch_norm", (ones((1, 2)), None, None), {"training": True}, ShapeError, "more than one"),
        ("dropout", (IMAGE, 1.5), {"key": KEY}, ArgumentError, "0 to 1, not 1.5"),
        ("dropout", (IMAGE,), {}, ArgumentError, "key="),
        ("glu", (IMAGE,), {}, ShapeError, "even"),
        ("gelu", (IMAGE, "fast"), {}, ArgumentError, "'tanh'"),
        ("one_hot", ([3], 3), {}, IndexError, "label 3"),
        ("embedding_bag", ([0, 1], ones((2, 2)), [1]), {}, ArgumentError, "start at 0"),
        ("scaled_dot_product_attention", (IMAGE, IMAGE, IMAGE, ones((5, 5), int)), {}, DTypeError, "boolean"),
        ("scaled_dot_product_attention", (IMAGE, IMAGE, IMAGE), {"dropout_p": 0.1}, ArgumentError, "key="),
        ("lstm_cell", (ones(2), ones(2), ones((8, 2)), ones((8, 2))), {}, ArgumentError, "pair"),
        ("gru_cell", (ones(3), ones(2), ones((3, 6)), ones((6, 2))), {}, ShapeError, r"\(6, 3\)"),
    ],
)
def test_bad_input(name, args, options, error, message):
    with pytest.raises(error, match=f"^{name}: .*{message}"):
        getattr(nn, name)(*args, **options)


def test_embeddings_scale_gradients_by_frequency():
    table, indices = normal(4, 2), np.array([[0, 2, 2], [2, 3, 3]])
    table[0, 0] = np.inf
    np.testing.assert_array_equal(nn.embedding(indices, table, scale_grad_by_freq=True), table[indices])
    for f in (
        lambda w: nn.embedding(indices, w, 3, None, 2.0, True),
        lambda w: nn.embedding_bag(indices, w, None, None, 2.0, True, "sum", False, None, False, 3),
    ):
        np.testing.assert_allclose(
            fd.grad(lambda w, f=f: f(w).sum())(table), [[1, 1], [0, 0], [1, 1], [0, 0]]
        )


@pytest.mark.parametrize("f", [nn.embedding, nn.embedding_bag])
@pytest.mark.parametrize("option", ["max_norm", "sparse"])
def test_embeddings_refuse_what_a_pure_function_cannot_do(f, option):
    with pytest.raises(UnsupportedError, match=option):
        f([[0]], ones((2, 2)), **{option: 1})


@pytest.mark.parametrize(
    ("call", "want"),
    [
        (lambda: nn.dropout(np.zeros(1), 1.0, key=KEY), 0),
        (lambda: nn.alpha_dropout(ones(1), 1.0, True, key=KEY), 0),
        (lambda: nn.poisson_nll_loss(np.zeros(1), np.zeros(1), full=True), 1),
        (lambda: nn.smooth_l1_loss(ones(2), np.array([1.0, 4.0]), beta=0.0), 1.5),
        (lambda: optim.clip_grad_norm(np.zeros(1), 0.0), 0),
        (lambda: (opt := optim.adagrad(1.0, 0.0, 0.0)).update(0.0, opt.init(0.0))[0], 0),
    ],
)
def test_debug_nans_raises_no_false_alarm(call, want):
    with fd.debug_nans():
        assert call().item() == want
