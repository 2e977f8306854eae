"""`fd.adapt` as a transform: composing, pickling, and its errors at the edge of what it can follow."""

import contextlib
import copy
import inspect
import math
import pickle
import subprocess
import sys
import traceback

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.spatial
import scipy.special
import scipy.stats
from fandhe.errors import TracerConversionError, UnsupportedError

import fandhe as fd
from fandhe.adapt import calls
from tests.adapt.checks import POINT, check


def plain(p):
    """A docstring."""
    y = np.zeros(2)
    y[0] = math.sin(p[0]) * float(p[1])
    y[1] = p[2] ** 2
    return y.sum()


@fd.adapt
def decorated(p):
    return plain(p)


class Holder:
    @fd.adapt
    def method(self, p):
        return plain(p)

    @fd.adapt
    @classmethod
    def of_class(cls, p):
        return plain(p)

    @property
    @fd.adapt
    def value(self):
        return plain(self.p)


SLOPE = [1.3 * np.cos(0.7), np.sin(0.7), 4.2]
HESSIAN = [[-1.3 * np.sin(0.7), np.cos(0.7), 0], [np.cos(0.7), 0, 0], [0, 0, 2]]


def through_property(p):
    holder = Holder()
    holder.p = p
    return holder.value


def scanned(p):
    return fd.scan(fd.adapt(lambda total, x: (total + plain(x), None)), 0.0, p[None])[0]


@pytest.mark.parametrize(
    "slope",
    [
        fd.grad(decorated),
        fd.grad(Holder().method),
        fd.grad(Holder.of_class),
        fd.grad(through_property),
        fd.grad(fd.adapt(decorated)),
        fd.adapt(fd.grad(plain)),
        fd.jit(fd.grad(decorated)),
        fd.grad(fd.checkpoint(decorated)),
        fd.grad(scanned),
        fd.grad(fd.adapt(lambda p: fd.vmap(plain)(np.array([p])).sum())),
        fd.grad(fd.adapt(lambda p: fd.cond(p[0] > 0, plain, lambda x: math.exp(x[0]), p))),
        lambda p: np.array([fd.linearize(decorated, p)[1](e) for e in np.eye(3)]),
    ],
)
def test_composes(slope):
    np.testing.assert_allclose(slope(POINT), SLOPE)


def test_second_derivatives():
    np.testing.assert_allclose(fd.hessian(decorated)(POINT), HESSIAN)
    inner = fd.adapt(lambda p: np.array(list(fd.grad(plain)(p))))
    np.testing.assert_allclose(fd.jacrev(inner)(POINT), HESSIAN)


def test_a_generator_can_be_adapted():
    def rows(p):
        for x in p:
            row = np.ones(2)
            row[0] = math.exp(x)
            yield row

    np.testing.assert_allclose(fd.grad(lambda p: sum(fd.adapt(rows)(p))[0])(POINT), np.exp(POINT))


def test_outside_a_transform_it_is_the_function():
    adapted = fd.adapt(plain)
    assert (type(adapted(POINT)), adapted(POINT)) == (np.float64, plain(POINT))
    assert fd.adapt(lambda x: x)(POINT) is POINT
    assert (adapted.__name__, adapted.__doc__) == ("plain", "A docstring.")
    assert inspect.signature(adapted) == inspect.signature(plain)


def test_pickles_and_copies():
    for each in (decorated, fd.adapt(plain), Holder().method):
        for clone in (pickle.loads(pickle.dumps(fd.grad(each))), copy.deepcopy(fd.grad(each))):
            np.testing.assert_allclose(clone(POINT), SLOPE)
    assert pickle.loads(pickle.dumps(fd.adapt)) is fd.adapt


