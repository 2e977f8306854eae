import numpy as np

from tests.primitives.rows.structural import row
from tests.primitives.table import complex_, integers, real

ROWS = [
    row("argsort", lambda x: np.argsort(x, 0, stable=True), integers(7, 2, low=0, high=3)),
    row("argsort", np.sort, real(2, 5), label="sort"),
    row("cumprod", lambda x: x.cumprod(1), real(2, 7)),
    row("cumprod", lambda x: x.cumprod(), complex_(2, 2), label="complex"),
]
