"""Each test breaks a valid tape in one way."""

import dataclasses

import numpy as np
import pytest

import fandhe as fd
import fandhe.numpy as xp
from fandhe.compiler.pipeline import compile_tape
from fandhe.compiler.tape_passes.verifier import verify_tape
from fandhe.compiler.verification import VerificationError
from fandhe.core.tape import tapes_in

X = np.ones(3)


def tape_of(function, *args):
    tape = fd.make_tape(function)(*args)
    verify_tape(tape)
    return tape


def assert_rejected(tape, fault):
    with pytest.raises(VerificationError, match=fault):
        verify_tape(tape)


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        (lambda equations: equations[::-1], "add reads a variable before it is defined"),
        (lambda equations: equations[:1] + equations, "sin defines .* already defined"),
        (lambda equations: equations[:1], "an output is not defined"),
    ],
)
def test_each_variable_is_defined_once_before_its_uses(edit, fault):
    tape = tape_of(lambda x: xp.sin(x) + x, X)
    tape.equations = edit(tape.equations)
    assert_rejected(tape, fault)


@pytest.mark.parametrize(
    ("other", "fault"),
    [
        (np.ones((2, 3)), r"results of add should be \(float64\[2, ?3\]\)"),
        (np.ones(4), "add does not take its operands"),
        (np.ones(3, np.float32), "add"),
    ],
)
def test_types_must_agree(other, fault):
    tape = tape_of(lambda x, y: x + x, X, other)
    tape.equations[0].inputs = tuple(tape.inputs[::-1])
    assert_rejected(tape, fault)


def test_a_constant_has_the_type_of_its_variable():
    tape = tape_of(lambda x: x * np.arange(3.0), X)
    tape.constants = dict.fromkeys(tape.constants, np.ones(2))
    assert_rejected(tape, "the constants should be")


CONTROL = {
    "scan": lambda x: fd.scan(lambda c, row: (xp.sin(c) * row, c), x[0], x),
    "while": lambda x: fd.while_loop(lambda c: c[0] < 9, lambda c: xp.sin(c) + c, x),
    "cond": lambda x: fd.cond(x[0] > 0, xp.sin, xp.cos, x),
    "call": fd.jit(xp.sin),
}


@pytest.mark.parametrize("name", CONTROL)
def test_inner_tapes_are_verified_and_must_fit_their_equation(name):
    tape = tape_of(CONTROL[name], X)
    equation = tape.equations[-1]
    assert equation.primitive.name == name
    inner = tapes_in(equation.params)[-1]
    equations, inner.equations = inner.equations, inner.equations[1:]
    assert_rejected(tape, "defined")
    inner.equations = equations
    equation.inputs = (*equation.inputs, equation.inputs[-1])
    assert_rejected(tape, "should be")


def test_a_scan_takes_arrays_of_its_own_length():
    tape = tape_of(lambda x: fd.scan(lambda c, row: (c * row, None), x[0], x)[0], X)
    tape.equations[-1].params = tape.equations[-1].params | {"length": 4}
    assert_rejected(tape, "length of 4")


def test_the_error_names_a_pass_that_changes_the_signature():
    def swap_outputs(tape):
        return dataclasses.replace(tape, outputs=tape.outputs[::-1])

    with pytest.raises(VerificationError, match=r"^after swap_outputs: the outputs of the tape should be"):
        compile_tape(tape_of(lambda x: (x, x[0]), X), [], swap_outputs)
