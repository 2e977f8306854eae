"""The things that users save, built by today's code.

The files in `saved/` are what `write` gave at commit 474957d. They stand for users' own files: never write
them again.
"""

import collections
import functools
import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, optim, random

SAVED = Path(__file__).with_name("saved")
DTYPES = ["bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NAMESPACES = {
    "fd": fd,
    "xp": xp,
    "linalg": xp.linalg,
    "fft": xp.fft,
    "special": xp.special,
    "nn": nn,
    "optim": optim,
    "random": random,
    "tree": fd.tree,
    "distributed": fd.distributed,
}


def ramp(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


def arrays():
    return {name: xp.astype(xp.arange(3), getattr(xp, name)) for name in DTYPES} | {
        "complex": xp.asarray([1 + 2j, -3j]),
        "special": xp.asarray([np.nan, -np.inf, -0.0]),
        "empty": xp.zeros((0, 2)),
        "scalar": xp.asarray(1.5),
        "view": xp.reshape(xp.arange(6.0), (2, 3)).T[::2],
        "weak": fd.grad(lambda x: x * x)(1.5),
        "key": random.key(7),
        "keys": random.split(random.key(7), 2),
    }


def containers():
    return {
        "plain": [None, True, 10**30, 0.1, 1 - 2j, "text"],
        "nested": ({3: xp.ones(1), "a.b": []}, collections.OrderedDict(z=xp.zeros(1), a=())),
        "named": xp.linalg.slogdet(xp.eye(2)),
    }


def results():
    a, x = xp.asarray([[2.0, 0.0], [0.0, 1.0]]), xp.asarray([3, 1, 3])
    found = {name: getattr(xp.linalg, name)(a) for name in ("qr", "eigh", "eig", "svd", "slogdet")}
    found |= {name: getattr(xp, name)(x) for name in ("unique_all", "unique_counts", "unique_inverse")}
    return found | {"topk": xp.topk(x, 1), "fit": nn.FitResult({}, {"loss": [1.0]}, {}, (), random.key(0))}


def descriptions():
    return {
        "struct": fd.ShapeDtypeStruct((2, 3), xp.float32),
        "finfo": xp.finfo(xp.bfloat16),
        "iinfo": xp.iinfo(xp.int8),
        "structure": fd.tree.structure({"a": [1, None]}),
        "device": xp.ones(1).device,
        "info": xp.__array_namespace_info__(),
    }


def double(x):
    return 2 * x


def double_forward(x):
    return 2 * x, None


def triple_backward(_, g):
    return (3 * g,)


def triple_tangent(primals, tangents):
    return 2 * primals[0], 3 * tangents[0]


def rules():
    reverse, forward = fd.custom_vjp(double), fd.custom_jvp(double)
    reverse.defvjp(double_forward, triple_backward)
    forward.defjvp(triple_tangent)
    return [reverse, forward]


@dataclass(frozen=True)
class Residual(nn.Layer):
    body: nn.Layer

    def forward(self, scope, x):
        return x + scope.call("body", x)


@dataclass(frozen=True)
class Listed(nn.Layer):
    """Adds its list to the parts that are found for it."""

    first: nn.Layer
    rest: tuple

    def parts(self):
        return {**super().parts(), **{f"rest{i}": layer for i, layer in enumerate(self.rest)}}

    def forward(self, scope, x):
        return functools.reduce(lambda x, name: scope.call(name, x), ["first", "rest0", "rest1"], x)


def layers():
    """Each with an input."""
    rows, pool = ramp(3, 2), functools.partial(nn.max_pool1d, kernel_size=2)
    return {
        "Linear": (nn.Linear(2, 3), rows),
        "Embedding": (nn.Embedding(3, 2, padding_idx=0), np.array([2, 0])),
        "Dropout": (nn.Dropout(0.25), rows),
        "Conv1d": (nn.Conv1d(1, 2, 2, padding="same"), ramp(1, 1, 3)),
        "Conv2d": (nn.Conv2d(1, 1, (2, 1)), ramp(1, 1, 2, 2)),
        "Conv3d": (nn.Conv3d(1, 1, 1), ramp(1, 1, 1, 1, 2)),
        "ConvTranspose2d": (nn.ConvTranspose2d(1, 1, 2, stride=2), ramp(1, 1, 1, 1)),
        "LayerNorm": (nn.LayerNorm(2), rows),
        "RMSNorm": (nn.RMSNorm(2), rows),
        "BatchNorm": (nn.BatchNorm(2), rows),
        "RNN": (nn.RNN(2, 1, nonlinearity="relu"), rows),
        "LSTM": (nn.LSTM(2, 1, bidirectional=True), rows),
        "GRU": (nn.GRU(2, 1, 2, dropout=0.5), rows),
        "MultiheadAttention": (nn.MultiheadAttention(2, 2, 0.25), rows),
        "TransformerEncoderLayer": (nn.TransformerEncoderLayer(2, 1, 2, activation=nn.gelu), rows),
        "Sequential": (nn.Sequential(nn.Linear(2, 2), nn.BatchNorm(2), nn.relu, nn.Dropout(), pool), rows),
        "Residual": (Residual(nn.Sequential(nn.Linear(2, 2), nn.Dropout())), rows),
        "Listed": (Listed(nn.Linear(2, 2), (nn.Dropout(), nn.Linear(2, 1))), rows),
    }


def run_layer(layer, params, stats, x):
    return layer.apply(params, x, stats=stats), layer.apply_train(params, x, key=random.key(1), stats=stats)


def optimizers():
    return {
        "sgd": optim.sgd(0.1),
        "momentum": optim.sgd(0.1, 0.9, nesterov=True),
        "adam": optim.adam(optim.cosine_decay_schedule(0.1, 10)),
        "adamw": optim.adamw(0.1),
        "adagrad": optim.adagrad(0.1),
        "rmsprop": optim.rmsprop(0.1, centered=True, momentum=0.5),
        "lion": optim.lion(0.1),
        "chain": optim.chain(optim.clip_by_global_norm(0.5), optim.adam(0.1)),
    }


def step(optimizer, state=None):
    params = {"w": xp.asarray(ramp(2) + 1)}
    return optimizer.update(params, optimizer.init(params) if state is None else state, params)


def write():
    built = {name: layer for name, (layer, _) in layers().items()}
    weights = {name: (layer.init(random.key(0)), layer.init_stats()) for name, layer in built.items()}
    outputs = {name: run_layer(built[name], *weights[name], x) for name, (_, x) in layers().items()}
    states = {name: step(optimizer)[1] for name, optimizer in optimizers().items()}
    next_steps = {name: step(optimizer, states[name]) for name, optimizer in optimizers().items()}
    data = {"arrays": arrays(), "containers": containers(), "results": results()}
    data |= {"weights": weights, "states": states}
    public = {
        prefix: {name: getattr(module, name) for name in module.__all__ if callable(getattr(module, name))}
        for prefix, module in NAMESPACES.items()
    }
    errors = [kind("a message") for kind in vars(fd.errors).values() if isinstance(kind, type)]
    expected = {"outputs": outputs, "next_steps": next_steps, "draws": random.normal(random.key(7), (3,))}
    fd.save(SAVED / "data.safetensors", data)
    for name, value in {
        "data": data,
        "layers": built,
        "public": public,
        "others": {"errors": errors, "descriptions": descriptions(), "rules": rules()},
        "expected": fd.tree.map(lambda x: np.asarray(x).tolist(), expected),
    }.items():
        (SAVED / f"{name}.pickle").write_bytes(pickle.dumps(value, protocol=4))
