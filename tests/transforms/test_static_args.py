"""Static values that are equal, but differently typed inside, each get their own compilation."""

import dataclasses
import operator
from typing import NamedTuple

import numpy as np
import pytest

import fandhe as fd


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    value: object


class Named(NamedTuple):
    value: object


class Equal:
    def __init__(self, value):
        self.table, self.cache, self.uses, self.me = {"value": [value]}, None, [], self

    @property
    def value(self):
        self.cache = np.ones(3)
        self.uses.append(1)
        return self.table["value"][0]

    def __eq__(self, other):
        return self.table == other.table

    def __hash__(self):
        return 0


@fd.tree.register_dataclass
@dataclasses.dataclass
class Node:
    value: object = dataclasses.field(metadata={"static": True})


def first(items):
    return next(iter(items))


VALUE = operator.attrgetter("value")
NUMBERS = [1, 1.0, True, np.float32(1), np.int8(1), 1 + 0j, 0.0, -0.0]
# How to wrap a number, how to get it back, and whether the wrapper is passed as static.
HOLDERS = {
    "bare": (lambda x: x, lambda x: x, True),
    "tuple": (lambda x: (x, "a"), first, True),
    "dataclass": (Frozen, VALUE, True),
    "slots": (Slotted, VALUE, True),
    "named tuple": (Named, VALUE, True),
    "frozenset": (lambda x: frozenset([x]), first, True),
    "own equality": (Equal, VALUE, True),
    "nested": (lambda x: (Frozen(frozenset([Named(x)])),), lambda x: first(x[0].value).value, True),
    "node data": (Node, VALUE, False),
    "nested node data": (lambda x: [Node(Frozen(x))], lambda x: x[0].value.value, False),
    "dict key": (lambda x: {x: None}, first, False),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_each_type_is_traced_once(holder):
    wrap, unwrap, is_static = HOLDERS[holder]
    x, traces = np.array([True]), []

    def scale(x, held):
        traces.append(held)
        return x * unwrap(held)

    compiled = fd.jit(scale, static_argnames=["held"] * is_static)
    for number in NUMBERS * 2:
        found, wanted = compiled(x, wrap(number)), x * number
        assert (found.dtype, found.tobytes()) == (wanted.dtype, wanted.tobytes())
    assert len(traces) == len(NUMBERS)


def test_arrays_inside_a_static_argument_are_told_apart_by_dtype():
    scale = fd.jit(lambda x, held: x * held.value, static_argnums=1)
    for dtype in np.int8, np.float32:
        assert scale(np.array([True]), Equal(np.ones(1, dtype))).dtype == dtype


def test_durations_in_other_units_and_ranges_with_other_stops():
    count = fd.jit(lambda x, step: x * int(step.astype(int)), static_argnums=1)
    assert (count(1.0, np.timedelta64(1, "h")), count(1.0, np.timedelta64(60, "m"))) == (1, 60)
    stop = fd.jit(lambda x, steps: x * steps.stop, static_argnums=1)
    assert (stop(1.0, range(0, 5, 2)), stop(1.0, range(0, 6, 2))) == (5, 6)
