"""Look for cliffs: time each family of primitives inside a scan, with its gradient, beside jax.jit.

    python sweep.py                                      # everything
    python sweep.py solve fft --sizes 3 4 5 --kinds real  # a part

Each step works on an n x n matrix of float64 or complex128. A cell is JAX's time over fandhe's: above 1,
fandhe wins. The two compile at once, in processes of their own, and are then timed in turn.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from libraries import LIBRARIES
from measure import BLAS_THROTTLES, agree, leaves

SIZES = (2, 24, 512)
KINDS = ("real", "complex")
SUBJECT, PEER = "fandhe.jit", "jax.jit"
# A ratio below this is a cliff.
LEAST = 0.5


def _definite(xp: Any, x: Any) -> Any:
    """A Hermitian matrix whose eigenvalues are positive and, where `x` is small, apart."""
    return x + xp.conj(x.T) + np.diag(np.linspace(8, 16, len(x)))


def _scipy(xp: Any, name: str) -> Any:
    if xp.__name__.startswith("jax"):
        return importlib.import_module(f"jax.scipy.{name}")
    return getattr(xp, name)


def _indexing(xp: Any, x: Any) -> Any:
    rows, columns = np.random.default_rng(0).integers(0, len(x), (2, len(x)))
    return x.at[rows].add(x[:, columns])


def _special(xp: Any, x: Any) -> Any:
    special = _scipy(xp, "special")
    return special.erf(x) + special.gammaln(2 + x * x)


def _eigh(xp: Any, x: Any) -> Any:
    values, vectors = xp.linalg.eigh(_definite(xp, x))
    return vectors / values @ xp.conj(vectors.T)


# Each maps a matrix to one of the same shape, or to what broadcasts to it.
FAMILIES: dict[str, Callable[[Any, Any], Any]] = {
    "arithmetic": lambda xp, x: xp.where(xp.real(x) > 0, x * x, x / (3 + xp.abs(x))),
    "elementary": lambda xp, x: xp.exp(x) * xp.sin(x) + xp.log(5 + xp.tanh(x / 4)),
    "special": _special,
    "reductions": lambda xp, x: xp.mean(x, axis=0) * xp.max(xp.real(x), axis=1, keepdims=True),
    "running": lambda xp, x: xp.cumsum(x, axis=0) / len(x) + xp.cumprod(1 + x / len(x), axis=1),
    "stencil": lambda xp, x: xp.roll(x, 1, axis=0) * xp.roll(x, -1, axis=1) + xp.pad(x, 1)[2:, :-2],
    "layout": lambda xp, x: xp.concat([x.T[::2], xp.flip(x, axis=1)[1::2]]),
    "indexing": _indexing,
    "sort": lambda xp, x: xp.sort(x, axis=-1),
    "matmul": lambda xp, x: x @ x.T,
    "matvec": lambda xp, x: x @ (x[0] @ x),
    "solve": lambda xp, x: xp.linalg.solve(x + 4 * np.eye(len(x)), x.T),
    "cholesky": lambda xp, x: xp.linalg.cholesky(_definite(xp, x)),
    "qr": lambda xp, x: xp.abs(xp.diagonal(xp.linalg.qr(x + 4 * np.eye(len(x)))[1])),
    "eigh": _eigh,
    "svd": lambda xp, x: xp.linalg.svdvals(x),
    "expm": lambda xp, x: _scipy(xp, "linalg").expm(x),
    "fft": lambda xp, x: xp.fft.ifft(xp.fft.fft(x) * x[0]),
}
REAL_ONLY = ("special", "sort")


@functools.cache
def _library(name: str) -> Any:
    return LIBRARIES[name]("cpu")


_prepared: list[Callable[[], Any]] = []


def prepare(library: str, family: str, kind: str, n: int) -> tuple[list[np.ndarray], float]:
    """Compiles a cell and keeps it for `seconds_per_call`. Returns its result and the first call's time."""
    lib = _library(library)
    xp, steps = lib.xp, max(2, min(200, 40_000 // n**2))

    def loss(parts: Any) -> Any:
        # The arguments are real, since the libraries differ by a conjugate in a complex gradient.
        start = parts[0] if kind == "real" else parts[0] + 1j * parts[1]

        def step(x: Any, _: Any) -> Any:
            change = FAMILIES[family](xp, x)
            x = start + 0.1 * (xp.real(change) if kind == "real" else change)
            return x, xp.sum(xp.real(x * xp.conj(x)))

        return xp.sum(lib.scan(step, start, None, length=steps)[1])

    parts = lib.put(np.random.default_rng(n).uniform(-1, 1, (1 + KINDS.index(kind), n, n)) / n**0.5)
    function = lib.jit(lib.value_and_grad(loss))
    _prepared[:] = [lambda: lib.wait(function(parts))]
    begun = time.perf_counter()
    return leaves(_prepared[0]()), time.perf_counter() - begun


def seconds_per_call(window: float) -> float:
    """The quickest of as many calls as start within `window` seconds."""
    moments = [time.perf_counter()]
    while len(moments) < 2 or moments[-1] < moments[0] + window:
        _prepared[0]()
        moments.append(time.perf_counter())
    return float(np.diff(moments).min())


def compare(pools: dict[str, ProcessPoolExecutor], cell: tuple[str, str, int], args: Any) -> float | str:
    """The subject's speed-up, or what went wrong."""
    jobs = [pool.submit(prepare, library, *cell) for library, pool in pools.items()]
    if errors := [error for job in jobs if (error := job.exception())]:
        print(f"\n{cell}: {errors[0]!r}", file=sys.stderr)
        return "fails"
    (ours, first), (theirs, peer_first) = (job.result() for job in jobs)
    subject, peer = (pool.submit(seconds_per_call, args.seconds).result() for pool in pools.values())
    if args.times:
        times = f"{subject * 1e3:.4g} ms [{first:.2f} s] against {peer * 1e3:.4g} ms [{peer_first:.2f} s]"
        print(*cell, times, file=sys.stderr)
    return peer / subject if agree(ours, theirs) else "differs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", help=" ".join(FAMILIES))
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seconds", type=float, default=0.03, help="timing window for each library")
    parser.add_argument("--times", action="store_true", help="also print each time, first call in brackets")
    args = parser.parse_args()
    if unknown := [name for name in args.families if name not in FAMILIES]:
        parser.error(f"no family {unknown[0]!r}: choose from {', '.join(FAMILIES)}")
    if min(args.sizes) < 2:
        parser.error("sizes start at 2")
    for name in BLAS_THROTTLES:
        os.environ.pop(name, None)
    spawn = multiprocessing.get_context("spawn")
    cells: list[float | str] = []
    print("| Family | Kind |", " | ".join(map(str, args.sizes)), "|")
    print("| --- | --- |" + " --: |" * len(args.sizes))
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        for family in args.families or FAMILIES:
            for kind in (kind for kind in args.kinds if kind == "real" or family not in REAL_ONLY):
                row = [compare({SUBJECT: ours, PEER: theirs}, (family, kind, n), args) for n in args.sizes]
                texts = [each if isinstance(each, str) else f"{each:.2f}" for each in row]
                print(f"| {family} | {kind} |", " | ".join(texts), "|", flush=True)
                cells += row
    if cliffs := sum(isinstance(each, str) or each < LEAST for each in cells):
        sys.exit(f"{cliffs} of {len(cells)} cells failed, differed or are below {LEAST}")


if __name__ == "__main__":
    main()
