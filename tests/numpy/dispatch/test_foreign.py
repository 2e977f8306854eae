"""Other libraries' arrays: in, out, and shared through DLPack."""

import array
import copy
import pickle

import array_api_compat
import array_api_extra as xpx
import array_api_strict
import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import AliasingError, DTypeError
from tests.numpy.support import assert_same, central_differences

X = np.arange(12.0).reshape(3, 4) % 5 + np.eye(3, 4)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def unaligned(x):
    found = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    found[...] = x
    return found


LAYOUTS = {
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "strided": lambda x: np.repeat(x, 3, -1)[..., ::3],
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}


def model(x, rows):
    y = x.reshape(-1).copy()
    y[::2] *= np.exp(x[rows].sum() / 9)
    return np.sort(y).cumsum()[::4] @ np.tanh(x @ x.T / 9) @ x.max(1)


TRANSFORMED = [
    lambda x, rows: model(xp.asarray(x), rows),
    lambda x, rows: model(xp.from_dlpack(xp.asarray(x)), rows),
    fd.grad(model),
    fd.jit(fd.value_and_grad(model)),
    lambda x, rows: fd.jvp(lambda x: model(x, rows), (x,), (x,)),
    lambda x, rows: fd.grad(lambda w: model(w * x, rows))(1.0),
    fd.vmap(model, (None, 0)),
]


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_odd_layouts_give_the_same_result(layout):
    rows = np.array([2, 0])
    odd = layout(X), layout(rows)
    for function in TRANSFORMED:
        assert_same(function(*odd), function(X, rows), 1e-14)
    assert (odd[0] == X).all()


def test_transforms_leave_their_arguments_alone():
    def function(x):
        x[0] = 0
        x *= 2
        return x.sum()

    for x in (X.copy(), xp.asarray(X)):
        for transform in (fd.grad, fd.jit, fd.vmap):
            transform(function)(x)
            assert_same(x, X)


@pytest.mark.parametrize("library", [np, array_api_strict], ids=lambda library: library.__name__)
def test_results_come_in_the_library_of_the_arguments(library):
    x = library.asarray(X)
    for function, want in [
        (fd.grad(lambda x: (x * x).sum()), 2 * X),
        (fd.jit(lambda x: x), X),
        (fd.vmap(xp.sum), X.sum(1)),
    ]:
        result = function(x)
        assert type(result) is type(x)
        assert_same(np.from_dlpack(result), want)
        assert not np.shares_memory(np.from_dlpack(result), np.from_dlpack(x))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.array([1.0, None]), "dtype object"),
        (np.array(["a", "b"]), "dtype <U1"),
        (np.array(["a", "b"], "T"), "dtype StringDType"),
        (np.zeros(2, "M8[s]"), "dtype datetime64"),
        (np.zeros(2, np.longdouble), "dtype float128"),
        (np.ma.masked_array([1.0, 2.0], [True, False]), "lose its mask"),
        (np.ones((1, 2)).view(np.matrix), "lose its meaning"),
    ],
)
def test_arrays_that_we_cannot_hold(bad, message):
    x = xp.ones(2)
    for attempt in (
        xp.asarray,
        lambda a: x * a,
        lambda a: np.add(a, x),
        lambda a: xp.stack([a, x]),
        fd.grad(xp.sum),
        fd.jit(xp.sum),
    ):
        with pytest.raises(DTypeError, match=message):
            attempt(bad)


def test_importing_shares_memory_only_when_asked():
    source = X.copy()
    copied, shared, imported = xp.asarray(source), xp.asarray(source, copy=False), xp.from_dlpack(source)
    row, kept = shared[1], shared.copy()
    source[1, 0] = -1
    imported[1, 1] = -2
    row[2] = -3
    assert source[1, :3].tolist() == row[:3].tolist() == imported[1, :3].tolist() == [-1, -2, -3]
    assert_same([copied, kept], [X, X])
    with pytest.raises(AliasingError, match="read-only"):
        xp.from_dlpack(read_only(X))[0] = 1
    with pytest.raises(AliasingError, match="cannot hold a traced value"):
        fd.grad(lambda t: shared.fill(t))(1.0)


def test_the_buffer_protocol():
    source = array.array("f", [1, 2])
    xp.asarray(source, copy=False)[0] = 5
    assert_same(xp.asarray(source), np.float32([5, 2]))


def test_exporting_shares_memory_with_that_array_and_its_views_alone():
    x = xp.asarray(X) + 0
    address = np.asarray(x).ctypes.data
    assert np.from_dlpack(x).ctypes.data == address

    x = xp.asarray(X)
    earlier, column = x.copy(), x[:, 1]
    first, second, later = np.from_dlpack(x), np.from_dlpack(column), x.copy()
    _, pullback = fd.vjp(lambda w: w * x, 1.0)
    assert np.shares_memory(first, second)
    assert not np.shares_memory(first, np.from_dlpack(x, copy=True))
    if first.flags.writeable:  # NumPy 2.1 imports every tensor as read-only.
        second[:] = 50
        assert x[0, 1].item() == column[0].item() == 50
    assert_same([earlier, later, pullback(np.ones_like(X))], [X, X, X.sum()])


@pytest.mark.parametrize(
    "make",
    [
        lambda: xp.full((2, 2), 3.0),
        lambda: xp.sum(X),
        lambda: xp.flip(xp.asarray(X)),
        lambda: xp.broadcast_to(X, (2, 3, 4)),
        lambda: xp.zeros(2).imag,
        lambda: xp.asarray(True),
    ],
)
def test_any_array_can_be_exported(make):
    assert_same(np.from_dlpack(make()), make())


def test_bfloat16_goes_through_dlpack():
    x = xp.asarray([1.5, -2], xp.bfloat16)

    class Producer:
        dtype = "bfloat16"
        __dlpack__ = staticmethod(x.__dlpack__)

    assert xp.from_dlpack(Producer()).astype(float).tolist() == [1.5, -2]


def test_numpy_sees_a_read_only_snapshot():
    x = xp.asarray(X)
    seen = np.asarray(x)
    x[0] = -1
    assert not seen.flags.writeable
    assert_same(seen, X)


def test_copying_and_pickling():
    assert_same(pickle.loads(pickle.dumps(xp.asarray(X).T)), X.T)
    assert_same(fd.grad(lambda x: copy.deepcopy([x])[0].sum())(X), np.ones_like(X))


def test_array_api_compat():
    x = xp.asarray(X)
    assert array_api_compat.array_namespace(x, 1.0, x[0]) is xp
    assert array_api_compat.is_array_api_obj(x)
    assert array_api_compat.is_writeable_array(x)
    assert not array_api_compat.is_lazy_array(x)
    assert array_api_compat.to_device(x, array_api_compat.device(x)) is x


@pytest.mark.parametrize(
    "function",
    [
        xpx.cov,
        xpx.sinc,
        lambda x: xpx.kron(x, x[0]),
        lambda x: xpx.pad(x, 1, constant_values=2),
        lambda x: xpx.create_diagonal(xpx.atleast_nd(x[0], ndim=1), offset=1),
        lambda x: xpx.at(x)[0, 1:].multiply(x[1, 1:], copy=True),
        lambda x: xpx.at(x * 1, x > 2.5).set(0),
        lambda x: xpx.apply_where(x > 0.5, x, np.log, fill_value=1.0),
        lambda x: xpx.nan_to_num(x) * xpx.isclose(x, x) * xpx.nunique(x > 1.5),
    ],
)
def test_array_api_extra(function):
    assert_same(fd.jacrev(function)(X), central_differences(function, X), 1e-7)
