"""Which SciPy is installed, for the few functions whose results depend on it."""

from __future__ import annotations

import functools
from importlib import metadata


@functools.cache
def is_before(major: int, minor: int) -> bool:
    """Whether SciPy is older than this release. Without SciPy, results are those of the newest."""
    try:
        release = metadata.version("scipy")
    except metadata.PackageNotFoundError:
        return False
    return tuple(map(int, release.split(".")[:2])) < (major, minor)
