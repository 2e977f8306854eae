"""Runs a pass and, if `FANDHE_VERIFY_IR` is set, verifies its result. The tests set it."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeVar

IR = TypeVar("IR")


class VerificationError(AssertionError):
    """A tape or a program breaks a rule of its IR, which is a bug in what made it."""


def run_pass(verify: Callable[[IR], None], function: Callable[..., IR], *args: Any, **options: Any) -> IR:
    """`function(*args, **options)`. An error from `verify` names the function and shows its result."""
    result = function(*args, **options)
    if os.environ.get("FANDHE_VERIFY_IR", "") not in ("", "0"):
        try:
            verify(result)
        except VerificationError as error:
            name = getattr(function, "func", function).__name__
            raise VerificationError(f"after {name}: {error}\n{result!r}") from None
    return result
