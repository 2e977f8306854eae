"""The hand-written parts of generated code."""

import functools
from pathlib import Path

_BACKENDS = Path(__file__).resolve().parent


@functools.cache
def header(backend: str, name: str) -> str:
    """The text of `native/<backend>/<name>`. A wheel has a copy inside the back end's package."""
    shipped = _BACKENDS / backend / "include" / name
    path = shipped if shipped.is_file() else _BACKENDS.parent.parent / "native" / backend / name
    return path.read_text(encoding="utf-8")
