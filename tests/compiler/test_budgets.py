import numpy as np

import fandhe as fd
import fandhe.numpy as xp
from benchmarks.checkpoint_memory import peak_bytes
from fandhe.compiler.lowering.unrolling import Unrolling
from tests.compiler.helpers import normal, simplified


def test_a_long_tape_is_unrolled_less_than_a_short_one():
    def unrolled(links):
        def chain(x):
            for _ in range(links):
                x = x @ x
            return x

        return Unrolling(simplified(chain, np.zeros((100, 4, 4))))((100, 4, 4))

    assert unrolled(3) == range(1, 3)
    assert len(unrolled(300)) < 2


def test_the_gradient_of_a_large_sum_is_not_folded_into_a_large_constant():
    points, weights = normal(400, 1, 32), normal(32)
    gradient = fd.grad(lambda c: xp.sum(weights * (points - c)))
    centres = normal(300, 32)
    assert peak_bytes(lambda: fd.jit(gradient).lower(centres)) < 400 * 300 * 32
    for run in (gradient, fd.jit(gradient)):
        np.testing.assert_allclose(run(centres), np.broadcast_to(-400 * weights, centres.shape))


def test_a_scan_does_not_stack_what_it_broadcasts_from_small_rows():
    def run(table, rows):
        return fd.scan(lambda total, row: (total * xp.sum(xp.exp(table + row)), None), 1.0, rows)[0]

    tape = simplified(run, normal(100, 100), normal(10, 100))
    assert max(var.size for equation in tape.equations for var in equation.outputs) <= 100 * 100
