"""Each colouring must give back a random matrix of its pattern."""

import numpy as np
import pytest
from scipy import sparse

from fandhe.sparse_derivatives.colouring import colour_hessian, colour_jacobian


def recovered(matrix, colouring):
    forward, reverse = colouring.counts
    products = [matrix @ (colouring.columns == c) for c in range(forward)]
    products += [(colouring.rows == c) @ matrix for c in range(reverse)]
    return np.concatenate([np.zeros(0), *products])[colouring.places]


@pytest.mark.parametrize("seed", range(20))
def test_random_patterns(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 60)
    chance = rng.choice([0, 0.03, 0.1, 0.4]) + (rng.random((size, 1)) < 0.04) + (rng.random(size) < 0.04)
    dense = rng.uniform(1, 2, (size, size)) * (rng.random((size, size)) < chance)
    for colour, matrix in ((colour_jacobian, dense[seed % 3 :]), (colour_hessian, dense + dense.T)):
        matrix = sparse.csr_array(matrix)
        np.testing.assert_array_equal(recovered(matrix, colour(matrix.astype(bool), 999)), matrix.data)


def test_dense_lines_take_few_products():
    def counts(colour, *, row=False, column=False):
        matrix = np.eye(300, dtype=bool) | np.eye(300, k=1, dtype=bool) | np.eye(300, k=-1, dtype=bool)
        matrix[0] |= row
        matrix[:, 0] |= column
        return colour(sparse.csr_array(matrix), 999).counts

    assert counts(colour_jacobian) == (3, 0)
    assert counts(colour_jacobian, column=True) == (4, 0)
    assert counts(colour_jacobian, row=True) in [(0, 4), (3, 1)]
    assert sum(counts(colour_jacobian, row=True, column=True)) == 5
    assert counts(colour_hessian, row=True, column=True) == (4, 0)
