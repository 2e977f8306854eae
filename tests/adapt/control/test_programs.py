import numpy as np
import pytest

import fandhe as fd
from tests.adapt.control import programs
from tests.adapt.control.comparing import POINTS, as_vector


@pytest.mark.parametrize("program", programs.ALL)
def test_staged_code_gives_what_python_does(program):
    function = as_vector(program)
    tape = fd.make_tape(fd.adapt(function))(POINTS[0])
    for x in POINTS:
        np.testing.assert_allclose(tape(x)[0], function(x), rtol=1e-11, atol=1e-12)
    if program in programs.ROLLED:
        assert any(note.rolled for note in tape.loops)
        assert not [note for note in tape.loops if not note.rolled and note.reason != "it is short"]
