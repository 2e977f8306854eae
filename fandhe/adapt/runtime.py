"""The names that rewritten code calls."""

# ruff: noqa: F401

from fandhe.adapt.attributes import AttributeTarget, get_attribute, method, set_attribute
from fandhe.adapt.calls import callee
from fandhe.adapt.counterparts import (
    array_methods,
    built_ins,
    complex_order,
    containers,
    conversions,
    float_subclasses,
    mathematics,
    numpy_calls,
    packages,
    sampling,
)
from fandhe.adapt.escapes import note_cells, note_globals
from fandhe.adapt.idioms.bisection import DECISIONS, watch_end, watch_step
from fandhe.adapt.idioms.memos import key_part, memo
from fandhe.adapt.idioms.rounding import counted, rescaled
from fandhe.adapt.items import ItemTarget, get_item, iterable, iterables, set_item, unpacked
from fandhe.adapt.operators import OPERATORS, Operand
from fandhe.adapt.printing import formattable
from fandhe.adapt.refusals import Guarded, check_caught, keep_refusal
from fandhe.adapt.shadows import all_live, live
from fandhe.adapt.statements import (
    class_pattern,
    context,
    decided,
    identical,
    memo_compare,
    memo_distance,
    memo_test,
)

globals().update({f"{name}_": function for name, function in OPERATORS.items()})
