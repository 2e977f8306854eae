"""An option of SciPy's is honoured or refused, and never ignored."""

from __future__ import annotations

from fandhe.core.errors import UnsupportedError


def refuse(operation: str, **given: object) -> None:
    """Raises for the first option that is neither None nor False. Pass `name=value != default` for others."""
    for name, value in given.items():
        if value is not None and value is not False:
            raise UnsupportedError(
                f"{operation}: the option {name} is not supported. Leave it at its default."
            )
