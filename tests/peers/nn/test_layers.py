import numpy as np
import pytest
import torch

import fandhe as fd
from fandhe import nn, random
from tests.peers.nn.compare import agree, close, normal, rng, to_torch


def twins(ours, theirs, convert, *inputs, call=None, call_theirs=None, order=2):
    """Two layers agree in their inputs and parameters, which `convert` takes from PyTorch's names to ours."""
    shapes = {name: p.shape for name, p in theirs.named_parameters()}

    def split(args):
        return dict(zip(shapes, args[len(inputs) :], strict=True)), args[: len(inputs)]

    def run_ours(*args):
        params, xs = split(args)
        return (call or (lambda f, *xs: f(*xs)))(lambda *a, **k: ours.apply(convert(params), *a, **k), *xs)

    def run_theirs(*args):
        params, xs = split(args)
        module = lambda *a, **k: torch.func.functional_call(theirs.double(), params, a, k)  # noqa: E731
        return (call_theirs or call or (lambda f, *xs: f(*xs)))(module, *xs)

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        agree(run_ours, run_theirs, *inputs, *(normal(*shape) / 2 for shape in shapes.values()), order=order)


@pytest.mark.parametrize(
    ("name", "args", "x"),
    [
        ("Conv1d", (4, 6, 3, 2, 1, 2, 2), normal(2, 4, 9)),
        ("Conv2d", (3, 2, (3, 1), 1, "same", 1, 1, False), normal(2, 3, 4, 5)),
        ("Conv3d", (2, 2, 2), normal(2, 3, 4, 3)),
        ("ConvTranspose2d", (4, 6, 3, 2, 1, 1, 2, True, 2), normal(2, 4, 3, 3)),
        ("LayerNorm", (5,), normal(2, 5)),
        ("LayerNorm", (5, 0.1, True, False), normal(2, 5)),
        ("LayerNorm", (5, 0.1, False), normal(2, 5)),
        ("RMSNorm", (5, 1e-6), normal(2, 5)),
        ("Embedding", (5, 3, 2), rng.integers(0, 5, 9)),
    ],
)
def test_layers_with_the_same_arguments(name, args, x):
    twins(getattr(nn, name)(*args), getattr(torch.nn, name)(*args), dict, x, order=1)


@pytest.mark.parametrize(
    ("name", "args"),
    [("Linear", (90, 90)), ("Conv2d", (20, 90, 3)), ("ConvTranspose2d", (20, 90, 3)), ("GRU", (50, 60))],
)
def test_initial_parameters_have_the_same_range(name, args):
    torch.manual_seed(0)
    ours = getattr(nn, name)(*args).init(random.key(0))
    for key, theirs in getattr(torch.nn, name)(*args).state_dict().items():
        assert float(abs(ours[key]).max()) == pytest.approx(float(theirs.abs().max()), rel=0.08)


def test_batch_norm_over_several_steps():
    ours, theirs = nn.BatchNorm(3, momentum=0.3), torch.nn.BatchNorm2d(3, momentum=0.3)
    params, stats = ours.init(random.key(0)), ours.init_stats()
    for x in (2 + 3 * normal(4, 5, 3, 2, 2)).astype(np.float32):
        y, stats = ours.apply_train(params, x, stats=stats)
        close(y, theirs(to_torch(x)), 1e-5)
    close(ours.apply(params, x, stats=stats), theirs.eval()(to_torch(x)), 1e-5)


@pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU"])
@pytest.mark.parametrize(
    ("options", "shape", "state"),
    [
        ({"batch_first": True}, (2, 4, 3), None),
        ({"batch_first": False, "num_layers": 2, "bidirectional": True}, (4, 2, 3), (4, 2, 5)),
        ({"batch_first": True, "bias": False}, (4, 3), (1, 5)),
    ],
)
def test_recurrent(name, options, shape, state):
    options = options | ({"nonlinearity": "relu"} if name == "RNN" and state else {})
    states = [normal(*state) for _ in range(1 + (name == "LSTM"))] if state else []

    def call(layer, x, *hx):
        return layer(x, hx if len(hx) == 2 else hx[0]) if hx else layer(x)

    ours, theirs = (getattr(library, name)(3, 5, **options) for library in (nn, torch.nn))
    twins(ours, theirs, dict, normal(*shape), *states, call=call, order=1 if state else 2)


def attention_params(p, prefix=""):
    if f"{prefix}in_proj_weight" in p:
        weights = p[f"{prefix}in_proj_weight"].reshape(3, 6, 6)
    else:
        weights = [p[f"{each}_proj_weight"] for each in "qkv"]
    biases = p[f"{prefix}in_proj_bias"].reshape(3, 6)
    projections = {
        name: {"weight": weights[i].T, "bias": biases[i]} for i, name in enumerate(["query", "key", "value"])
    }
    return projections | {
        "out": {"weight": p[f"{prefix}out_proj.weight"].T, "bias": p[f"{prefix}out_proj.bias"]}
    }


PADDING = np.array([[0, 0, 0, 1], [0, 0, 1, 1]], bool)
FUTURE = ~np.tri(4, dtype=bool)


@pytest.mark.parametrize(
    ("masks", "torch_masks"),
    [
        ({}, {}),
        ({"is_causal": True}, {"attn_mask": FUTURE}),
        ({"mask": ~FUTURE, "key_padding_mask": PADDING}, {"attn_mask": FUTURE, "key_padding_mask": PADDING}),
        (
            {"mask": np.eye(4), "key_padding_mask": PADDING},
            {"attn_mask": np.eye(4), "key_padding_mask": np.where(PADDING, -np.inf, 0)},
        ),
    ],
)
def test_multihead_attention(masks, torch_masks):
    twins(
        nn.MultiheadAttention(6, 2, kdim=3, vdim=5),
        torch.nn.MultiheadAttention(6, 2, kdim=3, vdim=5, batch_first=True),
        attention_params,
        *(normal(2, 4, width) for width in (6, 3, 5)),
        call=lambda layer, *xs: layer(*xs, **masks),
        call_theirs=lambda layer, *xs: layer(*xs, **fd.tree.map(to_torch, torch_masks))[0],
    )


@pytest.mark.parametrize(("activation", "norm_first"), [("relu", False), ("gelu", True)])
def test_transformer_encoder_layer(activation, norm_first):
    def convert(p):
        parts = ("linear1", "linear2", "norm1", "norm2")
        own = {part: {"weight": p[f"{part}.weight"].T, "bias": p[f"{part}.bias"]} for part in parts}
        return own | {"self_attn": attention_params(p, "self_attn.")}

    args = 6, 3, 7, 0.0, activation, 1e-3
    twins(
        nn.TransformerEncoderLayer(*args, norm_first=norm_first),
        torch.nn.TransformerEncoderLayer(*args, batch_first=True, norm_first=norm_first),
        convert,
        normal(2, 4, 6),
        call=lambda layer, x: layer(x, is_causal=True, key_padding_mask=PADDING),
        call_theirs=lambda layer, x: layer(x, to_torch(FUTURE), to_torch(PADDING)),
    )
