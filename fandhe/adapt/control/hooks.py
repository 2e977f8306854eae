"""The names that staged code calls: those of `runtime`, some replaced, and those of its statements."""

# ruff: noqa: F401

from builtins import AssertionError
from typing import Any

from fandhe.adapt import attributes, items, operators, runtime
from fandhe.adapt.control import arithmetic, inspection, searches
from fandhe.adapt.control.arithmetic import set_broadcast
from fandhe.adapt.control.branches import (
    and_then,
    both,
    branch,
    choose,
    either,
    known,
    not_,
    or_else,
    truth,
)
from fandhe.adapt.control.comparisons import COMPARISONS, chain, identical
from fandhe.adapt.control.effects import (
    Trying,
    callee,
    changed,
    check_caught,
    context,
    get_attribute,
    get_item,
    item_for_update,
    iterable,
    iterables,
    memo,
    method,
    set_attribute,
    set_item,
    unpacked,
)
from fandhe.adapt.control.folds import can_fold, folded, listed, makes_array
from fandhe.adapt.control.loops import for_, while_
from fandhe.adapt.control.sources import made_by
from fandhe.adapt.control.speculation import signs
from fandhe.adapt.control.speculation.attempts import born
from fandhe.adapt.control.speculation.optional import bound, call_for_optional, is_none, present, returned
from fandhe.adapt.control.speculation.unpacking import check_length, unpacking
from fandhe.adapt.staging import note_new, side_effect


class Updated(operators.Updated):
    __slots__ = ()


class ItemTarget(items.ItemTarget):
    __slots__ = ()

    def __setitem__(self, index: Any, value: Any) -> None:
        set_broadcast(value, self.x, index)

    def __getitem__(self, index: Any) -> Updated:
        return Updated(item_for_update(self.x, index))


class AttributeTarget(attributes.AttributeTarget):
    __slots__ = ()

    def __setitem__(self, name: str, value: Any) -> None:
        set_attribute(present(value, ""), self.x, name)

    def __getitem__(self, name: str) -> Updated:
        return Updated(attributes.get_attribute(self.x, name))


for _name, _function in arithmetic.OPERATORS.items():
    globals()[f"{_name}_"] = _function
    if _name[1:] in arithmetic.OPERATORS:
        setattr(Updated, f"__{_name}__", lambda a, b, apply=_function: apply(a.value, b))
neg_ = signs.negative
globals().update({f"{name}_": function for name, function in COMPARISONS.items()})
globals().update({name: x for name, x in vars(runtime).items() if name not in globals()})
