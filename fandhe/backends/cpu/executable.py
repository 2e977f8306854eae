"""A tape, ready to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fandhe.core.spec import Value
from fandhe.core.tape import Tape


class Lowered:
    def __init__(self, tape: Tape) -> None:
        self.tape = tape


def executable(tape: Tape) -> Callable[[Sequence[Value]], list[Value]]:
    return lambda args: [np.array(out, order="C") for out in tape(*args)]
