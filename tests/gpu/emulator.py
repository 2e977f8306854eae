"""Builds the emulator, and the stand-in libraries and kernels that use it."""

import atexit
import contextlib
import functools
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path

HERE = Path(__file__).parent
_FOLDER = "FANDHE_TEST_EMULATOR_DIR"
# The libraries after this option are loaded with ours, even if ours calls nothing in them.
_KEEP = "-Wl,--no-as-needed"


@functools.cache
def shared_folder():
    """Where the libraries go. Processes that start after this call share it, so each is built only once."""
    if not os.path.isdir(os.environ.get(_FOLDER, "")):
        scratch = tempfile.TemporaryDirectory(prefix="fandhe-emulator-")
        atexit.register(scratch.cleanup)
        os.environ[_FOLDER] = scratch.name
    return Path(os.environ[_FOLDER])


def _compile(text, flags):
    path = shared_folder() / f"lib{hashlib.sha256(repr((text, flags)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        command = [os.environ.get("CXX", "c++"), "-std=c++17", "-shared", "-fPIC", "-ffp-contract=off"]
        command += [f"-I{HERE}", "-o", draft, "-x", "c++", "-", "-x", "none", *flags]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:4000]
        with contextlib.suppress(FileExistsError):  # Another process may have loaded its own by now.
            os.link(draft, path)
        draft.unlink()
    return path


def spoiling(source, qualifier):
    """The source, with each shared array filled with NaN at the start of a block."""
    declaration = rf"(?m)^ *{qualifier} [\w() ]+ (\w+)\[\d+\];"
    return re.sub(declaration, r"\g<0> emulator_spoil(\1, sizeof \1);", source)


def build(text, *flags):
    """The path of a shared library made from C++ text, which may include `emulator.h`."""
    return _compile(text, (*flags, _compile((HERE / "emulator.cpp").read_text(), ("-O2", _KEEP, "-lm"))))


def build_kernels(text, *flags):
    """`build`, unoptimised, since the emulator tells barriers apart by the address that calls them.

    Linking the standard libraries would take a third of the time, so kernels use those of the emulator.
    """
    return build(text, _KEEP, *flags, "-nodefaultlibs", "-lgcc")
