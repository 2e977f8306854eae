import numpy as np
import scipy.linalg

from fandhe.scipy import linalg
from tests.primitives.rows.linalg import dominant
from tests.primitives.table import Row, real


def row(name, call, *operands):
    return Row(name, lambda *xs: call(linalg, *xs), lambda *xs: call(scipy.linalg, *xs), operands)


ROWS = [
    row("structured_solve", lambda la, a, b: la.solve_banded((1, 0), a + 3, b), real(2, 3), real(3)),
    row("triangular_sylvester", lambda la, a, q: la.solve_lyapunov(a, q), dominant(real(2, 2)), real(2, 2)),
    row("triangular_root", lambda la, a: la.sqrtm(a), dominant(real(2, 2))),
    Row(
        "cholesky_or_nan",
        lambda a: linalg.try_cholesky(a, True)[0],
        np.linalg.cholesky,
        (dominant(real(2, 2)),),
    ),
]
