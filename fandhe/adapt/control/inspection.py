"""Type tests and conversions of a value that differs between paths. They are answered for each path."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from fandhe.adapt.control.branches import for_each_option
from fandhe.adapt.control.effects import guarded, replace
from fandhe.adapt.control.speculation import forms
from fandhe.adapt.control.speculation.choices import Choice
from fandhe.adapt.staging import thread
from fandhe.core.errors import TracerBoolError


def _converting(function: Any) -> None:
    def call(*args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is Choice:
            return for_each_option(args[0], lambda option: call(option, *args[1:], **kwargs))
        return guarded(function)(*args, **kwargs)

    replace(function, call)


_function: Any
for _function in (np.isscalar, float, len, ord):
    _converting(_function)


def _asking_type(function: Any) -> None:
    def call(*args: Any, **kwargs: Any) -> Any:
        if function is type and len(args) == 3:  # It takes a class's module from the frame that calls it.
            args = *args[:2], {"__module__": sys._getframe(1).f_globals.get("__name__"), **args[2]}
        if args and type(args[0]) is Choice:
            return for_each_option(args[0], lambda option: function(option, *args[1:]))
        types = kind.types if args and (kind := forms.merged_number(args[0])) else frozenset()
        if function is type and int not in types:
            types = frozenset()  # Code that tells Python's floats from NumPy's computes the same with each.
        if (
            len(types) > 1
            and len({function(np.zeros(()) if x is np.ndarray else x(), *args[1:]) for x in types}) > 1
        ):
            reason = "asks for the type of a number that has several"
            if thread.attempt is not None:
                thread.attempt.stop(f"it {reason}", may_pass=True)
            raise TracerBoolError(f"{function.__name__}: this {reason}, depending on a traced condition.")
        return guarded(function)(*args, **kwargs)

    replace(function, call)


for _function in (isinstance, callable, hasattr, type):
    _asking_type(_function)
