import os

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import fandhe as fd
from tests.compiler.programs import (
    LARGE_SIZES,
    SMALL_SIZES,
    draw_arguments,
    jacobians,
    mapped,
    values_and_gradients,
)

# A longer search: FANDHE_TEST_PROGRAMS=1000 pytest tests/compiler/test_random_programs.py
EXAMPLES = int(os.environ.get("FANDHE_TEST_PROGRAMS", "25"))
TOLERANCES = {np.float64: 1e-10, np.float32: 2e-4}


def batched(seed, length, depth):
    return mapped(values_and_gradients(seed, length, depth), 65)


# For each kind of program: its maker, dtype, sizes, depth, greatest length, and share of the examples.
KINDS = {
    "small": (values_and_gradients, np.float64, SMALL_SIZES, 0, 12, 0.4),
    "float32": (values_and_gradients, np.float32, SMALL_SIZES, 0, 12, 0.28),
    "large": (values_and_gradients, np.float64, LARGE_SIZES, 0, 12, 0.28),
    "long": (values_and_gradients, np.float64, SMALL_SIZES, 0, 60, 0.04),
    "control-flow": (values_and_gradients, np.float64, SMALL_SIZES, 2, 6, 0.28),
    "large-control-flow": (values_and_gradients, np.float64, LARGE_SIZES, 1, 6, 0.08),
    "batched": (batched, np.float64, SMALL_SIZES, 1, 6, 0.08),
    "jacobians": (jacobians, np.float64, SMALL_SIZES[:6], 1, 6, 0.08),
}


def check(kind, seed, length):
    make, dtype, sizes, depth, *_ = KINDS[kind]
    arguments = draw_arguments(seed, dtype, sizes)
    function = make(seed, length, depth)
    wanted = fd.tree.leaves(function(*arguments))
    for got, want in zip(fd.tree.leaves(fd.jit(function)(*arguments)), wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert np.isfinite(want).all()
        tolerance = TOLERANCES[dtype] * max(1, np.abs(want).max(initial=0))
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_compiled_programs_agree_with_op_by_op(kind):
    longest, share = KINDS[kind][-2:]
    examples = max(1, round(share * EXAMPLES))

    @settings(max_examples=examples, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
    @given(seed=st.integers(0, 2**32), shorter=st.integers(0, longest - 3))
    def search(seed, shorter):
        check(kind, seed, longest - shorter)

    search()
