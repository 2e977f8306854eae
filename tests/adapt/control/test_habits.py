"""What installed packages do in their loops and branches: recursion, timing, generators and selections."""

import datetime
import enum
import logging
import math
import os
import time

import numpy as np
import pytest

import fandhe as fd
from fandhe.core.errors import TracerBoolError, UnsupportedError
from tests.adapt.control.comparing import POINTS, as_vector, check_compiled, replayed


def reflected(v):
    if v > 0:
        return v + reflected(-v)
    return np.exp(v)


def reduced(v):
    if v < 0:
        return -reduced(-v)
    if v > 1:
        return 2 * reduced(v / 2) ** 2
    return v * v


def twice(v):
    return v * v if v < 0.6 else twice(v - 1) * twice(v - 1.5) + v


def ping(v):
    return pong(v - 1) * v if v > 0 else v


def pong(v):
    return np.sin(ping(v)) if v > -0.5 else 1.0


def in_a_while(v):
    total = 0.0
    while v > 0:
        total, v = total + in_a_while(v - 1.25) + v, v - 1
    return total


@pytest.mark.parametrize("function", [reflected, reduced, twice, ping, in_a_while])
def test_recursion_under_a_traced_condition(function):
    run, points = replayed(function, 1.0), np.array([-1.7, -0.3, 0.4, 1.3, 1.9])
    slope = fd.make_tape(fd.grad(fd.adapt(function)))(1.0)
    np.testing.assert_allclose(fd.vmap(fd.adapt(function))(points), list(map(function, points)))
    for v in points:
        assert run(v) == pytest.approx(function(v))
        assert slope(np.array(v))[0] == pytest.approx((function(v + 1e-6) - function(v - 1e-6)) / 2e-6)


def timed(x):
    spent, start = 0.0, datetime.datetime.now()
    for i in range(len(x)):
        before = time.perf_counter()
        if x[i] > 0 and not logging.getLogger("quiet").isEnabledFor(0) and os.getpid():
            x[i] *= x[i - 1]
            start = datetime.datetime.now()
        spent += round(1e3 * (time.perf_counter() - before) / (i + 1), 2)
    return x, spent, start


def running_totals(x):
    total = 0.0
    for v in x:
        yield total
        if v > 0:
            if v > 1:
                continue
            total *= 2
        total += v


def rectified(x):
    for v in x:
        if v < 0:
            yield 0.1 * v
            continue
        if v > 1:
            yield 1.0
        else:
            yield v * v


def generators(x):
    return list(running_totals(x)), list(rectified(x))


def stacks(x):
    mask, y = x > 0.5, np.zeros_like(x)
    a, b = x[mask], np.log(x[mask])
    y[mask] = np.amin(np.array([a - 1, b * 2]), axis=0) + np.column_stack([a, b]).prod(1)
    y[mask] += np.array([[a, b], [b, a * b]]).max((0, 1)) + np.repeat(a[:, None], 3, axis=1) @ x[:3]
    tail = x[mask.sum() :]
    return y, np.array([tail, tail**2]).sum(1), np.repeat(a, 2).cumsum().sum()


def repeats(x):
    table = x.reshape(3, 4)
    mask = table > 0.5
    table[mask] *= np.repeat(x[-3:] + 1, mask.sum(axis=1))
    return table


class Regime(enum.IntEnum):
    SLOW, FAST = 2, 5


def labels(x):
    kind = "ei" if x[0] > 0.5 else "Ce3"
    regime = Regime.FAST if x[1] > 0.5 else Regime.SLOW
    tests = kind[0] == "e", kind.upper() >= "D", kind.startswith("C"), regime.name.lower() == "fast"
    return tests, len(kind) * x[2], ord(kind[-1]), regime.value * x[3], regime * x[4], int(regime)


PROGRAMS = [labels, lambda x: timed(x)[0], generators, stacks, repeats]


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_matches_python(program):
    function = as_vector(program)
    expected = list(map(function, POINTS))
    np.testing.assert_allclose(fd.vmap(fd.adapt(function))(POINTS), expected)
    check_compiled(program)


def halved(v):
    try:
        return v if v < 1 else halved(v / 2)
    except Exception:
        return -1.0


def test_a_recursion_raises_only_if_the_values_go_too_deep():
    run = replayed(halved, 1.0)
    assert run(200.0) == halved(200.0)
    with pytest.raises(UnsupportedError, match="halved calls itself more than 8 levels deep"):
        run(1e6)


def test_a_reflection_is_traced_one_level_deep():
    assert str(fd.make_tape(fd.adapt(reflected))(1.0)).count("exp(") == 2
    assert [replayed(reflected, 1.0)(v) for v in (-0.0, np.inf)] == [1, np.inf]


def factorial(n):
    return 1.0 if n < 2 else n * factorial(n - 1)


def test_a_loop_is_unrolled_only_if_that_makes_the_depth_known():
    def series(x):
        return sum(x**i / factorial(i) for i in range(20))

    def total(x):
        found = 0.0
        for v in x:
            found += halved(v)
        return found

    assert replayed(series, 1.0)(1.0) == pytest.approx(math.e)
    assert [loop.rolled for loop in fd.make_tape(fd.adapt(total))(POINTS[0]).loops] == [True]


def test_a_time_is_never_silently_frozen():
    def with_deadline(x):
        start = time.monotonic()
        for i in range(len(x)):
            x[i] *= 2
            if time.monotonic() - start > 1e6:
                break
        return x

    assert [loop.rolled for loop in fd.make_tape(fd.adapt(lambda x: timed(x)[0]))(POINTS[0]).loops] == [True]
    for result in (lambda x: timed(x)[1], lambda x: timed(x)[1] * x, lambda x: timed(x)[2].year):
        with pytest.raises(TypeError, match="comes from a clock"):
            fd.jit(fd.adapt(result))(POINTS[0])
    with pytest.warns(RuntimeWarning, match="uses the time from a clock"):
        np.testing.assert_array_equal(replayed(with_deadline, POINTS[0])(POINTS[0]), 2 * POINTS[0])


def root(v):
    if v < 0:
        return None, "there is none", 0
    if v == 0:
        return 0.0, 0, 0
    return np.sqrt(v), 1


def test_a_tuple_of_the_wrong_length_raises_only_when_it_is_returned():
    def function(v):
        found, count = root(v)
        return found * count

    run = replayed(function, 1.0)
    assert run(4.0) == 2
    with pytest.raises(ValueError, match=r"too many values to unpack \(expected 2\)"):
        run(-1.0)


def test_a_generator_whose_length_is_traced_says_so():
    def positive(x):
        for v in x:
            if v <= 0:
                continue
            yield v

    with pytest.raises(TracerBoolError, match=r"if v <= 0:\n.*whether a generator yields"):
        replayed(lambda x: sum(positive(x)), POINTS[0])
