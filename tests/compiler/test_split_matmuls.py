import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.compiler.tape_passes.simplify import simplify
from tests.compiler.helpers import assert_compiles_right, loop_bodies, normal, simplified

H, X = 160, 9


def cell(product, state_shape, rows_shape, depth):
    """A recurrence on a state of `H` features, and its arguments."""

    def function(w, h, xs):
        return xp.sum(fd.scan(lambda h, x: (xp.tanh(product(w, x, h)), h), h, xs)[1] ** 2)

    return function, (normal(depth, H) / 20, normal(*state_shape), normal(3, *rows_shape))


def joined(*pieces):
    return xp.concat(pieces, axis=-1)


CELLS = {
    "matrix": cell(lambda w, x, h: joined(x, h) @ w, (6, H), (6, X), H + X),
    "state first": cell(lambda w, x, h: joined(h, x) @ w, (6, H), (6, X), H + X),
    "vector": cell(lambda w, x, h: joined(x, h) @ w, (H,), (X,), H + X),
    "batch axes": cell(lambda w, x, h: joined(x, h) @ w, (2, 3, H), (2, 3, X), H + X),
    "on the right": cell(lambda w, x, h: w.T @ xp.concat([x, h]), (H, 6), (X, 6), H + X),
    "transposed": cell(lambda w, x, h: (w.T @ joined(x, h).T).T, (6, H), (6, X), H + X),
    "computed pieces": cell(lambda w, x, h: joined(2 * x, h + 1, xp.sin(x)) @ w, (6, H), (6, X), H + 2 * X),
    "nested": cell(lambda w, x, h: joined(joined(x, h[:, :9]), h[:, 9:]) @ w, (6, H), (6, X), H + X),
    "many pieces": cell(lambda w, x, h: joined(*(x**k for k in range(6)), h) @ w, (6, H), (6, X), H + 6 * X),
}


def depths(function, *args):
    """Of the products that are left in the loop."""
    (body,) = loop_bodies(simplified(function, *args))
    return [e.inputs[0].shape[-1] for e in body.equations if e.primitive.name == "matmul"]


@pytest.mark.parametrize("name", CELLS)
def test_only_the_carrys_share_of_the_product_stays_in_the_loop(name):
    function, args = CELLS[name]
    assert depths(function, *args) == [H]
    simplified(fd.grad(function, (0, 1, 2)), *args)


def test_it_compiles_right():
    function, args = CELLS["computed pieces"]
    assert_compiles_right(fd.grad(function, (0, 1, 2)), *args)


def test_many_pieces_share_one_hoisted_product():
    function, args = CELLS["many pieces"]
    outside = simplified(function, *args).equations
    assert [e.inputs[0].shape[-1] for e in outside if e.primitive.name == "matmul"] == [6 * X]


def test_the_backward_pass_reuses_the_hoisted_product():
    function, args = CELLS["matrix"]
    outside = simplified(fd.grad(function), *args).equations
    found = [e.inputs[0].shape[-1] for e in outside if e.primitive.name == "matmul"]
    assert (found.count(X), found.count(H + X)) == (1, 0)


@pytest.mark.parametrize(
    "product",
    [
        lambda w, x, h: joined(h[:, :X] * x, h) @ w,  # Every piece needs the carry,
        lambda w, x, h: joined(x, h) @ (w * h[0]),  # the other factor does,
        lambda w, x, h: (
            xp.reshape(xp.concat([x, h], axis=None), (6, -1)) @ w
        ),  # or the pieces cut across rows.
    ],
)
def test_a_product_stays_whole_if_no_part_could_leave(product):
    function, args = cell(product, (6, H), (6, X), H + X)
    assert depths(function, *args) == [H + X]


def test_finely_interleaved_pieces_are_not_split():
    def product(w, x, h):
        return joined(*(piece for k in range(8) for piece in (x, h[:, 20 * k : 20 * k + 20]))) @ w

    function, args = cell(product, (6, H), (6, X), H + 8 * X)
    assert depths(function, *args) == [H + 8 * X]


def test_half_precision_is_split_after_it_is_widened():
    function, args = CELLS["matrix"]
    tape = fd.make_tape(function)(*(x.astype(np.float16) for x in args))
    (body,) = loop_bodies(simplify(tape))
    assert [e.inputs[0].shape[-1] for e in body.equations if e.primitive.name == "matmul"] == [H]
