"""Counter-based random bits."""

from __future__ import annotations

import numpy as np

from fandhe.core.spec import Value
from fandhe.primitives.elementwise import Elementwise

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _threefry(key: Value, counter: Value) -> Value:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011). Each uint64 holds two words, the first on top."""
    keys = [(key >> 32).astype(np.uint32), key.astype(np.uint32)]
    keys.append(keys[0] ^ keys[1] ^ _PARITY)
    a = (counter >> 32).astype(np.uint32) + keys[0]
    b = counter.astype(np.uint32) + keys[1]
    for step in range(20):
        rotation = _ROTATIONS[step % 8]
        a += b
        b = (b << rotation | b >> 32 - rotation) ^ a
        if step % 4 == 3:
            injection = step // 4 + 1
            a += keys[injection % 3]
            b += keys[(injection + 1) % 3] + injection
    return a.astype(np.uint64) << 32 | b


threefry = Elementwise("threefry", _threefry, "threefry({x}, {y})", kinds="u", cost=80)
