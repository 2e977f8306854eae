"""Python's operators on tracers, so that a rule reads the same for them as for NumPy values."""

from __future__ import annotations

from collections.abc import Callable

from fandhe.core.dtypes import DEFAULTS
from fandhe.core.primitive import Primitive
from fandhe.core.spec import Value
from fandhe.core.trace import Tracer
from fandhe.primitives import arithmetic, elementwise


def _binary(primitive: Primitive, reflected: bool) -> Callable[[Tracer, Value], Value]:
    def operator(x: Tracer, y: Value) -> Value:
        if type(y) in DEFAULTS:
            y = elementwise.constant(y, x)
        return primitive(y, x) if reflected else primitive(x, y)

    return operator


for _name, _mirror, _primitive in [
    ("add", "radd", elementwise.add),
    ("sub", "rsub", arithmetic.subtract),
    ("mul", "rmul", elementwise.multiply),
    ("truediv", "rtruediv", arithmetic.divide),
    ("and", "rand", arithmetic.bitwise_and),
    ("or", "ror", arithmetic.bitwise_or),
    ("lt", "gt", arithmetic.less),
    ("le", "ge", arithmetic.less_equal),
    ("eq", "eq", arithmetic.equal),
    ("ne", "ne", arithmetic.not_equal),
]:
    setattr(Tracer, f"__{_mirror}__", _binary(_primitive, True))
    setattr(Tracer, f"__{_name}__", _binary(_primitive, False))
for _name, _primitive in [("neg", elementwise.negative), ("invert", arithmetic.bitwise_invert)]:
    setattr(Tracer, f"__{_name}__", lambda x, primitive=_primitive: primitive(x))
