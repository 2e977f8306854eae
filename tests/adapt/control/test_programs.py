import pytest

from tests.adapt.control import programs
from tests.adapt.control.comparing import check_traced, notes


@pytest.mark.parametrize("program", programs.ALL)
def test_staged_code_gives_what_python_does(program):
    check_traced(program)


@pytest.mark.parametrize("program", programs.ROLLED)
def test_long_loops_are_rolled(program):
    found = notes(program)
    assert any(note.rolled for note in found)
    assert not [note for note in found if not note.rolled and note.reason != "it is short"]
