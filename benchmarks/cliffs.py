"""Programs that risk a slow first call or a high peak of memory: `measure.py --module cliffs`."""

from __future__ import annotations

from typing import Any

import numpy as np
from workloads import Workload, rng


def turn(xp: Any, angle: Any, k: int) -> Any:
    c, s, zero = xp.cos(angle), xp.sin(angle), 0 * angle
    rows = [
        [c, -s, zero, zero + 1],
        [s, c, zero, zero],
        [zero, zero, zero + 1, zero + k],
        [zero, zero, zero, zero + 1],
    ]
    order = np.array([k % 3, (k + 1) % 3, (k + 2) % 3, 3])
    return xp.stack([xp.stack(row) for row in rows])[order]


def pose(xp: Any, angles: Any) -> Any:
    total = turn(xp, angles[0], 0)
    for k in range(1, len(angles)):
        total = total @ turn(xp, angles[k], k)
    return total[:3, 3]


def arm_hessian(lib: Any, joints: int = 16) -> Workload:
    """Thousands of scalar operations, which could make a great deal of code."""
    return lib.hessian(lambda angles: lib.xp.sum(pose(lib.xp, angles) ** 2)), (rng.random(joints),)


def arm_jacobians(lib: Any, joints: int = 24) -> Workload:
    """A long chain of tiny products, which could be unrolled without end."""
    return lib.vmap(lib.jacfwd(lambda angles: pose(lib.xp, angles))), (rng.random((200, joints)),)


def kmeans_curvature(lib: Any, n: int = 10_000, k: int = 500, d: int = 32) -> Workload:
    """A constant that broadcasts to n x k x d elements, which must never be stored."""
    points = rng.random((n, d))

    def cost(centres: Any) -> Any:
        distances = lib.vmap(lambda p: lib.vmap(lambda c: lib.xp.sum((p - c) ** 2))(centres))(lib.put(points))
        return lib.xp.sum(lib.xp.min(distances, axis=1))

    return lib.grad(lambda centres: lib.xp.sum(lib.grad(cost)(centres))), (rng.random((k, d)),)


def attention(lib: Any, heads: int = 8, time: int = 4096) -> Workload:
    """Scores that would take gigabytes."""
    attend = lib.op("scaled_dot_product_attention")
    qkv = [rng.random((1, heads, time, 64), np.float32) for _ in range(3)]
    return lib.grad(lambda qkv: lib.xp.sum(attend(*qkv, is_causal=True) ** 2)), (qkv,)


WORKLOADS = {f.__name__: f for f in (arm_hessian, arm_jacobians, kmeans_curvature, attention)}
