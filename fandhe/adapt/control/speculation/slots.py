"""The places that a loop or a branch can assign to: variables, items, attributes and arrays' elements."""

from __future__ import annotations

import contextlib
from typing import Any, NoReturn

from fandhe.core.array import Array
from fandhe.core.errors import TracerConversionError

# What an empty slot holds.
UNBOUND: Any = object()


class _Taken:
    """What a list holds while its items are in an array. Only code that is not followed can see it."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TracerConversionError(
            "adapt: this list is written at a traced index, and its items are not at hand."
        )

    __array__ = __bool__ = __complex__ = __float__ = __index__ = __iter__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __hash__ = None  # type: ignore[assignment]


TAKEN: Any = _Taken()


class Slot:
    """`absent` has those of `UNBOUND` and None that the code which reads it is ready for, on some paths."""

    __slots__ = ("absent", "holder", "key")

    def __init__(self, holder: Any, key: Any = None, absent: tuple[Any, ...] = ()) -> None:
        self.holder, self.key, self.absent = holder, key, absent

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Slot) and self.holder is other.holder and self.key == other.key

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError


class Variable(Slot):
    """A closure's cell, and its name."""

    __slots__ = ()

    def get(self) -> Any:
        try:
            return self.holder.cell_contents
        except ValueError:
            return UNBOUND

    def set(self, value: Any) -> None:
        if value is UNBOUND:
            del self.holder.cell_contents
        else:
            self.holder.cell_contents = value

    def __str__(self) -> str:
        return "the result" if self.key.startswith(".") else f"`{self.key}`"


class Item(Slot):
    """An item of a list or a dict, which may be an object's `__dict__`."""

    __slots__ = ()

    def get(self) -> Any:
        if isinstance(self.holder, dict):
            return dict.get(self.holder, self.key, UNBOUND)
        return self.holder[self.key]

    def set(self, value: Any) -> None:
        if value is UNBOUND:
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = value

    def __str__(self) -> str:
        return f"the item or attribute {self.key!r}"


class Member(Slot):
    """An attribute in `__slots__`, by its descriptor."""

    __slots__ = ()

    def get(self) -> Any:
        try:
            return self.key.__get__(self.holder)
        except AttributeError:
            return UNBOUND

    def set(self, value: Any) -> None:
        if value is not UNBOUND:
            self.key.__set__(self.holder, value)
            return
        with contextlib.suppress(AttributeError):
            self.key.__delete__(self.holder)

    def __str__(self) -> str:
        return f"the attribute {self.key.__name__!r}"


class Elements(Slot):
    """The value of an `Array` that is not a view."""

    __slots__ = ()
    holder: Array

    def get(self) -> Any:
        return self.holder._value

    def set(self, value: Any) -> None:
        self.holder._value = value
        self.holder._version += 1

    def assign(self, value: Any) -> None:
        """`set`, as a write that the open traces see. It does not reach the array's possible aliases."""
        self.holder._check_local()
        self.set(value)
