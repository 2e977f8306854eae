"""Reads the hand-written headers that generated code embeds."""

import functools
import os

_BACKENDS = os.path.dirname(os.path.abspath(__file__))


@functools.cache
def header(backend: str, name: str) -> str:
    """The text of `native/<backend>/<name>`. A wheel has a copy inside the back end's package."""
    shipped = os.path.join(_BACKENDS, backend, "include")
    folder = shipped if os.path.isdir(shipped) else os.path.join(_BACKENDS, "..", "..", "native", backend)
    with open(os.path.join(folder, name), encoding="utf-8") as file:
        return file.read()
