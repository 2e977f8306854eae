import numpy as np

from tests.primitives.table import Row, real


def row(name, function, *operands, label=""):
    return Row(name, function, function, operands, label)


ROWS = [
    row("length", lambda x: np.linalg.vector_norm(x, axis=1), real(2, 3)),
]
