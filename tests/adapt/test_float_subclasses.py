"""Subclasses of `float` that hold a traced number."""

import array
import functools
import json
import math
import numbers
import struct
import types

import numpy as np
import pytest

import fandhe as fd
from fandhe.core.errors import FandheError, UnsupportedError
from tests.adapt.checks import POINT, check, check_batched, programs


class Kelvin(float):
    pass


class Angle(float):
    """Sums wrap round, and differences are Python's own."""

    turn = 2.0

    def __new__(cls, x, name=""):
        self = super().__new__(cls, x % cls.turn)
        self.name = name
        return self

    def __add__(self, other):
        return type(self)(super().__add__(other), self.name)

    def __radd__(self, other):
        return Angle(float.__add__(self, 3 * other))

    def __neg__(self):
        return Angle(self.turn - self)

    @property
    def sine(self):
        return math.sin(self)

    @functools.cached_property
    def square(self):
        return self * self


class Scaled(float):
    def __init__(self, x):
        self.twice = 2 * x

    def __float__(self):
        return self.twice


def use_arithmetic(p):
    a, b = Kelvin(p[0]), Kelvin(p[1])
    a += 1
    return [
        a,
        b * 2,
        2 / b,
        b**b,
        -b,
        abs(b),
        b - p[2],
        p[2] * b,
        b % 1,
        *divmod(b, 0.5),
        Kelvin(2) * b,
        b.real,
    ]


def use_overrides(p):
    a = Angle(p[1], "a")
    sums = [
        a + 1,
        1 + a,
        1.5 + a,
        float(p[0]) + a,
        p[0] + a,
        a + p[2],
        a + a,
        Angle(1.5) + p[0],
        Kelvin(1) + a,
    ]
    return [*sums, -a, a.sine, a.square, a.square, len((a + 1).name) * a, sum([a, a])]


def use_numpy(p):
    a, y = Kelvin(p[0]), np.zeros(3)
    y[0] = a
    y += a
    return [
        *y,
        *(a * p),
        *(p * a),
        np.sin(a),
        np.sum([a, a]),
        np.clip(a, 0, 1),
        np.float64(a),
        float(Scaled(a)),
    ]


def use_types(p):
    a = Kelvin(p[0])
    tests = [type(a) is Kelvin, isinstance(a, float), isinstance(a, numbers.Real), isinstance(a, Angle)]
    return [a * test for test in (*tests, np.isscalar(a), hasattr(a, "name"), type(a + 1) is float)]


@pytest.mark.parametrize("function", programs(globals(), "use_"))
def test_values_and_derivatives(function):
    check(function)
    check_batched(function)


def test_branches_and_text():
    def function(p):
        a, b = Kelvin(p[0]), Angle(p[1])
        steps = [int(b), round(b), math.floor(b), bool(a), a == b, math.isnan(a), math.isclose(a, b)]
        words = [f"{a:.2f}", "%.1f" % b, str(a)[:1], repr(b)[:2]]  # noqa: UP031
        return [max(a, b), sorted([b, a])[0], *(a * x for x in (*steps, *map(len, words)))]

    check(function)


def test_an_instance_is_returned_as_a_number_and_left_as_an_instance():
    kept = types.SimpleNamespace()

    def function(x):
        kept.angle = Angle(x * x, "left")
        kept.angle.double = 2 * x
        return kept.angle

    assert fd.grad(fd.adapt(function))(1.5) == 3
    assert (type(kept.angle), kept.angle, vars(kept.angle)) == (Angle, 0.25, {"name": "left", "double": 3})


@pytest.mark.parametrize("use", [lambda x: array.array("d", [x]), json.dumps, hash, struct.Struct("d").pack])
def test_compiled_code_cannot_read_the_number(use):
    with pytest.raises(FandheError, match="traced"):
        fd.grad(fd.adapt(lambda p: (use(Kelvin(p[0])), p[0])[1]))(POINT)


@pytest.mark.parametrize(("base", "slots"), [(complex, ()), (np.float64, ()), (float, ("unit",))])
def test_other_subclasses_are_refused_by_name(base, slots):
    cls = type("Other", (base,), {"__slots__": slots})
    check(lambda p: p * cls(2.0).real)
    with pytest.raises(UnsupportedError, match="Other cannot hold a traced value"):
        fd.grad(fd.adapt(lambda x: cls(x).real))(1.0)
    fd.adapt.register(cls, lambda x: x)
    check(lambda p: cls(p[0]).real * 2)
