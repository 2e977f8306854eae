from fandhe.compiler.tape_passes.matmul_views import absorb_views
from tests.compiler.helpers import names, normal, simplified

A, B = normal(20, 30), normal(30, 40)


def test_a_slice_and_a_transpose_move_onto_the_factors():
    tape = simplified(lambda a, b: (a @ b)[2:5, ::-2].T, A, B, by=absorb_views)
    assert names(tape) == ["slice", "slice", "transpose", "transpose", "matmul"]


def test_a_product_with_another_reader_is_not_computed_twice():
    tape = simplified(lambda a, b: ((product := a @ b).T, product), A, B, by=absorb_views)
    assert names(tape) == ["matmul", "transpose"]


def test_a_slice_that_drops_an_axis_stays():
    assert names(simplified(lambda a, b: (a @ b)[3], A, B, by=absorb_views)) == ["matmul", "slice"]
