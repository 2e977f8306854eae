import os

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import fandhe as fd
from tests.compiler.programs import LARGE_SIZES, SMALL_SIZES, draw_arguments, values_and_gradients

# A longer search: FANDHE_TEST_PROGRAMS=1000 pytest tests/compiler/test_random_programs.py
EXAMPLES = int(os.environ.get("FANDHE_TEST_PROGRAMS", "25"))
TOLERANCES = {np.float64: 1e-10, np.float32: 2e-4}


def check(seed, length, dtype, sizes, depth):
    arguments = draw_arguments(seed, dtype, sizes)
    function = values_and_gradients(seed, length, depth)
    wanted = fd.tree.leaves(function(*arguments))
    for got, want in zip(fd.tree.leaves(fd.jit(function)(*arguments)), wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert np.isfinite(want).all()
        tolerance = TOLERANCES[dtype] * max(1, np.abs(want).max(initial=0))
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("dtype", "sizes", "depth"),
    [
        (np.float64, SMALL_SIZES, 0),
        (np.float32, SMALL_SIZES, 0),
        (np.float64, LARGE_SIZES, 0),
        (np.float64, SMALL_SIZES, 2),
    ],
    ids=["small", "float32", "large", "control-flow"],
)
def test_compiled_programs_agree_with_op_by_op(dtype, sizes, depth):
    @settings(max_examples=EXAMPLES, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
    @given(seed=st.integers(0, 2**32), length=st.integers(3, 6 if depth else 12))
    def search(seed, length):
        check(seed, length, dtype, sizes, depth)

    search()
