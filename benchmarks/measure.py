"""Time workloads in several libraries, each in a process of its own, and check that they agree.

    python measure.py                                     # workloads.py and science.py, compiled
    python measure.py mlp_train --libraries fandhe torch  # one workload, op by op
    python measure.py mlp_train gpt_train --device cuda   # every library on the GPU
    python measure.py --module cliffs                     # the cases for first calls and memory

The first library is the subject. A row gives each library's median time per call in its
quickest round (first call and peak memory in brackets), then the fastest other library's time
over the subject's: above 1, the subject wins. --json also saves fandhe's first call with a warm
disk cache; report.py turns that file into tables and a chart.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from libraries import LIBRARIES

# Where these are set they hold OpenBLAS to an older processor's kernels, which would flatter us.
BLAS_THROTTLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def leaves(tree: Any) -> list[np.ndarray]:
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    if isinstance(tree, (list, tuple)):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [np.asarray(tree.cpu() if hasattr(tree, "cpu") else tree)]


def peak_bytes() -> int:
    """The most that this process has had resident. Linux's ru_maxrss would start at its parent's."""
    if sys.platform == "linux":
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def private_caches(folder: str) -> dict[str, str]:
    return {"FANDHE_CACHE_DIR": f"{folder}/fandhe", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/torch"}


def time_here(
    module: str,
    workload: str,
    library: str,
    seconds: float,
    device: str,
    when_ready: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    lib = LIBRARIES[library](device)
    imported = peak_bytes()
    function, arguments = importlib.import_module(module).WORKLOADS[workload](lib)
    function, arguments = lib.jit(function), lib.tree_map(lib.put, arguments)

    def timed(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            lib.wait(function(*arguments))
        return (time.perf_counter() - start) / calls

    first = timed(1)
    if not seconds:
        return {"first": first}
    when_ready()
    calls = max(1, int(0.02 / min(timed(1), timed(1))))
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < 3 or time.perf_counter() < deadline:
        samples.append(timed(calls))
    figures = {"first": first, "steady": statistics.median(samples), "memory": peak_bytes() - imported}
    return figures | {"result": leaves(function(*arguments))}


def time_apart(
    module: str, workload: str, library: str, seconds: float, limit: float, device: str = "cpu"
) -> dict[str, Any]:
    """Run in a fresh process with empty compile caches. A failure comes back under "error"."""
    with tempfile.TemporaryDirectory() as scratch:
        env = {key: value for key, value in os.environ.items() if key not in BLAS_THROTTLES}
        env |= private_caches(scratch)
        report = Path(scratch, "report")
        command = [sys.executable, __file__, workload, "--libraries", library, "--module", module]

        def run(window: float) -> dict[str, Any]:
            options = ["--seconds", str(window), "--report", str(report), "--device", device]
            try:
                done = subprocess.run(
                    command + options, env=env, capture_output=True, text=True, timeout=limit
                )
            except subprocess.TimeoutExpired:
                return {"error": f"over {limit:.0f} s"}
            if done.returncode:
                return {"error": (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1][:70]}
            return pickle.loads(report.read_bytes())

        cold = run(seconds)
        if library == "fandhe.jit" and "error" not in cold:
            warm = run(0)
            return warm if "error" in warm else cold | {"warm": warm["first"]}
        return cold


def agree(ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
    def close(a: np.ndarray, b: np.ndarray) -> bool:
        tolerance = 1e-9 if b.dtype == np.float64 else 2e-4
        same_kind = (a.shape, a.dtype) == (b.shape, b.dtype)
        return same_kind and bool(np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b))

    return len(ours) == len(theirs) and all(map(close, ours, theirs))


def best(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """Other load on the machine only ever adds time, so keep the quickest round."""
    failed = [run for run in runs if "error" in run]
    if failed:
        return failed[0]
    return runs[0] | {key: min(run[key] for run in runs) for key in runs[0].keys() - {"result"}}


def summary(run: dict[str, Any]) -> str:
    return f"{run['steady'] * 1e3:.4g} ms [{run['first']:.2f} s, {run['memory'] / 2**20:.0f} MiB]"


def compare(module: str, workload: str, args: argparse.Namespace, figures: dict[str, Any]) -> float:
    rounds = [
        {
            name: time_apart(module, workload, name, args.seconds, args.limit, args.device)
            for name in args.libraries
        }
        for _ in range(args.rounds)
    ]
    runs = {name: best([each[name] for each in rounds]) for name in args.libraries}
    figures[workload] = {name: {k: v for k, v in run.items() if k != "result"} for name, run in runs.items()}
    return print_row(workload, runs)


def print_row(workload: str, runs: dict[str, dict[str, Any]]) -> float:
    """Returns the subject's speed-up: 0 if it failed, disagreed or had no peer."""
    cells = [f"{name} {run.get('error') or summary(run)}" for name, run in runs.items()]
    subject, *others = runs.values()
    peers = [run for run in others if "error" not in run]
    if "error" in subject or not peers:
        speedup, verdict = 0.0, "not compared"
    elif not all(agree(subject["result"], peer["result"]) for peer in peers):
        speedup, verdict = 0.0, "RESULTS DIFFER"
    else:
        speedup = min(peer["steady"] for peer in peers) / subject["steady"]
        verdict = f"{speedup:.2f}x"
    print(f"{workload:20}", *cells, verdict, sep=" | ", flush=True)
    return speedup


def find_workloads(parser: argparse.ArgumentParser, args: argparse.Namespace) -> dict[str, str]:
    """The module of each workload that was asked for."""
    modules = {name: module for module in args.module for name in importlib.import_module(module).WORKLOADS}
    if unknown := [name for name in args.workloads if name not in modules]:
        parser.error(f"no workload {unknown[0]!r}: choose from {', '.join(modules)}")
    return {name: modules[name] for name in args.workloads or modules}


def conclude(speedups: list[float]) -> None:
    if not all(speedups):
        sys.exit(f"{speedups.count(0.0)} of {len(speedups)} workloads failed or disagreed")
    print(f"geometric mean {statistics.geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument(
        "--libraries", nargs="+", choices=LIBRARIES, default=["fandhe.jit", "jax.jit", "torch"]
    )
    parser.add_argument("--device", choices=["cpu", "cuda", "metal"], default="cpu")
    parser.add_argument(
        "--module", nargs="+", default=["workloads", "science"], help="modules that hold WORKLOADS"
    )
    parser.add_argument("--seconds", type=float, default=1.0, help="timing window for each library")
    parser.add_argument("--rounds", type=int, default=2, help="times the libraries take turns")
    parser.add_argument("--limit", type=float, default=120.0, help="seconds before a library is given up")
    parser.add_argument("--json", type=Path, help="where to save every figure")
    parser.add_argument("--report", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.report:
        run = time_here(args.module[0], args.workloads[0], args.libraries[0], args.seconds, args.device)
        args.report.write_bytes(pickle.dumps(run))
        return
    figures: dict[str, Any] = {}
    speedups = [compare(module, name, args, figures) for name, module in find_workloads(parser, args).items()]
    if args.json:
        args.json.write_text(json.dumps(figures, indent=1))
    conclude(speedups)


if __name__ == "__main__":
    main()
