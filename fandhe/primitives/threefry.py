"""Counter-based random bits: Threefry-2x32 with 20 rounds (Salmon et al., 2011).

A key, a counter and a result are each two 32-bit words, held in a uint64 with the first on top.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fandhe.core.spec import Value
from fandhe.primitives.elementwise import Elementwise
from fandhe.primitives.formulas import in_blocks

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
# Up to this many elements, one long Python integer with a lane for each beats NumPy's cost per call.
_FEW = 192


def _rounds(a: Any, b: Any, first: Any, second: Any, ones: int, mask: int | None) -> tuple[Any, Any]:
    """Enciphers the words `a` and `b`. `ones` has a 1 in each lane, and `mask` cuts lanes to 32 bits."""
    keys = (first, second, first ^ second ^ _PARITY * ones)
    for group in range(6):
        for rotation in _ROTATIONS[(group - 1) % 2] if group else ():
            a += b
            b = (b << rotation | b >> 32 - rotation) ^ a
            if mask:
                b &= mask
        a += keys[group % 3]
        b += keys[(group + 1) % 3] + group * ones
        if mask:
            a, b = a & mask, b & mask
    return a, b


def _block(key: Value, counter: Value) -> Value:
    if key.size > _FEW:
        a, b, first, second = (word.astype(np.uint32) for x in (counter, key) for word in (x >> 32, x))
        a, b = _rounds(a, b, first, second, 1, None)
        return a.astype(np.uint64) << 32 | b
    ones = int.from_bytes(b"\1\0\0\0\0\0\0\0" * key.size, "little")
    mask = ones * 0xFFFFFFFF
    packed = (int.from_bytes(x.astype("<u8").tobytes(), "little") for x in (counter, key))
    a, b, first, second = (word & mask for x in packed for word in (x >> 32, x))
    a, b = _rounds(a, b, first, second, ones, mask)
    return np.frombuffer((a << 32 | b).to_bytes(8 * key.size, "little"), "<u8")


threefry = Elementwise(
    "threefry", lambda key, counter: in_blocks(_block, key, counter), "threefry({x}, {y})", kinds="u", cost=80
)
