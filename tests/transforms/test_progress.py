"""`progress=`: the loops give the same results, and their bars count every step."""

import re

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core import errors


def final_counts(capsys):
    """The last count that each bar showed, by label."""
    return {
        name: int(n)
        for name, n in re.findall(r"(\w+): (?:[^\r]*\| )?(\d+)(?:/|step)", capsys.readouterr().err)
    }


def loops(x, n, shown):
    def label(name):
        return shown and name

    def step(c, row):
        return xp.sin(c) + row, c

    rows = np.linspace(0, 1, 1009)  # A prime, which leaves steps over.
    c, ys = fd.scan(step, x, rows, reverse=True, unroll=2, progress=label("scan"))
    c = fd.fori_loop(3, n, lambda i, c: c + xp.cos(c) / i, c, progress=label("traced"))
    grow = lambda s: (s[0] + 1, s[1] * 1.001)  # noqa: E731
    c = fd.while_loop(lambda s: s[0] < n, grow, (0, c), progress=label("while"))[1]
    return c + ys[1] + ys[-2]


def test_results_and_counts(capsys):
    both = fd.jit(lambda x, n: [fd.value_and_grad(loops)(x, n, shown) for shown in (True, False)])
    for n in (777, 0):
        first, second = both(0.3, n)
        np.testing.assert_allclose(first, second, rtol=1e-12)
        assert final_counts(capsys) == {"scan": 1009, "traced": max(n - 3, 0), "while": n}


def test_a_batch_has_one_bar_which_follows_the_longest_loop(capsys):
    def f(n):
        total = fd.fori_loop(0, n, lambda i, total: total + i, 0, progress="counted")
        return fd.while_loop(lambda x: x < total, lambda x: x + 9, 0, max_steps=90, progress="while")

    assert fd.vmap(f)(np.array([3, 40, 0])).tolist() == [9, 783, 0]
    assert final_counts(capsys) == {"counted": 40, "while": 87}


def test_op_by_op_and_bad_values(capsys):
    assert fd.while_loop(lambda x: x < 5, lambda x: x + 1, 0, progress="python") == 5
    assert fd.fori_loop(0, 0, lambda i, x: x + 1, 0, progress="empty") == 0
    with fd.disable_jit():
        assert fd.fori_loop(0, 4, lambda i, x: x + 1, 0, progress="disabled") == 4
    assert final_counts(capsys) == {"python": 5, "empty": 0, "disabled": 4}
    with pytest.raises(errors.DTypeError, match="scan: progress must be"):
        fd.scan(lambda c, x: (c, x), 0, np.ones(2), progress=10)
