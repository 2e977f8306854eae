"""Machine code on disk, filed under a hash of everything that it was built from.

An entry is a file and a second that holds its checksum. Both are written by rename, and the first is used
only if the two agree, so neither a crash nor a second writer can get half a library loaded.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from stat import S_ISVTX, S_IWOTH
from typing import TypeVar

from fandhe.backends.signals import defer_interrupts
from fandhe.core.errors import CompileError

T = TypeVar("T")

# Past this many entries, the least recently used quarter goes.
MOST_ENTRIES = 4096
# A draft this old was left by a writer that was killed.
_DRAFT_SECONDS = 3600
_CHECKSUM_NAME = re.compile(r"[0-9a-f]{40}\.sum")


def folder() -> Path:
    chosen = os.environ.get("FANDHE_CACHE_DIR")
    return (
        Path(chosen or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fandhe")).expanduser().absolute()
    )


def _is_private(path: Path) -> bool:
    status = path.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def _private_folder() -> Path | None:
    """The cache folder, unless it cannot be made, or someone else could put code in it."""
    try:
        path = folder()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = path.resolve()
        # Whoever can write to a parent can put another folder in this one's place, unless it is sticky.
        exposed = [up for up in path.parents if up.stat().st_mode & (S_IWOTH | S_ISVTX) == S_IWOTH]
        exposed += [] if _is_private(path) else [path]
    except (OSError, RuntimeError):
        return None
    if not exposed:
        return path
    warnings.warn(
        f"jit: other users can write to {exposed[-1]}, so compiled code is not cached there. "
        "Run chmod go-w on it, or set FANDHE_CACHE_DIR to a folder of your own.",
        stacklevel=2,
    )
    return None


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _store(built: Path, entry: Path) -> None:
    for path, content in ((entry, built.read_bytes()), (entry.with_suffix(".sum"), _checksum(built))):
        descriptor, draft = tempfile.mkstemp(dir=entry.parent, prefix="fandhe-", suffix=".draft")
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
            os.replace(draft, path)
        except OSError:
            os.unlink(draft)
            raise


def _remove(entry: Path) -> None:
    for suffix in (".so", ".sum"):
        entry.with_suffix(suffix).unlink(missing_ok=True)


def _trim(home: Path) -> None:
    # This follows every build. With `Path.glob`, a full cache would add half to the time of a small one.
    names = os.listdir(home)
    for draft in [home / name for name in names if name.endswith(".draft") and name.startswith("fandhe-")]:
        if draft.stat().st_mtime < time.time() - _DRAFT_SECONDS:
            draft.unlink(missing_ok=True)
    sums = list(filter(_CHECKSUM_NAME.fullmatch, names))
    if len(sums) > MOST_ENTRIES:
        by_age = sorted((home / name for name in sums), key=os.path.getmtime)
        for old in by_age[: len(sums) - MOST_ENTRIES * 3 // 4]:
            _remove(old)


def load_or_build(key: str, build: Callable[[Path], None], load: Callable[[Path], T]) -> T:
    """`load` of the file that `build` writes, or that it wrote earlier for the same key.

    A file for which `load` raises `CompileError` is not kept.
    """
    home, name = _private_folder(), f"{hashlib.sha256(key.encode()).hexdigest()[:40]}.so"
    if home is not None:
        with contextlib.suppress(OSError, CompileError):
            receipt = (home / name).with_suffix(".sum")
            # A file may date from a time when the folder was open to others.
            if _is_private(home / name) and receipt.read_bytes() == _checksum(home / name):
                with contextlib.suppress(OSError):
                    os.utime(receipt)
                return load(home / name)
    scratch = None
    try:
        with defer_interrupts():
            scratch = tempfile.TemporaryDirectory(prefix="fandhe-", ignore_cleanup_errors=True)
        built = Path(scratch.name, name)
        build(built)
        if home is not None:
            with defer_interrupts(), contextlib.suppress(OSError):
                _store(built, home / name)
                _trim(home)
                try:
                    return load(home / name)
                except CompileError:
                    _remove(home / name)
                    raise
        return load(built)
    finally:
        with defer_interrupts():
            if scratch is not None:
                scratch.cleanup()
