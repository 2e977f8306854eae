"""`print` in staged code. It prints when the program runs, with the values that it has then."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from typing import Any

from fandhe.adapt.control.speculation.texts import Texts
from fandhe.adapt.printing import formattable
from fandhe.adapt.staging import thread
from fandhe.control.side_effects import debug_callback_p
from fandhe.core.errors import TracerConversionError
from fandhe.interpreters.flags import Values


def deferred(at_once: Callable[..., None]) -> Callable[..., None]:
    """What to call for `print`. It comes before the arguments, so it collects the values in f-strings too.

    `at_once` is for a file other than the standard streams, which may be closed by the time of a run.
    """
    attempt = thread.attempt
    # Text that was made earlier may be used elsewhere too, and is the attempt's to answer for.
    if (attempt is not None and attempt.texts.values) or (sys.stdout, sys.stderr) != thread.streams:
        return at_once
    owner, texts = attempt or thread, Texts()
    before, owner.texts = owner.texts, texts

    def later(*args: Any, file: Any = None, flush: bool = False, **options: Any) -> None:
        text = io.StringIO()
        try:
            if file is None or any(file is stream for stream in thread.streams):
                print(*map(formattable, args), file=text, **options)
            elif not texts.values:
                owner.texts = before
                return at_once(*args, file=file, flush=flush, **options)
            else:
                raise TracerConversionError(
                    "print: under jit and vmap, traced values can go only to sys.stdout and sys.stderr. For "
                    "a file, use fd.debug.callback."
                )
        finally:
            owner.texts = before
        stream = "stderr" if file is not None and file is not sys.stdout else "stdout"

        def host(values: Values) -> None:
            print(texts.filled(text.getvalue(), values), end="", file=getattr(sys, stream), flush=flush)

        operands, texts.values = texts.values, []
        debug_callback_p(*operands, host=host)

    return later
