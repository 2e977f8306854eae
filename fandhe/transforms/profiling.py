"""`profile`: where a compiled function spends its time."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from fandhe.core.devices import CPU, device_of
from fandhe.core.errors import CompileError, UnsupportedError
from fandhe.core.trace import concrete
from fandhe.transforms import boundary
from fandhe.transforms.jit import Compiled, jit
from fandhe.transforms.wrappers import transform

if TYPE_CHECKING:
    from fandhe.compiler import ir

# Each step is shown at its quickest, over calls that take this long together.
_SECONDS = 0.2


def _operations(nests: Iterable[ir.Nest]) -> str:
    names: Counter[str] = Counter()
    for nest in nests:
        names.update(expr.data.name for expr in nest.expressions if expr.op == "apply")
        names.update(f"reduce {store.combine}" for store in nest.reductions)
        names.update(["update"] * nest.patch)
    return ", ".join(name if count == 1 else f"{count} {name}" for name, count in names.items()) or "copy"


def _dimensions(sizes: Iterable[int]) -> str:
    return "x".join(map(str, sizes)) or "scalar"


def _describe(step: ir.Step) -> str:
    from fandhe.compiler import ir

    match step:
        case ir.Kernel(nests):
            largest = max(nests, key=lambda nest: nest.size)
            return f"loops {_dimensions(largest.extents)}: {_operations(nests)}"
        case ir.Chain(stages, rows):
            nests = [stage for stage in stages if isinstance(stage, ir.Nest)]
            return f"chain over {rows} rows: {len(stages) - len(nests)} matmul, {_operations(nests)}"
        case ir.Gemm():
            fused = ["bias"] * bool(step.bias) + ["relu"] * step.relu
            fused += [_operations([step.epilogue])] if step.epilogue else []
            title = f"matmul {_dimensions(step.shape)} over {step.depth}"
            return f"{title}: {', '.join(fused)}" if fused else title
        case ir.Region():
            return "scalar loops"
        case ir.HostCall(primitive):
            return f"{primitive} {_dimensions(step.outputs[0][1].shape) if step.outputs else ''}"
    return type(step).__name__.lower()


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:8.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:8.1f} us"


@transform
def profile(fun: Callable[..., Any]) -> Callable[..., Any]:
    """A function that returns `jit(fun)`'s result, and prints each kernel's time and the operations in it.

    It calls the compiled code again and again for about 0.2 s, and shows each kernel at its quickest.
    Donated arguments are timed as such, on copies.
    """
    compiled = fun if isinstance(fun, Compiled) else jit(fun)

    def run(*args: Any, **kwargs: Any) -> Any:
        from fandhe.backends.cpu.executable import Executable
        from fandhe.backends.cpu.toolchain import find_compiler

        compiler = find_compiler()
        if compiler is None:
            raise CompileError("profile: there is no C compiler. Install gcc or clang, or set CC.")
        (tape, captured, out, *_), arguments = compiled._trace_call(args, kwargs)
        for name in set(map(device_of, (*captured, *arguments.values))) - {CPU}:
            raise UnsupportedError(
                f"profile: only the CPU's kernels can be timed, and an array is on {name}."
            )
        values = [concrete(value, "profile") for value in (*captured, *arguments.values)]
        timed = Executable(tape, compiler, timing=True, donated=compiled._donated(tape, arguments.structure))

        def spare() -> list[Any]:
            return [np.array(x, order="C") if i in timed.reused else x for i, x in enumerate(values)]

        results, deadline = timed(spare()), time.perf_counter() + _SECONDS
        rounds = [timed.time_steps(spare())]
        while time.perf_counter() < deadline:
            rounds.append(timed.time_steps(spare()))
        rows = [min(row, key=lambda entry: entry[1]) for row in zip(*rounds, strict=True)]
        total = sum(seconds for _, seconds, _ in rows)
        print(f"{'time':>11} {'share':>5} {'runs':>6}  kernel")
        for step, seconds, runs in rows:
            print(f"{_duration(seconds)} {seconds / (total or 1):5.0%} {runs:6}  {_describe(step)}")
        print(f"{_duration(total)} in all")
        library = boundary.adopt_tree("profile", (args, kwargs))[1]
        return boundary.export(lambda: out.rebuild(results), library)

    return run
