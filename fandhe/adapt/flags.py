"""`flags` and `setflags`, for an array that is traced or that holds traced values."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fandhe.adapt import staging
from fandhe.adapt.shadows import live, owner_of
from fandhe.adapt.values import root_of
from fandhe.core.errors import AliasingError
from fandhe.numpy import views
from fandhe.numpy.dispatch.methods import Flags, set_flags


class _Flags(Flags):
    """`named` is the array that the code names: an `Array`, or a NumPy array with a shadow."""

    def __init__(self, named: Any) -> None:
        vars(self)["_named"] = named

    @property
    def _array(self) -> Any:
        return live(self._named)

    def __setattr__(self, name: str, value: Any) -> None:
        named, before, attempt = self._named, self.writeable, staging.thread.attempt
        if before != bool(value) and attempt is not None and not attempt.made(root_of(self._array)):
            staging.side_effect("sets the flags of an array from outside it")
        is_view = type(named) is np.ndarray and (owner := owner_of(named)) is not named
        try:
            super().__setattr__(name, value)
        except AliasingError:
            # NumPy lets a broadcast be made writeable. Here it is the write that raises, if one comes.
            if not views.is_writeable(root_of(self._array)):
                raise
        if is_view and before != bool(value):
            # A view gets a new `Array` at each use, so the flag is kept on NumPy's. Its owner's is clear.
            owner.flags.writeable = True
            named.flags.writeable = bool(value)
            owner.flags.writeable = False


def flags_member(x: Any, name: str) -> Any:
    """`x.flags` or `x.setflags`."""
    return _Flags(x) if name == "flags" else functools.partial(set_flags, _Flags(x))
