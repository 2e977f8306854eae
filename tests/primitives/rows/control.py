import numpy as np

import fandhe as fd
from tests.primitives.table import Row, integers, real


def cell(w, h, x):
    return np.tanh(h * w + x), h * x


def scanned(w, h, xs):
    return fd.scan(lambda h, x: cell(w, h, x), h, xs)


def looped(w, h, xs):
    ys = []
    for x in xs:
        h, y = cell(w, h, x)
        ys.append(y)
    return h, np.stack(ys)


def grown(x, rate):
    return fd.while_loop(lambda x: x.sum() < 9, lambda x: x * rate + 0.5, x, max_steps=12)


def grown_in_python(x, rate):
    while x.sum() < 9:
        x = x * rate + 0.5
    return x


BRANCHES = [lambda x, y: x * y, lambda x, y: np.sin(x), lambda x, y: x[::-1] + y * y]

ROWS = [
    Row("scan", scanned, looped, (real(), real(2), real(3, 2))),
    Row("while", grown, grown_in_python, (real(2, low=0.1), real(low=1.3))),
    Row(
        "cond",
        lambda k, x, y: fd.switch(k, BRANCHES, x, y),
        lambda k, x, y: BRANCHES[k](x, y),
        (integers(low=0, high=3), real(3), real()),
    ),
]
