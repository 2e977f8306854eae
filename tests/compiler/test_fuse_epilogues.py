from fandhe.compiler import ir
from fandhe.compiler.ir import indices
from fandhe.compiler.ir.expressions import apply, load
from fandhe.compiler.loop_passes.fuse_epilogues import fuse_epilogues
from fandhe.primitives.arithmetic import relu
from fandhe.primitives.elementwise import add
from tests.compiler.building import buffers, exponential, own_element, program, total

SHAPE = (8, 8)


def square():
    """A product of a matrix with itself, and an output of its size."""
    x, product, out = buffers(64, "input", "temporary", "output")
    factor = ir.Strided(x, indices.fixed(0), (8, 1))
    return ir.Gemm(factor, factor, product, SHAPE, 8, False), out


def test_the_only_reader_of_a_product_works_on_it_in_place():
    gemm, out = square()
    nest = exponential(out, gemm.c, SHAPE)
    assert fuse_epilogues(program(gemm, nest)).steps == [gemm]
    assert (gemm.epilogue, gemm.c.root) == (nest, out)


def test_a_product_with_another_reader_keeps_its_memory():
    gemm, out = square()
    nest, copy = exponential(out, gemm.c, SHAPE), ir.Copy(*buffers(64, "output"), gemm.c)
    assert fuse_epilogues(program(gemm, nest, copy)).steps == [gemm, copy]
    assert (gemm.epilogue, gemm.c.root) == (nest, gemm.c)


def test_a_bias_and_relu_go_to_the_microkernel():
    (gemm, out), (bias,) = square(), buffers(8, "input")
    value = apply(relu, apply(add, load(gemm.c, own_element(SHAPE)), load(bias, indices.axis(1, 8))))
    nest = ir.Nest(SHAPE, [ir.Store(out, own_element(SHAPE), value)])
    assert fuse_epilogues(program(gemm, nest)).steps == [gemm]
    assert (gemm.bias.buffer, gemm.relu, gemm.epilogue) == (bias, True, None)


def test_a_nest_that_needs_other_elements_stays_apart():
    gemm, out = square()
    for nest in (exponential(out, gemm.c, SHAPE, backwards=True), total(out, gemm.c, SHAPE, 0)):
        assert fuse_epilogues(program(gemm, nest)).steps == [gemm, nest]


def test_a_product_waits_for_the_other_operand_of_its_epilogue():
    (gemm, out), (y, late) = square(), buffers(64, "input", "temporary")
    value = apply(add, *(load(each, own_element(SHAPE)) for each in (gemm.c, late)))
    producer, nest = exponential(late, y), ir.Nest(SHAPE, [ir.Store(out, own_element(SHAPE), value)])
    assert fuse_epilogues(program(gemm, producer, nest)).steps == [producer, gemm]
    assert gemm.epilogue is nest
