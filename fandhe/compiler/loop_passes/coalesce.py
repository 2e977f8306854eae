"""Copy coalescing: removes each copy whose source is dead, by giving the two buffers the same memory.

This is what makes updates happen in place, and results get computed straight into their outputs.
"""

from __future__ import annotations

from fandhe.compiler import ir


def _coalesce(steps: list[ir.Step]) -> None:
    carries = [step.carry for step in steps if isinstance(step, ir.Copy) and step.carry is not None]
    last_read = {buffer: i for i, step in enumerate(steps) for buffer in step.reads()}
    # A block may run many times, so it may only give up what it has made itself.
    owned = set(carries)
    kept = []
    for i, step in enumerate(steps):
        if isinstance(step, ir.Copy):
            source, target = step.source.root, step.target.root
            spare = step.source in owned and source.role == "temporary" and not step.required
            finished = last_read[step.source] == i or target.role == "output"
            crosses = step.carry is not None and any(
                c is not step.carry and c.root is source for c in carries
            )
            if spare and finished and not crosses and source is not target:
                source.home = target
        owned.update(step.writes())
        for block in step.blocks:
            _coalesce(block)
        if not isinstance(step, ir.Copy) or (step.source.root is not step.target.root and step.target.size):
            kept.append(step)
    steps[:] = kept


def coalesce(program: ir.Program) -> ir.Program:
    """The program, changed in place, with only the copies that it needs."""
    _coalesce(program.steps)
    return program
