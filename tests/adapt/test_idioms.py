"""Idioms that hide a derivative, or depend on values: memos, bisection, rounding and `except`."""

import bisect
import contextlib
import dataclasses
import functools
import linecache
import math
import statistics

import numpy as np
import pytest

import fandhe as fd
from fandhe.core.errors import TracerConversionError, UnsupportedError
from tests.adapt.checks import POINT, check, check_batched


def memoized(function):
    results = {}

    def wrapper(*args):
        key = repr(args)
        if key not in results:
            results[key] = function(*args)
        return results[key]

    return wrapper


class Memos:
    def __init__(self):
        self.seen, self.last = {}, None
        self.by_decorator = memoized(np.sin)

    def by_number(self, x):
        if x not in self.seen:
            self.seen[x] = math.sin(x)
        return self.seen[x]

    def by_rounding(self, x):
        key = ("sin", int(x * 1e12))
        value = self.seen.get(key)
        if value is None:
            value = self.seen[key] = math.sin(x)
        return value

    def by_text(self, x):
        try:
            return self.seen[str(x)]
        except KeyError:
            self.seen[str(x)] = result = math.sin(x)
            return result

    def by_bytes(self, x):
        x = np.atleast_1d(x)
        key = hash(x.tobytes())
        if key not in self.seen:
            self.seen[key] = {"sin": np.sin(x), "cos": np.cos(x)}
        return self.seen[key]["sin"][0]

    def is_last(self, x):
        return self.last is not None and x == self.last

    def with_helper(self, x):
        if not self.is_last(x):
            self.last, self.result = x, math.sin(x)
        return self.result

    def coarsely(self, x):
        if round(x) not in self.seen:
            self.seen[round(x)] = math.sin(x)
        return self.seen[round(x)]


MEMOS = ["by_decorator", "by_number", "by_rounding", "by_text", "by_bytes"]


@pytest.mark.parametrize("name", [*MEMOS, "with_helper"])
def test_a_memo_keeps_the_derivative(name):
    sine = getattr(Memos(), name)

    def function(p):
        return [sine(p[0]), sine(p[1]), sine(p[2]) * sine(p[0])]

    check(function, np.array([0.7, 0.7, 1.3]))
    if name in MEMOS:
        check(lambda p: sine(p[0]) + 2 * sine(np.float64(0.7)))
    if name in MEMOS and name != "by_rounding":  # `int` needs a known value.
        check_batched(function)


def test_a_memo_is_filled_with_plain_values_and_used_within_the_call():
    seen, calls = {}, []

    def square(x):
        if float(x) not in seen:
            calls.append(None)
            seen[float(x)] = x * x
        return seen[float(x)]

    assert fd.grad(fd.adapt(lambda x: square(x) + square(x)))(3.0) == 12
    assert (seen, len(calls)) == ({3.0: 9.0}, 1)


def test_a_memo_of_another_argument_is_refused():
    memos = Memos()
    memos.coarsely(1.2)
    with pytest.raises(TracerConversionError, match="another argument"):
        fd.grad(fd.adapt(memos.coarsely))(0.9)


def test_tallies_and_registries_are_not_memos():
    def function(p):
        totals, largest, nodes = {}, {}, {}

        def add(x):
            key = round(x / 3)
            totals[key] = totals.get(key, 0.0) + x
            if key not in largest or x > largest[key]:
                largest[key] = x

        def node(x):
            key = round(x / 3)
            if key not in nodes:
                nodes[key] = len(nodes), x
            return nodes[key]

        list(map(add, p[::-1]))
        return [*totals.values(), *largest.values(), *(part for x in p for part in node(x))]

    check(function)


def by_midpoint(f, low=0.0, high=2.0, steps=40):
    for _ in range(steps):
        middle = 0.5 * (low + high)
        if f(low) * f(middle) <= 0:
            high = middle
        else:
            low = middle
    return middle


def test_bisection_of_constants_is_left_alone():
    check(lambda p: p * by_midpoint(lambda x: x * x - 2))


def test_a_first_guess_by_bisection_only_warns():
    def function(p):
        guess = by_midpoint(lambda x: x * x - p[0], steps=12)
        step, x = 1.0, p[1]
        while x + step > p[1] * (1 + 1e-9):
            step /= 2
        for _ in range(40):
            quotient = p[0] / guess
            guess = (guess + quotient) / 2 if guess > 0 else 1.0
        return [guess, x + step]

    with pytest.warns(RuntimeWarning, match="by_midpoint is a short bisection"):
        check(function)


def test_rounding_away_noise_keeps_the_derivative():
    def function(p):
        return [round(p[0], 12), round(float(p[1]), 7), np.round(p, 9)[2], p.round(2)[0], round(p[1], 6)]

    p = POINT + 1 / 3
    assert fd.jvp(fd.adapt(function), (p,), (p,))[0] == function(p)
    for transform in (lambda f: f, lambda f: lambda p: fd.vmap(f)(p[None])[0]):
        slopes = transform(fd.jacfwd(fd.adapt(lambda p: np.array(function(p)))))(p)
        np.testing.assert_array_equal(slopes, np.eye(5, 3))


def tidy_length(p):
    if p[0] == p[1]:
        return 0.0
    return round(math.hypot(*p), 6)


def in_each_mode(function):
    """Gradients of an adapted function: op by op, batched, on a tape, and of a tape."""
    return [
        fd.grad(function),
        fd.jacfwd(function),
        lambda p: fd.vmap(fd.grad(function))(p[None])[0],
        lambda p: fd.make_tape(fd.grad(function))(p)(p)[0],
        fd.grad(fd.jit(function)),
    ]


