"""Ways in which code could lose a derivative, or take another branch, with no error to show it."""

import array
import contextlib
import datetime
import decimal
import functools
import io
import json
import math
import operator
import runpy
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.special

import fandhe as fd
from fandhe.core.errors import (
    AliasingError,
    FandheError,
    TracerBoolError,
    TracerConversionError,
    UnsupportedError,
)
from tests.adapt.checks import POINT, check, check_batched


def slope(function):
    return fd.grad(fd.adapt(function))(POINT.copy())


class Cached:
    def __init__(self):
        self.x, self.last, self.key = np.full(3, np.nan), [None, None], None

    def refresh(self, x):
        self.x, self.y = x.copy(), np.sin(x)

    def in_buffer(self, x):
        if not np.array_equal(x, self.x):
            self.x[:] = x
            self.y = np.sin(x)

    def by_copyto(self, x):
        if (x != self.x).any():
            np.copyto(self.x, x)
            self.y = np.sin(x)

    def by_method(self, x):
        if not np.allclose(self.x, x):
            self.refresh(x)

    def by_tuple(self, x):
        key = tuple(x)
        if key != self.last[0]:
            self.last[:] = key, np.sin(x)
        self.y = self.last[1]

    def by_largest_change(self, x):
        if np.isnan(self.x[0]) or np.abs(x - self.x).max() > 1e-12:
            self.refresh(x)

    def by_norm(self, x):
        if np.linalg.norm(self.x - x) < 1e-12 * np.linalg.norm(x):
            return
        self.x, self.y = x.copy(), np.sin(x)


@pytest.mark.parametrize("update", [name for name in vars(Cached) if name.startswith(("in_", "by_"))])
def test_a_cache_of_the_last_argument_keeps_the_derivative(update):
    model = Cached()

    def function(x):
        getattr(model, update)(x)
        getattr(model, update)(x)
        return model.y.sum()

    function(POINT)
    for _ in range(2):
        np.testing.assert_allclose(slope(function), np.cos(POINT))


def test_a_dead_band_and_a_test_of_convergence_are_not_caches():
    class Follower:
        def __init__(self):
            self.level = 0.65

        def moved(self, x, band):
            if abs(x - self.level) > band:
                self.level = x
                return True
            return False

    def function(p):
        still, settling, root = Follower(), Follower(), p[1]
        while settling.moved(root, 1e-14):
            root = (root + p[1] / root) / 2
        return [still.moved(p[0], 0.1) + still.level * p[0], root]

    check(function)


# Python 3.14 warns when it compiles this.
RETURN_IN_FINALLY = """
def by_return(p):
    result = p[1]
    try:
        result = use(p[0]) * p[1]
    finally:
        return result
"""


@pytest.mark.filterwarnings("ignore:'return' in a 'finally' block")
@pytest.mark.parametrize(
    "use",
    [
        lambda x: {x: 1.0}[x],
        lambda x: len({float(x)}),
        lambda x: len(json.dumps([float(x)])),
        lambda x: datetime.timedelta(seconds=float(x)).total_seconds(),
        lambda x: float(decimal.Decimal(float(x))),
        lambda x: array.array("d", [x])[0],
        lambda x: len(x.tobytes()),
    ],
)
def test_a_refusal_is_not_swallowed(use, tmp_path):
    def broadly(p):
        try:
            return use(p[0]) * p[1]
        except Exception:
            return p[1]

    (file := tmp_path / "jumps.py").write_text(RETURN_IN_FINALLY)
    by_return = runpy.run_path(str(file), {"use": use})["by_return"]

    def by_suppress(p):
        with contextlib.suppress(Exception):
            return use(p[0]) * p[1]
        return p[1]

    for function in (broadly, by_return, by_suppress, lambda p: use(p[0]) * p[1]):
        with pytest.raises(FandheError, match="traced") as caught:
            slope(function)
        assert "Wrap the function in fd.adapt" not in str(caught.value)


@pytest.mark.parametrize(
    "use", [lambda x: x(), lambda x: x + "", lambda x: "".join([x]), lambda x: [1][x], len, iter, hash]
)
def test_a_type_error_that_the_code_expects_is_caught(use):
    def function(p):
        try:
            use(p if use is hash else p[0])
        except TypeError:
            return 2 * p
        return p

    check(function)


def store(out, x):
    out[:] = x * x


@pytest.mark.parametrize("is_local", [True, False])
def test_a_refusal_in_another_thread_is_raised(is_local):
    def function(p):
        out = np.zeros(3)
        with ThreadPoolExecutor(1) as pool:
            pool.submit((lambda out, x: np.multiply(x, x, out=out)) if is_local else store, out, p)
        return out.sum() + p[0]

    with pytest.raises(FandheError, match="thread"):
        slope(function)


def test_another_thread_s_refusal_can_be_caught_by_name():
    def function(p):
        def work():
            try:
                results.append(scipy.special.besselpoly(1, 2, p))
            except UnsupportedError:
                results.append(2 * p)

        results, thread = [], threading.Thread(target=work)
        thread.start()
        thread.join()
        return results[0].sum()

    assert slope(function).tolist() == [2, 2, 2]


