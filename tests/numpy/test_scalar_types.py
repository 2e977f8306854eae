"""`xp.float32` and its kin convert traced values, and are NumPy's scalar types in every other use."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp

NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
NAMES += " bfloat16 bool_ int_ intp single double"
X = np.array([0.0, 1.5, 3.25])


@pytest.fixture(params=NAMES.split())
def pair(request):
    return getattr(xp, request.param), getattr(
        ml_dtypes if request.param == "bfloat16" else np, request.param
    )


def test_a_call_converts_arrays(pair):
    ours, theirs = pair
    eager = ours(xp.asarray(X))
    assert isinstance(eager, fd.Array)
    for got in (eager, fd.vmap(ours)(X), fd.vmap(lambda x: ours([x, 1]))(X)[:, 0]):
        np.testing.assert_array_equal(np.asarray(got), X.astype(theirs), strict=True)
    assert fd.eval_shape(lambda x: ours(x), 1.5).dtype == theirs


def test_a_number_gives_numpy_s_scalar(pair):
    ours, theirs = pair
    assert [type(x) for x in (ours(1), ours(xp.ones(2).sum()))] == [theirs] * 2
    assert (isinstance(theirs(1), ours), isinstance("1", ours)) == (True, False)


def test_use_as_a_dtype(pair):
    ours, theirs = pair
    dtype = np.dtype(theirs)
    made = [
        np.zeros(1, ours),
        X.astype(ours),
        xp.ones(1, ours),
        np.array([1], ours),
        np.ones(2, "u8").view(ours),
    ]
    assert {x.dtype.type for x in made} == {theirs}
    assert [dtype == ours, ours == dtype, ours == theirs, theirs == ours] == [True] * 4
    assert [dtype != ours, ours != dtype, ours != theirs, theirs != ours, ours == np.void] == [False] * 5
    assert {ours: 1}[theirs] == {theirs: 1}[ours] == 1
    assert [np.issubdtype(dtype, ours), np.issubdtype(ours, dtype), xp.isdtype(dtype, ours)] == [True] * 3
    assert issubclass(ours, np.floating) == issubclass(theirs, np.floating)
    assert np.result_type(ours) == xp.result_type(ours) == dtype
    assert pickle.loads(pickle.dumps(ours)) is copy.deepcopy(ours) is ours


def test_the_conversion_is_differentiated_and_is_not_weak():
    assert fd.jit(fd.grad(lambda x: xp.sum(xp.float32(x) ** 2)))(X).tolist() == (2 * X).tolist()
    assert fd.eval_shape(lambda s: xp.float64(s) * xp.ones(2, xp.float32), 2.0).dtype == np.float64
    assert (np.finfo(xp.float32).eps, np.iinfo(xp.int8).max) == (2**-23, 127)


def test_a_subclass_is_a_type_of_its_own():
    class Metres(xp.float32):
        pass

    assert type(Metres(2)) is Metres
    assert isinstance(Metres(2), xp.float32)
    assert not isinstance(np.float32(2), Metres)
