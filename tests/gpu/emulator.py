"""Builds the emulator, and the stand-in libraries and kernels that use it."""

import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="fandhe-emulator-")


def _compile(text, flags):
    path = Path(_scratch().name, f"lib{hashlib.sha256(repr((text, flags)).encode()).hexdigest()[:24]}.so")
    if not path.exists():
        command = [os.environ.get("CXX", "c++"), "-std=c++17", "-shared", "-fPIC", "-ffp-contract=off"]
        command += [f"-I{HERE}", "-o", path, "-x", "c++", "-", "-x", "none", *flags]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:4000]
    return path


def spoiling(source, qualifier):
    """The source, with each shared array filled with NaN at the start of a block."""
    declaration = rf"(?m)^ *{qualifier} [\w() ]+ (\w+)\[\d+\];"
    return re.sub(declaration, r"\g<0> emulator_spoil(\1, sizeof \1);", source)


def build(text, *flags):
    """The path of a shared library made from C++ text, which may include `emulator.h`.

    Leave kernels unoptimised: the emulator tells barriers apart by the address that calls them.
    """
    return _compile(text, (*flags, _compile((HERE / "emulator.cpp").read_text(), ("-O2",))))
