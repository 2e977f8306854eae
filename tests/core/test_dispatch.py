"""The extension module: its loops against NumPy's own calls, and what it does with references and errors."""

import copy
import gc
import sys
import weakref
from itertools import combinations, product

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.dispatch import UfuncKernel
from fandhe.core.errors import ShapeError
from fandhe.core.primitive import PRIMITIVES, unwatched, watching
from fandhe.core.trace import Trace, Tracer
from fandhe.primitives.arithmetic import relu
from fandhe.primitives.elementwise import add, chain, where
from fandhe.primitives.layout import reshape_p, sum_p
from fandhe.primitives.reduction import max_p, min_p

SPECIAL = [0.0, -0.0, 1.5, -2.0, np.inf, -np.inf, np.nan, 1e-40]
SHAPES = [
    (),
    (1,),
    (7,),
    (3, 5),
    (2, 1, 3, 4),
    (300,),
    (33, 17),
    (5, 40, 16),
    (70_001,),
    (3, 401, 67),
    (2,) * 9,
]


def operand(rng, shape, dtype):
    """An array that broadcasts to `shape`, in a random layout."""
    shape = tuple(1 if rng.random() < 0.2 else size for size in shape[rng.integers(2) :])
    steps = rng.choice([1, 1, 1, 1, 2, -1], len(shape))
    order = rng.permutation(len(shape)) if rng.random() < 0.2 else np.arange(len(shape))
    x = 4 * rng.standard_normal([shape[axis] * abs(steps[axis]) for axis in order])
    x = (
        np.asarray(x > 0 if dtype is bool else abs(x) if dtype is np.uint8 else x)
        .astype(dtype)
        .transpose(np.argsort(order))
    )
    x = x[(*(slice(None, None, step) for step in steps), ...)]
    return x[()] if rng.random() < 0.5 else x


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint8, bool])
@pytest.mark.parametrize("ufunc", [np.add, np.less, np.maximum, np.absolute])
def test_loops_give_what_the_ufunc_gives(ufunc, dtype):
    rng, refused = np.random.default_rng(0), []
    kernel = UfuncKernel(ufunc, "biuf", lambda *args: refused.append(args) or ufunc(*args))
    for shape in SHAPES * 4:
        args = [operand(rng, shape, dtype) for _ in range(ufunc.nin)]
        ours, theirs = kernel(*args), ufunc(*args)
        assert type(ours) is type(theirs)
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert len(refused) < 3 * len(SHAPES)


def test_each_row_of_the_table_agrees_with_its_reference():
    rows = [p for p in PRIMITIVES.values() if isinstance(getattr(p, "reference", None), np.ufunc)]
    assert len(rows) > 40
    for primitive in rows:
        for dtype in map(np.dtype, "fdlB?"):
            if dtype.kind in primitive.c:
                values = np.array(SPECIAL if dtype.kind == "f" else [0, 1, 3, 70, -1, -(2**63)]).astype(dtype)
                args = [each.ravel() for each in np.meshgrid(*[values] * primitive.reference.nin)]
                with np.errstate(all="ignore"):
                    expected = primitive.reference(*args)
                np.testing.assert_array_equal(primitive(*args), expected, primitive.name, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("primitive", [chain, where, relu])
def test_our_ufuncs_agree_with_their_references(primitive, dtype):
    rng = np.random.default_rng(1)
    for shape in SHAPES * 4:
        args = [np.asarray(operand(rng, shape, dtype)) for _ in primitive.partials]
        for x in args:
            x[...] = rng.choice(SPECIAL, x.shape)
        if primitive is where:
            args[0] = operand(rng, shape, bool)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(primitive(*args), primitive.reference(*args), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_of_exponents_is_not_taken_for_a_scalar(dtype):
    x, halves = np.array([[-np.inf, 4.0], [-np.inf, 9.0]], dtype), np.full(2, 0.5, dtype)
    expected = [[np.inf, 2.0], [np.inf, 3.0]]
    np.testing.assert_array_equal(xp.pow(x, halves[:, None]), expected)
    np.testing.assert_array_equal(fd.vmap(xp.pow)(x, halves), expected)


def test_any_byte_but_zero_is_true_against_a_column_of_booleans():
    mask, column = np.ones((2, 100), bool), np.full((2, 1), 255, np.uint8).view(bool)
    assert xp.all(xp.equal(mask, column)) and xp.all(xp.less_equal(mask, column))
    assert not xp.any(xp.bitwise_xor(column, mask)) and not xp.any(xp.less(column, mask))


def test_a_deep_copy_of_a_tape_holds_the_same_primitives():
    tape = fd.make_tape(lambda x: xp.sum(xp.sin(x) * x))(np.ones(3))
    assert str(copy.deepcopy(tape)) == str(tape)
    assert copy.deepcopy(add) is add


@pytest.mark.parametrize(
    "args",
    [
        (np.ones(3), np.ones(3, np.float32)),
        (np.ones(3, ">f8"), np.ones(3, ">f8")),
        (np.ones(3, np.float16), np.ones(3, np.float16)),
        (np.frombuffer(bytes(25), offset=1), np.ones(3)),
        (np.ones((0, 3)), np.ones(3)),
        (np.ones(2), np.ones(3)),
        (np.ones(3), 1.0),
        (np.ma.ones(3), np.ones(3)),
        (np.ones(3, int), np.ones(3, int)),
        (np.ones(100), np.ones(100)),
        (np.ones(3),),
    ],
)
def test_what_a_loop_cannot_take_goes_to_the_other_kernel(args):
    assert UfuncKernel(np.add, "f", lambda *_: "refused", 100)(*args) == "refused"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(1,), (7,), (70_001,), (64, 10), (3, 1, 33), (5, 41, 300), (2, 900, 4, 17)]
)
def test_reductions_agree_with_numpy_over_any_axes(shape, dtype):
    rng = np.random.default_rng(2)
    # Sums of these are exact in float64, in any order.
    plain = (rng.integers(-(2**20), 2**20, shape) * 2.0 ** rng.integers(-5, 5, shape)).astype(dtype)
    awkward = plain.copy()
    awkward.flat[rng.integers(plain.size, size=5)] = [np.inf, -np.inf, np.inf, -np.inf, np.nan]
    every = (axes for count in range(len(shape)) for axes in combinations(range(len(shape)), count + 1))
    for axes, x in product(every, [plain, awkward, plain[..., ::-1]]):
        with np.errstate(invalid="ignore"):
            total = x.sum(axes, float).astype(dtype)
        np.testing.assert_array_equal(sum_p(x, axes=axes, dtype=x.dtype), total, strict=True)
        np.testing.assert_array_equal(max_p(x, axes=axes), x.max(axes), strict=True)
        np.testing.assert_array_equal(min_p(x, axes=axes), x.min(axes), strict=True)


