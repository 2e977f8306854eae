"""Puts the emulator under a stage that pytest does not run."""

import contextlib
import functools
import importlib
import os

_STACK = contextlib.ExitStack()


@functools.cache
def install_if_asked():
    if backend := os.environ.get("FANDHE_TEST_EMULATE", "").partition(":")[0]:
        _STACK.enter_context(importlib.import_module(f"tests.gpu.{backend}.standin").installed())