def matched(flag):
    match flag:
        case True:
            return True
    return False


@pytest.mark.parametrize("test", [lambda b: b is True, lambda b: b is not False, matched])
@pytest.mark.parametrize("transform", [fd.jit, fd.vmap])
def test_identity_with_true_is_a_branch_on_the_value(test, transform):
    def function(x):
        return x * (2 if test(float(x) > 1) else 3)

    check(lambda p: function(p[1]))
    staged, x = transform(fd.adapt(function)), POINT if transform is fd.vmap else 2.0
    if test is matched:
        with pytest.raises(TracerBoolError):
            staged(x)
    else:
        np.testing.assert_allclose(staged(x), np.vectorize(function)(x))


def test_identity_with_true_as_a_value():
    check_batched(lambda p: p * ((float(p[0]) > 1) is True) + p * operator.is_not(float(p[2]) > 1, True))
    check_batched(lambda p: p * (2 if (p[0] > 0) is True else 3))


ZERO_D = [
    lambda x: np.where(True, x, 0),
    lambda x: np.where(x > 0, x, -x),
    lambda x: np.select([x > 0], [x]),
    lambda x: np.select([x > 0], [x], default=x),
    lambda x: np.tensordot([x], [x], 1),
    lambda x: np.piecewise(x, [x > 0], [np.sin, 0]),
    lambda x: np.broadcast_to(x, ()),
    lambda x: np.resize(x, ()),
    lambda x: np.tile(x, ()),
    lambda x: np.reshape(x, ()),
    lambda x: np.squeeze([x]),
    lambda x: np.full_like(x, x),
    lambda x: np.choose(0, [x, x]),
    lambda x: np.clip(x, 0, 1),
    lambda x: np.interp(x, [0, 1], [0, 2]),
    lambda x: np.einsum("i,i", [x], [x]),
    lambda x: np.roll(x, 1),
    np.copy,
    np.squeeze,
    np.transpose,
    np.nan_to_num,
    np.real,
    np.real_if_close,
    np.sinc,
    np.flip,
]


@pytest.mark.parametrize("make", ZERO_D)
def test_a_result_with_no_axes_has_numpy_s_type(make):
    def function(p):
        seen.append((type(y := make(p[0])), np.isscalar(y), isinstance(y, float)))
        return y * 1

    seen = []
    function(POINT)
    slope(function)
    assert seen[0] == seen[1]


def through_file(p, read):
    file = io.StringIO()
    np.savetxt(file, np.column_stack([p, 2 * p]))
    return read(io.StringIO(file.getvalue()))


@pytest.mark.parametrize(
    "read",
    [
        lambda p: np.array([f"{x:.17g}" for x in p], dtype=float),
        lambda p: np.array([str(x) for x in p]).astype(float),
        lambda p: np.fromiter(map(str, p), float),
        lambda p: np.fromstring(f"{p[0] / 3} 5", sep=" "),
        lambda p: np.loadtxt([f"{i} {x}" for i, x in enumerate(p)]),
        lambda p: np.float64(str(p[0])),
        lambda p: complex(str(p[0])).real,
        lambda p: json.loads(f"[{p[0]}]"),
        lambda p: float(f"{p[0] / 3:.10g}"),
        lambda p: eval(f"2 * {-p[0]}"),
        lambda p: eval(f"np.dot({p.tolist()}, [1.5, 2.5, 3.5])"),
        lambda p: float(decimal.Decimal(str(p[0]))),
        lambda p: through_file(p, np.loadtxt),
        lambda p: through_file(p, np.genfromtxt),
    ],
)
def test_a_traced_number_cannot_be_read_back_from_text(read):
    with pytest.raises(TracerConversionError, match="text"):
        slope(lambda p: np.sum(read(p)) * p[0])


@pytest.mark.parametrize("read", [float, eval, json.loads, np.float64, decimal.Decimal])
def test_the_text_of_an_unknown_value_does_not_lead_to_an_except_clause(read):
    def function(x):
        try:
            return float(read(str(x)))
        except Exception:
            return x

    with pytest.raises(TracerConversionError, match="text"):
        fd.vmap(fd.adapt(function))(POINT)


class Store:
    """A cache whose lookups and stores are in different methods."""

    def __init__(self):
        self.saved = {}

    def by_test(self, key):
        return self.saved[key] if key in self.saved else None  # noqa: SIM401

    def by_get(self, key):
        return self.saved.get(key)

    def by_error(self, key):
        with contextlib.suppress(KeyError):
            return self.saved[key]

    def put(self, key, value):
        self.saved[key] = value
        return self.saved[key]


@pytest.mark.parametrize("find", [Store.by_test, Store.by_get, Store.by_error])
@pytest.mark.parametrize("make_key", [str, lambda x: ("sin", f"x{x:.12g}")])
def test_a_cache_by_text_may_not_answer_for_a_traced_number(find, make_key):
    def function(p):
        found = find(store, key := make_key(p[0] / 3))
        return store.put(key, np.sin(p[0])) if found is None else found

    store = Store()
    assert slope(function)[0] == pytest.approx(np.cos(POINT[0]))
    with pytest.raises(TracerConversionError, match="saved result"):
        slope(function)


