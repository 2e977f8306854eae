"""A whole program in the loop IR."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from fandhe.compiler.ir.buffers import Buffer
from fandhe.compiler.ir.printer import Printer
from fandhe.compiler.ir.steps import Bundle, Step
from fandhe.core.spec import Value


@dataclass(eq=False, repr=False)
class Program:
    inputs: list[Buffer]
    constants: dict[Buffer, Value]
    outputs: list[Buffer]
    steps: list[Step]
    # Where each temporary lies in the one arena, once memory is planned.
    offsets: dict[Buffer, int] = field(default_factory=dict)
    arena_bytes: int = 0
    # For each donated input whose memory holds an output: its position, and that of the output.
    reused: dict[int, int] = field(default_factory=dict)

    def all_steps(self) -> Iterator[Step]:
        """Every step, at any depth. The members of a bundle follow it."""
        for block in self.all_blocks():
            for step in block:
                yield step
                yield from step.members if isinstance(step, Bundle) else ()

    def all_blocks(self) -> list[list[Step]]:
        blocks = [self.steps]
        for block in blocks:
            blocks += [inner for step in block for inner in step.blocks]
        return blocks

    def __repr__(self) -> str:
        printer = Printer()
        lines = [f"program({printer.buffers(self.inputs)}), arena of {self.arena_bytes} bytes:"]
        lines += [f"  {line}" for step in self.steps for line in printer.step(step)]
        return "\n".join([*lines, f"  return {printer.buffers(self.outputs)}"])
