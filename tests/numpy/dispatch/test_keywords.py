"""The functions and methods of `fandhe.numpy` take their arguments under NumPy's names."""

import contextlib
import inspect
import pickle

import numpy as np
import pytest
from fandhe.errors import DTypeError, ShapeError

import fandhe as fd
import fandhe.numpy as xp
from tests.numpy.support import assert_same

# These are taken, though the signatures leave them out.
STORAGE = {"out", "subok", "like"}


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


@pytest.mark.parametrize(("ours", "theirs"), [(xp, np), (xp.linalg, np.linalg), (xp.fft, np.fft)])
def test_signatures_have_numpy_s_keywords(ours, theirs):
    missing = set()
    for name, function in inspect.getmembers(ours, inspect.isfunction):
        original = getattr(theirs, name, None)
        if name[0] == "_" or original is None or isinstance(original, np.ufunc):
            continue
        try:
            wanted = keywords(original)
        except ValueError:  # Before NumPy 2.4 its functions written in C have no signature.
            continue
        missing |= {f"{name}.{each}" for each in set(wanted) - set(keywords(function)) - STORAGE}
    assert not missing


def with_option(option):
    """The names of our functions whose counterpart in NumPy has the option."""
    for ours, theirs in [(xp, np), (xp.linalg, np.linalg), (xp.fft, np.fft)]:
        for name, function in inspect.getmembers(ours, inspect.isfunction):
            original = getattr(theirs, name, None)
            if name[0] == "_" or original is None or original is function:
                continue
            with contextlib.suppress(ValueError):
                if option == "out" if isinstance(original, np.ufunc) else option in keywords(original):
                    yield name, function, original


SQUARE = np.array([[0.25, 0.5], [0.75, 0.125]])
ARGUMENTS = {
    **dict.fromkeys(["concat", "concatenate", "stack", "multi_dot"], ([SQUARE, SQUARE],)),
    **dict.fromkeys(["percentile", "quantile", "nanpercentile", "nanquantile"], (SQUARE, 0.5)),
    **dict.fromkeys(["cumulative_sum", "cumulative_prod", "fromiter"], (SQUARE[0],)),
    **dict.fromkeys(["arange", "eye", "identity", "tri", "zeros", "ones", "empty"], (2,)),
    **dict.fromkeys(["dot", "outer", "full_like"], (SQUARE, SQUARE)),
    "broadcast_to": (SQUARE, (2, 2)),
    "choose": ([1, 0], SQUARE),
    "clip": (SQUARE, 0.2, 0.6),
    "compress": ([True, False], SQUARE),
    "einsum": ("ij->j", SQUARE),
    "fromfunction": (np.negative, (2,)),
    "fromiter": ([1, 2], float),
    "full": (2, 3.0),
    "ldexp": (SQUARE, 2),
    "take": (SQUARE, [1, 2]),
}


def test_out_receives_the_result():
    for name, function, original in with_option("out"):
        is_bitwise = any(word in name for word in ("bitwise", "shift", "invert"))
        operand = np.array([[1, 2], [3, 4]]) if is_bitwise else SQUARE + name.endswith("cosh")
        args = ARGUMENTS.get(name, (operand,) * getattr(original, "nin", 1))
        want = original(*args)
        outs = fd.tree.map(lambda x: xp.zeros(np.shape(x), x.dtype), want)
        got = function(*args, out=outs)
        for a, b, c in zip(*map(fd.tree.leaves, (got, outs, want)), strict=True):
            assert a is b, name
            np.testing.assert_allclose(a, c, rtol=1e-12, atol=1e-15, err_msg=name)
        assert fd.tree.structure(function(*args, out=None)) == fd.tree.structure(want)


@pytest.mark.parametrize(("option", "value"), [("like", SQUARE), ("like", None), ("subok", False)])
def test_options_about_the_type_of_the_result(option, value):
    for name, function, original in with_option(option):
        args = ARGUMENTS.get(name, (SQUARE,))
        got, want = (fd.tree.leaves(each(*args, **{option: value}))[0] for each in (function, original))
        assert (isinstance(got, fd.Array), got.shape, got.dtype) == (True, want.shape, want.dtype), name
    with pytest.raises(fd.errors.UnsupportedError, match=r"zeros.*like"):
        xp.zeros(2, like=[1.0])


def test_a_ufunc_s_options_are_differentiated():
    def f(x):
        out = xp.zeros_like(x)
        xp.multiply(x, x, out, where=x > 0.4)
        return xp.sum(out) + xp.sum(xp.negative(x, dtype=xp.float64))

    np.testing.assert_array_equal(fd.grad(f)(SQUARE), np.where(SQUARE > 0.4, 2 * SQUARE, 0) - 1)
    for function in (xp.add, xp.sum, xp.dot, xp.fft.fft):
        assert pickle.loads(pickle.dumps(function)) is function
    assert pickle.loads(pickle.dumps(xp.add.reduce))([1, 2]) == 3