def test_a_ufunc_that_is_not_elementwise_is_refused():
    for ufunc in (np.matmul, np.divmod):
        with pytest.raises(ValueError, match="not elementwise"):
            UfuncKernel(ufunc, "f")


def test_a_result_too_large_to_count_is_refused():
    column = np.broadcast_to(0.0, (2**40, 1))
    with pytest.raises(ValueError):
        add(column, column.T)


class Noting(Trace):
    def process(self, primitive, args, params):
        return self, args, params

    def value(self):
        tracer = Tracer()
        tracer.trace, tracer.shape, tracer.dtype = self, (), np.dtype(float)
        return tracer


def test_the_innermost_trace_gets_the_call_and_parameters_of_its_own():
    with Noting("outer") as outer, Noting("inner") as inner:
        assert add(outer.value(), inner.value())[0] is add(inner.value(), outer.value())[0] is inner
        assert add(np.ones(()), outer.value())[0] is outer
        params = {"shape": (1,)}
        kept = reshape_p(outer.value(), **params)[2]
    assert kept == params and kept is not params


def test_of_two_traces_at_one_level_the_first_gets_the_call():
    with Noting("one device") as first, Noting("another") as second:
        first.level = second.level = -1
        assert add(first.value(), second.value())[0] is first


def test_a_watcher_sees_every_call_but_its_own():
    seen = []

    def watcher(primitive, args, params):
        seen.append(primitive.name)
        return unwatched(primitive, *args, **params)

    with watching(watcher):
        assert fd.grad(lambda x: x * x)(3.0) == 6
    assert seen.count("chain") == 2 and "add" in seen


def exercise(x, y):
    def loss(a):
        a = xp.where(a > 0, xp.sin(a) * y, -a)[::-1] @ xp.ones((5, 2))
        return xp.sum(fd.checkpoint(xp.abs)(a) / 3)

    @fd.custom_vjp
    def broken(a):
        return a

    broken.defvjp(lambda a: (a, None), lambda _, cotangent: 1 / 0)
    fd.grad(lambda a: xp.sum(fd.grad(loss)(a)))(x)
    with pytest.raises(ShapeError):
        fd.grad(lambda a: a * xp.ones(2))(x)
    with pytest.raises(ZeroDivisionError):
        fd.grad(lambda a: xp.sum(broken(a * y)))(x)


def test_references_balance_through_results_and_errors():
    x, y = np.linspace(-1, 1, 5), xp.ones(5)

    def counts():
        for _ in range(40):
            exercise(x, y)
        gc.collect()
        # The interpreter's cache of attributes holds on to their names.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        watched = (x, y._value, x.dtype, add, chain, add.kernel, None, True, False)
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, watched)])

    counts()
    assert abs(counts() - counts()).max() < 20


def test_an_abandoned_record_is_collected():
    saved = []

    def fail(x):
        y = xp.exp(x)
        saved.append(weakref.ref(y._value.primal.primal))
        raise KeyError

    with pytest.raises(KeyError):
        fd.grad(fd.grad(fail))(np.ones(3))
    gc.collect()
    assert saved[0]() is None
