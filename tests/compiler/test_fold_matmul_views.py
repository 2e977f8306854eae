from fandhe.compiler.tape_passes.fold_matmul_views import fold_matmul_views
from tests.compiler.helpers import names, normal, simplified

A, B = normal(20, 30), normal(30, 40)


def test_a_slice_and_a_transpose_move_onto_the_factors():
    tape = simplified(lambda a, b: (a @ b)[2:5, ::-2].T, A, B, by=fold_matmul_views)
    assert names(tape) == ["slice", "slice", "transpose", "transpose", "matmul"]


def test_a_product_with_another_reader_is_not_computed_twice():
    tape = simplified(lambda a, b: ((product := a @ b).T, product), A, B, by=fold_matmul_views)
    assert names(tape) == ["matmul", "transpose"]


def test_a_slice_that_drops_an_axis_stays():
    assert names(simplified(lambda a, b: (a @ b)[3], A, B, by=fold_matmul_views)) == ["matmul", "slice"]


def test_batch_axes_are_sliced_on_the_factors_that_have_them():
    a, b = normal(4, 1, 20, 30), normal(1, 5, 30, 40)
    tape = simplified(lambda a, b: (a @ b)[1:3, ::-2, :7].mT, a, b, by=fold_matmul_views)
    assert [x.shape for x in tape.equations[-1].inputs] == [(1, 3, 40, 30), (2, 1, 30, 7)]


def test_a_transpose_that_moves_a_batch_axis_stays():
    a, b = normal(4, 20, 30), normal(4, 30, 40)
    tape = simplified(lambda a, b: (a @ b).transpose(1, 0, 2), a, b, by=fold_matmul_views)
    assert names(tape) == ["matmul", "transpose"]
