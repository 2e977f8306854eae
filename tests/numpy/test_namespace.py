"""Calls written for NumPy give NumPy's results: through its protocols, through `xp`, and under transforms."""

import importlib
import inspect
import pkgutil

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core import errors
from tests.hard_use.processes import run_python
from tests.numpy.support import assert_same, central_differences, replayed

X = np.array([[0.3, -1.2, 2.6, 0.9], [1.7, 0.4, -0.8, 2.2], [-2.3, 1.1, 0.6, -0.1]])
CONSTANTS = {"mask": np.arange(12).reshape(3, 4) % 3 != 1, "nan": np.nan, "inf": np.inf}
CONSTANTS["MODES"] = ("valid", "same", "full")

# Each is an expression in the matrix `x`, which holds for `np` as NumPy and as fandhe.numpy.
CALLS = """
np.sum(x, 0, keepdims=True, where=mask, initial=x[0, 0]), np.sum(x > 0), np.sum(x, ())
np.sum(x, dtype=complex), np.prod(x, 1, where=mask, initial=2), np.prod(x[:0], 0)
np.mean(x, (0, 1), where=mask), x.mean(-1), np.var(x, 1, ddof=1, where=mask)
np.std(x, 0, correction=1, keepdims=True), np.var(x + 1j * x[::-1]), np.amax(x, 1, initial=1.5, where=mask)
np.amin(x), np.max(x[:0], 0, initial=-9), np.ptp(x, 0), np.argmax(x, keepdims=True), np.argmin(x, 1)
np.all(x > 0, 1, where=mask), np.any(x > 2, 0, where=mask), np.cumsum(x), np.cumprod(x, 1), np.cumsum(x[0, 0])
np.cumsum(x > 0, 0), np.cumprod(x[:, :0], 1), np.cumulative_sum(x, axis=1, include_initial=True)
np.cumulative_prod(x[0], include_initial=True), np.diff(x), np.diff(x, 2, 0, prepend=x[0, 0], append=x[:1])
np.diff(x > 0), np.diff(x, 5), np.diff(x, 0), np.sort(x, 0), np.sort(x, None), np.argsort(x, kind="stable")
np.sort(x.round() + 1j * x), np.searchsorted(np.sort(x[0]), x)
np.searchsorted(x[1], 0.5, "right", np.argsort(x[1])), np.count_nonzero(x > 0, 1, keepdims=True)
np.isin(x.round(), [0, 2]), np.isin(x, np.tile(x[0], 9), invert=True), np.repeat(x, 2)
np.repeat(x, [2, 0, 1], 0), np.repeat(x, [3], -1), np.tile(x, 2), np.tile(x[0], (2, 1, 2)), np.roll(x, 5)
np.roll(x, (1, -2), (0, 1)), np.roll(x, (1, 2), 1), np.roll(x, 1, (0, 1)), np.roll(x[:0], 1)
np.meshgrid(x[0], x[:, 0], x[0, :2]), np.meshgrid(x[0], x[1], indexing="ij", sparse=True), np.meshgrid(x)
np.tensordot(x, x), np.tensordot(x, x[0], 0), np.tensordot(x, x.T, ([0, -1], [1, 0]))
np.tensordot(x, x, (0, 0)), np.vecdot(x, x[0]), np.vecdot(x * 1j, x[:, 1], axis=0), x @ x[0], x[:, 0] @ x
x[None] @ x.T, np.reshape(x, (2, -1), order="F"), np.ravel(x, "F"), x.flatten("F"), x.T.reshape(2, 6)
np.squeeze(x[:1, None], 1), np.concatenate([x, x > 0], None), np.concatenate([x, x], dtype=complex)
np.stack([x, x], -2), np.unstack(x, axis=1), np.moveaxis(x[None], (0, 1), (2, 0)), np.expand_dims(x, (0, -1))
np.flip(x), np.fliplr(x), np.flipud(x), x.mT, np.broadcast_arrays(x[0], x[:, :1]), np.tril(x, 1)
np.triu(x[0], -1), np.swapaxes(x, 0, -1), x.transpose((1, 0)), np.take(x, [[1, -2]], 1)
np.take(x, [13, -20], mode="wrap"), np.take(x, [5, -1], 0, mode="clip"), np.take(x, [])
np.take_along_axis(x, np.argsort(x, 0)[:2], 0), np.select([x > 1, x > 0], [x, x * x], -1)
np.where(mask, x, 0), np.delete(x, 1, 0), np.delete(x, [0, -1]), np.delete(x, np.s_[::2], 1)
np.delete(x, mask[0], 1), np.delete(x, []), np.insert(x, 1, x[:, 0], 1), np.insert(x, [1], x[:, :2], 1)
np.insert(x, [2, 0, 2], x[0, :3]), np.insert(x, -1, 0, 0), np.dstack([x, x]), np.atleast_3d(x[0], x[0, 0], x)
np.hsplit(x, 2), np.vsplit(x, [1]), np.hsplit(x[0], [1]), np.block([[x, x[:, :1]], [x[0], 5]])
np.block([x[0, 0], 1]), np.vander(x[0]), np.vander(x[0], 3, True)
np.apply_along_axis(lambda v, k: np.outer(v, v)[:k], 0, x, k=2), np.apply_along_axis(np.sum, 1, x)
np.linspace(x[0, 0], x[0, 1], 4), np.linspace(x[0], 3, 5, False, True, axis=1), np.linspace(x[0, 0], 1, 1)
np.logspace(x[0, 0], 1, 3, base=2), np.geomspace(x[0, 1], -5, 4), np.geomspace(abs(x[0]), 9, 3, False)
np.full_like(x, x[0, 0]), np.zeros_like(x, int, shape=2), np.ones_like(x), np.astype(x, complex), np.copy(x)
np.round(x * 1.234, 1), np.around(x * 77, -1), np.rint(x), np.fix(x), np.round((x * 77).astype(int), -1)
np.clip(x, a_min=0, a_max=x[0, 3] + 0.05), np.clip(x, max=1), x.clip(0), np.clip(x.astype("i1"), -300, 1)
np.deg2rad(x), np.degrees(x), np.angle(x + 1j, deg=True), np.fabs(x), np.float_power(abs(x), x)
np.sign(x + 1j), np.fmax(x, np.where(mask, 0, nan)), np.fmin(np.where(mask, x, nan), 1), np.heaviside(x, 0.5)
np.logaddexp2(x, 1), np.fmod(x, 0.71), np.fmod(x.astype(int) * 3, -2), np.divmod(x, -0.71), divmod(x, 0.71)
np.modf(x), x // 0.71, np.isposinf(x * inf), np.isneginf(x * inf), np.isreal(x + 1j * mask), np.iscomplex(x)
np.isfinite(x + 1j), np.expm1(x + 1j), np.tanh(x * 1j + 1), np.reciprocal(x), np.logical_xor(x > 0, mask)
np.real(x * 1j), x.imag, np.nanmax(np.where(mask, x, nan), 1), np.nanmin(np.where(mask, x, nan))
np.nanstd(np.where(mask, x, nan), 1, ddof=1), np.nanvar(np.where(mask, x, nan)), np.percentile(x, [10, 50], 1)
np.corrcoef(x), np.corrcoef(x[0], x[1])
[np.correlate(a, b * 1j, m) for m in MODES for a, b in [(x[0], x[1, :2]), (x[1, :2], x[0])]]
np.gradient(x), np.gradient(x, np.cumsum(abs(x[0])), axis=1, edge_order=2), np.gradient(x, 2, [0, 1, 3, 7])
np.add.reduce(x), np.multiply.reduce(x, None), np.maximum.reduce(x, 1, keepdims=True)
np.subtract.reduce(x, 1), np.logaddexp.reduce(x, (0, 1)), np.hypot.reduce(x, 1, where=mask)
np.logical_or.reduce(x > 2), np.fmax.reduce(x), np.divide.reduce(x, initial=2)
np.bitwise_and.reduce(x.astype(int) + 7, 1), np.logical_and.reduce(x[:0]), np.add.accumulate(x)
np.maximum.accumulate(x.ravel()), np.subtract.accumulate(x, 1), np.logaddexp.accumulate(x)
np.subtract.outer(x[0], x), np.multiply.outer(x[0], [1, 2]), np.greater.outer(x[0], x[1]), x.dot(x[0])
x.trace(1), x.diagonal(), x.cumprod(0), x.take([1], 1), x.repeat(2, 0), x.argsort(), x.conjugate()
x.sum(0, None, None, True), x.std(1, None, None, 1), x.max(axis=0, out=None), x.flat[5], x.T.flat[1::3]
list(x.flat), x[np.ix_([2, 0], mask[0])], x[np.tril_indices(3)], x[np.triu_indices(3, 1, 4)]
x[np.diag_indices(3)], x[np.unravel_index(np.argmax(x), x.shape)], x[tuple(np.indices((2, 2)))]
x * np.tri(3, 4, 1), np.identity(3) @ x
""".strip().splitlines()

