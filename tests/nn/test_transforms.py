"""Every function of `nn` under every transform, and in every floating-point dtype."""

import inspect
from functools import partial

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, random
from tests.primitives.table import booleans, integers, positive, real

KEY = random.key(0)


def unit(*shape):
    return real(*shape, low=0.1, high=0.9)


def labels(*shape, low=0, high=3):
    return integers(*shape, low=low, high=high)


def signs(*shape):
    return lambda rng: rng.choice([-1, 1], shape)


def case(name, *operands, **options):
    return name, partial(getattr(nn, name), **options), operands


def each(names, *operands, **options):
    return [case(name, *operands, **options) for name in names.split()]


def cell_weights(gates):
    return real(2 * gates, 3), real(2 * gates, 2), real(2 * gates), real(2 * gates)


def unpooled(rank):
    def function(x):
        pooled = getattr(nn, f"max_pool{rank}d")(x, 2, return_indices=True)
        return getattr(nn, f"max_unpool{rank}d")(*pooled, 2)

    return f"max_unpool{rank}d", function, (real(1, *(4,) * rank),)


WIDE = real(2, 4, low=-7, high=7)
FAMILIES = {
    "activations": [
        *each("celu elu gelu glu hardsigmoid hardswish hardtanh leaky_relu log_sigmoid log_softmax", WIDE),
        *each("logsumexp mish relu relu6 selu sigmoid silu softmax softmin softplus softsign tanh", WIDE),
        *each("identity logmeanexp sparse_plus sparse_sigmoid squareplus standardize tanhshrink", WIDE),
        case("log1mexp", unit(3)),
        case("softmax", WIDE, where=np.array([True, False, True, True])),
        case("gelu", WIDE, approximate="tanh"),
        case("prelu", WIDE, real(4)),
        case("threshold", WIDE, threshold=0.5, value=3.0),
        *each("rrelu dropout dropout2d alpha_dropout", real(4, 2, 2), training=True, key=KEY),
    ],
    "convolution": [
        *(
            case(f"conv{n}d", real(2, 2, *(3,) * n), real(4, 1, *(2,) * n), real(4), groups=2)
            for n in (1, 2, 3)
        ),
        *(
            case(f"conv_transpose{n}d", real(2, *(2,) * n), real(2, 3, *(2,) * n), stride=2)
            for n in (1, 2, 3)
        ),
        case("unfold", real(1, 2, 3, 3), kernel_size=2, padding=1, stride=2),
        case("fold", real(1, 4, 4), output_size=3, kernel_size=2),
        case("pixel_shuffle", real(4, 1, 2), upscale_factor=2),
        case("pixel_unshuffle", real(1, 2, 4), downscale_factor=2),
        *(
            case("interpolate", real(1, 2, 3, 4), size=(4, 3), mode=m)
            for m in ("nearest", "bilinear", "area")
        ),
    ],
    "pooling": [
        *(case(f"max_pool{n}d", real(2, *(4,) * n), kernel_size=3, stride=2, padding=1) for n in (1, 2, 3)),
        *(case(f"avg_pool{n}d", real(2, *(5,) * n), kernel_size=2, ceil_mode=n == 2) for n in (1, 2, 3)),
        *map(unpooled, (1, 2, 3)),
        *each("adaptive_avg_pool1d adaptive_max_pool1d", real(2, 5), output_size=3),
        *each("adaptive_avg_pool2d adaptive_max_pool2d", real(2, 4, 2), output_size=2),
    ],
    "normalisation": [
        case("layer_norm", real(2, 5), real(5), real(5)),
        case("rms_norm", real(2, 5), real(5)),
        ("group_norm", lambda x, w, b: nn.group_norm(x, 2, w, b), (real(2, 4, 3), real(4), real(4))),
        case("batch_norm", real(3, 2, 2), real(2), positive(2), real(2), real(2)),
        ("batch_norm", lambda x, w: nn.batch_norm(x, None, None, w, training=True), (real(3, 2, 2), real(2))),
        case("local_response_norm", real(1, 4, 2), size=3, alpha=0.5),
        case("normalize", real(2, 3)),
        case("weight_norm", real(2, 3), real(3)),
        ("spectral_norm", lambda w: nn.spectral_norm(w, U, V, 0)[0], (positive(2, 3),)),
    ],
    "sequences": [
        case("linear", real(2, 3), real(3, 4), real(4)),
        case("embedding", labels(2, 3), real(3, 2)),
        *(case("embedding_bag", labels(2, 3), real(3, 2), mode=mode) for mode in ("mean", "max")),
        (
            "embedding_bag",
            lambda i, w, n: nn.embedding_bag(i, w, xp.stack([0, n])),
            (labels(4), real(3, 2), labels()),
        ),
        ("one_hot", lambda x, i: xp.where(nn.one_hot(i, 3) == 1, x, 0), (real(2, 3), labels(2))),
        case("scaled_dot_product_attention", *[real(2, 3, 2)] * 3, is_causal=True),
        case("scaled_dot_product_attention", *[real(3, 2)] * 3, booleans(3, 3), dropout_p=0.3, key=KEY),
        case("dot_product_attention", real(1, 3, 4, 2), *[real(1, 3, 2, 2)] * 2, is_causal=True),
        case("rotary_embedding", real(2, 3, 4), positions=5),
        case("rnn_cell", real(2, 3), real(2, 2), *cell_weights(1)),
        case("gru_cell", real(2, 3), real(2, 2), *cell_weights(3)),
        (
            "lstm_cell",
            lambda x, h, c, *w: nn.lstm_cell(x, (h, c), *w),
            (real(3), real(2), real(2), *cell_weights(4)),
        ),
    ],
    "losses": [
        *each("mse_loss l1_loss huber_loss smooth_l1_loss", real(2, 3), real(2, 3)),
        *each("binary_cross_entropy_with_logits multilabel_soft_margin_loss", real(2, 3), unit(2, 3)),
        *each("sigmoid_focal_loss kl_div poisson_nll_loss cross_entropy", real(2, 3), unit(2, 3)),
        case("binary_cross_entropy", unit(2, 3), unit(2, 3)),
        case("gaussian_nll_loss", real(2, 3), real(2, 3), unit(2)),
        *each("soft_margin_loss hinge_embedding_loss", real(5), signs(5)),
    ],
    "class losses": [
        case("cross_entropy", real(4, 3), labels(4), positive(3), ignore_index=1, label_smoothing=0.1),
        *each("nll_loss multi_margin_loss", real(4, 3), labels(4)),
        case("multilabel_margin_loss", real(2, 3), labels(2, 3, low=-1)),
        case("cosine_embedding_loss", real(4, 3), real(4, 3), signs(4)),
        case("margin_ranking_loss", real(5), real(5), signs(5)),
        case("triplet_margin_loss", *[real(2, 3)] * 3, swap=True),
        case("ctc_loss", real(5, 2, 3), labels(2, 2, low=1), labels(2, low=3, high=6), labels(2)),
    ],
}
U, V = np.float32([0.5, 0.5, 0.75]), np.float32([0.5, 0.75])
CASES = [row for family in FAMILIES.values() for row in family]
each_case = pytest.mark.parametrize(("name", "function", "operands"), CASES, ids=[row[0] for row in CASES])


