"""Times the programs of loop_programs.py against Numba, and their gradients against their values.

    python loops.py             # all ten
    python loops.py lu garch

Both compile the same source. Values must agree, and each gradient must match a central difference.
"""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from loop_programs import PROGRAMS

import fandhe as fd

SECONDS = 0.3


def seconds(function: Callable[..., Any], args: tuple[Any, ...]) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def check(name: str, functions: list[Callable[..., Any]], args: tuple[Any, ...]) -> None:
    theirs, value, gradient = functions
    np.testing.assert_allclose(value(*args), theirs(*args), rtol=1e-9, err_msg=name)
    x, *rest = args
    step = 1e-7 * x * np.random.default_rng(1).uniform(0.5, 1, x.shape)
    difference = (theirs(x + step, *rest) - theirs(x - step, *rest)) / 2
    np.testing.assert_allclose(np.vdot(gradient(*args), step), difference, rtol=1e-3, err_msg=name)


def measure(program: Callable[..., Any]) -> tuple[float, float]:
    """Prints a row. Returns Numba's time over ours, and the gradient's over the value's."""
    args, adapted = PROGRAMS[program](np.random.default_rng(0)), fd.adapt(program)
    functions = [numba.njit(program), fd.jit(adapted), fd.jit(fd.grad(adapted))]
    first = [seconds(function, args) for function in functions]
    check(program.__name__, functions, args)
    rounds, deadline = [], time.perf_counter() + SECONDS
    while len(rounds) < 3 or time.perf_counter() < deadline:
        rounds.append([min(seconds(function, args) for _ in range(3)) for function in functions])
    theirs, value, gradient = best = np.min(rounds, axis=0)
    cells = "".join(f"{1e3 * t:10.2f} ms ({s:3.1f} s)" for t, s in zip(best, first, strict=True))
    print(f"{program.__name__:15}{cells}{theirs / value:9.2f}{gradient / value:10.1f}", flush=True)
    return theirs / value, gradient / value


def main(names: list[str]) -> None:
    print(f"{'(first call)':15}{'Numba':>21}{'value':>21}{'gradient':>21}{'speed-up':>9}{'cost':>10}")
    chosen = [program for program in PROGRAMS if not names or program.__name__ in names]
    speeds, costs = zip(*map(measure, chosen), strict=True)
    print(
        f"Speed over Numba's: geometric mean {statistics.geometric_mean(speeds):.2f}, least {min(speeds):.2f}"
    )
    print(
        f"Gradient over value: geometric mean {statistics.geometric_mean(costs):.1f}, most {max(costs):.1f}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["FANDHE_CACHE_DIR"]:
        main(sys.argv[1:])
