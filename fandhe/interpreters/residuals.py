"""Reverse mode for the body of a loop or a branch: what to save, and what to compute again."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import compress
from typing import Any, NamedTuple

from fandhe.core.errors import UnsupportedError
from fandhe.core.primitive import Flags
from fandhe.core.spec import Value
from fandhe.core.tape import Tape, Var, record, tapes_in
from fandhe.interpreters import tape_edits, tape_transforms
from fandhe.interpreters.flags import uncompress
from fandhe.interpreters.higher_order import HigherOrder
from fandhe.interpreters.tape_edits import cached
from fandhe.primitives.casts import derivative_spec
from fandhe.primitives.fourier import Fourier
from fandhe.primitives.linalg.cholesky_qr import QR, Cholesky
from fandhe.primitives.linalg.decomposition import Decomposition

# These take many times longer than saving their results does.
_SLOW = (Cholesky, QR, Decomposition, Fourier)
_LONG_BRANCH, _SMALL_RESULT = 32, 8


class Split(NamedTuple):
    # From the inputs to the outputs, followed by the `saved` values.
    forward: Tape
    # From the `kept` inputs, the `saved` values and the cotangents of the `seeded` outputs, to those of
    # the `reached` inputs. It is None if it has to wait for `for_live_outputs`.
    backward: Any
    kept: Flags
    saved: list[Var]
    seeded: Flags
    reached: Flags
    # Whether the `kept` inputs are enough to compute the `saved` values again.
    restarts: bool = True


def _bytes(variables: Iterable[Var]) -> int:
    return sum(var.size * var.dtype.itemsize for var in variables)


@cached
def split_vjp(
    tape: Tape, needs: Flags, costly: Flags, room: int = 0, num_consts: int = 0, is_branch: bool = False
) -> Split:
    """The two halves of the gradient in the inputs that need one. Keeping a `costly` input takes memory.

    The backward half normally starts again from the inputs. Where what it reads is far smaller than they
    are, as when a loop touches one element of an array, that is saved instead. Factorisations and
    FFTs are saved too if they fit in `room` bytes, unless they depend on the first `num_consts` inputs alone.
    A branch saves the small results of long branches inside it, or each level would run those again.
    """
    try:
        return _split(tape, needs, costly, room, num_consts, is_branch)
    except UnsupportedError:
        # Some output has no derivative, which is no fault unless a cotangent comes for it.
        affected = tape_edits.dependents(tape, needs, smooth=True)
        seeded = tuple(var in affected for var in tape.outputs)
        return Split(tape, None, (True,) * len(needs), [], seeded, needs)


def for_live_outputs(tape: Tape, needs: Flags, parts: Split, live: Flags) -> Split:
    """`parts`, with a backward half for cotangents of the `live` outputs alone, where that can be had.

    Zeros for the others would cost time, and a factorisation or a custom rule could turn them into NaN.
    """
    if not parts.restarts or (all(compress(live, parts.seeded)) and parts.backward is not None):
        return parts
    lean, count = _for_outputs(tape, needs, live), sum(parts.kept)

    def backward(*values: Value) -> list[Value]:
        inputs = compress(uncompress(parts.kept, values), lean.kept)
        return list(lean.backward(*inputs, *values[count + len(parts.saved) :]))

    seeded = tuple(map(bool, uncompress(live, lean.seeded)))
    return parts._replace(backward=backward, seeded=seeded, reached=lean.reached)


@cached
def _for_outputs(tape: Tape, needs: Flags, live: Flags) -> Split:
    fewer = tape_edits.rewired(tape, tape.inputs, compress(tape.outputs, live))
    return _split(fewer, needs, (False,) * len(needs))


def _slow_results(tape: Tape, residuals: list[Var], num_consts: int) -> list[Var]:
    """The results of the last slow operations on the way to the residuals."""
    slow = [var for each in tape.equations if isinstance(each.primitive, _SLOW) for var in each.outputs]
    if not slow:
        return []
    varying = tape_edits.dependents(tape, tuple(i >= num_consts for i in range(len(tape.inputs))))
    return tape_edits.excerpt(tape, [var for var in slow if var in varying], residuals).inputs


def _branch_results(tape: Tape, residuals: list[Var]) -> list[Var]:
    """The results of the last long branches on the way to the residuals, of those whose results are small."""
    results = [
        var
        for each in tape.equations
        if isinstance(each.primitive, HigherOrder) and each.primitive.steered and not each.primitive.loops
        if all(var.size <= _SMALL_RESULT for var in each.outputs)
        if sum(1 for body in tapes_in(each.params) for _ in tape_edits.all_equations(body)) >= _LONG_BRANCH
        for var in each.outputs
    ]
    return tape_edits.excerpt(tape, results, residuals).inputs if results else []


def _split(
    tape: Tape, needs: Flags, costly: Flags, room: int = 0, num_consts: int = 0, is_branch: bool = False
) -> Split:
    whole, places, backward, seeded, reached = tape_transforms.vjp_tapes(tape, needs)
    known = [*whole.inputs, *whole.outputs]
    residuals = [known[place] for place in places]
    varying = tape_edits.dependents(whole, costly)
    saved = [var for var in residuals if var in varying and var not in whole.inputs]
    again = tape_edits.excerpt(whole, whole.inputs, residuals)
    direct = tape_edits.excerpt(whole, [*whole.inputs, *saved], residuals)
    is_smaller = 2 * _bytes(varying.intersection(direct.inputs)) < _bytes(varying.intersection(again.inputs))
    # Sizes can differ between processes, which must agree on the collectives that they run again.
    restarts = not is_smaller or tape.has_collectives
    kept = tuple(var in (again if restarts else direct).inputs for var in whole.inputs)
    if restarts:
        saved = _slow_results(whole, residuals, num_consts)
        saved = saved if _bytes(saved) <= room else []
        saved = _branch_results(whole, residuals) if is_branch else saved
        direct = tape_edits.excerpt(whole, [*whole.inputs, *saved], residuals) if saved else again
    direct = tape_edits.rewired(direct, [*compress(whole.inputs, kept), *saved], direct.outputs)
    count = len(direct.inputs)

    def second(*values: Value) -> list[Value]:
        return backward(*direct(*values[:count]), *values[count:])

    forward = tape_edits.rewired(whole, whole.inputs, [*whole.outputs[: len(tape.outputs)], *saved])
    rest = record("vjp", second, [*direct.inputs, *map(derivative_spec, compress(tape.outputs, seeded))])[0]
    return Split(forward, rest, kept, saved, seeded, reached, restarts or not saved)
