"""Searches that close in on a root lose its derivative, however they are written. Other loops keep theirs."""

import math
import types
import warnings

import numpy as np
import pytest

import fandhe as fd
from fandhe.core.errors import TracerConversionError
from tests.adapt.checks import programs

GOLDEN = (math.sqrt(5) - 1) / 2


def by_branches(a, steps=40, high=10.0):
    low = 0.0
    for _ in range(steps):
        middle = 0.5 * (low + high)
        if (low**3 - a) * (middle**3 - a) <= 0:
            high = middle
        else:
            low = middle
    return middle


def by_signs(a):
    low, high = 0, a
    while high - low > 1e-9:
        middle = low + (high - low) / 2
        low, high = (middle, high) if np.sign(middle**3 - a) == np.sign(low**3 - a) else (low, middle)
    return low


def with_update(update):
    def solve(a):
        low, high = np.zeros(1), np.full(1, 10.0)
        for _ in range(30):
            x = (low + high) / 2
            update(high, x, x**3 > a)
            update(low, x, np.less_equal(x**3, a))
        return x[0]

    return solve


def assign(end, x, mask):
    end[mask] = x[mask]


def replacing(choose):
    def update(end, x, mask):
        end[:] = choose(end, x, mask)

    return update


by_masks = with_update(assign)
by_copyto = with_update(lambda end, x, mask: np.copyto(end, x, where=mask))
by_putmask = with_update(lambda end, x, mask: np.putmask(end, mask, x))
by_place = with_update(lambda end, x, mask: np.place(end, mask, x))
by_out = with_update(lambda end, x, mask: np.positive(x, out=end, where=mask))
by_where = with_update(replacing(lambda end, x, mask: np.where(mask, x, end)))
by_select = with_update(replacing(lambda end, x, mask: np.select([mask], [x], end)))
by_choose = with_update(replacing(lambda end, x, mask: np.choose(mask.astype(int), [end, x])))
by_blend = with_update(replacing(lambda end, x, mask: mask * x + (1 - mask) * end))


def by_list(a):
    ends = [0.0, 10.0]
    for _ in range(30):
        x = sum(ends) / 2
        if x**3 > a:
            ends[1] = x
        else:
            ends[0] = x
    return x


def by_array(a):
    ends = np.array([0.0, 10.0])
    for _ in range(30):
        ends[np.int64(ends.mean() ** 3 > a)] = ends.mean()
    return ends[0]


def by_dict(a):
    ends = {"low": 0.0, "high": 10.0}
    while ends["high"] - ends["low"] > 1e-6:
        x = (ends["low"] + ends["high"]) / 2
        if x**3 > a:
            ends["high"] = x
        else:
            ends["low"] = x
    return ends["low"]


def narrow(ends, a):
    x = (ends.low + ends.high) / 2
    if x**3 > a:
        ends.high = x
    else:
        ends.low = x


def by_attributes(a):
    ends = types.SimpleNamespace(low=0.0, high=10.0)
    for _ in range(30):
        narrow(ends, a)
    return ends.low


def by_steps(a):
    x = step = 2.0
    while step > 1e-9:
        step /= 2
        x += step if x**3 < a else -step
    return x


def by_copysign(a):
    x = 2.0
    for k in range(30):
        x -= math.copysign(0.5**k, x**3 - a)
    return x


def by_bits(a):
    x, bit = 0.0, 4.0
    for _ in range(30):
        if (x + bit) ** 3 < a:
            x += bit
        bit *= 0.5
    return x


def by_geometric_means(a):
    low, high = 1e-3, 1e3
    for _ in range(50):
        x = math.sqrt(low * high)
        low, high = (low, x) if x**3 > a else (x, high)
    return x


def by_golden_section(a):
    low, high = 0.0, 10.0
    c, d = high - GOLDEN * 10, GOLDEN * 10
    at_c, at_d = (c**3 - a) ** 2, (d**3 - a) ** 2
    while high - low > 1e-7:
        if at_c < at_d:
            high, d, at_d = d, c, at_c
            c = high - GOLDEN * (high - low)
            at_c = (c**3 - a) ** 2
        else:
            low, c, at_c = c, d, at_d
            d = low + GOLDEN * (high - low)
            at_d = (d**3 - a) ** 2
    return (low + high) / 2


