import os

import numpy as np
import pytest
import scipy.special

import fandhe as fd
import fandhe.numpy as xp
from fandhe.compiler.tape_passes.split_complex import split_complex
from fandhe.scipy import special
from tests.primitives.test_lowerings import python_calls
from tests.scipy.special.cases import CASES
from tests.scipy.special.test_table import along, directions, grid, stacked

SAMPLE = ("kv", "ellipj", "sph_legendre_p", "hyp2f1", "lambertw")


@pytest.mark.parametrize("start", range(0, len(CASES), 12) if os.environ.get("FANDHE_TEST_ALL") else [None])
def test_compiled_and_batched_against_op_by_op(start):
    """A sample, or with FANDHE_TEST_ALL=1 every case."""
    cases = (
        [next(c for c in CASES if c[0] == name) for name in SAMPLE] if start is None else CASES[start:][:12]
    )
    inputs = [grid(arguments) for _, arguments in cases]
    moving = [sorted({i for i, _ in directions(args)}) for args in inputs]

    def everything(inputs, batch=lambda function: function):
        results = []
        for (name, _), args, operands in zip(cases, inputs, moving, strict=True):
            function = batch(stacked(special, name))
            results.append(xp.sum(function(*args)))
            results += [
                fd.grad(along(lambda *a, f=function: xp.sum(f(*a).real), args, i))(args[i]) for i in operands
            ]
        return results

    def batched(inputs):
        return everything(inputs, fd.vmap)

    assert not list(python_calls(split_complex(fd.make_tape(batched)(inputs))))
    for got, want in zip(fd.jit(batched)(inputs), everything(inputs), strict=True):
        np.testing.assert_allclose(got, np.asarray(want), rtol=1e-10, atol=1e-13)


def test_long_arrays_broadcast_in_compiled_code():
    order, x = np.arange(3.0)[:, None], np.linspace(0.1, 30, 4000)
    values, empty = fd.jit(lambda v, x: (special.jv(v, x), special.j0(x[:0])))(order, x)
    np.testing.assert_array_equal(values, scipy.special.jv(order, x))
    assert empty.shape == (0,)