@pytest.mark.parametrize(
    "function", [tidy_length, lambda p: 2 * np.round(p, 2).sum(), lambda p: np.floor(p[0] * 1e4) / 1e4]
)
def test_rounding_that_leaves_no_derivative_warns(function):
    for slope in in_each_mode(fd.adapt(function)):
        with pytest.warns(RuntimeWarning, match="rounds to a few decimals") as caught:
            np.testing.assert_array_equal(slope(POINT), 0)
        assert "round(" in (text := linecache.getline(__file__, caught[0].lineno)) or "floor(" in text
    assert fd.vmap(fd.adapt(function))(POINT[None]) == pytest.approx([function(POINT)])


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (lambda p: np.round(p[0]) + np.floor(p[1] * 10) / 10 + np.round(p[2], -1), [0, 0, 0]),
        (lambda p: round(p[0], 1) * p[1], [0, 0.7, 0]),
        (lambda p: p[0] + fd.stop_gradient(round(p[0], 2) - p[0]), [1, 0, 0]),
    ],
)
def test_rounding_that_is_meant_is_silent(function, exact):
    for slope in in_each_mode(fd.adapt(function))[:-1]:
        np.testing.assert_allclose(slope(POINT), exact)


def strictly(x):
    with np.errstate(invalid="raise"):
        return np.log(x)


@pytest.mark.parametrize(
    "attempt",
    [
        math.sqrt,
        strictly,
        lambda x: math.pow(x, 0.5),
        lambda x: math.exp(-1000 * x),
        lambda x: 1 / (float(x) + 1),
        lambda x: x * POINT[(2 - x).astype(int)],
        lambda x: np.linalg.cholesky(x * np.eye(2))[0, 0],
    ],
)
def test_a_fallback_cannot_depend_on_batched_values(attempt):
    def function(x):
        try:
            return attempt(x)
        except (ArithmeticError, IndexError, ValueError):
            return -x

    check(lambda p: [function(p[0]), function(-p[1] / p[1])])
    batched = fd.vmap(fd.adapt(function))
    np.testing.assert_allclose(batched(POINT), list(map(function, POINT)))
    with pytest.raises(UnsupportedError, match="except"):
        batched(np.array([1.0, -1.0]))


def test_nor_can_a_compiled_or_suppressed_one():
    @fd.adapt
    def root(x):
        try:
            return math.sqrt(x)
        except ValueError:
            return 0.0

    @fd.adapt
    def inverse(x):
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.inv([[x]])[0, 0]
        return x

    compiled = fd.jit(root)
    assert compiled(4.0) == 2
    with pytest.raises(UnsupportedError, match="except"):
        compiled(-4.0)
    with pytest.raises(np.linalg.LinAlgError):
        fd.vmap(inverse)(np.arange(2.0))


@dataclasses.dataclass(order=True, frozen=True)
class Point:
    x: float
    name: str = dataclasses.field(default="", compare=False)


@functools.total_ordering
class Growth:
    """Its methods all need a Python float."""

    def __init__(self, rate):
        self.rate = rate

    def __eq__(self, other):
        return math.exp(self.rate) == math.exp(other.rate)

    def __lt__(self, other):
        return math.exp(self.rate) < math.exp(other.rate)

    def __len__(self):
        return int(math.exp(self.rate))

    def __repr__(self):
        return f"{math.exp(self.rate):.1f}"

    def __floor__(self):
        return math.exp(self.rate)

    def __divmod__(self, other):
        return divmod(math.exp(self.rate), other)


class Derived(dict):
    def __missing__(self, key):
        return math.exp(self["rate"])


def inserted(p):
    ordered = [Growth(p[0]), Growth(p[2])]
    bisect.insort(ordered, Growth(p[1]))
    return [each.rate for each in ordered]


def executed(p):
    exec("y = np.array([x, math.sin(x)])", globals(), names := {"x": p[0]})
    return names["y"] * eval("[math.exp(x) for x in p]")[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda p: max(map(Point, p)).x * (Point(p[0], "a") == Point(p[0])) * bool(repr(Point(p[0]))),
        lambda p: max(map(Growth, p)).rate * len(Growth(p[1])) * len(f"{Growth(p[2])}{Growth(p[0])!r}"),
        lambda p: math.floor(Growth(p[0])) + divmod(Growth(p[1]), 2)[1] + Derived(rate=p[2])["size"],
        lambda p: sorted(({1.0, 2.0} | set(p.tolist() * 2)) - {2.0}),
        lambda p: {1.0: 2}.get(p[0], p[1]) * ((p[0], 1) not in {(1.0, 1): 2}),
        lambda p: p * (str([p[0].item()]) == f"[{p[0]}]") * (np.array2string(p) == str(p)),
        lambda p: statistics.harmonic_mean(p.tolist()) + statistics.NormalDist(p[1], p[2]).inv_cdf(p[0]),
        lambda p: math.nextafter(p[0], math.inf),
        inserted,
        executed,
    ],
)
def test_less_common_ways_to_reach_a_number(function):
    check(function)


def test_a_masked_array_is_refused_by_name():
    with pytest.raises(UnsupportedError, match="MaskedArray"):
        fd.grad(fd.adapt(lambda p: np.ma.array(p, mask=[0, 1, 0]).sum()))(POINT)
