"""Calls whose result, error or text must be that of the plain call, whatever is beside the traced value."""

import collections
import contextlib
import csv
import dataclasses
import io
import itertools
import logging
import math
import operator
import struct
import types
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import fandhe as fd
from fandhe.core.errors import TracerConversionError, UnsupportedError
from tests.adapt.checks import POINT, check, check_batched

MATRIX = np.array([[2.0, 0.3, 0.1], [0.4, 3, 0.2], [0.1, 0.5, 4]])
MASK = np.array([True, False, True])
OPERANDS = {
    "float": lambda p: float(p[0]),
    "float64": lambda p: p[1],
    "complex128": lambda p: p[0] + 1j,
    "vector": lambda p: p * 1,
    "list": lambda p: [p[0], 2.0, 3.0],
    "tuple": lambda p: (p[0], 2.0, 3.0),
    "deque": lambda p: collections.deque([p[0], 2.0, 3.0]),
    "int64": lambda p: np.int64(2),
    "plain vector": lambda p: np.arange(1.0, 4),
    "plain list": lambda p: [1.0, 2.0, 3.0],
    "str": lambda p: "a",
    "None": lambda p: None,
    "Fraction": lambda p: Fraction(1, 2),
}


@pytest.mark.parametrize("name", ["add", "mul", "truediv", "eq", "ne", "lt", "iadd", "imul"])
def test_operators_between_types(name):
    def result(p, left, right):
        found = getattr(operator, name)(OPERANDS[left](p), OPERANDS[right](p))
        return np.zeros(len(found)) if isinstance(found, str) else np.array(found, complex)

    def compare(p):
        for pair in itertools.product(OPERANDS, repeat=2):
            try:
                want = result(POINT, *pair)
            except (TypeError, ValueError):
                continue
            got = fd.stop_gradient(fd.adapt(result)(p, *pair))
            np.testing.assert_allclose(np.array(got), want, strict=True, err_msg=str(pair))
        return p

    fd.jvp(compare, (POINT,), (POINT,))


def test_a_list_asks_the_other_operand_before_it_grows():
    class Shift:
        def __radd__(self, items):
            return [x + 1 for x in items]

    def function(p):
        total, shifted = 3 * [0.0], [p[0], p[1], 2]
        total += p * p
        shifted += Shift()
        return [total, shifted, [p[2]] * (MASK.sum() + 1)]

    check(function)
    check_batched(function)


def into(write, size=3):
    def function(p):
        write(p, out := np.zeros(size))
        return out

    return function


def resized(p):
    grown, filled, reshaped = np.zeros(2), np.zeros(3), np.zeros(3)
    grown.resize(3)
    grown[:] = filled[:] = reshaped[:] = p
    filled.resize(5)
    filled[4] = p[0] ** 2
    reshaped.resize(3, 1)
    return np.concatenate([grown, filled, reshaped[:, 0]])


def pairs(p):
    return np.array([p[0] + 1j * p[1], p[0] - 1j * p[2], 0.1j * p[1], p[0] + 3j * p[2]])


@pytest.mark.parametrize(
    "function",
    [
        lambda p: np.ones(3, like=p) * np.eye(3, like=p) @ np.full(3, p[0], like=p) * np.arange(3, like=p),
        lambda p: np.fromiter(p, float, like=p) + np.fromfunction(lambda i: i * p[0], (3,), like=p),
        into(lambda p, out: MATRIX.dot(p, out)),
        into(lambda p, out: p.cumsum(0, None, out)),
        into(lambda p, out: np.clip(p, 1, 2, out=out, where=MASK)),
        resized,
        lambda p: as_strided((p * p)[1:], (2, 2), (-8, 8)),
        lambda p: as_strided(np.outer(p, p**2)[1:, ::2], (2, 3), (-16, 8)),
        lambda p: [pairs(p) < p[0], pairs(p) >= pairs(p)[1], (pairs(p) <= 1) & (pairs(p) > 0.1j)] * p[:1],
        lambda p: np.imag([np.maximum(pairs(p), p[0]), np.minimum(0.5, pairs(p)), np.clip(pairs(p), 0.2, 5)]),
        lambda p: np.imag([pairs(p).max(), np.min(pairs(p)), pairs(p)[np.argmax(pairs(p))]]),
        lambda p: np.max(pairs(p).reshape(2, 2), axis=1).imag,
    ],
)
def test_less_common_options(function):
    check(function)
    check_batched(function)


@pytest.mark.parametrize("is_filled", [False, True])
def test_an_array_with_a_view_is_not_resized(is_filled):
    def function(p):
        x = np.zeros(3)
        view = x[1:]
        x[:] = p if is_filled else 1
        x.resize(1000)
        return view.sum()

    with pytest.raises(ValueError, match="cannot resize"):
        fd.grad(fd.adapt(function))(POINT)


def under_jvp(function):
    return fd.jvp(fd.adapt(function), (POINT,), (POINT,))[0]


