from fandhe.compiler import ir
from fandhe.compiler.loop_passes.coalesce import coalesce
from tests.compiler.building import buffers, exponential, loop, program
from tests.compiler.helpers import steps


def copies_left(*given):
    return steps(coalesce(program(*given)), ir.Copy)


def test_a_result_is_computed_straight_into_its_output():
    x, result, out = buffers(9, "input", "temporary", "output")
    assert not copies_left(exponential(result, x), ir.Copy(out, result))
    assert result.root is out


def test_an_input_is_never_given_up():
    x, out = buffers(9, "input", "output")
    assert copies_left(copy := ir.Copy(out, x)) == [copy]


def test_two_outputs_do_not_share_memory():
    x, result, first, second = buffers(9, "input", "temporary", "output", "output")
    assert len(copies_left(exponential(result, x), ir.Copy(first, result), ir.Copy(second, result))) == 1
    assert first.root is not second.root


def test_a_source_is_given_up_only_after_its_last_read():
    for is_read_later in (False, True):
        x, old, new, out = buffers(9, "input", "temporary", "temporary", "output")
        reader = exponential(out, old if is_read_later else new)
        assert len(copies_left(exponential(old, x), ir.Copy(new, old), reader)) == is_read_later


def test_a_required_copy_stays():
    x, old, new = buffers(9, "input", "temporary", "temporary")
    assert copies_left(exponential(old, x), copy := ir.Copy(new, old, required=True)) == [copy]


def test_a_loop_does_not_give_up_what_its_next_step_reads():
    x, before, inside = buffers(9, "input", "temporary", "temporary")
    assert copies_left(exponential(before, x), loop([], copy := ir.Copy(inside, before))) == [copy]