def test_results_may_be_labelled_by_the_text_of_a_traced_number():
    def function(p):
        results = {f"x={x}": x * x for x in p} | dict(zip(map(str, p), p, strict=True))
        return [results[f"x={x}"] * results[str(x)] for x in p]

    check(function)


@pytest.mark.parametrize(
    "rounded",
    [
        lambda p: int(p[0] * 1e12) / 1e12,
        lambda p: math.floor(p[0] * 10**13 + 0.5) / 10**13,
        lambda p: int(round(float(p[0]) * 1e14)) / 1e14,  # noqa: RUF046
        lambda p: np.rint(p * 1e13) / 1e13,
        lambda p: np.round(p, 13, out=np.zeros(3)),
    ],
)
def test_fine_rounding_keeps_the_derivative(rounded):
    value, change = fd.jvp(fd.adapt(lambda p: np.ravel(rounded(p))), (POINT,), (np.full(3, 2.0),))
    np.testing.assert_array_equal(value, rounded(POINT))
    np.testing.assert_allclose(change, 2)


def test_other_fine_steps_are_refused_unless_they_are_few():
    with pytest.raises(TracerConversionError, match="steps of 2e-10"):
        slope(lambda p: round(p[0] / 2e-10) * 2e-10)
    check(lambda p: (p * 1e-9 - 1e-9 * np.rint(p * 1e-9 / 1e-9)) * 1e9)
    check(lambda p: p[0] - int(p[0] * 3) / 3 + math.floor(p[1]) * p[2])


def test_a_table_may_have_a_round_number_that_was_printed():
    check(lambda p: len(f"{p[0]}"[:1]) * p[:2] * np.loadtxt(["0.7 2", "3 4"]))


def test_checkpoint_refuses_a_store_to_an_outer_array():
    outer = np.zeros(3)

    def function(p, buffer=None):
        buffer = np.zeros(3) if buffer is None else buffer
        buffer[:] = p
        return buffer @ buffer

    np.testing.assert_allclose(fd.grad(fd.checkpoint(fd.adapt(function)))(POINT), 2 * POINT)
    with pytest.raises(AliasingError, match="checkpoint"):
        fd.grad(fd.checkpoint(fd.adapt(lambda p: function(p, outer))))(POINT)
    assert outer.tolist() == [0, 0, 0]


@pytest.mark.parametrize("order", "CFAKk")
def test_flattening_follows_the_order_in_memory(order):
    def function(p):
        a = np.outer(p, p**2)[:2].copy()
        b = (a[:, :, None] * p[:2]).transpose(1, 2, 0)
        flat = [[x.ravel(order), x.flatten(order), np.ravel(x, order)] for x in (a, a.T, a.T[::2], b)]
        shaped = [] if order in "Kk" else [a.T.reshape(-1, order=order), np.reshape(a.T, -1, order=order)]
        return np.concatenate([*(x for each in flat for x in each), *shaped])

    check(function)


def test_what_is_left_in_functions_and_arrays_of_objects_is_plain():
    kept = types.SimpleNamespace(objects=np.empty(2, object))

    def function(p):
        kept.objects[1:][0] = p[0]
        kept.made = np.array([p[0], None], object)
        kept.partial = functools.partial(np.clip, 2 * p, a_max=p[1])
        square, double = p * p, 2 * p
        kept.function = lambda a=double, *, b=double: (a, b, square)
        return p.sum()

    slope(function)
    assert {type(x) for x in (kept.objects[1], kept.made[0], kept.partial.keywords["a_max"])} == {np.float64}
    assert {type(x) for x in (*kept.partial.args, *kept.function())} == {np.ndarray}
    np.testing.assert_array_equal(kept.function(), [2 * POINT, 2 * POINT, POINT**2])


@pytest.mark.parametrize("family", ["Polynomial", "Chebyshev", "Legendre", "Laguerre", "Hermite", "HermiteE"])
@pytest.mark.parametrize("tensor", [True, False])
def test_each_column_of_coefficients_is_a_series(family, tensor):
    evaluate, columns = getattr(np.polynomial, family)._val, np.arange(12.0).reshape(4, 3) / 7
    check(lambda p: evaluate(p, columns, tensor))
    check(lambda p: evaluate(list(p), columns * p[0], tensor=tensor))
    check(lambda p: np.polynomial.polynomial.polyvalfromroots(p, columns, tensor))
    check(lambda p: np.polynomial.polynomial.polygrid2d(p, p[:2], columns))
    for function in (evaluate, np.polynomial.polynomial.polyvalfromroots):
        unadapted = functools.partial(fd.jvp, lambda p, f=function: f(p, columns, tensor), (POINT,), (POINT,))
        if tensor:
            with pytest.raises(TracerConversionError, match="tensor=True"):
                unadapted()
        else:
            np.testing.assert_allclose(unadapted()[0], function(POINT, columns, tensor))
