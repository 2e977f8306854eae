"""Refuses a user's array on the CPU beside one on a GPU, and lets the library's own constants pass."""

from __future__ import annotations

import inspect
import sys
from types import FrameType
from typing import Any

import numpy as np

from fandhe.core import dtypes
from fandhe.core.array import Array
from fandhe.core.errors import DeviceError
from fandhe.core.ownership import compact, is_borrowed
from fandhe.core.spec import describe

# Transforms check their own arguments, and the training loop copies each batch in.
_EXEMPT = ("fandhe.transforms", "fandhe.nn.training")


def is_cpu_data(leaf: Any) -> bool:
    """Whether it is a floating-point `Array` on the CPU, with more than one number in it."""
    value = leaf._value if isinstance(leaf, Array) else None
    return type(value) is np.ndarray and dtypes.is_inexact(value.dtype) and compact(value).size > 1


def _module(frame: FrameType | None) -> str:
    return "" if frame is None else str(frame.f_globals.get("__name__"))


def _users_arguments() -> list[Any]:
    """What the user passed to the function of ours that is running, with lists and tuples opened."""
    frame = sys._getframe()
    while frame.f_back is not None and _module(frame.f_back).startswith("fandhe."):
        frame = frame.f_back
    if _module(frame).startswith(_EXEMPT):
        return []
    names, starred, _, values = inspect.getargvalues(frame)
    given: list[Any] = [values.get(name) for name in (*names, starred) if name]
    return [item for each in given for item in (each if type(each) in (list, tuple) else (each,))]


def check_not_mixed(operation: str, device: str) -> None:
    """For a primitive that is about to copy data in. By then a user's array looks like any constant."""
    for argument in _users_arguments():
        if is_cpu_data(argument) and not is_borrowed(argument._value):
            raise DeviceError(
                f"{operation}: one operand is on {device}, and a {describe(argument)} is on cpu. "
                f'Move it with x.to_device("{device}"), or make it there with device=.'
            )
