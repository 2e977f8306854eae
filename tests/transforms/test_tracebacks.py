"""A traceback shows the user's frames, and endless recursion in a rule is explained."""

import traceback
from pathlib import Path

import numpy as np
import pytest

import fandhe as fd
from fandhe import nn, random

X = np.ones((2, 3))


def mismatch(x):
    return x @ np.ones(5)


def with_backward(backward):
    f = fd.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), backward)
    return f


class Faulty(nn.Layer):
    def forward(self, scope, x):
        return mismatch(x)


MODEL = nn.Sequential(nn.Sequential(Faulty()))
CALLS = {
    "nested": lambda: fd.jit(fd.vmap(fd.hessian(mismatch)))(X),
    "grad": lambda: fd.grad(fd.checkpoint(mismatch))(X),
    "jvp": lambda: fd.jvp(mismatch, (X,), (X,)),
    "vjp": lambda: fd.vjp(mismatch, X),
    "pullback": lambda: fd.vjp(with_backward(lambda _, g: mismatch(g)), X)[1](X),
    "linearize": lambda: fd.linearize(mismatch, X),
    "jvp_create_graph": lambda: fd.jvp_create_graph(mismatch, (X,), (X,)),
    "scan": lambda: fd.scan(lambda c, x: (c, mismatch(x)), 0, X),
    "while_loop": lambda: fd.while_loop(mismatch, mismatch, X),
    "cond": lambda: fd.cond(True, mismatch, mismatch, X),
    "custom": lambda: fd.custom_jvp(mismatch)(X),
    "callback": lambda: fd.jit(lambda x: fd.pure_callback(mismatch, x, x))(X),
    "eval_shape": lambda: fd.eval_shape(mismatch, X),
    "make_tape": lambda: fd.make_tape(mismatch)(X),
    "lower": lambda: fd.jit(mismatch).lower(X),
    "gradcheck": lambda: fd.gradcheck(mismatch, (X,)),
    "apply": lambda: MODEL.apply(MODEL.init(random.key(0)), X),
    "apply_train": lambda: MODEL.apply_train(MODEL.init(random.key(0)), X),
}


def frames(error):
    """The names of this file's frames, and how many others there are."""
    found = traceback.extract_tb(error.__traceback__)
    own = [frame.name for frame in found if Path(frame.filename).name == Path(__file__).name]
    return own, len(found) - len(own)


@pytest.fixture(autouse=True)
def default_setting(monkeypatch):
    monkeypatch.delenv("FANDHE_TRACEBACK", raising=False)


@pytest.mark.parametrize("name", CALLS)
def test_only_the_entry_point_is_shown(name):
    with pytest.raises(ValueError, match="matmul") as caught:
        CALLS[name]()
    own, others = frames(caught.value)
    assert own[-1] == "mismatch" and others <= 2
    assert "FANDHE_TRACEBACK=full" in "".join(traceback.format_exception(caught.value))


def test_chained_errors_are_filtered_too():
    def f(x):
        try:
            mismatch(x)
        except ValueError as error:
            raise KeyError("mine") from error

    with pytest.raises(KeyError, match="mine") as caught:
        fd.grad(f)(X)
    assert frames(caught.value.__cause__) == (["f", "mismatch"], 0)


def test_the_setting_shows_every_frame(monkeypatch):
    monkeypatch.setenv("FANDHE_TRACEBACK", "full")
    with pytest.raises(fd.errors.ShapeError) as caught:
        CALLS["nested"]()
    assert frames(caught.value)[1] > 10


def endless(where, scale=1.0):
    def spiral(x):
        return scale * x * x

    if where == "jvp":
        f = fd.custom_jvp(spiral)
        f.defjvp(lambda xs, ts: fd.jvp(f, xs, ts))
    else:
        f = fd.custom_vjp(spiral)
        forward = (lambda x: fd.vjp(f, x)) if where == "fwd" else (lambda x: (x * x, x))
        f.defvjp(forward, lambda x, g: (g * fd.grad(f)(x),))
    return f


@pytest.mark.parametrize("where", ["jvp", "fwd", "bwd"])
@pytest.mark.parametrize("outer", [lambda f: f, fd.jit, fd.vmap], ids=["op by op", "jit", "vmap"])
@pytest.mark.parametrize("mode", [fd.grad, fd.jacfwd])
def test_a_rule_that_calls_itself_without_end(where, outer, mode):
    x = np.ones(2 if outer is fd.vmap else ())
    with pytest.raises(fd.errors.RuleRecursionError, match="rule of spiral calls itself") as caught:
        outer(mode(endless(where)))(x)
    assert len(traceback.format_exception(caught.value)) < 20
    assert len(traceback.extract_tb(caught.value.__traceback__)) < 8


def test_a_function_with_a_rule_that_calls_itself_without_end():
    f = fd.custom_jvp(lambda x: f(x))
    f.defjvps(lambda t, y, x: t)
    with pytest.raises(fd.errors.RuleRecursionError, match="calls itself"):
        fd.grad(f)(1.0)


@pytest.mark.parametrize("where", ["jvp", "fwd", "bwd"])
def test_an_endless_rule_with_a_closure(where):
    with pytest.raises(fd.errors.RuleRecursionError, match="rule of spiral calls itself"):
        fd.grad(fd.jit(lambda x: endless(where, x + 1)(x)))(1.0)
