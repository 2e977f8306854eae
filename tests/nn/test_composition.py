"""Layers in containers, and transforms inside `forward`."""

import collections
import copy
import pickle
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, random
from fandhe.core.errors import ArgumentError, UnsupportedError

KEY = random.key(0)
X = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)


def assert_close(found, wanted):
    for a, b in zip(fd.tree.leaves(found), fd.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(a, b, 1e-4, 1e-5)


@dataclass(frozen=True)
class Network(nn.Layer):
    trunk: tuple
    heads: dict
    sizes: tuple = (2, 3)

    def forward(self, scope, x):
        for i in range(len(self.trunk)):
            x = scope.call(("trunk", i), x)
        return [scope.call(("heads", "pair", i), x) for i in range(2)]


NETWORK = Network((nn.Linear(2, 3), nn.tanh, nn.BatchNorm(3, momentum=1.0)), {"pair": [nn.Dropout()] * 2})


def test_layers_in_nested_containers():
    params, stats = NETWORK.init(KEY), NETWORK.init_stats()
    assert NETWORK.num_params == 15
    assert params["heads"] == {"pair": [{}, {}]}
    hidden = np.tanh(X @ np.asarray(params["trunk"][0]["weight"]) + np.asarray(params["trunk"][0]["bias"]))
    assert_close(NETWORK.apply(params, X, stats=stats), [hidden, hidden])
    (first, second), stats = fd.jit(NETWORK.apply_train)(params, X, key=KEY, stats=stats)
    assert xp.any((first == 0) != (second == 0))
    assert_close(stats["trunk"][2]["running_mean"], hidden.mean(0))
    assert str(NETWORK).split("\n")[:2] == ["Network", "  trunk: tuple"]
    for clone in (copy.deepcopy(NETWORK), pickle.loads(pickle.dumps(NETWORK))):
        assert clone == NETWORK
        assert_close(clone.init(KEY), params)


def test_containers_in_slots_and_in_parts():
    @dataclass(frozen=True, slots=True)
    class Slotted(nn.Layer):
        first: nn.Layer
        rest: list

    class Built(nn.Layer):
        def parts(self):
            return {"pair": (nn.Linear(1, 1),) * 2, "none": [], "gain": ((5,), random.normal)}

    shared = nn.Linear(1, 1)
    assert Slotted(shared, [shared, (shared,)]).num_params == 6
    assert Built().num_params == 9
    assert Built().init(KEY)["none"] == []


@dataclass
class Record:
    first: object


class Registered:
    def __init__(self, *entries):
        self.entries = entries


fd.tree.register_node(Registered, lambda node: (node.entries, None), lambda _, entries: Registered(*entries))


class Holder(nn.Layer):
    __slots__ = ("held", "path")

    def __init__(self, held, *path):
        self.held, self.path = held, path

    def forward(self, scope, x):
        return scope.call(("held", *self.path), x)


@pytest.mark.parametrize(
    ("hold", "step"),
    [
        (lambda x: collections.deque([x]), 0),
        (lambda x: collections.UserList([x]), 0),
        (collections.namedtuple("Single", "first"), 0),
        (Registered, 0),
        (Record, "first"),
        (lambda x: SimpleNamespace(first=x), "first"),
    ],
)
def test_other_containers(hold, step):
    model = copy.deepcopy(Holder(hold(hold(nn.Linear(2, 3, bias=False))), step, step))
    params = model.init(KEY)
    assert model.num_params == 6
    assert_close(model.apply(params, X), X @ np.asarray(params["held"][step][step]["weight"]))


def test_an_attribute_that_contains_itself():
    config = SimpleNamespace(width=2)
    config.root = config
    assert Holder(config).init(KEY) == {}


@dataclass(frozen=True)
class Wrapped(nn.Layer):
    """Calls `wrap(part)` twice."""

    part: nn.Layer
    wrap: object

    def forward(self, scope, x):
        wrapped = self.wrap(lambda x: scope.call("part", x))
        return wrapped(wrapped(x) + 1)


@pytest.mark.parametrize("name", ["trunk", ("trunk",), ("trunk", 0, 0), ("heads", "pair"), ("trunk", 3), ()])
def test_a_wrong_path_is_refused(name):
    class Wrong(Network):
        def forward(self, scope, x):
            return scope.call(name, x)

    model = Wrong(NETWORK.trunk, NETWORK.heads)
    with pytest.raises(ArgumentError, match=r"has the layers \[.*0"):
        model.apply(model.init(KEY), X, stats=model.init_stats())


def training_step(model):
    def loss(params):
        y, stats = model.apply_train(params, X, key=KEY, stats=model.init_stats())
        return xp.sum(xp.sin(y)), stats

    return fd.value_and_grad(loss, has_aux=True)


@pytest.mark.parametrize(
    "outer",
    [
        lambda f: f,
        fd.jit,
        fd.checkpoint,
        lambda f: lambda p: fd.tree.map(lambda y: y[0], fd.vmap(f)(fd.tree.map(lambda x: x[None], p))),
        lambda f: lambda p: fd.tree.map(lambda y: y[0], fd.scan(lambda c, _: (c, f(c)), p, length=1)[1]),
    ],
    ids=["eager", "jit", "checkpoint", "vmap", "scan"],
)
def test_checkpoint_keeps_statistics_and_keys(outer):
    def model(wrap):
        return Wrapped(nn.Sequential(nn.Linear(2, 2), Wrapped(nn.BatchNorm(2), wrap), nn.Dropout(0.2)), wrap)

    plain = model(lambda f: f)
    params = plain.init(KEY)
    found = outer(training_step(model(lambda f: fd.checkpoint(fd.checkpoint(f)))))(params)
    assert_close(found, training_step(plain)(params))


@pytest.mark.parametrize(
    ("name", "wrap"),
    [
        ("jit", fd.jit),
        ("jit", lambda f: fd.jit(fd.checkpoint(f))),
        ("vmap", lambda f: lambda x: fd.vmap(f)(x[None])[0]),
        ("scan", lambda f: lambda x: fd.scan(lambda c, _: (f(c), None), x, length=2)[0]),
        ("scan", lambda f: lambda x: fd.scan(lambda c, _: (c + f(X), None), x, length=2)[0]),
        ("cond", lambda f: lambda x: fd.cond(x[0, 0] > 0, fd.checkpoint(f), xp.sin, x)),
    ],
)
def test_statistics_that_cannot_leave_are_refused(name, wrap):
    model = Wrapped(nn.BatchNorm(2), wrap)
    params, stats = model.init(KEY), model.init_stats()
    with pytest.raises(UnsupportedError, match=f"statistics that are updated inside {name}"):
        fd.make_tape(lambda x: model.apply_train(params, x, stats=stats))(X)
    assert fd.eval_shape(lambda x: model.apply(params, x, stats=stats), X).shape == X.shape


def test_a_compiled_part_draws_a_new_key_at_each_call():
    def run(wrap):
        return Wrapped(nn.Dropout(), wrap).apply_train({"part": {}}, X, key=KEY)[0]

    assert_close(run(fd.jit), run(lambda f: f))
