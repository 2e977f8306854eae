"""SciPy's functions, with its names, signatures and results, that differentiate, compile and batch.

`fd.adapt` calls these in place of SciPy's own whenever the arguments lead to a traced value. Each subpackage
loads on first use.
"""

import importlib
import pkgutil
from types import ModuleType

# The subpackages. The modules beside them hold what they share.
__all__ = [each.name for each in pkgutil.iter_modules(__path__) if each.ispkg]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module 'fandhe.scipy' has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return __all__