def test_loads_on_first_use_and_reads_a_command_line():
    script = (
        "import math, sys, fandhe as fd\n"
        "assert 'fandhe.adapt' not in sys.modules\n"
        "print(fd.grad(fd.adapt(lambda x: math.sin(x) if x < 1 else 0.0))(0.0))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1.0"


def test_only_functions_are_adapted():
    with pytest.raises(TypeError, match="adapt: expected a function"):
        fd.adapt(3)


def test_the_error_without_it_suggests_it():
    with pytest.raises(TracerConversionError, match=r"fd\.adapt"):
        fd.grad(plain)(POINT)


def hull(points):
    return scipy.spatial.ConvexHull(points)


def area(p):
    return hull([[0, 0], [p[0], 0], p[1:]]).volume


def test_the_error_at_compiled_code_names_it_and_the_calls():
    with pytest.raises(TracerConversionError) as caught:
        fd.grad(fd.adapt(lambda p: area(p)))(POINT)
    message = str(caught.value)
    order = [message.index(part) for part in ("ConvexHull", "in area", "in hull", "adapt.register(")]
    assert order == sorted(order)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: scipy.spatial.ConvexHull([[0, 0], [x, 0], [0, 1]]).volume,
        lambda x: scipy.special.besselpoly(1, 2, x),
        lambda x: np.random.default_rng(0).gamma(x),
        lambda x: np.array([x]).view(np.matrix).sum(),
        lambda x: np.ma.masked_less([x], 0).sum(),
        lambda x: np.array([x]).tobytes(),
        lambda x: float(str(x)),
    ],
)
def test_a_refusal_cannot_be_swallowed(function):
    def guarded(x):
        with contextlib.suppress(Exception):
            try:
                return function(x)
            except TypeError:
                return 0.0
        return 0.0

    with pytest.raises((TracerConversionError, UnsupportedError), match="traced"):
        fd.grad(fd.adapt(guarded))(2.0)


def test_a_refusal_can_be_caught_by_name():
    def guarded(x):
        try:
            return scipy.special.besselpoly(1, 2, x)
        except UnsupportedError:
            return 3 * x

    assert fd.grad(fd.adapt(guarded))(2.0) == 3


def test_compiled_code_gets_numpy_arrays_for_constants():
    def function(p):
        smooth = scipy.signal.lfilter([1.0], [1.0, 0.5], np.ones_like(p) + (p > 1))
        return smooth * p * scipy.special.roots_legendre(3)[1] * scipy.linalg.norm([3.0, 4.0])

    check(function)


def test_register_a_counterpart():
    @fd.custom_jvp
    def dawsn(x):
        return fd.pure_callback(scipy.special.dawsn, x, x)

    dawsn.defjvps(lambda dx, y, x: dx * (1 - 2 * x * y))
    fd.adapt.register(scipy.special.dawsn, dawsn)
    check(lambda p: scipy.special.dawsn(p) + scipy.special.dawsn(1.0))


@pytest.mark.parametrize("theirs", [np.sinc, np.arcsinh])
def test_a_counterpart_outlasts_plain_calls(theirs, monkeypatch):
    monkeypatch.delitem(calls.TABLE, id(theirs), raising=False)
    fd.adapt.register(theirs, lambda x: 5 * x)
    try:
        assert fd.grad(fd.adapt(lambda x: theirs(0.0) + theirs(x)))(1.0) == 5
    finally:
        del calls.TABLE[id(theirs)]


def test_register_a_method():
    class Table:
        def read(self, x):
            return float(str(x))

    fd.adapt.register(Table.read, lambda self, x: float(x))
    check(lambda p: Table().read(p[0]) * Table().read(2.0))


def test_scipy_s_python_is_followed():
    check(lambda p: scipy.stats.norm.logpdf([0.1, 2.0], p[0], scale=p[1]))
    slope = fd.grad(fd.adapt(lambda a: scipy.special.logsumexp(a, b=[1, 3])))(np.zeros(2))
    np.testing.assert_allclose(slope, [0.25, 0.75])


def test_a_traceback_has_the_user_s_lines():
    def inner(p):
        return np.array([p[0], p[1]]) + p

    def outer(p):
        return inner(p)

    with pytest.raises(ValueError) as caught:
        fd.grad(fd.adapt(outer))(POINT)
    frames = [(each.name, each.line) for each in traceback.extract_tb(caught.value.__traceback__)]
    assert frames[-2:] == [("outer", "return inner(p)"), ("inner", "return np.array([p[0], p[1]]) + p")]


def test_a_debugger_sees_the_same_lines_and_variables():
    def lines(run):
        def trace(frame, event, _):
            if frame.f_code.co_name == "plain":
                seen.append((frame.f_code.co_filename, frame.f_lineno, event, sorted(frame.f_locals)))
                return trace

        seen, before = [], sys.gettrace()
        sys.settrace(trace)
        try:
            run(POINT)
        finally:
            sys.settrace(before)
        return seen

    assert lines(fd.grad(fd.adapt(plain))) == lines(plain)
