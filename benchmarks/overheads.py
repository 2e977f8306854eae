"""Fixed costs: one small operation, importing, compiling long programs, idling and sharing the cores."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from measure import time_apart

import fandhe as fd
import fandhe.numpy as xp


def quickest(*functions: Callable[[], Any], calls: int, rounds: int) -> list[float]:
    """The functions take turns, so that they meet the same load."""
    times = [[timeit.timeit(function, number=calls) / calls for function in functions] for _ in range(rounds)]
    return list(np.min(times, axis=0))


def small_addition() -> None:
    plain, add = np.ones(8), np.add
    ours = xp.asarray(plain)
    fandhe, numpy = quickest(lambda: ours + ours, lambda: add(plain, plain), calls=2000, rounds=200)
    print(f"adding 8 elements: {fandhe * 1e9:.0f} ns, np.add {numpy * 1e9:.0f} ns: {fandhe / numpy:.2f}x")


def importing() -> None:
    def seconds(module: str) -> float:
        script = f"from time import perf_counter as now; start = now(); import {module}; print(now() - start)"
        return float(subprocess.check_output([sys.executable, "-c", script]))

    fandhe, numpy = np.min([[seconds("fandhe"), seconds("numpy")] for _ in range(10)], axis=0)
    print(
        f"import: {fandhe * 1e3:.0f} ms with NumPy, NumPy alone {numpy * 1e3:.0f} ms: {fandhe / numpy:.2f}x"
    )


def compiling() -> None:
    def first_call(operations: int) -> float:
        def loss(w: fd.Array, x: fd.Array) -> fd.Array:
            for step in range(operations // 5):
                x = xp.tanh(x @ w + step)
                x = x - xp.sum(x, axis=0)
            return xp.sum(x * x)

        with tempfile.TemporaryDirectory() as os.environ["FANDHE_CACHE_DIR"]:
            return timeit.timeit(
                lambda: fd.jit(fd.grad(loss))(np.eye(16), np.eye(16)), "import gc; gc.enable()", number=1
            )

    short, long = first_call(1000), first_call(10_000)
    print(
        f"first call of a gradient: 1,000 operations {short:.1f} s, 10,000 {long:.1f} s: {long / short:.1f}x"
    )


def idling() -> None:
    matrix = xp.ones((512, 512))
    matrix @ matrix
    start = time.process_time()
    time.sleep(1)
    print(f"processor time in the idle second after a product: {(time.process_time() - start) * 1e3:.1f} ms")


def sharing() -> None:
    def seconds(workload: str) -> float:
        return time_apart("workloads", workload, "fandhe.jit", 3, 120)["steady"]

    for workload in ("mlp_train", "gpt_train"):
        alone = seconds(workload)
        with ThreadPoolExecutor(2) as pool:
            together = max(pool.map(seconds, [workload] * 2))
        print(f"{workload} in two processes at once: {together / alone:.2f}x the time of one")


if __name__ == "__main__":
    for measurement in (small_addition, importing, compiling, idling, sharing):
        measurement()
