"""Operators and NumPy's functions defer to the types that ask for it, as an ndarray's do."""

import operator

import numpy as np
import pytest
import scipy.sparse
from fandhe.errors import DTypeError, TracerConversionError

import fandhe as fd
import fandhe.numpy as xp

X = np.array([1.0, 2.0])
NAMES = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
NAMES += ["and", "or", "xor", "lshift", "rshift"]
OPERATORS = [
    *(getattr(operator, f"__{kind}{name}__") for name in NAMES for kind in ("", "i")),
    *(getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    divmod,
]


class Convertible:
    def __array__(self, dtype=None, copy=None):
        return X


class Reflecting(Convertible):
    """Answers each reflected operator with the name of the method."""


for method in [*(f"r{name}" for name in (*NAMES, "divmod")), "eq", "ne", "lt", "le", "gt", "ge"]:
    setattr(Reflecting, f"__{method}__", lambda self, other, method=method: method)


class OptsOut(Reflecting):
    __array_ufunc__ = None


class Outranks(Reflecting):
    __array_priority__ = 20


class Overrides(Reflecting):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return f"{ufunc.__name__}.{method} {[x is self for x in inputs]} {'out' in options}"

    def __array_function__(self, function, types, args, kwargs):
        return function.__name__


def outcome(function, *args):
    try:
        return function(*args)
    except TypeError:
        return TypeError


@pytest.mark.parametrize("other", [OptsOut(), Outranks(), Overrides()], ids=lambda x: type(x).__name__)
@pytest.mark.parametrize("run", [lambda f: lambda x: f(xp.asarray(x)), fd.grad, fd.jit, fd.vmap])
def test_every_operator_goes_where_an_ndarray_s_does(other, run):
    found = []

    def function(x):
        found.extend(outcome(each, x, other) for each in OPERATORS)
        return x.sum()

    run(function)(np.ones((2, 2)))
    assert found == [outcome(each, np.ones(2), other) for each in OPERATORS]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: y - x,
        lambda x, y: divmod(y, x),
        lambda x, y: np.add.outer(x, y),
        lambda x, y: np.sin(x, out=y),
        lambda x, y: np.concatenate([x, y]),
        lambda x, y: np.where(x > 1, x, y),
    ],
)
def test_numpy_s_functions_reach_the_other_type(call):
    assert call(xp.asarray(X), Overrides()) == call(X, Overrides())


def test_a_traced_python_number_defers():
    found = []
    fd.jit(lambda x: found.extend([x * OptsOut(), operator.imul(x, OptsOut())]))(1.0)
    assert found == ["rmul", "rmul"]


def test_types_that_do_not_ask_are_converted():
    class Low(Reflecting):
        __array_priority__ = -1

    class Subclass(np.ndarray):
        pass

    for other in (Convertible(), Low(), X.view(Subclass)):
        assert fd.grad(lambda x, other=other: xp.sum(x * other))(X).tolist() == X.tolist()


@pytest.mark.parametrize("other", [OptsOut(), Outranks(), Overrides()], ids=lambda x: type(x).__name__)
def test_only_asarray_takes_the_elements_alone(other):
    for call in (xp.sin, xp.sum, lambda y: xp.stack([X, y]), lambda y: xp.ones(2) * [y]):
        with pytest.raises(DTypeError, match=r"may carry more.*xp\.asarray"):
            call(other)
    assert xp.asarray(other).tolist() == X.tolist()


def test_a_subclass_of_ndarray_with_a_priority_keeps_its_type():
    class Tagged(np.ndarray):
        __array_priority__ = 5

    tagged = X.view(Tagged)
    assert type(xp.ones(2) * tagged) is type(tagged * xp.ones(2)) is Tagged
    for call in (fd.jit(lambda x: x * tagged), lambda _: fd.jit(xp.sum)(tagged)):
        with pytest.raises(DTypeError, match="Tagged overrides"):
            call(X)


def test_sparse_matrices_do_the_work():
    matrix = scipy.sparse.csr_array([[0.0, 3.0], [4.0, 0.0]])
    assert (xp.asarray(X) @ matrix).tolist() == [8, 3]
    assert scipy.sparse.issparse(xp.asarray(X) * matrix)
    assert (xp.asarray([4.0, 0.0]) == matrix).tolist() == [[False, False], [True, True]]
    assert (matrix != xp.asarray([4.0, 0.0])).tolist() == [[True, True], [False, False]]
    with pytest.raises(TracerConversionError):
        fd.grad(lambda x: (x @ matrix).sum())(X)
