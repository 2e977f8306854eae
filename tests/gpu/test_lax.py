"""`fandhe.lax` and the segment reductions keep to the device."""

import numpy as np

import fandhe.numpy as xp
from fandhe import lax
from tests.gpu.comparing import check_compiled, normal

IDS = np.array([2, 0, 2, -1, 9, 1])


def network(x, w):
    y = lax.conv_transpose(x, w, (2, 1), "SAME")
    y = lax.reduce_window(y, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME")
    rows = lax.associative_scan(lax.add, lax.pad(y, 1.0, [(0, 0, 0)] * 3 + [(1, 0, 0)]).reshape(6, -1))
    segments = xp.segment_max(rows, IDS, 3), xp.segment_prod(rows[:, :2], IDS, 3)
    return segments, rows[:3].at[IDS].set(rows, mode="drop"), lax.dynamic_slice_in_dim(rows, xp.argmax(x), 2)


def test_compiled(device):
    check_compiled(device, network, normal(2, 3, 4, 2), normal(2, 2, 2, 2))
