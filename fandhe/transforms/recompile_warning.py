"""Warns when `jit` keeps recompiling a function, and names the argument that causes it."""

from __future__ import annotations

import inspect
import reprlib
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from fandhe.core import pytree
from fandhe.core.spec import describe, spec_of
from fandhe.transforms.boundary import Flat

# Enough for a few batch sizes in each of a few modes, or for sequences padded to powers of two.
_WARN_AFTER = 16


class Recompilations:
    """The first few signatures at which one function was compiled."""

    def __init__(self, fun: Callable[..., Any]) -> None:
        self._fun = fun
        self._seen: list[tuple[pytree.Structure, list[Any], dict[Any, Any]]] | None = []

    def note(self, arguments: Flat, static: dict[Any, Any]) -> None:
        """Records one compilation's traced and static arguments. Warns once, past `_WARN_AFTER` of them."""
        if (seen := self._seen) is None:
            return
        seen.append((arguments.structure, list(map(spec_of, arguments.values)), static))
        if len(seen) <= _WARN_AFTER:
            return
        self._seen = None
        forms: dict[tuple[str, str], dict[Any, str]] = defaultdict(dict)
        for structure, specs, fixed in seen:
            for place, value in fixed.items():
                name = f"the value of static argument {self._name(place)}"
                forms[name, "Leave it traced, or reuse one object."][value] = reprlib.repr(value)
            for (_, argument, *rest), spec in zip(structure.accessors(), specs, strict=True):
                name = f"argument {self._name(argument.entry)}{''.join(each.codify('') for each in rest)}"
                forms[name, "Pad it to one of a few shapes."][spec] = describe(spec)
            args, kwargs = structure.children()
            named = zip(kwargs.entries(), kwargs.children(), strict=True)
            for place, part in (*enumerate(args.children()), *named):
                name = f"the structure of argument {self._name(place)}"
                forms[name, "Keep its keys and lengths the same."][part] = pytree.show(part)[:80]
        (name, fix), found = max(forms.items(), key=lambda item: len(item[1]))
        warnings.warn(
            f"jit: {getattr(self._fun, '__name__', 'a function')} has been compiled {len(seen)} times, since "
            f"{name} keeps changing: {', then '.join(list(found.values())[-3:])}. {fix}",
            RuntimeWarning,
            stacklevel=4,
        )

    def _name(self, place: int | str) -> str:
        try:
            parameter = list(inspect.signature(self._fun).parameters.values())[int(place)]
        except (ValueError, IndexError):
            return str(place)
        is_named = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        return parameter.name if is_named else str(place)
