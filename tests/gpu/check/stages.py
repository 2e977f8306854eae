"""The stages of the check, from the simplest."""

import sys
from pathlib import Path

from tests.gpu.check.runner import Stage

ROOT = Path(__file__).parents[3]


def _probes(device, emulate):
    names = ["machine", "driver", "compiler", "copy", "kernel", "product", "training"]
    if device.startswith("cuda"):
        names += ["mathematics"] if emulate else ["mathematics", "dlpack"]
    command = (sys.executable, "-m", "tests.gpu.check.probes")
    return [Stage(name, (*command, name, device), 90, shown=True) for name in names]


def _tests(device, emulate):
    """A stage for each family of primitives, and one for each other file of tests."""
    other = "emulated_metal" if device.startswith("cuda") else "emulated_cuda"

    def stage(name, path, wanted=None):
        options = ("-v", "--tb=short", "-p", "no:cacheprovider", *(() if emulate else ("--device", device)))
        chosen = f"{wanted} and not {other}" if wanted else f"not {other}"
        return Stage(name, (sys.executable, "-m", "pytest", *options, "-k", chosen, str(path)), 180)

    folder = ROOT / "tests" / "gpu"
    table = folder / "test_table.py"
    families = sorted(path.stem for path in (ROOT / "tests" / "primitives" / "rows").glob("[a-z]*.py"))
    files = sorted(set(folder.glob("test_*.py")) - {table, folder / "test_check.py"})
    stages = [stage(f"primitives/{family}", table, f"family_{family}_") for family in families]
    stages.append(stage("tests/table", table, "not family_"))
    stages += [stage(f"tests/{path.stem.removeprefix('test_')}", path) for path in files]
    if device == "metal":
        stages += [
            stage(f"tests/metal/{name}", folder / "metal" / f"test_{name}.py")
            for name in ("float64", "kernels")
        ]
    return stages


def _timings(device, emulate):
    kind = device.partition(":")[0]
    steps = ("benchmarks/gpu_steps.py", "--device", kind)
    benchmarks = ("benchmarks/batches.py", "--device", kind)
    if emulate:
        # The emulator would take hours over the real workloads, and no peer runs on it.
        steps = ("benchmarks/gpu_steps.py", "--idle", "--bursts", "2")
        benchmarks += ("--module", "tests.gpu.check.small_workloads", "--libraries", "fandhe.jit", "fandhe")
    stages = [
        Stage("steps", (sys.executable, *steps), 60, timed=True, shown=True),
        Stage("benchmarks", (sys.executable, *benchmarks), float("inf"), timed=True, shown=True),
    ]
    # Only CUDA has a stand-in that drops its work.
    return stages[1:] if emulate and kind == "metal" else stages


def for_device(device, emulate):
    return [*_probes(device, emulate), *_tests(device, emulate), *_timings(device, emulate)]
