"""Runs a GPU back end from loading its driver to benchmarks, and writes one report."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from tests.gpu.check import offline, runner, stages


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu.check", description=__doc__)
    parser.add_argument("stages", nargs="*", help="run only the stages whose names start with one of these")
    parser.add_argument("--device", default="metal" if sys.platform == "darwin" else "cuda")
    parser.add_argument("--emulate", action="store_true", help="use the emulator in place of hardware")
    parser.add_argument("--wheelhouse", type=Path, help="take what Python lacks from this folder of wheels")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--seconds", type=float, default=440, help="the time for all stages together")
    args = parser.parse_args()

    chosen = stages.for_device(args.device, args.emulate)
    for name in args.stages:
        if not any(stage.name.startswith(name) for stage in chosen):
            parser.error(f"no stage {name!r}: choose from {', '.join(stage.name for stage in chosen)}")
    chosen = [stage for stage in chosen if stage.name.startswith(tuple(args.stages) or "")]

    with tempfile.TemporaryDirectory(prefix="fandhe-check-") as scratch:
        paths = [str(stages.ROOT), os.environ.get("PYTHONPATH")]
        if args.wheelhouse:
            paths.insert(1, str(offline.install(args.wheelhouse, Path(scratch), stages.ROOT)))
        settings = {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "PYTHONFAULTHANDLER": "1",
            "PYTHONUNBUFFERED": "1",
            # Warnings are errors, and other packages' plugins may give some.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "FANDHE_CACHE_DIR": f"{scratch}/cache",
            "FANDHE_TRACEBACK": "full",
            "FANDHE_TEST_EMULATE": args.device if args.emulate else "",
            # JAX would otherwise take most of the GPU's memory from the processes beside it.
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        title = f"fandhe on {args.device}, {'emulated' if args.emulate else 'real hardware'}"
        report = runner.Report(args.report, title, chosen)
        # The emulator is slow over the tests, and has little to time.
        share = 0.9 if args.emulate else 0.5
        runner.run(chosen, report, args.seconds, os.environ | settings, stages.ROOT, share)
    print(f"{report.summary()}. The report is in {args.report}.")
    return 0 if report.passed else 1


if __name__ == "__main__":
    sys.exit(main())
