"""Side effects, errors and messages of staged code."""

import logging
import math
import random
import traceback
import warnings

import numpy as np
import pytest

import fandhe as fd
from fandhe.core.errors import AliasingError, TracerBoolError, TracerConversionError, UnsupportedError
from tests.adapt.control.comparing import replayed

X = np.linspace(0.5, 2, 200)
CALLS = 0


def tape_of(function, *args):
    return fd.make_tape(fd.adapt(function))(*args)


def count_globally(_):
    global CALLS
    CALLS += 1


class Log:
    def __init__(self):
        self.items, self.keys, self.members, self.text = [], {}, set(), ""
        self.rng, self.random, self.iterator = np.random.default_rng(0), random.Random(0), iter(range(999))
        self.array, self.count = np.zeros(3), 0

    def state(self):
        drawn = self.rng.random(), self.random.random(), next(self.iterator)
        return self.items, self.keys, self.members, self.text, drawn, self.array.tolist(), self.count


def add_key(log):
    log.keys[len(log.keys)] = 1


def add_text(log):
    log.text += "."


def add_to_list(log):
    log.items += [1]


def count(log):
    log.count += 1


EFFECTS = [
    *(add_key, add_text, add_to_list, count, lambda log: log.items.append(0), lambda log: next(log.iterator)),
    *(
        lambda log: log.members.add(len(log.members)),
        lambda log: log.rng.normal(),
        lambda log: log.random.gauss(),
    ),
    *(lambda log: list(map(log.items.append, "a")), lambda log: np.add(log.array, 1, log.array)),
    *(lambda log: np.add.at(log.array, 0, 1), lambda log: (log.array + 1).clip(0, 99, log.array)),
    lambda log: np.vectorize(lambda v: log.items.append(v) or v)(np.ones(1)),
    lambda log: log.keys.setdefault(len(log.keys)),
]


@pytest.mark.parametrize("effect", EFFECTS)
def test_a_side_effect_happens_once_for_each_step(effect):
    def run(x, log):
        for i in range(3):
            for j in range(9):
                x[j] = x[j] * 0.5 + x[i]
                effect(log)
        return x

    staged, plain = Log(), Log()
    np.testing.assert_allclose(replayed(lambda x: run(x, staged), X)(X), run(X.copy(), plain))
    assert staged.state() == plain.state()


def test_prints_and_globals_come_in_order(capsys):
    def function(x):
        for i in range(10):
            x[i] *= 2
            print(CALLS - before, i, end=";")
            count_globally(i)
        return x

    before = CALLS
    tape = tape_of(function, X)
    assert "it assigns to the global variable" in tape.loops[0].reason
    tape(X)
    assert capsys.readouterr().out == "".join(f"{i} {i};" for i in range(10))


def squares(x):
    out = []
    for v in x:
        out.append(v * v)
    return np.array(out)


def test_costly_unrolling_warns_with_the_line_and_the_reason():
    line = squares.__code__.co_firstlineno + 2
    with pytest.warns(
        RuntimeWarning, match=rf"line {line} of squares is unrolled.*\.append.*line {line + 1}"
    ) as seen:
        tape_of(squares, X)
    assert [(each.filename, each.lineno) for each in seen] == [(__file__, line)]
    tape_of(squares, X[:20])
    fd.vmap(fd.adapt(squares))(X[None])
    fd.grad(fd.adapt(lambda x: squares(x).sum()))(X)


def test_lower_shows_what_became_of_each_loop():
    def function(x):
        for i in range(100):
            for j in range(2):
                x[i] += x[j]
        return squares(x[:10])

    lowered = fd.jit(fd.grad(fd.adapt(lambda x: function(x).sum()))).lower(X)
    assert [(note.line.function, note.rolled) for note in lowered.loops] == [
        *[("squares", False), ("function", True), ("function", False)]
    ]
    assert "of function: unrolled, since it is short" in str(lowered)


def append_while(x):
    out = []
    while x[0] < 9:
        out.append(x[0])
        x = x * 2


