import pytest

import fandhe as fd
import fandhe.numpy as xp
from tests.compiler.helpers import assert_compiles_right, loop_bodies, names, normal, simplified


def summing(update, *, reads=False):
    def function(a, b):
        def step(carry, row):
            total, h = carry
            return (update(total, h, row), xp.sin(total if reads else h)), None

        return fd.scan(step, (a, a), b)[0]

    return function


def products_left(function, *shape):
    (body,) = loop_bodies(simplified(function, normal(*shape) / 4, normal(7, *shape) / 4))
    return names(body).count("matmul")


@pytest.mark.parametrize("shape", [(12, 12), (3, 12, 12)])
@pytest.mark.parametrize(
    "update",
    [
        lambda total, h, row: total + h @ row,
        lambda total, h, row: row @ h + total,
        lambda total, h, row: total + (h @ row + h.mT @ h),
        lambda total, h, row: total + h[0] + h @ row + row,
    ],
)
def test_the_products_in_a_running_sum_are_taken_after_the_loop(update, shape):
    assert products_left(summing(update), *shape) == 0
    assert products_left(summing(update, reads=True), *shape) > 0


@pytest.mark.parametrize(
    "update",
    [
        lambda total, h, row: 0.5 * total + h @ row,
        lambda total, h, row: total + total + h @ row,
        lambda total, h, row: total + (product := h @ row) + product,
        lambda total, h, row: total + total @ row,
        lambda total, h, row: h + h @ row,
    ],
)
def test_other_updates_keep_their_product(update):
    assert products_left(summing(update), 12, 12) == 1


def test_the_gradient_of_a_weight_that_each_step_uses_twice():
    def loss(w, h):
        return xp.sum(fd.scan(lambda h, _: (xp.tanh(xp.tanh(h @ w) @ w), None), h, length=5)[0])

    args = normal(12, 12) / 3, normal(6, 12)
    for body in loop_bodies(simplified(fd.grad(loss), *args)):
        assert {e.outputs[0].shape for e in body.equations if e.primitive.name == "matmul"} == {(6, 12)}
    assert_compiles_right(fd.grad(loss), *args)