def draw(operands, seed=0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    drawn = [np.asarray(operand(rng)) for operand in operands]
    return [x.astype(dtype) if x.dtype.kind == "f" else x for x in drawn]


def of_floats(function, args):
    """`function` with its other arguments fixed, and its floating-point arguments."""
    moving = [i for i, x in enumerate(args) if x.dtype.kind not in "bi"]

    def smooth(*xs):
        return function(*(xs[moving.index(i)] if i in moving else x for i, x in enumerate(args)))

    return smooth, [args[i] for i in moving]


def assert_close(got, want, tolerance, name):
    for a, b in zip(fd.tree.leaves(got), fd.tree.leaves(want), strict=True):
        a, b = (np.asarray(x).astype(np.float64) for x in (a, b))
        np.testing.assert_allclose(a, b, tolerance, tolerance, equal_nan=False, err_msg=name, strict=True)


def test_every_function_has_a_case():
    functions = {name for name in nn.__all__ if inspect.isfunction(getattr(nn, name))}
    named = {getattr(nn, name).__name__ for name in functions}
    assert {row[0] for row in CASES} == named - {"fit", "evaluate"}


@each_case
def test_derivatives_to_second_order(name, function, operands):
    fd.gradcheck(*of_floats(function, draw(operands)), order=2)


@each_case
def test_vmap_against_a_loop(name, function, operands):
    draws = [draw(operands, seed) for seed in range(2)]
    everything = range(len(operands))
    for mapped in {tuple(everything), *((i,) for i in everything)}:
        examples = [[drawn[i] if i in mapped else draws[0][i] for i in everything] for drawn in draws]
        want = fd.tree.map(lambda *ys: xp.stack(ys), *(function(*args) for args in examples))
        args = [np.stack([e[i] for e in examples]) if i in mapped else draws[0][i] for i in everything]
        got = fd.vmap(function, tuple(0 if i in mapped else None for i in everything))(*args)
        assert_close(got, want, 1e-12, name)


@pytest.mark.parametrize("family", FAMILIES)
def test_compiled_against_op_by_op(family):
    def everything(arguments):
        results = []
        for (_, function, _), args in zip(FAMILIES[family], arguments, strict=True):
            smooth, xs = of_floats(function, args)
            out, pullback = fd.vjp(smooth, *xs)
            results.append((out, pullback(out)))
        return results

    arguments = [list(map(xp.asarray, draw(row[2], dtype=np.float32))) for row in FAMILIES[family]]
    for row, got, want in zip(
        FAMILIES[family], fd.jit(everything)(arguments), everything(arguments), strict=True
    ):
        assert_close(got, want, 2e-5, row[0])


@each_case
def test_narrow_dtypes_are_kept(name, function, operands):
    is_loss = name.endswith(("loss", "kl_div", "logits", "entropy"))
    for dtype, tolerance in [(xp.float32, 1e-5), (xp.float16, 1e-3), (xp.bfloat16, 1e-2)]:
        smooth, xs = of_floats(function, draw(operands, dtype=dtype))
        got = smooth(*xs)
        assert {y.dtype for y in fd.tree.leaves(got)} == {np.dtype(xp.float32 if is_loss else dtype)}
        assert_close(got, smooth(*(x.astype(np.float64) for x in xs)), tolerance, name)


@each_case
def test_results_alias_no_argument(name, function, operands):
    args = draw(operands)
    got = function(*args)
    want = fd.tree.map(np.array, got)
    for x in args:
        x[...] = 0
    assert_close(got, want, 0, name)
