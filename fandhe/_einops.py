"""A back end for einops, which finds its back ends among the subclasses of one of its classes.

So the class is defined as soon as einops is imported, whether that is before fandhe or after.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core import dtypes
from fandhe.core.array import Array

_MODULE = "einops._backends"
# `__subclasses__` holds a class only weakly.
_defined: list[type] = []


class _Methods:
    framework_name = "fandhe"
    from_numpy, to_numpy, arange = staticmethod(xp.asarray), staticmethod(np.asarray), staticmethod(xp.arange)
    stack_on_zeroth_dimension, add_axis = staticmethod(xp.stack), staticmethod(xp.expand_dims)

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, Array)

    def is_float_type(self, x: Array) -> bool:
        return dtypes.is_inexact(x.dtype)

    def concat(self, tensors: Sequence[Array], axis: int) -> Array:
        return xp.concat(tensors, axis=axis)

    def tile(self, x: Array, repeats: Sequence[int]) -> Array:
        return xp.tile(x, repeats)

    def einsum(self, pattern: str, *operands: Array) -> Any:
        return xp.einsum(pattern, *operands)


def _define(backends: ModuleType) -> None:
    _defined.append(type("FandheBackend", (_Methods, backends.AbstractBackend), {}))


class _Importer:
    """Imports that one module as the other finders would, and then defines the class."""

    def __init__(self, loader: Any = None) -> None:
        self._loader = loader

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _MODULE:
            return None
        # An earlier finder has declined, or is the caller, and asking it again would never end.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        others = (each for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec is not None:
            spec.loader = _Importer(spec.loader)  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _define(module)


if _MODULE in sys.modules:
    _define(sys.modules[_MODULE])
else:
    sys.meta_path.insert(0, _Importer())
