import numpy as np

import fandhe as fd
from tests.primitives.table import Row, booleans, complex_, integers, real


def row(name, function, *operands, label=""):
    """NumPy's protocols let one function serve as its own reference, on NumPy arrays."""
    return Row(name, function, function, operands, label)


def assigned(x, index, values):
    x = x.copy()
    x[index] = values
    return x


def added(x, index, values):
    if isinstance(x, fd.Array):
        return x.at[index].add(values)
    x = x.copy()
    np.add.at(x, index, values)
    return x


def inner(x, y):
    return np.sin(x) * y, y * y


INDEX = {"low": -4, "high": 4}

ROWS = [
    row("reshape", lambda x: x.reshape(3, 2, 2), real(2, 6)),
    row("transpose", lambda x: x.transpose(2, 0, 1), real(2, 3, 2)),
    row("broadcast", lambda x: np.broadcast_to(x, (2, 3, 5)), real(3, 1)),
    row("concat", lambda x, y: np.concatenate([x, y, x], 1), real(2, 3), real(2, 1)),
    row("concat", lambda x, y: np.stack([x, y], -1), real(5), real(5), label="stack"),
    row("slice", lambda x: x[1, ::-2, 1:], real(2, 4, 3)),
    row("update", lambda x, v: assigned(x, np.s_[1:, ::-2], v), real(3, 5), real(3), label="set"),
    row("update", lambda x, v: added(x, np.s_[:, 1], v), real(5, 3), real(5), label="add"),
    row("gather", lambda x, i: x[i], real(4, 2), integers(2, 3, **INDEX)),
    row(
        "gather",
        lambda x, i, j: x[i, :, j],
        real(4, 2, 4),
        integers(2, 1, **INDEX),
        integers(3, **INDEX),
        label="two",
    ),
    row("scatter", assigned, real(4, 2), integers(6, **INDEX), real(6, 2), label="set"),
    row("scatter", added, real(4, 2), integers(6, **INDEX), real(6, 2), label="add"),
    row("gather_window", lambda x, i: x[::-2, i, 1:], real(3, 4, 3), integers(**INDEX)),
    row(
        "scatter_window",
        lambda x, i, v: assigned(x, np.s_[::-2, i], v),
        real(3, 4),
        integers(**INDEX),
        real(2),
    ),
    row("check_range", lambda x, i: x[:, i], real(2, 4), integers(**INDEX)),
    row("sum", lambda x: x.sum((0, 2)), real(2, 3, 5)),
    row("sum", lambda x: x.any(1), booleans(7, 2), label="bool"),
    row("prod", lambda x: x.prod(1), real(2, 5)),
    row("prod", lambda x: x.prod(), complex_(2, 2), label="complex"),
    row("max", lambda x: x.max(0), real(5, 3)),
    row("min", lambda x: x.min(), real(3, 5)),
    row("argmax", lambda x: x.argmax(1), real(3, 7)),
    row("argmin", lambda x: x.argmin(), integers(3, 7)),
    row("cumsum", lambda x: x.cumsum(1), real(2, 5, 2)),
    row("matmul", np.matmul, real(3, 5), real(5, 2)),
    row("matmul", np.matmul, real(17, 23), real(23, 19), label="large"),
    row("matmul", np.matmul, real(2, 1, 2, 3), real(3, 3, 2), label="broadcast"),
    row("matmul", np.matmul, real(2, 3), real(3), label="vector"),
    row("matmul", np.matmul, complex_(2, 3), complex_(3, 2), label="complex"),
    row("matmul", np.matmul, integers(2, 7), integers(7, 5), label="int"),
    Row("call", fd.jit(inner), inner, (real(3), real())),
]