# Their shapes depend on the data, so they are for op-by-op code and the derivative transforms.
DATA_DEPENDENT = """
np.nonzero(x > 0), np.where(x > 1), np.flatnonzero(x > 0), np.argwhere(x > 0), x.round().nonzero(), x[x > 0]
np.unique_all(np.concatenate([x, x])), np.unique_inverse(x.round()), np.unique_counts(x.round())
np.repeat(x[0], (x[1] > 0) * 2), np.delete(x, x[0] > 0, 1), np.arange(int(x[0, 2])) * x[0, 0]
""".strip().splitlines()

# NumPy's own signatures, which `xp` does not have in full.
PROTOCOL_ONLY = """
np.sum(a=x, axis=0), np.sum(x, 0, None, None, True), np.max(x, 1, None, True)
np.mean(x, out=None, dtype=None), np.clip(a=x, a_min=0, a_max=None), np.clip(x, None, 1, None)
np.take(indices=[1], a=x), np.tile(A=x, reps=2), np.sort(x, order=None, stable=None), np.copy(x, "K")
np.zeros_like(x, order="C", subok=False), np.flip(m=x), np.isin(x, x[0], True), np.meshgrid(x[0], copy=True)
np.searchsorted(a=np.sort(x[0]), v=1), np.var(x, 0, None, None, 1)
np.divide(1, x, out=np.zeros_like(x), where=mask), np.add(x[0], 1, np.empty_like(x))
np.negative(x, dtype=complex), np.sum(x, 0, out=np.zeros_like(x[0]))
np.add.reduce(x, out=np.zeros_like(x[0])), np.dot(x, x.T, np.zeros_like(x @ x.T))
np.floor(x, out=np.zeros_like(x, int), casting="unsafe"), np.reciprocal(x.astype(int) | 1)
np.matmul(x, x.T, order="K"), np.array([x[0, 0], 1], like=x), np.zeros(2, like=x), np.eye(2, M=3, like=x)
np.arange(1, 5, 2, like=x), np.linalg.solve(a=x @ x.T, b=x[:, 0]), np.linalg.norm(x, None, 0)
np.linalg.det(x[:, 1:]), np.linalg.pinv(x), np.linalg.eigvalsh(x @ x.T, "U")
np.linalg.svd(x, compute_uv=False), np.linalg.lstsq(x.T, x[0] ** 2, rcond=None)[0], np.fft.fft(a=x, n=5)
np.fft.irfft(x, None, 0, "ortho"), np.fft.fftshift(x), np.fft.rfftn(x, out=None)
""".strip().splitlines()


