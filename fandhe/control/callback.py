"""The primitive under `pure_callback`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NoReturn

from fandhe.control.scan import scan_values
from fandhe.core import dtypes
from fandhe.core.errors import UnsupportedError
from fandhe.core.lowering import PythonCall, always
from fandhe.core.primitive import Flags, Primitive
from fandhe.core.spec import Spec, Value
from fandhe.interpreters.batch import with_batch_axis
from fandhe.interpreters.flags import Values, merged
from fandhe.primitives import concatenation, indexing, layout

# From NumPy values and the specs of the results, to the results.
Host = Callable[[Values, Sequence[Spec]], list[Value]]


class Callback(Primitive):
    multiple = True

    def evaluate(self, *args: Value, host: Host, results: tuple[Spec, ...], **params: Any) -> list[Value]:
        return host(args, results)

    def infer(self, *args: Spec, results: tuple[Spec, ...], **params: Any) -> list[Spec]:
        return list(results)

    def jvp(self, *args: Any, host: Host, results: tuple[Spec, ...], **params: Any) -> list[None]:
        if any(dtypes.is_inexact(spec.dtype) for spec in results):
            self.vjp(host=host)
        return [None] * len(results)

    def saves(self, needs: Flags) -> Flags:
        return (False,) * (1 + len(needs))

    def vjp(self, *args: Any, host: Host, **params: Any) -> NoReturn:
        raise UnsupportedError(
            f"pure_callback: {host} has no derivative. Wrap the call in fd.custom_jvp or fd.custom_vjp, or "
            "pass its arguments through fd.stop_gradient."
        )

    def batch(
        self, batched: Flags, *args: Value, host: Host, results: tuple[Spec, ...], method: str | None
    ) -> tuple[list[Value], Flags]:
        size, flags = layout.batch_size(batched, args), (True,) * len(results)
        if method is None:
            raise UnsupportedError(
                f'pure_callback: to be batched, {host} needs a vmap_method: "sequential" calls it for each '
                'example, and "expand_dims" or "broadcast_all" calls it once, with a leading batch axis.'
            )

        def step(_: Values, state: Values, rows: Values) -> list[Value]:
            return list(self(*merged(batched, rows, args), host=host, results=results, method=method))

        xs = list(compress(args, batched))
        if method == "sequential" or (method == "sequential_unrolled" and not size):
            return scan_values(step, (), (), xs, size), flags
        if method == "sequential_unrolled":
            calls = [step((), (), [indexing.cut(x, 0, i) for x in xs]) for i in range(size)]
            return [concatenation.stack(column, 0) for column in zip(*calls, strict=True)], flags
        rows = size if method == "broadcast_all" else 1
        whole = [with_batch_axis(x, flag, rows) for x, flag in zip(args, batched, strict=True)]
        stacked = tuple(Spec((size, *spec.shape), spec.dtype) for spec in results)
        return self(*whole, host=host, results=stacked, method=method), flags

    lower = always(PythonCall("the user's function"))


callback_p = Callback("pure_callback")
