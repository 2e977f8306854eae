"""What `fd.adapt` costs: the first call into a large package, and each operation after that."""

from __future__ import annotations

import importlib
import math
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np

import fandhe as fd
import fandhe.numpy as xp

FUNCTION = '''
def step{i}(x, scale=1.5):
    """One of many."""
    x = np.asarray(x, dtype=float)
    y = np.zeros(len(x))
    if x.ndim != 1 or scale <= 0:
        raise ValueError(f"bad input: {{x.shape}}")
    for k in range(len(x)):
        y[k] = math.sin(float(x[k])) * scale + {i} / 1000
    return {result}
'''


def first_call(functions: int = 1000, reached: int = 100) -> None:
    """A module of 10,000 lines, of which one call reaches a tenth."""
    gap = functions // reached
    results = [f"step{i + gap}(y)" if i + gap < functions else "y.sum()" for i in range(functions)]
    text = "import math\nimport numpy as np\n"
    text += "".join(FUNCTION.format(i=i, result=result) for i, result in enumerate(results))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "large.py").write_text(text)
        sys.path.insert(0, folder)
        entry, times = importlib.import_module("large").step0, []
        for _ in range(2):
            start = time.perf_counter()
            fd.grad(fd.adapt(entry))(np.ones(2))
            times.append(time.perf_counter() - start)
    lines = text.count("\n")
    print(f"adapting {reached} functions in {lines:,} lines, imports included: {times[0] - times[1]:.2f} s")


T, DATA = np.linspace(0, 1, 100), np.linspace(1, 2, 100)


def filled(p: Any) -> Any:
    y = np.zeros(len(T))
    for i in range(len(T)):
        y[i] = float(p[0]) * math.exp(-p[1] * T[i])
    return y.sum()


def filled_xp(p: Any) -> Any:
    y = xp.zeros(len(T))
    for i in range(len(T)):
        y[i] = p[0] * xp.exp(-p[1] * T[i])
    return y.sum()


def scalars(p: Any) -> Any:
    x, v = p[0], p[1]
    for _ in range(100):
        v -= 0.01 * math.sin(x) + 0.001 * v
        x += 0.01 * v
    return x


def scalars_xp(p: Any) -> Any:
    x, v = p[0], p[1]
    for _ in range(100):
        v -= 0.01 * xp.sin(x) + 0.001 * v
        x += 0.01 * v
    return x


def vectors(p: Any) -> Any:
    total = 0.0
    for k in range(20):
        fit = p[0] * np.exp(-p[1] * T) * np.cos(k * T + p[2])
        total += np.sum(np.where(fit > 0, fit - DATA, 0.0) ** 2) / len(T)
    return total


def vectors_xp(p: Any) -> Any:
    total = 0.0
    for k in range(20):
        fit = p[0] * xp.exp(-p[1] * T) * xp.cos(k * T + p[2])
        total += xp.sum(xp.where(fit > 0, fit - DATA, 0.0) ** 2) / len(T)
    return total


def stencil(p: Any) -> Any:
    u = np.array(DATA)
    for _ in range(30):
        u[1:-1] += 0.1 * p[0] * (u[2:] - 2 * u[1:-1] + u[:-2])
    return np.dot(u, u)


def stencil_xp(p: Any) -> Any:
    u = xp.array(DATA)
    for _ in range(30):
        u[1:-1] += 0.1 * p[0] * (u[2:] - 2 * u[1:-1] + u[:-2])
    return xp.dot(u, u)


class Spring:
    def __init__(self, stiffness: Any, library: Any) -> None:
        self.stiffness, self.library = stiffness, library

    def force(self, x: Any) -> Any:
        return -self.stiffness * self.library.tanh(x)


def objects(p: Any, library: Any = np) -> Any:
    state = library.array([p[0], p[1]])
    for _ in range(30):
        spring = Spring(p[2], library)
        state = state + 0.01 * library.array([state[1], spring.force(state[0])])
    return state[0]


def each_operation() -> None:
    p = np.array([1.0, 0.5, 0.3])
    pairs = [(filled, filled_xp), (scalars, scalars_xp), (vectors, vectors_xp), (stencil, stencil_xp)]
    for theirs, ours in [*pairs, (objects, lambda p: objects(p, xp))]:
        slopes = fd.grad(fd.adapt(theirs)), fd.grad(ours)
        np.testing.assert_allclose(slopes[0](p), slopes[1](p))
        # They take turns, so that they meet the same load.
        rounds = [[timeit.timeit(lambda f=f: f(p), number=2) / 2 for f in slopes] for _ in range(60)]
        adapted, written = np.min(rounds, axis=0)
        times = f"{adapted * 1e6:.0f} us, written for fandhe.numpy {written * 1e6:.0f} us"
        print(f"grad of {theirs.__name__}: {times}: {adapted / written:.2f}x")


if __name__ == "__main__":
    first_call()
    each_operation()