def under_vmap(function):
    return fd.vmap(fd.adapt(function))(POINT[None])[0]


@pytest.mark.parametrize("run", [under_jvp, under_vmap])
@pytest.mark.parametrize(
    "use",
    [
        lambda p: np.fmax(p * 1j, 1),
        lambda p: np.maximum.accumulate(p * 1j),
        lambda p: np.ptp(p * 1j),
        lambda p: (p * 1j).max(initial=0),
        lambda p: np.linalg.inv(MATRIX[:2] * p),
        lambda p: np.nanvar(p, ddof=1, correction=1),
        lambda p: p.reshape(2, 2),
        lambda p: np.floor(p * 1j),
        lambda p: p.sum(axis=2),
        lambda p: "key" in p[0],
        lambda p: float(p[0]) + [1],  # noqa: RUF005
    ],
)
def test_an_except_clause_runs_only_if_it_would_for_the_plain_call(use, run):
    def function(p):
        try:
            use(p)
        except np.linalg.LinAlgError:
            return 2 * p
        except IndexError:
            return 3 * p
        except TypeError:
            return 4 * p
        except Exception:
            return 5 * p
        return p

    try:
        got = run(function)
    except (UnsupportedError, fd.errors.DTypeError):
        assert run is under_vmap or function(POINT)[0] == POINT[0]
    else:
        np.testing.assert_array_equal(got, function(POINT))


@dataclasses.dataclass(frozen=True)
class Record:
    x: float
    rest: object


def test_logs_and_files_have_the_text_of_the_plain_call():
    def function(p):
        logger = logging.Logger("fit")
        logger.addHandler(handler := logging.StreamHandler(file := io.StringIO()))
        handler.setFormatter(logging.Formatter("%(funcName)s:%(lineno)d %(message)s"))
        logger.info("x=%.3f of %s", p[0], p)
        logging.LoggerAdapter(logger).warning("%(x)g", {"x": p[1]})
        logger.debug(Record(p[0], types.SimpleNamespace(last=collections.deque(p, 2))))
        print(collections.defaultdict(list, a=[p[0]]), file=file)
        csv.writer(file).writerows([p, (1, p[0])])
        csv.DictWriter(file, ["x"]).writerow({"x": p[2]})
        texts.append(file.getvalue())
        return p

    texts = []
    function(POINT)
    under_jvp(function)
    assert texts[0] == texts[1]


@pytest.mark.parametrize("make", [lambda p: p, lambda p: p[0], lambda p: float(p[0])])
def test_a_traced_value_lacks_the_attributes_of_its_class(make):
    def function(p):
        x = make(p)
        names = "__call__", "__dict__", "__name__", "__len__", "shape"
        answers.append([(hasattr(x, name), name in dir(x), getattr(x, name, 0) == 0) for name in names])
        return p

    answers = []
    function(POINT)
    under_jvp(function)
    assert answers[0] == answers[1]


@dataclasses.dataclass
class Length:
    x: float

    def __float__(self):
        return float(self.x)

    def __rmul__(self, factor):
        return Length(math.sin(factor) * self.x)


@dataclasses.dataclass
class Samples:
    x: object

    def __array__(self, dtype=None, copy=None):
        return self.x


class Vector(collections.UserList):
    def __rmul__(self, factor):
        return "NumPy does not ask"


def stored(p):
    out = np.ones(4)
    out[0], out[1:] = Length(p[0]), Samples(p * p)
    out[1:] *= Samples(p)
    return out


def in_objects(p):
    x = np.empty(3, object)
    x[:] = list(p)
    x += p[0]
    return [(x * x).sum(), x.mean(), np.dot(x, MATRIX[0])]


def from_an_earlier_view(p):
    whole, queue = np.zeros((2, 3)), collections.deque()
    row = whole[0]
    whole[:] = p * p
    queue.extend(row)
    named = collections.namedtuple("Named", "x y z")._make(row)
    return [list(queue), list(itertools.chain.from_iterable([row])), list(itertools.tee(row)[0]), named]


@pytest.mark.parametrize(
    "function",
    [
        lambda p: (p * Length(p[0])).astype(float) + np.array(MATRIX[0] * Length(p[1]), float),
        lambda p: np.array([Length(x) for x in p], float),
        lambda p: MATRIX @ Samples(p) + p[0] * Vector(p) + (Samples(p) - MATRIX[0]),
        lambda p: np.array(list(p), object).std(),
        stored,
        in_objects,
        from_an_earlier_view,
    ],
)
def test_objects_that_numpy_converts(function):
    check(function)


@pytest.mark.parametrize("use", [mpmath.sin, lambda x: struct.pack("d", x), lambda x: int(x * 1e18)])
def test_all_the_digits_of_a_number_cannot_leave_without_its_derivative(use):
    def function(p):
        with contextlib.suppress(Exception):
            use(p[0])
        return p

    with pytest.raises(TracerConversionError):
        under_jvp(function)