def by_thirds(a):
    low, high = 0.0, 10.0
    for _ in range(50):
        third = (high - low) / 3
        if abs((low + third) ** 3 - a) < abs((high - third) ** 3 - a):
            high -= third
        else:
            low += third
    return low


def by_unrolled_steps(a):
    low, high, history = 0.0, 10.0, []
    for _ in range(20):
        x = (low + high) / 2
        history.append(x)
        low, high = (low, x) if x**3 > a else (x, high)
    return history[-1]


SEARCHES = {name: x for name, x in globals().items() if name.startswith("by_")}


def staged(function):
    """Runs the tape that `jit` would compile."""
    return lambda a: fd.make_tape(function)(a)(np.asarray(a))


def batched(function):
    return lambda *args: fd.vmap(function)(*(np.array([x]) for x in args))[0]


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_is_refused(name):
    adapted = fd.adapt(SEARCHES[name])
    for slope in fd.grad(adapted), fd.jacfwd(adapted), staged(fd.jacfwd(adapted)):
        with pytest.raises(TracerConversionError, match="finds a root by bisection"):
            slope(7.0)


@pytest.mark.parametrize("solve", [by_copyto, by_thirds, by_unrolled_steps])
def test_only_the_derivative_is_refused(solve):
    assert batched(fd.adapt(solve))(7.0) == pytest.approx(7 ** (1 / 3), 1e-4)
    assert fd.grad(fd.adapt(lambda a: a * solve(fd.stop_gradient(a))))(7.0) == pytest.approx(
        7 ** (1 / 3), 1e-4
    )
    with pytest.raises(TracerConversionError, match="bisection"):
        batched(fd.grad(fd.adapt(solve)))(7.0)


def test_a_program_with_no_derivative_tracks_nothing():
    assert "abs" not in str(fd.jit(fd.adapt(by_branches)).lower(7.0).program)


@pytest.mark.parametrize("transform", [lambda f: f, fd.jit])
def test_the_depth_decides_between_silence_a_warning_and_an_error(transform):
    slope = transform(fd.grad(fd.adapt(by_branches)))
    assert slope(7.0, 5, 10.0) == 0
    with pytest.warns(RuntimeWarning, match="by_branches is a short bisection") as caught:
        slope(7.0, 11, 10.0)
    assert (caught[0].filename, caught[0].lineno) == (__file__, by_branches.__code__.co_firstlineno + 2)
    # The last two roots are at a half and a third of the bracket, so that the steps follow a pattern.
    for a, high in (7.0, 10.0), (8.0, 4.0), (8.0, 6.0):
        with pytest.raises(TracerConversionError, match="bisection"):
            slope(a, 20, high)


def safeguarded(a, patience):
    """Newton's method, after some steps of bisection."""
    low, high, x = 0.0, 10.0, 5.0
    for k in range(30):
        if x**3 > a:
            high = x
        else:
            low = x
        new = x - (x**3 - a) / (3 * x**2)
        if abs(new - x) < 1e-13:
            return new
        x = 0.5 * (low + high) if k < patience or not low <= new <= high else new
    return x


@pytest.mark.parametrize("transform", [lambda f: f, fd.jit, batched])
def test_a_fallback_is_refused_only_if_the_loop_ends_in_it(transform):
    slope = transform(fd.grad(fd.adapt(safeguarded)))
    for patience in 0, 10, 18:
        assert slope(7.0, patience) == pytest.approx(7 ** (-2 / 3) / 3)
    with pytest.raises(TracerConversionError, match="bisection"):
        slope(7.0, 30)


TABLE = np.linspace(0, 4, 2**16 + 1)


def honest_table_search(a):
    low, high = 0, len(TABLE) - 1
    while high - low > 1:
        middle = (low + high) // 2
        x = TABLE[middle]
        low, high = (low, middle) if x > a else (middle, high)
    return TABLE[low] ** 2 + (a - TABLE[low]) * (TABLE[low] + TABLE[high]), 2 * a


