"""Which primitives compiled code hands back to Python."""

import ml_dtypes
import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.compiler.tape_passes.reversal.reverse_loops import reverse_loops
from fandhe.compiler.tape_passes.simplify import simplify
from fandhe.compiler.tape_passes.split_complex import split_complex
from fandhe.core import dtypes
from fandhe.core.array import Array
from fandhe.core.errors import UnsupportedError
from fandhe.core.lowering import Expression, PythonCall
from fandhe.core.primitive import PRIMITIVES, Primitive
from fandhe.core.spec import Spec, spec_of
from fandhe.core.tape import tapes_in
from fandhe.primitives.elementwise import Elementwise, add
from tests.compiler.helpers import assert_compiles_right, normal, program_of
from tests.primitives.test_table import ROWS

# Each costs compiled code the GIL.
PYTHON_CALLS = {"all_gather", "debug_callback", "progress", "pure_callback"}


def python_calls(tape):
    for equation in simplify(tape).equations:
        lowering = equation.primitive.lower(*equation.inputs, **equation.params)
        if isinstance(lowering, PythonCall):
            yield equation, lowering
        for inner in tapes_in(equation.params):
            yield from python_calls(inner)


def test_the_python_calls_that_remain():
    def large(a):
        return xp.linalg.det(a) + xp.linalg.slogdet(a)[1] + xp.sum(xp.linalg.solve(xp.linalg.cholesky(a), a))

    tapes = [fd.make_tape(row.function)(*row.draw()) for row in ROWS]
    tapes.append(fd.make_tape(fd.value_and_grad(large))(np.eye(20)))
    found = {e.primitive.name for tape in tapes for e, _ in python_calls(split_complex(reverse_loops(tape)))}
    assert found == PYTHON_CALLS


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, ml_dtypes.bfloat16, np.float32])
def test_an_elementwise_primitive_has_a_lowering_for_each_dtype_that_it_takes(dtype):
    x, kind = Spec((3,), np.dtype(dtype)), dtypes.kind(np.dtype(dtype))
    takers = [each for each in PRIMITIVES.values() if isinstance(each, Elementwise) and kind in each.kinds]
    called = {each.name for each in takers if isinstance(each.lower(x), PythonCall)}
    assert takers
    assert called - PYTHON_CALLS == ({"nextafter"} if dtypes.is_half(x.dtype) else set())


def test_every_primitive_states_a_lowering():
    def states(primitive):
        if type(primitive).expand is not Primitive.expand:
            return True
        if type(primitive).lower is Elementwise.lower:
            return set(primitive.kinds) <= {*primitive.c, "c"}
        return type(primitive).lower is not Primitive.lower

    assert [name for name, primitive in PRIMITIVES.items() if not states(primitive)] == []


class Double(Primitive):
    def evaluate(self, x):
        return 2 * x

    def infer(self, x):
        return spec_of(x)


@pytest.fixture
def double():
    """A new primitive, and a function of arrays that applies it."""
    primitive = Double("double")
    yield primitive, lambda x: Array(primitive(xp.asarray(x)._value))
    del PRIMITIVES["double"]


def test_a_primitive_with_no_lowering_is_an_error_under_jit(double):
    with pytest.raises(UnsupportedError, match=r"double states no lowering for float64\[5\]"):
        fd.jit(double[1])(normal(5))


def test_a_lowering_is_all_that_a_new_primitive_needs_to_fuse(double):
    primitive, function = double
    primitive.lower = lambda x: Expression(lambda b, i: b.apply(add, b.element(x, i), b.element(x, i)))
    (kernel,) = program_of(lambda x: xp.sum(function(xp.sin(x))), normal(50)).steps
    assert len(kernel.nests) == 1
    assert_compiles_right(function, normal(50))


def test_integer_powers_wrap_and_refuse_a_negative_exponent():
    bases, power = np.arange(-5, 6, dtype=np.int8), fd.jit(xp.pow)
    exponents = 12 * np.arange(11, dtype=np.int8)
    np.testing.assert_array_equal(power(bases, exponents), bases**exponents, strict=True)
    with pytest.raises(ValueError, match="negative integer powers"):
        power(bases, bases)


def test_half_precision_needs_no_python_to_accumulate():
    def work(x, places):
        slope = fd.grad(lambda x: xp.sum(x[places]) + xp.sum(x[::2]) + xp.sum(x[1:]))(x)
        return slope, xp.cumprod(x), xp.prod(x), xp.max(x)

    args = np.linspace(0.5, 1.5, 9, dtype=np.float16), np.array([1, 1, 4])
    assert not list(python_calls(fd.make_tape(work)(*args)))
    assert_compiles_right(work, *args, rtol=1e-3)
