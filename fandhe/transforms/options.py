"""Checks the options of transforms: counts, `argnums`, `static_argnums` and `nondiff_argnums`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fandhe.core.errors import ArgumentError, DTypeError
from fandhe.core.pytree import Tree

Argnums = int | Sequence[int]


def as_count(operation: str, name: str, given: Any, least: int = 0) -> int:
    if not hasattr(given, "__index__") or operator.index(given) < least:
        raise ArgumentError(f"{operation}: {name} must be an integer of at least {least}, not {given!r}.")
    return operator.index(given)


def positions(operation: str, name: str, numbers: Argnums, count: int) -> list[int]:
    """The positions among `count` arguments that an option such as `argnums` names."""
    if type(numbers) is int and 0 <= numbers < count:
        return [numbers]
    listed = list(numbers) if isinstance(numbers, Sequence) else [numbers]
    if not all(isinstance(i, (int, np.integer)) and -count <= i < count for i in listed):
        raise ArgumentError(
            f"{operation}: {name}={numbers} does not fit a call with {count} positional arguments. "
            "Pass those that it names by position."
        )
    places = [int(i) % count for i in listed]
    if len(set(places)) < len(places):
        raise ArgumentError(f"{operation}: {name}={numbers} names an argument twice.")
    return places


def partial_at(
    operation: str, function: Callable[..., Any], argnums: Argnums, args: Sequence[Any], kwargs: Any
) -> tuple[Callable[[Any], Any], Any]:
    """Fixes every argument but those at `argnums`. Returns the new function and its one argument."""
    places = positions(operation, "argnums", argnums, len(args))
    several = type(argnums) is not int and isinstance(argnums, Sequence)

    def restricted(chosen: Any) -> Any:
        merged = list(args)
        for place, arg in zip(places, chosen if several else [chosen], strict=True):
            merged[place] = arg
        return function(*merged, **kwargs)

    return restricted, tuple(args[i] for i in places) if several else args[places[0]]


def without_static(
    operation: str, function: Callable[..., Any], static: Argnums, args: Sequence[Any], kwargs: Any
) -> tuple[Callable[[Any], Any], Tree]:
    """Fixes the `static` arguments. Returns a function of a pytree of the others, and that pytree."""
    fixed = positions(operation, "static_argnums", static, len(args))

    def apply(given: Any) -> Any:
        return function(*(arg if i in fixed else given[0][i] for i, arg in enumerate(args)), **given[1])

    return apply, (tuple(None if i in fixed else arg for i, arg in enumerate(args)), kwargs)


def check_sequence(operation: str, name: str, given: object) -> None:
    if not isinstance(given, (tuple, list)):
        raise DTypeError(
            f"{operation}: {name} must be a tuple with one entry for each argument, not "
            f"{type(given).__name__}. For one argument write (x,)."
        )
