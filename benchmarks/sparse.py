"""Times the sparse derivatives of sparse_problems.py against asdex and CasADi.

    python sparse.py                                  # all, at 100,000 unknowns
    python sparse.py trajectory --unknowns 1000000 --libraries fandhe

Each library runs in a process of its own, with an empty cache. Its matrix must have the right product with a
random vector. CasADi evaluates a scalar graph (SX), which is its fastest without generating code.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from types import SimpleNamespace
from typing import Any

import numpy as np
from sparse_problems import PROBLEMS


def namespace(module: Any, **changed: Any) -> Any:
    own = {
        "rows": lambda x, width: x.reshape(-1, width),
        "join": lambda parts: module.concatenate([each.ravel() for each in parts]),
    }
    return SimpleNamespace(
        **{name: getattr(module, name) for name in ("sin", "cos", "sqrt", "log", "sum")} | own | changed
    )


def with_fandhe(f: Any, x: Any, hessian: bool) -> tuple[Any, Any]:
    """A function that evaluates the matrix, and one that multiplies its result by a vector."""
    import fandhe as fd

    derivative = (fd.sparse_hessian if hessian else fd.sparse_jacobian)(lambda x: f(namespace(fd.numpy), x))
    return lambda: derivative(x), lambda matrix, v: matrix @ v


def with_asdex(f: Any, x: Any, hessian: bool) -> tuple[Any, Any]:
    import asdex
    import jax

    jax.config.update("jax_enable_x64", True)
    x = jax.numpy.asarray(x)
    derivative = jax.jit(
        (asdex.hessian if hessian else asdex.jacobian)(lambda x: f(namespace(jax.numpy), x), x)
    )
    return lambda: jax.block_until_ready(derivative(x)), lambda matrix, v: matrix @ v


def with_casadi(f: Any, x: Any, hessian: bool) -> tuple[Any, Any]:
    import casadi
    from scipy.sparse import csc_array

    m = namespace(
        casadi,
        rows=lambda x, width: casadi.reshape(x, width, -1).T,
        join=lambda parts: casadi.vertcat(*(casadi.vec(each.T) for each in parts)),
    )
    symbols = casadi.SX.sym("x", x.size)
    matrix = casadi.hessian(f(m, symbols), symbols)[0] if hessian else casadi.jacobian(f(m, symbols), symbols)
    function, data = casadi.Function("derivative", [symbols], [matrix]), np.empty(matrix.nnz())
    buffers, evaluate = function.buffer()
    buffers.set_arg(0, memoryview(x))
    buffers.set_res(0, memoryview(data))
    starts, rows = matrix.sparsity().get_ccs()
    return lambda: (
        evaluate(),
        buffers,
        function,
    ), lambda _, v: csc_array((data, rows, starts), matrix.shape) @ v


LIBRARIES = {"fandhe": with_fandhe, "asdex": with_asdex, "casadi": with_casadi}


def check(f: Any, x: Any, hessian: bool, product: Any) -> None:
    """Against a complex step, which for a Hessian is differenced."""
    m, (v, w) = namespace(np), np.random.default_rng(1).normal(size=(2, x.size))
    if hessian:
        ahead, behind = (f(m, x + h * w + 1e-20j * v).imag * 1e20 for h in (1e-5, -1e-5))
        np.testing.assert_allclose(w @ np.asarray(product(v)), (ahead - behind) / 2e-5, rtol=1e-5)
    else:
        np.testing.assert_allclose(product(v), f(m, x + 1e-20j * v).imag * 1e20, rtol=1e-7, atol=1e-9)


def measure(name: str, library: str, unknowns: int) -> tuple[float, float, float]:
    """The seconds to the first result and for a later one, and the peak memory in MiB."""
    f, x, hessian = PROBLEMS[name](unknowns)
    __import__(library)
    with tempfile.TemporaryDirectory() as os.environ["FANDHE_CACHE_DIR"]:
        start = time.perf_counter()
        evaluate, product = LIBRARIES[library](f, x, hessian)
        matrix, times = evaluate(), []
        first = time.perf_counter() - start
    while len(times) < 3 or sum(times) < 0.5:
        start = time.perf_counter()
        evaluate()
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    check(f, x, hessian, lambda v: product(matrix, v))
    return first, min(times), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--libraries", nargs="+", default=list(LIBRARIES))
    parser.add_argument("--unknowns", type=int, default=100_000)
    options = parser.parse_args()
    for name in options.problems:
        ours = None
        for library in options.libraries:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                first, seconds, peak = pool.apply(measure, (name, library, options.unknowns))
            ours = ours or seconds
            figures = f"{1e3 * seconds:9.2f} ms {seconds / ours:6.1f}x  first {first:5.1f} s {peak:6.0f} MiB"
            print(f"{name:20}{library:8}{figures}", flush=True)


if __name__ == "__main__":
    main()