def as_function(text, library):
    return eval(f"lambda x: ({text})", {"np": library, **CONSTANTS})


def each(calls):
    return pytest.mark.parametrize("text", calls, ids=lambda text: text[:30])


@each(CALLS + DATA_DEPENDENT + PROTOCOL_ONLY)
def test_values(text):
    want, x = as_function(text, np)(X), xp.asarray(X)
    got = as_function(text, np)(x)
    assert all(isinstance(leaf, fd.Array) for leaf in fd.tree.leaves(got))
    assert_same(got, want, 1e-13)
    if text not in PROTOCOL_ONLY:
        assert_same(as_function(text, xp)(x), want, 1e-13)
    assert_same(x, X)


@each(CALLS + DATA_DEPENDENT + PROTOCOL_ONLY)
def test_jacobians(text):
    def flat(x):
        leaves = [np.ravel(leaf) for leaf in fd.tree.leaves(as_function(text, np)(x))]
        return np.concatenate([part * 1.0 for leaf in leaves for part in (leaf.real, leaf.imag)])

    want = central_differences(flat, X)
    assert_same([fd.jacfwd(flat)(X), fd.jacrev(flat)(X)], [want, want], 1e-6)


@each(CALLS + PROTOCOL_ONLY)
def test_traced_and_batched(text):
    function, other = as_function(text, np), X[::-1] * [1, -1, 1, 1] * 0.97
    other[0, 1] = -1
    assert_same(replayed(function, X), function(X), 1e-13)
    want = list(map(np.stack, zip(*map(fd.tree.leaves, map(function, (X, other))), strict=True)))
    assert_same(fd.vmap(function)(np.stack([X, other])), want, 1e-12)


