"""Each way in which Python can call something. `math` is used throughout, since only adapted code can."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import heapq
import itertools
import math
import numbers
import operator
import statistics
import sys
import typing
import warnings

import numpy as np
import pytest

import fandhe as fd
from tests.adapt.checks import POINT, check, check_batched, programs


class Base:
    def __init__(self, x):
        self.__hidden = math.sin(x)

    @property
    def value(self):
        return math.exp(self.__hidden)

    @value.setter
    def value(self, x):
        self.__hidden = math.log(x)

    def scaled(self, by=2.0, *, shift=0.5):
        return math.cos(self.__hidden) * by + shift

    @classmethod
    def of(cls, x):
        return cls(float(x))

    @staticmethod
    def helper(x):
        return math.atan(x)


class Derived(Base):
    def __init__(self, x):
        super().__init__(math.sqrt(x))

    @property
    def value(self):
        return math.tanh(super().value)

    @functools.cached_property
    def once(self):
        return math.sinh(super().scaled(shift=1))

    def __getattr__(self, name):
        if name != "fallback":
            raise AttributeError(name)
        return math.cosh(self.value)

    def __call__(self, x):
        return math.hypot(x, self.value)


class Vector:
    __slots__ = ("parts",)

    def __init__(self, *parts):
        self.parts = [float(x) for x in parts]

    def __add__(self, other):
        if not isinstance(other, Vector):
            return NotImplemented
        return Vector(*(math.fsum(pair) for pair in zip(self, other, strict=True)))

    def __radd__(self, other):
        return self if other == 0 else NotImplemented

    def __rmul__(self, factor):
        return Vector(*(float(factor) * x for x in self.parts))

    def __imul__(self, factor):
        self.parts[:] = np.array(self.parts) * factor
        return self

    def __neg__(self):
        return -1 * self

    def __abs__(self):
        return math.hypot(*self)

    def __float__(self):
        return abs(self)

    def __lt__(self, other):
        return math.log(abs(self)) < math.log(abs(other))

    def __getitem__(self, i):
        return float(self.parts[i])

    def __setitem__(self, i, x):
        self.parts[i] = float(x)

    def __contains__(self, x):
        return any(math.isclose(x, part) for part in self.parts)

    def __array__(self, dtype=None, copy=None):
        return np.array(self.parts, dtype)

    __array_ufunc__ = None


class Louder(Vector):
    def __radd__(self, other):
        return Vector(math.exp(self[0]), other[1])


class Logged:
    def __set_name__(self, owner, name):
        self.name = f"_{name}"

    def __get__(self, instance, owner):
        return math.exp(getattr(instance, self.name))

    def __set__(self, instance, x):
        setattr(instance, self.name, math.log(x) / 2)


class Counting(type):
    def __call__(cls, x):
        return super().__call__(math.sin(x))


class Described(metaclass=Counting):
    root = Logged()

    def __new__(cls, x):
        self = super().__new__(cls)
        self.first = math.cos(x)
        return self

    def __init__(self, x):
        self.root = x

    def __setattr__(self, name, x):
        super().__setattr__(name, float(x))


@dataclasses.dataclass
class Record:
    x: float
    scale: dataclasses.InitVar[float] = 2.0
    work: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))

    def __post_init__(self, scale):
        self.work[1] = math.exp(self.x) * scale


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: float

    def __post_init__(self):
        object.__setattr__(self, "x", math.sin(self.x))


class Pair(typing.NamedTuple):
    a: float
    b: float

    def angle(self):
        return math.atan2(self.a, self.b)


class Mode(enum.Enum):
    FAST = 1

    def apply(self, x):
        return math.exp(self.value * x)


class Countdown:
    def __init__(self, x):
        self.x, self.left = x, 3

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        return math.pow(self.x, self.left)


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * float(function(*args, **kwargs))

    return wrapper


@doubled
def decorated(x, power=2):
    return math.pow(x, power)


@functools.singledispatch
def dispatched(x):
    raise TypeError


@dispatched.register
def _(x: float):
    return math.sin(x)


@dispatched.register
def _(x: np.ndarray):
    return math.cos(x[0])


@contextlib.contextmanager
def managed(x, out):
    yield math.exp(x)
    out.append(math.sin(x))


def factorial(x, n):
    return math.sin(x) if n == 0 else n * factorial(x, n - 1)


TWO_ON_A_LINE = [lambda x: math.sin(x), lambda x: math.cos(x), lambda x: lambda y: math.exp(x * y)]


def batched_methods(p):
    base, derived = Base.of(p[0]), Derived(p[1])
    base.value += p[2]
    return base.value, base.helper(p[1]), Base.scaled(base), derived.once, derived.fallback, derived(p[2])


def batched_operators(p):
    v = Vector(p[0], p[1])
    alias = v
    v *= p[2]
    v[0] += p[1]
    total = sum([v, -alias, p[0] * v]) + Louder(p[0], 1)
    return abs(total), float(v), *np.asarray(total), math.exp(v)


def batched_descriptors(p):
    described = Described(p[0])
    return described.root, described.first


def batched_records(p):
    record = Record(p[0], p[1])
    return *record.work, Frozen(p[1]).x, dataclasses.replace(Frozen(p[0]), x=p[2]).x, Pair(*p[:2]).angle()


def batched_decorators(p):
    @doubled
    def inner(x):
        return math.sin(x)

    return decorated(p[0], power=p[1]), inner(p[2]), dispatched(p[0]), dispatched(p), Mode.FAST.apply(p[1])


def batched_partials(p):
    first, second, third = TWO_ON_A_LINE
    return functools.partial(math.atan2, p[0])(p[1]), first(p[0]), second(p[0]), third(p[1])(p[2])


def batched_closures(p):
    total = 0.0

    def add(x, weight=math.exp(p[0])):  # noqa: B008
        nonlocal total
        total += weight * math.sin(x)

    add(p[1])
    add(p[2])
    return total, factorial(p[0], 3)


def batched_generators(p):
    def inner():
        sent = yield math.sin(p[0])
        return math.cos(sent)

    def outer():
        yield (yield from inner())

    generator = outer()
    return next(generator), generator.send(p[1]), *Countdown(p[2]), next(Countdown(p[0]))


def batched_comprehensions(p):
    table = {i: math.exp(x) for i, x in enumerate(p)}
    return [y for x in table.values() if (y := math.log1p(x)) is not None] + [sum(math.sin(x) for x in p)]


def batched_higher_order(p):
    return (
        *map(math.sin, p),
        *map(float, p),
        functools.reduce(math.hypot, p),
        *itertools.accumulate(p, math.atan2),
        *itertools.starmap(math.pow, itertools.pairwise(p)),
        operator.attrgetter("value")(Base(p[0])),
        operator.methodcaller("scaled", shift=p[1])(Base(p[0])),
        operator.itemgetter(1)(Vector(*p)),
        max(p),
        min(p[0], 1.0, p[1]),
    )


def batched_context_managers(p):
    out = []
    with managed(p[0], out) as x, np.errstate(all="ignore"):
        out.append(x)
    return out


def batched_local_classes(p):
    class Local(Base):
        factor = math.exp(p[1])

        def scaled(self):
            self.__own = super().scaled()
            return self._Local__own * self.factor

    return Local(p[0]).scaled()


def batched_containers(p):
    queue, table = collections.deque([p[0]]), collections.defaultdict(float)
    queue.append(math.sin(p[1]))
    for x in queue:
        table["sum"] += math.exp(x)
    return table["sum"], copy.deepcopy(Base(p[2])).value, copy.copy(Vector(*p))[2]


def branching_orders(p):
    vectors = [Vector(x, 1) for x in p]
    ranked = list(p)
    ranked.sort(key=math.cos)
    return (
        *sorted(p, key=math.sin),
        *ranked,
        max(p, key=math.sin),
        abs(max(vectors)),
        abs(sorted(vectors, reverse=True)[1]),
        *filter(lambda x: math.cos(x) > 0, p),
        *heapq.nsmallest(2, p, key=math.cos),
        statistics.fmean(p),
        statistics.median(p),
        statistics.mean(p),
        statistics.stdev(p),
        statistics.pvariance(p, mu=p[0]),
    )


def branching_comparisons(p):
    v = Vector(*p)
    return [p[0] * (0 < p[0] < p[1] <= 2), p[1] * (p[1] in v), p[2] * (5.0 not in p), p[0] and p[1], not p[0]]


def branching_exceptions(p):
    results = []
    for attempt in (lambda: math.log(-p[0]), lambda: 1 / (float(p[0]) * 0), lambda: math.exp(1e3 * p[1])):
        try:
            results.append(attempt())
        except (ValueError, ZeroDivisionError, OverflowError) as error:
            results.append(p[0] * len(type(error).__name__))
    return *results, ((-float(p[0])) ** 0.5).imag


def branching_match(p):
    def weigh(x):
        match x:
            case [float(a), float() as b]:
                return a * b
            case np.ndarray(ndim=1):
                return x.sum()
            case Pair(a=numbers.Real() as a):
                return a
        return 0.0

    return weigh([p[0], float(p[1])]), weigh(p), weigh(Pair(p[2], "b")), weigh(p[0])


@pytest.mark.parametrize("function", programs(globals(), ("batched_", "branching_")))
def test_values_and_derivatives(function):
    check(function)


@pytest.mark.parametrize("function", programs(globals(), "batched_"))
def test_under_vmap(function):
    check_batched(function)


def test_type_tests_answer_as_for_plain_values():
    def answers(p):
        kinds = [float, int, complex, np.ndarray, np.floating, np.generic, numbers.Real, float | list]
        kinds += [collections.abc.Iterable, collections.abc.Sized, collections.abc.Hashable]
        for x in (p, p[0], float(p[0]), np.asarray(p[0]), p.astype("f4")[0], p[0] > 0, p * 1j, complex(p[0])):
            seen.append([isinstance(x, kind) for kind in kinds] + [type(x), x.__class__, np.isscalar(x)])
            seen.append([hasattr(x, name) for name in ("__len__", "__iter__", "shape", "dtype", "at")])
            seen.append([np.iterable(x), np.ndim(x), getattr(x, "size", None), np.iscomplexobj(x)])
        return p[0]

    seen = []
    answers(POINT)
    want, seen = seen, []
    fd.grad(fd.adapt(answers))(POINT)
    assert seen == want


def test_side_effects_happen_once_and_in_order():
    def note(x):
        log.append(len(log) if not isinstance(x, (int, str)) else x)
        return x

    def function(p):
        y, box = np.zeros(3), Base(1.0)
        note(y)[note(0)] = note(p[0])
        note(y)[note(1) : note(3)] += note(p[1])
        note(box).value *= note(p[2])
        note(y)[note(2)], note(box).other = note(p[0]), note("other")
        if note(1) < note(0) < note(2) or note("or"):
            note(np.vectorize(note)(p))
        return y.sum() + box.value

    log = []
    function(POINT)
    want, log = log, []
    fd.grad(fd.adapt(function))(POINT)
    assert log == want


def test_frames_are_the_user_s_own():
    def warns(x):
        warnings.warn("careful", stacklevel=2)
        return eval("x * 2"), sorted(locals()), sys._getframe(1).f_code.co_name

    def function(x):
        twice, names, caller = warns(x)
        assert (names, caller) == (["x"], "function")
        return math.sin(twice)

    with pytest.warns(UserWarning) as caught:
        assert fd.grad(fd.adapt(function))(0.0) == 2
    assert (caught[0].filename, caught[0].lineno) == (__file__, function.__code__.co_firstlineno + 1)


def test_python_s_own_errors_are_unchanged():
    attempts = [
        lambda x: Vector(x) + 1,
        lambda x: Vector(x) > 1 + Base(x),
        lambda x: Base(x).missing,
        lambda x: float(x).shape,
        lambda x: Base(),
        lambda x: max([]),
        lambda x: math.sqrt(-x),
    ]
    for attempt in attempts:
        with pytest.raises(Exception) as plain:
            attempt(1.0)
        with pytest.raises(plain.type) as adapted:
            fd.grad(fd.adapt(attempt))(1.0)
        assert str(adapted.value) == str(plain.value)


def test_strings_show_plain_values():
    def function(x):
        assert ["%.2f" % x, f"{x}", str(x), "{:g}".format(x)] == ["1.50", "1.5", "1.5", "1.5"]  # noqa: UP031, UP032
        return x

    assert fd.grad(fd.adapt(function))(1.5) == 1
