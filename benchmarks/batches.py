"""Time many workloads in few minutes, for a machine with a GPU and processors to spare.

    python batches.py --device cuda --jobs 16

A batch of processes import and compile at once, and are then timed one at a time. The rows are those of
measure.py, but from one round, and the first calls competed with each other.
"""

from __future__ import annotations

import argparse
import importlib.util
import multiprocessing
import os
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any

import measure
from libraries import LIBRARIES

# These come first, in case time runs out.
TRAINING = ("mlp_train", "cnn_train", "gpt_train")


def _work(parent: Connection, scratch: str, *case: Any) -> None:
    def take_turn() -> None:
        parent.send({})
        parent.recv()

    os.environ.update(measure.private_caches(scratch))
    parent.send(measure.time_here(*case, when_ready=take_turn))


class Worker:
    """A process that has one workload in one library. `run` has its figures, or an "error"."""

    def __init__(self, scratch: str, *case: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self.run: dict[str, Any] = {}
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_work, args=(theirs, scratch, *case), daemon=True)
        self.process.start()
        theirs.close()

    def receive(self, seconds: float) -> None:
        try:
            self.run = self.pipe.recv() if self.pipe.poll(max(0, seconds)) else {"error": "out of time"}
        except EOFError:
            self.process.join(1)
            self.run = {"error": f"exit {self.process.exitcode}"}
        if self.run:
            self.process.kill()
            self.process.join(5)

    def take_turn(self, seconds: float) -> None:
        if not self.run:
            self.pipe.send(None)
            self.receive(seconds)


def time_batch(modules: dict[str, str], args: argparse.Namespace) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        workers = {
            (name, library): Worker(
                f"{scratch}/{name}.{library}", module, name, library, args.seconds, args.device
            )
            for name, module in modules.items()
            for library in args.libraries
        }
        deadline = time.monotonic() + args.limit
        for worker in workers.values():
            worker.receive(deadline - time.monotonic())
        speedups = []
        for name in modules:
            for library in args.libraries:
                workers[name, library].take_turn(args.limit / 4)
            speedups.append(
                measure.print_row(name, {each: workers[name, each].run for each in args.libraries})
            )
        return speedups


def main() -> None:
    peers = [name for name in ("jax.jit", "torch") if importlib.util.find_spec(name.partition(".")[0])]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument(
        "--libraries", nargs="+", choices=LIBRARIES, default=["fandhe.jit", *(peers or ["fandhe"])]
    )
    parser.add_argument("--device", choices=["cpu", "cuda", "metal"], default="cuda")
    parser.add_argument("--module", nargs="+", default=["workloads", "science"])
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes in a batch")
    parser.add_argument("--seconds", type=float, default=0.3, help="timing window for each library")
    parser.add_argument("--limit", type=float, default=40.0, help="seconds for a batch to compile")
    args = parser.parse_args()
    for name in measure.BLAS_THROTTLES:
        os.environ.pop(name, None)
    chosen = sorted(measure.find_workloads(parser, args).items(), key=lambda item: item[0] not in TRAINING)
    size = max(1, args.jobs // len(args.libraries))
    batches = (dict(chosen[start : start + size]) for start in range(0, len(chosen), size))
    measure.conclude([speedup for batch in batches for speedup in time_batch(batch, args)])


if __name__ == "__main__":
    main()
