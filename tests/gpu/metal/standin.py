"""Points the Metal back end at the stand-in."""

import contextlib
import functools
from unittest import mock

from fandhe.backends.metal import objc
from tests.gpu.metal import shaders
from tests.gpu.metal.framework import MTLCompileOptions, MTLDevice
from tests.gpu.metal.objects import NSArray, Runtime


@functools.cache
def _mac():
    """One for the process, since a device that has been opened keeps its objects."""
    system = Runtime([MTLCompileOptions], lambda: NSArray(system, [system.gpu.retain()]))
    system.gpu = MTLDevice(system)
    system.listen()
    return system


@contextlib.contextmanager
def installed():
    """Gives the stand-in's `Runtime`. A message that it refuses raises AssertionError in the sender."""
    system, path, send = _mac(), str(shaders.runtime()), objc.Runtime.send

    def checked(*arguments):
        result = send(*arguments)
        faults, system.faults = system.faults, []
        assert not faults, faults
        return result

    with (
        mock.patch.multiple(objc, RUNTIME_LIBRARY=path, METAL_LIBRARY=path),
        mock.patch.object(objc.Runtime, "send", checked),
    ):
        yield system
