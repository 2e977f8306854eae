"""Clocks and other harmless calls, in a body that is traced once. A clock gives a placeholder."""

from __future__ import annotations

import datetime
import time
from types import BuiltinFunctionType
from typing import Any, NoReturn

from fandhe.adapt.staging import side_effect
from fandhe.core.errors import TracerConversionError

_NAMES = ("monotonic", "perf_counter", "process_time", "thread_time", "time")
_CLOCKS = {id(getattr(time, name + unit, time.time)) for name in _NAMES for unit in ("", "_ns")}
# By module: what only asks about settings that a run does not change, or has no effect that it can see.
HARMLESS = {
    "gc": ("collect", "isenabled"),
    "logging": ("getEffectiveLevel", "getLogger", "isEnabledFor"),
    "os": ("cpu_count", "getenv"),
    "posix": ("cpu_count", "getpid"),
    "sys": ("getrecursionlimit", "getsizeof"),
}
DATES = (datetime.date, datetime.timedelta)
USES_TIME = "uses the time from a clock, which Python reads only while it traces"


def is_clock(function: Any) -> bool:
    if type(function) is not BuiltinFunctionType:
        return False
    is_date = function.__self__ is datetime.datetime or function.__self__ is datetime.date
    return id(function) in _CLOCKS or (is_date and function.__name__ in ("now", "today", "utcnow"))


class UnknownTime:
    """A clock's reading, or a number that was computed from one."""

    __slots__ = ()
    __array_ufunc__ = None
    _why_no_array = (
        "It comes from a clock in a compiled loop or branch, where there is no time to read. Time the "
        "compiled function from outside, or pass the time as an argument."
    )

    def _use(self, *args: Any, **kwargs: Any) -> NoReturn:
        side_effect(USES_TIME)
        raise TracerConversionError(f"adapt: a time is needed here. {self._why_no_array}")

    def _derive(self, *others: Any) -> UnknownTime:
        return self._use() if any(getattr(x, "ndim", 0) for x in others if x is not self) else self

    def __getattr__(self, name: str) -> Any:
        if name in ("timestamp", "total_seconds"):
            return self._derive
        if hasattr(datetime.datetime, name) or hasattr(datetime.timedelta, name) or hasattr(float, name):
            self._use()
        raise AttributeError(name)

    def __repr__(self) -> str:
        side_effect(USES_TIME)
        return "<unknown time>"

    def __format__(self, spec: str) -> str:
        return repr(self)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(UnknownTime, f"__{_name}__", UnknownTime._derive)
    setattr(UnknownTime, f"__r{_name}__", UnknownTime._derive)
for _name in ("abs", "neg", "pos", "round"):
    setattr(UnknownTime, f"__{_name}__", UnknownTime._derive)
for _name in ("array", "bool", "complex", "float", "index", "int", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(UnknownTime, f"__{_name}__", UnknownTime._use)

UNKNOWN_TIME = UnknownTime()
