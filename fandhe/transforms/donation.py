"""Calls of a compiled function that may overwrite the arguments that are donated to it."""

from __future__ import annotations

from collections.abc import Sequence
from sys import getrefcount
from types import SimpleNamespace
from typing import Any

import numpy as np

from fandhe.backends import donating_executable
from fandhe.core import pytree
from fandhe.core.array import Array, Donated
from fandhe.core.devices import DeviceTrace, DeviceValue, Donation
from fandhe.core.ownership import exclusive_buffers
from fandhe.core.spec import Value
from fandhe.core.tape import Tape

_LOST = "{} had begun to overwrite its donated arguments, so they are lost."


def donated_leaves(
    tape: Tape, structure: pytree.Structure, places: frozenset[int], names: frozenset[str]
) -> list[int]:
    """The positions of the donated inputs. The last inputs are the leaves of the tree `(args, kwargs)`."""
    count, results = structure.child(0).num_children, {(y.shape, y.dtype) for y in tape.outputs}
    # As in JAX, an argument that no result could replace is left alone.
    return [
        i
        for i, (by_name, entry, *_) in enumerate(structure.paths(), len(tape.inputs) - structure.num_leaves)
        if (entry in names if by_name else entry in places or entry - count in places)
        and (tape.inputs[i].shape, tape.inputs[i].dtype) in results
    ]


class DonatingCall:
    """Runs the tape of the function `name`, and takes the arrays at the positions `donated`."""

    def __init__(self, name: str, tape: Tape, donated: list[int]) -> None:
        self._name, self._donated = name, donated
        self._run, self._reused = donating_executable(tape, donated)

    def __call__(self, leaves: Sequence[Any], values: list[Value]) -> list[Value]:
        """`values` are those of the `leaves`. Any other reference to one keeps it from being overwritten."""
        taken: dict[int, Value] = {}
        for i in self._donated:
            leaf = leaves[i]
            if type(leaf) is Array:
                values[i] = None
                is_sole = exclusive_buffers(leaf, "_value") and leaf._value.flags.c_contiguous
                values[i] = leaf._value
                if is_sole:
                    taken[i] = values[i]
                    Donated.take(leaf, self._name)
                    continue
            if i in self._reused:
                values[i] = np.array(values[i], order="C")
        overwritten = set(self._reused)
        try:
            return self._run(values, on_intact=overwritten.clear)
        except BaseException as error:
            for i in taken.keys() - overwritten:
                Donated.give_back(leaves[i], taken[i])
            if not overwritten.isdisjoint(taken):
                error.add_note(_LOST.format(self._name))
            raise


def _references(args: Sequence[Value], positions: Sequence[int]) -> list[int]:
    """How many there are to each of these values on a GPU, and to its memory."""
    return [getrefcount(args[i]) + getrefcount(args[i].memory) for i in positions]


def _sole_references() -> int:
    """That count for a value that only its handle and the list of arguments have."""
    handle = Array(SimpleNamespace(memory=object()))
    return _references([handle._value], [0])[0]


_SOLE = _sole_references()


def call_on_gpu(
    gpu: DeviceTrace, name: str, tape: Tape, donated: list[int], leaves: Sequence[Any], args: list[Value]
) -> list[Value]:
    """What a `DonatingCall` does, on a GPU. The last of `args` are the values of the `leaves`."""
    first = len(args) - len(leaves)
    ours = [i for i in donated if type(leaves[i - first]) is Array and type(args[i]) is DeviceValue]
    counted = zip(ours, _references(args, ours), strict=True)
    owned = [i for i, count in counted if count == _SOLE and not args[i].memory.lent]

    def take() -> None:
        for i in owned:
            Donated.take(leaves[i - first], name)

    try:
        return gpu.call_donating(tape, args, Donation(donated, owned, take))
    except BaseException as error:
        if owned and type(leaves[owned[0] - first]) is Donated:
            error.add_note(_LOST.format(name))
        raise
