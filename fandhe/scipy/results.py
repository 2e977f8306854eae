"""What solvers return: dictionaries whose entries are also attributes, as SciPy's are, and pytrees."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fandhe import tree
from fandhe.core.array import Array
from fandhe.core.trace import open_traces
from fandhe.scipy.iteration import is_known


def _is_discrete(entry: Any) -> bool:
    if isinstance(entry, (Array, np.ndarray, np.generic)):
        return entry.dtype.kind in "biu"
    return isinstance(entry, (int, str))


class Result(dict[str, Any]):
    def __init_subclass__(cls) -> None:
        tree.register_node(cls, cls._split, cls._join)

    def _split(self) -> tuple[list[Any], Any]:
        texts = tuple((name, x if isinstance(x, str) else None) for name, x in self.items())
        return [None if isinstance(x, str) else x for x in self.values()], texts

    @classmethod
    def _join(cls, texts: Any, children: Any) -> Self:
        return cls(
            (name, x if text is None else text) for (name, text), x in zip(texts, children, strict=True)
        )

    @classmethod
    def of(cls, found: Mapping[str, Any], **entries: Any) -> Self:
        """What a solver found, with `entries` in place of its own.

        Its other floats have no derivatives, so they are left out under a transform.
        """
        return cls({name: x for name, x in found.items() if _is_discrete(x) or not open_traces()} | entries)

    def __missing__(self, name: str) -> Any:
        raise KeyError(self._lacks(name))

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(self._lacks(name))
        return self[name]

    def _lacks(self, name: str) -> str:
        return (
            f"This {type(self).__name__} has no {name!r}, only {', '.join(self)}. Under a transform, a "
            "solver's own estimates are left out, since they have no derivative."
        )

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join(
            f"{name:>{width}}: {x}".replace("\n", "\n  " + " " * width) for name, x in self.items()
        )


def message(status: Any, texts: Mapping[int, str]) -> str:
    """The text for a status. Compiled or batched code cannot give one, as it has no strings."""
    return texts[int(status)] if is_known(status) else "Not known until the function runs: see the status."