def test_compiled():
    function = as_function(", ".join(CALLS[:13]), np)
    assert_same(fd.jit(function)(X), function(X), 1e-13)


@each(DATA_DEPENDENT)
def test_data_dependent_shapes_are_refused_by_jit_and_vmap(text):
    for transform in (fd.jit, fd.vmap):
        with pytest.raises(errors.TracerConversionError, match=r"needs (the elements|a static shape)"):
            transform(as_function(text, np))(X[None] if transform is fd.vmap else X)


@each(
    """
np.put(y, [0, 5, -1], x[0, :2]); y.put(3, x[1, 1]); np.putmask(y, x > 1, x[2, :3])
np.fill_diagonal(y, x[0, :2]); np.put_along_axis(y, np.argmax(x, 1, keepdims=True), x[:, :1], 1)
np.copyto(y, x[0] ** 2, where=mask); np.copyto(y[0], 3); y[1].fill(x[0, 0]); y.T[2].sort()
np.add.at(y, ([0, 0, 1], 2), x[0, :3]); np.multiply.at(y[1], [3, 3], x[0, 0]); np.subtract.at(y, [0, 0], 1)
np.maximum.at(y[2], [0, 0], x[1, :2]); np.divide.at(y, mask, 2); y.flat[::5] = x[0, :2]; y.T.flat[1] = 4
y[0].flat = x[1, :2]; y **= 2; y[1:] /= x[:2]; y %= 1.37; y @= x.T @ x
""".strip().splitlines()
)
def test_statements_that_write(text):
    def function(x):
        names = {"np": np, "x": x, "y": x * 2, **CONSTANTS}
        exec(text, names)
        return names["y"]

    assert_same([function(xp.asarray(X)), *replayed(function, X)], [function(X)] * 2, 1e-13)
    assert_same(fd.jacrev(function)(X), central_differences(function, X), 1e-6)


def test_names_that_only_xp_can_trace():
    function = "np.r_[x[0], 1, 2:5, 0:1:3j], np.r_[x, x], np.c_[x, x[:, 0]], np.c_[x[0], 0:4]"
    assert_same(fd.jvp(as_function(function, xp), (X,), (X,))[0], as_function(function, np)(X))


def test_the_namespace_lists_what_loads_on_first_use():
    assert {"einsum", "gradient", "linalg", "bfloat16", "sin", "pi"} <= set(xp.__all__) <= set(dir(xp))
    assert not {"creation", "operands"} & set(dir(xp))
    assert not hasattr(xp, "no_such_name")


@pytest.mark.parametrize("folder", ["arithmetic", "arrays", "indexing", "numerics", "rearranging"])
def test_every_module_s_public_names_are_in_the_namespace(folder):
    for found in pkgutil.iter_modules(importlib.import_module(f"fandhe.numpy.{folder}").__path__):
        module = importlib.import_module(f"fandhe.numpy.{folder}.{found.name}")
        for name in getattr(module, "__all__", ()):
            assert inspect.unwrap(getattr(xp, name)) is inspect.unwrap(getattr(module, name))


def test_a_name_loads_no_more_than_it_needs():
    run_python("""
def loaded(*names):
    return [f"fandhe.{name}" in sys.modules for name in names]

assert not any(loaded("numpy.rearranging.repetition", "numpy.linalg", "transforms", "compiler"))
xp.tile
assert loaded("numpy.rearranging.repetition", "numpy.numerics.einsum", "numpy.linalg") == [True, False, False]
""")


