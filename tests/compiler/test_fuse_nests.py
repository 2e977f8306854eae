"""Statements on whole rows inside loops, against plain Python and complex-step derivatives."""

import importlib
import os
import random

import numpy as np
import pytest

import fandhe as fd
from fandhe.compiler import ir
from fandhe.compiler.ir import regions
from tests.compiler.helpers import program_of, steps

A = np.random.default_rng(0).uniform(0.2, 1, (10, 24))


def statements(function, *args):
    return [
        x for region in steps(program_of(function, *args), ir.Region) for x in regions.flattened(region.body)
    ]


def rotations(a):
    a = a.copy()
    for p in range(len(a)):
        for q in range(p + 1, len(a)):
            s, row = 0.1 * a[p, q], a[p].copy()
            a[p] = 0.9 * row - s * a[q]
            a[q] = s * row + 0.9 * a[q]
    return np.sum(a**3)


def test_a_rotation_is_one_loop_and_saves_each_row_once():
    found = statements(fd.adapt(rotations), A)
    assert not any(isinstance(each, ir.Nest) for each in found)
    assert [each.lanes for each in found if isinstance(each, regions.Loop)] == [False, False, True]
    assert sum(isinstance(each, regions.Write) for each in found) == 2
    writes = (each for each in statements(fd.grad(fd.adapt(rotations)), A) if isinstance(each, regions.Write))
    assert sum(each.buffer.role == "stack" for each in writes) == 3  # Two rows, and an element.


def random_step(rng):
    """Its rows and windows may be the same, overlap or be apart, as the indices fall."""

    def place():
        row, start = rng.choice(["i", "j", "(i + j) % 10", "3"]), rng.choice(["0", "0", "1", "8", "j", "i"])
        return rng.choice([f"a[{row}, {start}:{start} + 12]"] * 3 + ["u", "v", f"a[{row}, 11::-1]"])

    def term():
        scalar = rng.choice(["a[i, j]", "u[2]", "0.3", "s", f"{place()}.mean()"])
        return rng.choice([f"{scalar} * {place()}", f"{place()} * {place()}", f"np.cos({place()})"])

    def statement():
        return rng.choice(
            [
                f"{place()}[:] = 0.5 * ({term()} + {term()})",
                f"{place()}[:] -= 0.01 * {term()}",
                f"{place()}[:] = {place()}",
                f"{rng.choice('uv')} = np.sin({term()})",
                f"s = np.sin(np.sum({term()}) / 12)",
                f"a[j, i] = 0.5 * {rng.choice('uv')}[5]",
            ]
        )

    return [statement() for _ in range(rng.randint(3, 6))]


@pytest.mark.parametrize("seed", range(int(os.environ.get("FANDHE_TEST_PROGRAMS", "4"))))
def test_random_statements_on_rows(seed, tmp_path, monkeypatch):
    lines = [
        "import numpy as np",
        "def program(a):",
        "    a, u, v, s = a.copy(), a[0, :12].copy(), a[1, :12].copy(), a[0, 0]",
        "    for i in range(10):",
        "        for j in range(i + 1):",
        *(" " * 12 + line for line in random_step(random.Random(seed))),
        "    return np.sum(np.sin(a)) + u @ v + s",
    ]
    (tmp_path / f"rows{seed}.py").write_text("\n".join([*lines, ""]), encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    program = importlib.import_module(f"rows{seed}").program
    adapted, way = fd.adapt(program), np.random.default_rng(seed).normal(size=A.shape)
    value, slopes = fd.jit(lambda a: (adapted(a), fd.grad(adapted)(a)))(A)
    assert value == pytest.approx(program(A), rel=1e-10)
    assert np.vdot(slopes, way) == pytest.approx(program(A + 1e-30j * way).imag * 1e30, rel=1e-8)