@pytest.mark.parametrize("make", [lambda a: a, lambda a: a[1:], lambda a: a.T, lambda a: a.copy(order="F")])
def test_an_array_can_be_made_read_only(make):
    def f(base):
        x = make(base * 1)
        x.flags.writeable = False
        for write in (
            x.fill,
            x[0].fill,
            x.__iadd__,
            lambda y: np.add(x, y, out=x),
            lambda y: x.__setitem__(0, y),
        ):
            with pytest.raises(ValueError, match="read-only"):
                write(7.0)
        assert (x.flags.writeable, x[0].flags["W"], (x + 1).flags.writeable) == (False, False, True)
        x.setflags(write=True)
        x[0] = 3
        return x

    for got in (f(xp.asarray(SQUARE)), fd.jit(f)(SQUARE)):
        np.testing.assert_array_equal(got, f(SQUARE))
    with pytest.raises(ValueError, match="cannot be made writeable"):
        xp.broadcast_to(xp.ones(2), (2, 2)).flags.writeable = True


def test_what_cannot_be_set_says_what_to_write():
    x = xp.zeros((2, 3)).T
    for name, advice in ("shape", "reshape"), ("dtype", "astype"), ("strides", "as_strided"):
        with pytest.raises(AttributeError, match=f"^{name}: .*{advice}"):
            setattr(x, name, getattr(x, name))
    with pytest.raises(AttributeError, match="'Array' object"):
        x.colour = 1


CALLS = """
lib.tile(A=x, reps=2), lib.repeat(a=x, repeats=2), lib.moveaxis(a=x, source=0, destination=1)
lib.fix(x=x), lib.round(a=x, decimals=1), lib.clip(a=x, a_min=1, a_max=2), lib.tensordot(b=x.T, a=x, axes=1)
lib.correlate(v=x[0, :2], a=x[1]), lib.broadcast_to(array=x[0], shape=(2, 3)), lib.eye(M=3, N=2)
lib.arange(stop=3), lib.arange(start=1, stop=7, step=2), lib.arange(3), lib.arange(stop=5, step=2)
lib.linalg.solve(b=x[0, :2], a=x[:, :2]), lib.fft.rfft(a=x), lib.searchsorted(v=x[0], a=lib.sort(a=x[1]))
lib.logspace(start=x[0], stop=2, num=2, axis=1), lib.geomspace(start=x[0], stop=9, num=4, axis=-1)
lib.indices((2, 3), sparse=True), lib.unravel_index([1, 4], (2, 3), order="F"), lib.corrcoef(x, dtype=complex)
lib.isin(x > 1, [True], True, True), lib.can_cast(float, "f", casting="same_kind"), lib.can_cast(float, "f")
lib.nanmax(x * holes, 0, initial=1.0, where=x < 3), lib.nanmin(x * holes, 0, initial=1.0, where=x > 1)
lib.nanvar(x * holes, correction=1, where=x < 4), lib.nanstd(x * holes, 1, where=x < 4)
(y := lib.tile(x, (4, 1)), lib.fill_diagonal(y, val=[7, 8], wrap=True))[0]
(y := x * 1, lib.put(y, [-9, 9], [7, 8], mode="clip"), y.put(indices=[8], values=5, mode="wrap"))[0]
x.repeat(repeats=2), x.take(indices=[1], axis=1), x.clip(max=2), x[0].searchsorted(v=1), x.dot(b=x.T)
x.round(decimals=1), x.diagonal(offset=1), x.astype(dtype=int), x.var(ddof=1), x.argsort(order=None)
(y := x * 1, y.sort(axis=0, kind="stable", order=None))[0]
lib.var(x, 1, mean=x[:, :1]), lib.std(x, mean=1.0, ddof=1), lib.nanvar(x * holes, 1, mean=x[:, :1])
lib.nanstd(x * holes, mean=2.0), lib.var(lib.arange(0, 200, 50, dtype="u1"), mean=75.0)
lib.isin(x > 1, [True], kind="table"), lib.meshgrid(*x, copy=False), lib.sort(x, 0, None, order=None)
lib.median(x * 1, overwrite_input=True), lib.percentile(x * 1, 30, overwrite_input=True)
lib.stack(x, dtype=int, casting="unsafe"), lib.hstack([x, x > 1], casting="safe"), lib.vstack(x, casting="no")
(y := lib.zeros_like(x, int), lib.copyto(y, x, "unsafe", x > 1))[0]
lib.sum(x, 0, None, None, True), lib.var(x, 1, None, None, 1), lib.take(x, [9], None, None, "clip")
(y := x * 0, lib.clip(x, 1, 2, y))[0], lib.quantile(x, 0.3, 0, None, False, "lower", True)
lib.add(x, 1, signature="ff->f"), lib.sqrt(x > 1, signature=(None, float)), lib.add(x, 1, casting="no")
lib.multiply(x, x, signature=(int, None, int), casting="unsafe"), lib.less(x, x > 1, casting="safe")
lib.matmul(x, x, axes=[(1, 0), (0, 1), (0, 1)]), lib.matmul(x[..., None], x.T, axes=[(0, 1), (0, 1), (2, 0)])
lib.vecdot(x, x.T, axes=[0, 1]), lib.vecdot(x, x, axis=0, keepdims=True), lib.vecdot(x, x, keepdims=True)
lib.vecdot(x, x.T, axes=[(0,), (1,), (0,)], keepdims=True), lib.vecdot(x, x, axis=0, dtype=complex)
lib.matmul(x, x[:, 0], axes=[(1, 0), (0,), (0,)]), lib.vecdot(x, x, axes=[0, 0], keepdims=True)
(y := lib.zeros((3, 3)), lib.matmul(x, x[::-1], y, axes=[(1, 0), (0, 1), (1, 0)]))[0]
""".strip().splitlines()