def append_for(x):
    out = []
    for i in range(int(x[0])):
        out.append(i)


def append_if(x):
    out = []
    for v in x:
        if v > 1:
            out.append(v)


def two_shapes(x):
    y = x[:2] if x[0] > 0 else x[:3]
    return y


def write_to_a_chosen_view(x):
    row = x[:2] if x[0] > 0 else x[2:4]
    row[0] = 1


def read_a_chosen_view_after_a_write(x):
    row = x[:2] if x[0] > 0 else x[2:4]
    x[0] = 1
    return row


def change_a_chosen_list(x):
    a, b = [1.0], [2.0]
    chosen = a if x[0] > 0 else b
    a[0] = 3.0
    return chosen[0]


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (append_while, TracerBoolError, r"while x\[0\] < 9:\n.*\.append on a list.*\n.*\n +out.append"),
        (append_for, TracerConversionError, r"for i in range\(int.*\n.*\.append on a list"),
        (append_if, TracerBoolError, r"if v > 1:\n.*\.append on a list"),
        (two_shapes, TracerBoolError, r"`y` is float64\[2\] on one path and float64\[3\] on the other"),
        (write_to_a_chosen_view, AliasingError, "may be a view of another"),
        (read_a_chosen_view_after_a_write, AliasingError, "written to since"),
        (change_a_chosen_list, AliasingError, "may be the same object"),
    ],
)
def test_what_can_be_neither_rolled_nor_unrolled_raises(function, kind, message):
    with pytest.raises(kind, match=message):
        tape_of(function, X)


class RangeError(Exception):
    def __init__(self, name, value):
        super().__init__(f"{name} is {value:.2f}")
        self.name = name


def checked(v, i):
    if v > 5:
        message = "step %d" % i  # noqa: UP031
        raise RangeError(message, v)
    assert v > -5, "too small"
    return v


def guarded(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] == 0:
            total += 1 // (len(x) - 10)
        elif x[i] != 7:
            total += math.sqrt(abs(checked(x[i], i)))
    return total


@pytest.mark.parametrize(
    "transform", [fd.jit, lambda f: fd.jit(fd.grad(f)), lambda f: lambda x: fd.vmap(f)(x[None])]
)
def test_errors_are_raised_when_their_branch_is_taken(transform):
    staged, x = transform(fd.adapt(guarded)), np.ones(10)
    x[2] = 7
    assert np.isfinite(staged(x)).all()
    for value, kind, message in (
        (6, RangeError, "step 4 is 6.00"),
        (-6, AssertionError, "too small"),
        (0, ZeroDivisionError, ""),
    ):
        x[4] = value
        with pytest.raises(kind) as caught:
            staged(x)
        assert str(caught.value).startswith(message)
        assert getattr(caught.value, "name", "step 4") == "step 4"


def test_a_branch_that_no_example_takes_raises_nothing_and_leaks_no_nan():
    def function(x, i):
        if i >= len(X):
            return x
        if x <= 0:
            assert x > -9
            return X[i] * x
        return math.log(x) + np.sqrt(x)

    xs, indices = np.array([4.0, 0.0, -1.0, -99.0]), np.array([0, 0, -1, 999])
    np.testing.assert_allclose(fd.vmap(fd.grad(fd.adapt(function)))(xs, indices), [0.5, 0.5, 2, 1])


def test_an_except_clause_does_not_catch_the_error_of_one_example():
    def function(v):
        try:
            return checked(v, 0)
        except RangeError:
            return 0.0

    with pytest.raises(UnsupportedError, match="cannot choose by values"):
        fd.vmap(fd.adapt(function))(np.array([1.0, 9.0]))


def last_index(n):
    for i in range(n):
        last = i
    return last


def first_above(n):
    for i in range(n):
        if X[i] > 0.5:
            return i


def power_of_three(n):
    total = 1
    for _ in range(n):
        total *= 3
    return total