def honest_line_search(a):
    step = 1.0
    for _ in range(40):
        if (a + step) ** 2 < a**2 + 1e-7:
            break
        step /= 2
    return (a + step) ** 2, 2 * a


def honest_step_control(a):
    t, y, h = 0.0, a, 64.0
    while t < 1:
        h = min(h, 1 - t)
        if h * h * y > 1e-3:
            h /= 2
        else:
            t, y, h = t + h, y * np.exp(-h), 2 * h
    return y, math.exp(-1)


def honest_relaxation(a):
    u, change = np.zeros(4), 1.0
    u[0] = a
    while change > 1e-9:
        new = (u[:-2] + u[2:]) / 2
        change = np.abs(new - u[1:-1]).max() if a > 0 else 0.0
        u[1:-1] = new
    return u[1], 2 / 3


def honest_alternation(a):
    x = 0.0
    for _ in range(40):
        x = a - x / 2 if x < 9 else 0.0
    return x, 2 / 3


def honest_last_step_of_newton(a):
    low, high = 0.0, 10.0
    for _ in range(40):
        x = (low + high) / 2
        low, high = (low, x) if x**3 > fd.stop_gradient(a) else (x, high)
    return x - (x**3 - a) / (3 * x**2), a ** (-2 / 3) / 3


def honest_means(a):
    x = 1e6
    for _ in range(40):
        quotient = a / x
        x = (x + quotient) / 2 if x > 0 else 1.0
    return x, 0.5 / np.sqrt(a)


@pytest.mark.parametrize("function", programs(globals(), "honest_"))
def test_other_loops_that_halve_keep_their_derivatives(function):
    slope = fd.grad(fd.adapt(function), has_aux=True)
    with warnings.catch_warnings(action="error"):
        for found, exact in slope(1.3), staged(slope)(1.3):
            assert found == pytest.approx(exact, 1e-4)


def strictly_inside(a):
    """A step that has converged lands on an end of the bracket, so midpoints lead back there."""
    low, high, x = 0.0, 4.0, 1.0
    for _ in range(100):
        residual = x * x * x + x - a
        low, high = (low, x) if residual > 0 else (x, high)
        new = x - residual / (3 * x * x + 1)
        if not low < new < high:
            new = 0.5 * (low + high)
        x, step = new, abs(new - x)
        if step < 1e-13:
            break
    return x


def test_midpoints_that_return_to_a_root_keep_its_slope():
    slope = fd.grad(fd.adapt(strictly_inside))
    for transformed, count in ((slope, 20), (fd.jit(slope), 400)):
        for a in np.linspace(0.5, 20, count):
            assert transformed(a) == pytest.approx(1 / (3 * strictly_inside(a) ** 2 + 1), rel=1e-6)


def test_dynamic_programming_on_a_grid_is_not_watched():
    def by_elements(x):
        prices, worth = x.copy(), x * x
        for _ in range(20):
            for j in range(len(x) - 1):
                prices[j] *= 1.01
                worth[j] = max(0.5 * worth[j + 1] + 0.5 * worth[j], 1.5 - prices[j])
        return worth.sum()

    def by_slices(x):
        prices, worth = x.copy(), x * x
        for _ in range(20):
            prices *= 1.01
            worth[:-1] = np.maximum(0.5 * worth[1:] + 0.5 * worth[:-1], 1.5 - prices[1:])
        return worth.sum()

    for function in by_elements, by_slices:
        assert "log2" not in str(fd.make_tape(fd.grad(fd.adapt(function)))(np.ones(30)))
    assert "log2" in str(fd.make_tape(fd.grad(fd.adapt(by_branches)))(np.array(2.0)))


def test_blended_ends_are_watched_beside_a_fallback_that_is_not_linear():
    def solve(a):
        x, low, high = 1.0, 0.0, 10.0
        for _ in range(40):
            while x > 20 * a:
                x = a * np.sqrt(x)
            is_low = x**3 <= a
            low, high = low + (x - low) * is_low, high + (x - high) * (not is_low)
            x = (low + high) / 2
        return x

    for transform in (lambda f: f), fd.jit:
        with pytest.raises(TracerConversionError, match="bisection"):
            transform(fd.grad(fd.adapt(solve)))(7.0)
