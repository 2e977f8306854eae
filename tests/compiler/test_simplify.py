import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.compiler.tape_passes.simplify import simplify
from tests.compiler.helpers import names, normal, simplified


def test_dead_code_goes_and_repeats_merge():
    assert names(simplified(lambda x: (xp.cos(x), xp.sin(x) + xp.sin(x))[1], normal(3))) == ["sin", "add"]


def test_an_unused_index_is_still_checked():
    assert names(simplified(lambda x, i: (x[i], x)[1], normal(3), np.array([1]))) == ["check_range"]


def test_inner_jit_is_inlined():
    assert names(simplified(fd.jit(lambda x: fd.stop_gradient(xp.sin(x))), normal(3))) == ["sin"]


def test_computes_before_broadcasting():
    tape = simplified(lambda x: xp.exp(xp.broadcast_to(x, (50, 3))), normal(3))
    assert names(tape) == ["exp", "broadcast"]


def test_a_slice_of_a_stack_is_its_piece():
    assert names(simplified(lambda x, y: xp.stack([x, xp.sin(y)])[1], normal(9), normal(9))) == ["sin"]


def test_gradient_of_slices_is_one_concatenation():
    tape = simplified(fd.grad(lambda x: xp.sum(xp.sin(x[:, :8]) * x[:, 8:])), normal(5, 16))
    assert names(tape).count("concat") == 1
    assert "update" not in names(tape)


def test_only_the_block_of_a_product_that_is_read_is_computed():
    tape = simplified(lambda a, b: (a @ b)[:, 10:30], normal(20, 20), normal(20, 40))
    assert (names(tape)[-1], tape.outputs[0].shape) == ("matmul", (20, 20))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_powers_are_products_and_right_at_special_values(dtype):
    x = np.array([-np.inf, -2.5, -1, -0.0, 0, 1e-30, 0.3, 1, 7, 1e30, np.inf, np.nan], dtype)
    exponents = [0, 1, 2, 3, 7, -1, -2, -3, 1.5, -0.5, -2.5]
    function = fd.jit(lambda x: [x**n for n in exponents])
    assert "pow" not in names(simplify(function.lower(x).tape))
    with np.errstate(all="ignore"):
        for got, n in zip(function(x), exponents, strict=True):
            np.testing.assert_allclose(got, np.power(x, np.full_like(x, n)), rtol=8 * np.finfo(dtype).eps)