@pytest.mark.parametrize("call", CALLS)
def test_calls_by_keyword_agree_with_numpy(call):
    def run(x, lib=xp):
        return eval(call, {"lib": lib, "x": x, "holes": np.array([1, np.nan, 1])})

    x = np.array([[0.52, 1.27, 2.5], [3.14, 0.75, 4.0]])
    assert_same(run(xp.asarray(x)), run(x, np), 1e-14)
    assert_same(fd.jit(run)(x), run(x, np), 1e-14)


def test_every_ufunc_takes_the_options():
    for name, function, original in with_option("out"):
        if isinstance(original, np.ufunc):
            args = (np.array([[1, 2], [3, 4]]),) * original.nin
            loop = original.resolve_dtypes((args[0].dtype,) * original.nin + (None,) * original.nout)
            with np.errstate(all="ignore"):
                got, want = (
                    fd.tree.leaves(f(*args, signature=loop, casting="safe", order="K", subok=True))[0]
                    for f in (function, original)
                )
            assert got.dtype == want.dtype, name
            np.testing.assert_allclose(got, want, rtol=1e-12, err_msg=name)


def test_options_are_checked():
    x = xp.ones(3)
    for call in (
        lambda: xp.concat([x, x], dtype=xp.float32, casting="safe"),
        lambda: xp.vstack([x, x > 0], casting="no"),
        lambda: xp.copyto(xp.ones(3, xp.float32), x, casting="safe"),
    ):
        with pytest.raises(DTypeError, match="casting="):
            call()
    for options in (
        {"signature": "ll->l"},
        {"dtype": "f4", "casting": "safe"},
        {"out": xp.ones(3, xp.float32), "casting": "safe"},
        {"dtype": float, "signature": "dd->d"},
    ):
        with pytest.raises(DTypeError, match=r"^add: "):
            xp.add(x, x, **options)
    with pytest.raises(fd.errors.AxisError, match=r"^vecdot: "):
        xp.vecdot(x, x, axes=[0, 1])
    assert xp.array([x, x], ndmax=2).shape == (2, 3)
    with pytest.raises(ShapeError, match="ndmax is 1"):
        xp.array([x, x], ndmax=1)
    with pytest.raises(ShapeError, match="mean must broadcast"):
        xp.var(x, mean=xp.ones((3, 1)))


@pytest.mark.parametrize("order", [None, "C", "F", "A", "K"])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x.T[::2], lambda x: x[:, ::2]])
def test_order_decides_what_is_a_view_as_in_numpy(order, view):
    def run(lib):
        x = view(lib.arange(12.0).reshape(3, 4))
        made = [getattr(lib, name)(x, order=order) for name in ("asarray", "array", "copy", "ones_like")]
        made += [lib.zeros_like(x, order=order), lib.full_like(x, 2, order=order)]
        made += [lib.asarray(x, "f4", order), lib.asarray([[1, 2], [3, 4]], order=order)]
        if order in ("C", "F"):
            made += [lib.zeros((2, 3), int, order), lib.ones((2, 3), order=order)]
            made += [lib.full((2, 3), 4, order=order), lib.eye(2, 3, order=order)]
        for mark, each in enumerate(made):
            each.ravel()[1] = -mark
        return [each.tolist() for each in (x, *made)]

    assert run(xp) == run(np)
