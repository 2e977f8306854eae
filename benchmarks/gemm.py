"""Times fandhe's matrix product against NumPy's and PyTorch's, on the same operands in one run.

    python benchmarks/gemm.py [--variant avx2] [--libraries fandhe numpy torch jax] [--only mlp]

Times include the Python call and the allocation of the result.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fandhe.backends.cpu import kernels, library

Call = Callable[[], object]


class Case(NamedTuple):
    group: str
    m: int
    k: int
    n: int
    layout: str = "NN"  # T marks an operand that is a transposed view
    batch: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.group} {'x'.join(map(str, (*self.batch, self.m, self.k, self.n)))} {self.layout}"


CASES = [
    Case("mlp", 64, 784, 256),
    Case("mlp", 784, 64, 256, "TN"),
    Case("mlp", 64, 256, 10),
    Case("mlp", 256, 64, 10, "TN"),
    Case("mlp", 64, 10, 256, "NT"),
    *(Case("square", size, size, size) for size in (8, 32, 64, 128, 256, 512, 1024, 2048)),
    *(Case("square", 1024, 1024, 1024, layout) for layout in ("TN", "NT")),
    Case("odd", 127, 131, 137),
    Case("odd", 1001, 997, 1009),
    Case("thin", 4096, 16, 4096),
    Case("thin", 20000, 64, 32),
    Case("thin", 32, 20000, 64, "TN"),
    Case("thin", 100000, 3, 3),
    Case("thin", 4, 1024, 1024),
    Case("thin", 4, 1024, 1024, "NT"),
    Case("thin", 16, 1024, 1024),
    Case("thin", 16, 1024, 1024, "NT"),
    Case("thin", 1024, 1024, 4),
    Case("vector", 1000, 50, 1),
    Case("vector", 50, 1000, 1, "TN"),
    Case("vector", 2048, 2048, 1),
    Case("vector", 2048, 2048, 1, "TN"),
    Case("vector", 1, 2048, 2048),
    Case("vector", 1, 2048, 2048, "NT"),
    Case("vector", 1, 1000000, 1),
    Case("batch", 3, 3, 3, batch=(10000,)),
    Case("batch", 16, 16, 16, batch=(1000,)),
    Case("batch", 64, 32, 64, "NT", batch=(64,)),
    Case("batch", 128, 1, 64, batch=(64,)),
]


def operands(case: Case, dtype: str) -> Iterator[NDArray[Any]]:
    rng = np.random.default_rng(0)
    for shape, layout in zip([(case.m, case.k), (case.k, case.n)], case.layout, strict=True):
        x = rng.standard_normal((*case.batch, *shape)).astype(dtype)
        yield x.mT.copy().mT if layout == "T" else x


def prepare(name: str, a: NDArray[Any], b: NDArray[Any]) -> Call:
    if name == "torch":
        import torch

        return partial(torch.matmul, torch.from_numpy(a), torch.from_numpy(b))
    if name == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]
        product, x, y = jax.jit(jax.numpy.matmul), jax.device_put(a), jax.device_put(b)
        return lambda: product(x, y).block_until_ready()
    return partial(kernels.matmul if name == "fandhe" else np.matmul, a, b)


def measure(call: Call, seconds: float) -> float:
    """The median time of a call, once the previous library's threads have stopped spinning."""
    call()
    time.sleep(0.15)
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times matrix products.")
    peers = ["fandhe", "numpy", "torch", "jax"]
    parser.add_argument("--libraries", nargs="+", choices=peers, default=peers[:3])
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "float64"], default=["float32", "float64"])
    parser.add_argument("--variant", choices=library.variants(), default=library.variants()[0])
    parser.add_argument(
        "--only", nargs="+", default=[""], help="run the cases whose names contain one of these"
    )
    parser.add_argument("--seconds", type=float, default=0.1, help="per case and library")
    options = parser.parse_args()
    library.use_variant(options.variant)

    print(f"{options.variant}, {library.load()[1].fd_get_threads()} threads; microseconds (GFLOP/s)")
    for dtype in options.dtypes:
        print(f"\n{dtype + ', m x k x n':30}", *(f"{name:>18}" for name in options.libraries))
        for case in CASES:
            if not any(text in str(case) for text in options.only):
                continue
            a, b = operands(case, dtype)
            times = [measure(prepare(name, a, b), options.seconds) for name in options.libraries]
            flops = 2 * a.size * case.n
            print(f"{case!s:30}", *(f"{t * 1e6:10.1f} ({flops / t / 1e9:5.1f})" for t in times), flush=True)


if __name__ == "__main__":
    main()
