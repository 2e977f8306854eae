"""Slices with traced ends and selections by traced masks have NumPy's meaning."""

import warnings

import numpy as np
import pytest

import fandhe as fd
from tests.numpy.indexing.ragged_cases import SOURCES, A, X, statements

ENDS = [(0, 3), (1, 4), (2, 2), (-2, -1), (4, 1), (1, 1), (9, -9), (-1, 0)]


def outcome(function, *args):
    """The result, or the built-in class of the error."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*args)
    except (IndexError, ValueError) as error:
        return IndexError if isinstance(error, IndexError) else ValueError


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("wrap", [lambda f: f, fd.adapt])
def test_values_and_errors(source, wrap):
    case = statements(source)
    tape = fd.make_tape(wrap(case))(X, A, 0, 0)
    for i, j in ENDS:
        want = outcome(case, X.copy(), A.copy(), i, j)
        got = outcome(lambda *args: tape(*args)[0], X.copy(), A.copy(), np.int64(i), np.int64(j))
        if isinstance(want, type) or isinstance(got, type):
            assert got is want, (i, j)
        else:
            np.testing.assert_allclose(got, want, rtol=1e-12, err_msg=str((i, j)))
