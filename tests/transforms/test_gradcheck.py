import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import ArgumentError, DTypeError
from tests.transforms.comparing import normal


def sine_with(slope):
    f = fd.custom_jvp(xp.sin)
    f.defjvps(lambda t, _, x: t * slope(x))
    return f


def test_sound_functions_pass():
    def f(p, name, n):
        p["x"][0] *= 2
        return {"y": xp.sin(p["x"]) * p["z"] * n, "count": len(name) * n}

    x = normal(2).astype(np.float32)
    fd.gradcheck(f, ({"x": x, "z": 1 + 1j}, "name", 3))
    assert np.array_equal(x, normal(2).astype(np.float32))
    fd.gradcheck(sine_with(xp.cos), (normal(100),), order=3)
    fd.gradcheck(lambda x, empty: x**2 + xp.sum(empty), (1e6, np.zeros(0)))


def test_a_wrong_rule_is_named_with_its_argument_and_worst_element():
    f = sine_with(lambda x: xp.cos(x) + 1e-3 * (x > 2.5) + 1e-4 * (x < 1.5))
    with pytest.raises(AssertionError, match=r"forward mode .* argument 1\['x'\], worst for element \(2,\)"):
        fd.gradcheck(lambda a, p: a * f(p["x"]), (2.0, {"x": np.array([1.0, 2.0, 3.0])}))


def test_one_wrong_element_of_many():
    wrong = np.arange(1000) == 617
    with pytest.raises(AssertionError, match=r"at \(617,\)"):
        fd.gradcheck(sine_with(lambda x: xp.cos(x) + 0.01 * wrong), (normal(1000),))


def test_a_rule_that_is_wrong_only_at_second_order():
    f = sine_with(lambda x: xp.cos(fd.stop_gradient(x)))
    fd.gradcheck(f, (1.0,), order=1)
    with pytest.raises(AssertionError, match="forward over forward mode"):
        fd.gradcheck(f, (1.0,))


def test_a_primitive_whose_reverse_rule_alone_is_wrong(monkeypatch):
    monkeypatch.setattr("fandhe.primitives.cumulative.CumulativeSum.adjoint", lambda self, g, x, axis: g)
    with pytest.raises(AssertionError, match="gradcheck: reverse mode"):
        fd.gradcheck(xp.cumsum, (normal(3),))


def test_a_backward_rule_with_no_forward_mode_is_checked_in_reverse():
    def through_numpy(factor):
        f = fd.custom_vjp(xp.square)
        f.defvjp(lambda x: (f(x), x), lambda x, g: (factor * np.asarray(x) * np.asarray(g),))
        return f

    fd.gradcheck(through_numpy(2), (normal(3),), order=1, modes=["reverse"])
    with pytest.raises(AssertionError, match="reverse mode"):
        fd.gradcheck(through_numpy(3), (normal(3),), order=1, modes=["reverse"])


def test_nan_does_not_pass():
    with pytest.raises(AssertionError, match="nan"):
        fd.gradcheck(xp.log, (-1.0,))


def test_bad_input():
    with pytest.raises(DTypeError, match=r"\(x,\)"):
        fd.gradcheck(xp.sin, np.ones(2))
    for f, args, options in (
        (xp.sin, (1,), {}),
        (xp.argmax, (np.ones(2),), {}),
        (xp.sin, (1.0,), {"order": 0}),
        (xp.sin, (1.0,), {"modes": ["sideways"]}),
        (xp.sin, (1.0,), {"modes": []}),
        (xp.sin, (1.0,), {"eps": 0}),
    ):
        with pytest.raises(ArgumentError, match=r"^gradcheck: "):
            fd.gradcheck(f, args, **options)