def test_questions():
    x = xp.asarray(X)
    assert (np.shape(x), np.ndim(x), np.size(x), np.size(x, 1), x.nbytes, x.itemsize) == (
        (3, 4),
        2,
        12,
        4,
        96,
        8,
    )
    assert (np.iscomplexobj(x), np.isrealobj(x), xp.isscalar(x), xp.isscalar(x[0, 0])) == (
        False,
        True,
        False,
        True,
    )
    assert (0.3 in x, 5 in x, round(x[0, 2]), isinstance(x, xp.ndarray)) == (True, False, 3, True)
    assert np.array_equal(x, X)
    assert not np.array_equal(x, X[:1])
    assert np.array_equal(x * np.nan, x * np.nan, equal_nan=True)
    assert [np.shares_memory(x[0], y) for y in (x.T[1], x[1], x.copy(), X)] == [True, False, False, False]
    assert xp.issubdtype(x.dtype, xp.floating)


def test_options_default_to_what_they_do_in_numpy():
    """An option that a call leaves out is not passed on, so the two defaults have to mean the same."""
    same_meaning = {"stable", "correction", "keepdims", "where", "initial", "optimize"}
    for theirs, ours in [(np, xp), (np.linalg, xp.linalg), (np.fft, xp.fft)]:
        for name, function in inspect.getmembers(ours):
            if hasattr(original := getattr(theirs, name, None), "_implementation"):
                try:
                    their = inspect.signature(original).parameters
                except ValueError:
                    continue
                for option, parameter in inspect.signature(function).parameters.items():
                    defaults = {parameter.default, their.get(option, parameter).default}
                    defaults -= {None, parameter.empty, np._NoValue}
                    assert len(defaults) <= 1 or option in same_meaning, (name, option, defaults)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("x + x.T", errors.ShapeError, r"add: shapes \(3, 4\) and \(4, 3\)"),
        ("x @ x", errors.ShapeError, r"matmul: float64\[3,4\] @ float64\[3,4\]"),
        ("x & x", errors.DTypeError, "bitwise_and: needs boolean or integer operands, not float64"),
        ("-(x > 0)", errors.DTypeError, "negative: needs"),
        ("np.sin('x')", errors.DTypeError, "sin: expected an array.*not str"),
        ("np.sum(x, 2)", errors.AxisError, "sum: axis 2 is out of range.*from -2 to 1"),
        ("np.sum(x, (0, -2))", errors.AxisError, "sum: .* twice"),
        ("np.sum(x, 0.0)", errors.DTypeError, "sum: an axis must be a Python integer"),
        ("np.sum(x * 1j, dtype=float)", errors.DTypeError, "sum: .* imaginary part"),
        ("np.sum(x, where=x)", errors.DTypeError, "sum: where= must be boolean"),
        ("np.sum(x[0], where=mask)", errors.ShapeError, "sum: where="),
        ("np.max(x, where=mask)", errors.ArgumentError, "max: where= needs initial="),
        ("np.max(x[:0])", errors.ShapeError, "max: .* no elements"),
        ("np.max(x * 1j)", errors.DTypeError, "max: .* no order"),
        ("np.var(x, ddof=1, correction=1)", errors.ArgumentError, "var: correction and ddof"),
        ("np.cumulative_prod(x)", errors.ShapeError, "cumulative_prod: .* axis="),
        ("np.diff(x, -1)", errors.ArgumentError, "diff: the order"),
        ("np.reshape(x, (5, -1))", errors.ShapeError, r"reshape: float64\[3,4\] has 12 elements"),
        ("np.reshape(x.T, -1, copy=False)", errors.ArgumentError, "reshape: .* without a copy"),
        ("np.ravel(x, 'Z')", errors.UnsupportedError, "ravel: order='Z'"),
        ("np.concat([x, x.T])", errors.ShapeError, r"concat: float64\[3,4\] and float64\[4,3\]"),
        ("np.concat([])", errors.ArgumentError, "concat: there must be"),
        ("np.stack([x, x[0]])", errors.ShapeError, "stack: .* differ in shape"),
        ("np.squeeze(x, 0)", errors.ShapeError, "squeeze: axis 0"),
        ("np.broadcast_to(x, 4)", errors.ShapeError, "broadcast_to: "),
        ("np.repeat(x, [1, 2], 0)", errors.ShapeError, "repeat: axis 0"),
        ("np.repeat(x, 1.5)", errors.DTypeError, "repeat: the counts must be integers"),
        ("np.roll(x, (1, 2, 3), (0, 1))", errors.ShapeError, "roll: shift"),
        ("np.meshgrid(x, indexing='yx')", errors.ArgumentError, "meshgrid: indexing must be one of"),
        ("np.tensordot(x, x, 1)", errors.ShapeError, "tensordot: axes"),
        ("np.vecdot(x, x[:, :1])", errors.ShapeError, "vecdot: .* one size"),
        ("np.searchsorted(x, 1)", errors.ShapeError, "searchsorted: .* not a vector"),
        ("np.take(x, x)", errors.DTypeError, "take: indices must be integers"),
        ("np.nonzero(x[0, 0])", errors.ShapeError, "nonzero: a 0-d"),
        ("np.where(mask, x)", errors.DTypeError, "where: expected an array"),
        ("np.asarray([x, x[0]])", errors.ShapeError, "asarray: .* one shape"),
        ("np.asarray([[1], [1, 2]])", errors.ShapeError, "asarray: "),
        ("np.asarray(x * 1j, dtype=float)", errors.DTypeError, "asarray: .* imaginary part"),
        ("np.asarray([1], copy=False)", errors.ArgumentError, "asarray: .* needs a copy"),
        ("np.zeros(-1)", errors.ShapeError, "zeros: .* negative"),
        ("np.zeros(2.0)", errors.DTypeError, "zeros: sizes must be integers"),
        ("np.zeros(2, str)", errors.DTypeError, "zeros: dtype <U0 is not supported"),
        ("np.zeros(2, device='tpu')", errors.ArgumentError, "zeros: there is no device 'tpu'"),
        ("np.arange(0, 1, 0)", errors.ArgumentError, "arange: the step"),
        ("np.finfo(int)", errors.ArgumentError, "finfo: .* xp.iinfo"),
        ("np.isdtype(x.dtype, 'float')", errors.ArgumentError, "isdtype: kind must be one of"),
        ("np.unravel_index(12, x.shape)", errors.ShapeError, "unravel_index: index 12"),
        ("np.subtract.reduce(x, None)", errors.AxisError, "subtract.reduce: .* one axis"),
        ("x.astype(int).__iadd__(x)", errors.DTypeError, r"add: .* cannot be stored in int64\[3,4\]"),
        ("x[0].__iadd__(x)", errors.ShapeError, "add: .* does not fit"),
        ("x.sum(dim=0)", errors.UnsupportedError, "sum: fandhe does not support dim=0"),
        ("x.to_device('tpu')", errors.ArgumentError, "to_device: there is no device"),
        ("bool(x)", errors.NonScalarError, "needs one element"),
    ],
)
def test_errors_start_with_the_operation(text, error, message):
    for run in (lambda f: f(xp.asarray(X)), lambda f: fd.make_tape(f)(X)):
        with pytest.raises(error, match=message):
            run(as_function(text, xp))


def test_fmod_by_the_most_negative_integer():
    x = np.array([-128, -7, -1, 3, 127], np.int8)
    np.testing.assert_array_equal(xp.fmod(x[:, None], x), np.fmod(x[:, None], x), strict=True)


@pytest.mark.parametrize(
    ("call", "want"),
    [
        (lambda: xp.modf(np.inf)[0], 0),
        (lambda: xp.floor_divide(np.inf, 0.0), np.inf),
        (lambda: xp.linalg.cond(np.zeros((2, 2))), np.inf),
        (lambda: xp.linalg.cond(np.ones((2, 2)), 1), np.inf),
    ],
)
def test_no_nan_is_made_only_to_be_hidden(call, want):
    with fd.debug_nans():
        assert call().item() == want
