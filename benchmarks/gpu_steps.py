"""What a training step asks of a GPU, and how long the host takes over it.

    python benchmarks/gpu_steps.py --device cuda
    python benchmarks/gpu_steps.py --idle  # no GPU: the tests' stand-in for NVIDIA's driver drops all work

Each step gets the parameters that the last one returned, and the next of 16 batches. Every loss is kept.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import libraries
import workloads

import fandhe as fd
from fandhe.backends.devices import counters

NAMES = ("mlp_train", "cnn_train", "gpt_train")
COUNTS = ("launches", "library_calls", "copies", "replays", "uploaded", "downloaded", "waits", "allocations")
# Few enough that the driver's queue does not fill, which would make the host wait.
BURST = 16


def measure(name: str, device: str, batches_on: str, bursts: int, donate: bool) -> dict[str, Any]:
    """The counts for one step, and the median microseconds for the host alone and with the GPU."""
    function, (params, *batch) = workloads.WORKLOADS[name](libraries.fandhe(True, device))
    step = fd.jit(function, donate_argnums=0 if donate else None)
    params, losses = fd.device_put(params, device), []
    batches = itertools.cycle(
        [batch if batches_on == "host" else fd.device_put(batch, device) for _ in range(16)]
    )
    host, whole = [], []
    for _ in range(1 + bursts):
        before, start = counters(device), time.perf_counter()
        for _ in range(BURST):
            loss, params = step(params, *next(batches))
            losses.append(loss)
        host.append(time.perf_counter() - start)
        counts = counters(device) - before
        losses[-1].block_until_ready()
        whole.append(time.perf_counter() - start)
    times = {"host_us": host[1:], "step_us": whole[1:]}
    row: dict[str, Any] = {"workload": name, "batches": batches_on}
    row |= {kind: round(counts[kind] / BURST, 2) for kind in COUNTS}
    return row | {kind: round(1e6 * statistics.median(each) / BURST) for kind, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=NAMES)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--idle", action="store_true", help="use the stand-in driver, which runs nothing")
    parser.add_argument("--bursts", type=int, default=20, help=f"how many times to time {BURST} steps")
    parser.add_argument("--donate", action="store_true", help="update the parameters in place")
    parser.add_argument("--json", action="store_true", help="print one object a line")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if options.idle:
            sys.path.append(str(Path(__file__).parents[1]))
            from tests.gpu.cuda import standin

            stack.enter_context(standin.installed(emulate=False))
            stack.enter_context(standin.setting("idle", 1))
        for i, (name, place) in enumerate(itertools.product(options.workloads, ("device", "host"))):
            row = measure(name, options.device, place, options.bursts, options.donate)
            if options.idle:
                del row["step_us"]
            if options.json:
                print(json.dumps(row), flush=True)
                continue
            for cells in [row, row.values()][i > 0 :]:
                print(
                    *(f"{cell:>{max(9, len(key))}}" for key, cell in zip(row, cells, strict=True)), flush=True
                )


if __name__ == "__main__":
    main()
