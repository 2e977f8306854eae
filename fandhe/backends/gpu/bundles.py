"""Horizontal fusion: small kernels that do not depend on each other share one launch.

Each of a launch's blocks runs one of the kernels. A step of training then has about as many launches as its
longest chain of dependent kernels, and the gradients and updates of the parameters run beside that chain.
"""

from __future__ import annotations

import bisect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from fandhe.backends.gpu.thread_statements import Body, Rendered
from fandhe.backends.renderer.dialect import block
from fandhe.compiler import ir
from fandhe.compiler.loop_passes.dependences import Hazards
from fandhe.core.dtypes import DType

# A kernel with more blocks fills the GPU, and would only suffer from the registers that the others need.
_MOST_BLOCKS = 1024
_MOST_BUFFERS, _MOST_LINES, _MOST_SHARED_BYTES = 192, 1500, 1 << 15
# A kernel that keeps no more than this alive may wait as long as it likes.
_LIGHT_BYTES = 1 << 18
_MOST_TRIED = 16

Render = Callable[[ir.Step], Rendered | None]


def _shared_keys(body: Body) -> list[tuple[DType, int]]:
    """Kernels reuse each other's shared arrays: the first of each dtype, the second, and so on."""
    seen: Counter[DType] = Counter()
    keys = []
    for dtype, _ in body.shared:
        keys.append((dtype, seen[dtype]))
        seen[dtype] += 1
    return keys


def _shared_lengths(kernels: Iterable[Rendered]) -> dict[tuple[DType, int], int]:
    lengths: dict[tuple[DType, int], int] = {}
    for kernel in kernels:
        for key, (_, length) in zip(_shared_keys(kernel.body), kernel.body.shared, strict=True):
            lengths[key] = max(length, lengths.get(key, 0))
    return lengths


def _shared_bytes(*kernels: Rendered) -> int:
    return sum(dtype.itemsize * length for (dtype, _), length in _shared_lengths(kernels).items())


def _fit(kernels: Sequence[Rendered]) -> bool:
    return (
        sum(len(kernel.buffers) for kernel in kernels) <= _MOST_BUFFERS
        and sum(len(kernel.body.lines) for kernel in kernels) <= _MOST_LINES
        and _shared_bytes(*kernels) <= _MOST_SHARED_BYTES
    )


def joined(kernels: Sequence[Rendered]) -> Rendered:
    """One kernel that runs them all. Those that work in tiles take longest, so their blocks start first."""
    kernels = sorted(kernels, key=lambda kernel: -_shared_bytes(kernel))
    lengths = _shared_lengths(kernels)
    buffers = {
        x: kind for kernel in kernels for x, kind in zip(kernel.buffers, kernel.body.buffers, strict=True)
    }
    buffer_numbers, shared_numbers = ({x: i for i, x in enumerate(each)} for each in (buffers, lengths))
    lines: list[str] = []
    numbers: list[int] = []
    start = 0
    for kernel in kernels:
        names = {"fd_block": "own_block"}
        names |= {f"b{i}": f"b{buffer_numbers[x]}" for i, x in enumerate(kernel.buffers)}
        names |= {f"s{i}": f"s{shared_numbers[x]}" for i, x in enumerate(_shared_keys(kernel.body))}
        names |= {f"n{i}": f"n{len(numbers) + i}" for i in range(len(kernel.numbers))}
        lines += block(
            f"{'else ' * bool(start)}if (fd_block < {start + kernel.blocks})",
            [f"const uint32_t own_block = fd_block - {start};", *_renamed(kernel.body.lines, names)],
        )
        start += kernel.blocks
        numbers += kernel.numbers
    shared = tuple((dtype, length) for (dtype, _), length in lengths.items())
    headers = tuple(dict.fromkeys(name for kernel in kernels for name in kernel.body.headers))
    body = Body(tuple(buffers.values()), len(numbers), shared, tuple(lines), headers)
    return Rendered(body, start, list(buffers), numbers)


def _renamed(lines: Iterable[str], names: dict[str, str]) -> list[str]:
    return re.sub(r"\b([bsn]\d+|fd_block)\b", lambda found: names[found[0]], "\n".join(lines)).split("\n")


def _is_light(step: ir.Step) -> bool:
    held = {buffer.root for buffer in step.reads() if buffer.root.role == "temporary"}
    return isinstance(step, ir.Kernel) and sum(buffer.nbytes for buffer in held) <= _LIGHT_BYTES


def _bundled(steps: list[ir.Step], render: Render) -> list[ir.Step]:
    """Works from the last step back. Each kernel joins a later launch that is still ahead of its users."""
    placed: list[list[ir.Step]] = []
    kernels: dict[int, list[Rendered]] = {}
    launches: list[int] = []
    hazards = Hazards()
    for step in reversed(steps):
        position, kernel = len(placed), render(step)
        if kernel is not None and kernel.blocks <= _MOST_BLOCKS:
            allowed = launches[bisect.bisect(launches, hazards.earliest(step)) :]
            # Waiting leaves the kernels before it free to wait too, but keeps its operands alive.
            tried = [*allowed[:_MOST_TRIED] * _is_light(step), *allowed[:-_MOST_TRIED:-1]]
            position = next((i for i in tried if _fit([*kernels[i], kernel])), position)
            launches += [position] * (position == len(placed))
            kernels.setdefault(position, []).append(kernel)
        if position == len(placed):
            placed.append([])
        placed[position].insert(0, step)
        hazards.note(step, position)
    return [ir.Bundle(group) if len(group) > 1 else group[0] for group in reversed(placed)]


def bundle(program: ir.Program, render: Render) -> ir.Program:
    """The program, changed in place. `render` gives the kernel of a step that launches one and no more."""
    for steps in program.all_blocks():
        steps[:] = _bundled(steps, render)
    return program