@pytest.mark.parametrize(
    ("function", "bad", "kind"),
    [
        (last_index, 0, UnboundLocalError),
        (first_above, 1, UnsupportedError),
        (power_of_three, 50, OverflowError),
        (lambda n: 7 // (n - 1), 1, ZeroDivisionError),
        (lambda n: max(X[i] for i in range(n)), 0, ValueError),
    ],
)
def test_a_value_that_python_would_not_have_is_an_error_at_run_time(function, bad, kind):
    staged = replayed(function, 0)
    assert staged(30) == function(30)
    with pytest.raises(kind):
        staged(bad)


def test_warnings_and_logs_come_when_their_branch_is_taken(caplog):
    def function(x):
        if x > 1:
            warnings.warn(f"{x:.1f} is large", UserWarning, stacklevel=1)
            logging.getLogger().error("got %.2f", x)
        return 2 * x

    staged = replayed(function, 0.0)
    assert staged(0.5) == 1
    with pytest.warns(UserWarning, match="3.0 is large"):
        assert staged(3.0) == 6
    assert caplog.messages == ["got 3.00"]


def test_a_python_scalar_takes_the_dtype_that_it_meets():
    def function(x):
        total, scale = 0, 0.1
        for v in x:
            total += v
            scale *= v
        return total + scale

    x = X[:20].astype(np.float32)
    result = replayed(function, x)(x)
    assert (result.dtype, result) == (np.float32, function(x))


def test_tracing_a_nest_costs_no_more_than_the_square_of_its_depth(monkeypatch):
    def nest(x, depth):
        total, work = 0, np.zeros(2)
        for i in range(10):
            work[0] += leaf(x[i]) if not depth else nest(x, depth - 1)
            total += work[0]
        return total

    def leaf(v):
        return fd.stop_gradient(v)

    calls = []
    monkeypatch.setattr(fd, "stop_gradient", lambda v: v)
    monkeypatch.setitem(fd.adapt.calls.TABLE, id(fd.stop_gradient), lambda v: calls.append(v) or v)
    tape_of(lambda x: nest(x, 7), X)
    assert 0 < len(calls) <= 20


def test_the_tape_does_not_grow_with_the_number_of_steps():
    def function(x):
        t = 0.0
        while t < len(x):
            t += 0.5
            x[0] = sum(x[i] * t for i in range(len(x)))
        return np.array([v * t for v in x])

    assert len(str(tape_of(function, X[:20])).splitlines()) == len(str(tape_of(function, X)).splitlines())


def cube_root(a):
    low, high = 0.0, 10.0
    while high - low > 1e-12:
        middle = (low + high) / 2
        if middle**3 > a:
            high = middle
        else:
            low = middle
    return (low + high) / 2


def test_bisection_gives_its_root_and_refuses_its_derivative():
    staged = fd.adapt(cube_root)
    np.testing.assert_allclose(fd.vmap(staged)(np.array([8.0, 27.0])), [2, 3])
    for transform in (fd.jit(fd.grad(staged)), fd.grad(fd.jit(staged)), fd.vmap(fd.jacfwd(staged))):
        with pytest.raises(TracerConversionError, match="bisection"):
            transform(np.array([8.0]))
    assert fd.grad(lambda a: a * replayed(cube_root, 1.0)(8.0))(1.0) == pytest.approx(2)


def test_a_closure_that_adapted_code_made_is_staged_when_it_is_batched():
    def function(p):
        def ramp(v):
            if v > 1:
                return p * v
            return 0.0

        return fd.vmap(ramp)(X).sum()

    assert fd.grad(fd.adapt(function))(2.0) == pytest.approx(X[X > 1].sum())


def test_a_traceback_has_one_entry_for_each_call():
    def function(x):
        for i in range(2):
            if i:
                return x.missing

    with pytest.raises(AttributeError) as caught:
        tape_of(function, X)
    entries = [each for each in traceback.extract_tb(caught.tb) if each.name == "function"]
    assert [each.line for each in entries] == ["return x.missing"]
