"""Sets up the public namespaces.

A namespace calls `export_operations(__name__)` once, and its functions need no marks. Each is then one
operation, however many primitives it is composed of. `placement.composite` says what that means.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from inspect import ismodule
from types import FunctionType
from typing import Any

from fandhe.core.placement import composite
from fandhe.core.precision import computes_in_double

# Most of the functions that `fandhe.numpy` loads at once are a single primitive, and must stay as cheap.
_ONLY = {"fandhe.numpy": ("mean", "var", "std", "round", "linspace", "logspace", "geomspace")}
# The first two are as cheap. The last calls the user's code, whose steps are operations of their own.
_EXCEPT = ("fandhe.nn.ops.activations", "fandhe.random.keys", "fandhe.nn.training")


def export_names(namespace: str) -> None:
    """Gives a package an `__all__` of the public names that it has imported from its modules."""
    scope = vars(sys.modules[namespace])
    scope["__all__"] = sorted(name for name in scope if name[0] != "_" and not ismodule(scope[name]))


def export_operations(namespace: str, wrap: Callable[[Any], Any] = composite) -> None:
    """Wraps the functions in a module's `__all__`, as a decorator on each would.

    They are replaced in its submodules too, which call each other, and where pickle looks for them.
    """
    public = sys.modules[namespace]
    functions = (getattr(public, name) for name in _ONLY.get(namespace) or public.__all__)
    elsewhere = [] if namespace in _ONLY else list(vars(sys.modules["fandhe.numpy"]).values())
    own = {each for each in functions if type(each) is FunctionType and each.__module__ not in _EXCEPT}
    own -= {each for each in elsewhere if type(each) is FunctionType}
    wrapped = {function: wrap(function) for function in own}
    for name, module in sys.modules.copy().items():
        if name == namespace or name.startswith(f"{namespace}."):
            for attribute, value in vars(module).copy().items():
                if type(value) is FunctionType and value in wrapped:
                    setattr(module, attribute, wrapped[value])


def export_in_double(namespace: str) -> None:
    """Has the functions of a namespace compute as SciPy's do, whatever the default float."""
    export_operations(namespace, computes_in_double)
