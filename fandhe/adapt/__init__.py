"""Differentiates and compiles code that was written for NumPy, by rewriting it from its source.

The package itself is the transform: call it, as `fd.adapt(f)`.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

from fandhe.adapt.scipy import by_name  # noqa: F401  (adds SciPy to the table)
from fandhe.adapt.transform import adapt, register

__all__ = ["adapt", "register"]


class _CallableModule(ModuleType):
    """Importing a subpackage binds its name in `fandhe`, so `fd.adapt` cannot be a function."""

    __call__ = staticmethod(adapt)
    register = staticmethod(register)

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)


sys.modules[__name__].__class__ = _CallableModule
