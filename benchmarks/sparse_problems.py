"""Four problems with sparse derivatives, written once for fandhe, JAX and CasADi.

Each takes a number of unknowns, and gives a function of a namespace and a vector, a point, and whether the
Hessian is wanted. CasADi has only matrices, in Fortran's order, so the namespace supplies `rows` and `join`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

Problem = tuple[Any, Any, bool]


def reaction_diffusion(unknowns: int) -> Problem:
    """The Brusselator on a square grid with fixed edges."""
    side = round((unknowns / 2) ** 0.5)

    def slopes(m: Any, x: Any) -> Any:
        u, v = m.rows(x[: side**2], side), m.rows(x[side**2 :], side)

        def laplacian(w: Any) -> Any:
            return w[2:, 1:-1] + w[:-2, 1:-1] + w[1:-1, 2:] + w[1:-1, :-2] - 4 * w[1:-1, 1:-1]

        a, b = u[1:-1, 1:-1], v[1:-1, 1:-1]
        return m.join([1 + a * a * b - 4.4 * a + 10 * laplacian(u), 3.4 * a - a * a * b + 10 * laplacian(v)])

    return slopes, np.random.default_rng(0).uniform(1, 2, 2 * side**2), False


def trajectory(unknowns: int) -> Problem:
    """The defects of multiple shooting for a pole on a cart, by Runge-Kutta steps of a free length."""
    steps = unknowns // 5

    def defects(m: Any, x: Any) -> Any:
        table, h = m.rows(x[:-1], 5), x[-1]
        state, force = [table[:-1, i] for i in range(4)], table[:-1, 4]

        def slopes(s: Any) -> Any:
            sin, cos = m.sin(s[1]), m.cos(s[1])
            push = (force + 0.3 * sin * (s[3] ** 2 + 9.8 * cos)) / (1 + 0.3 * sin**2)
            return [s[2], s[3], push, -push * cos - 9.8 * sin]

        k = [slopes(state)]
        for part in (0.5, 0.5, 1):
            k.append(slopes([s + part * h * d for s, d in zip(state, k[-1], strict=True)]))
        ends = [s + h / 6 * (a + 2 * b + 2 * c + d) for s, a, b, c, d in zip(state, *k, strict=True)]
        return m.join([table[1:, i] - ends[i] for i in range(4)])

    return defects, np.append(np.random.default_rng(0).normal(size=5 * steps), 0.05), False


def bundle_adjustment(unknowns: int) -> Problem:
    """The errors of points that are each seen by three cameras, with radial distortion."""
    rng, cameras = np.random.default_rng(0), unknowns // 1000
    points = (unknowns - 8 * cameras) // 3
    seen = np.repeat(np.arange(points), 3)
    seer = (rng.integers(0, cameras, points)[:, None] + np.arange(3)).ravel() % cameras
    pixels = rng.normal(size=(2, seen.size))

    def errors(m: Any, x: Any) -> Any:
        lenses, places = m.rows(x[: 8 * cameras], 8)[seer, :], m.rows(x[8 * cameras :], 3)[seen, :]
        w, p = [lenses[:, i] for i in range(3)], [places[:, i] for i in range(3)]
        angle = m.sqrt(w[0] ** 2 + w[1] ** 2 + w[2] ** 2)
        axis, sin, cos = [each / angle for each in w], m.sin(angle), m.cos(angle)
        along = (axis[0] * p[0] + axis[1] * p[1] + axis[2] * p[2]) * (1 - cos)
        across = [axis[i - 2] * p[i - 1] - axis[i - 1] * p[i - 2] for i in range(3)]
        q = [p[i] * cos + across[i] * sin + axis[i] * along + lenses[:, 3 + i] for i in range(3)]
        u, v = q[0] / (q[2] + 9), q[1] / (q[2] + 9)
        scale = lenses[:, 6] * (1 + lenses[:, 7] * (u * u + v * v))
        return m.join([scale * u - pixels[0], scale * v - pixels[1]])

    return errors, rng.uniform(0.1, 1, 8 * cameras + 3 * points), False


def mesh_energy(unknowns: int) -> Problem:
    """The neo-Hookean energy of a plane mesh of triangles."""
    side = round((unknowns / 2) ** 0.5)
    corner = (np.arange(side - 1)[:, None] * side + np.arange(side - 1)).ravel()
    far = corner + side + 1
    triangles = np.hstack([[corner, corner + side, corner + 1], [far, far - side, far - 1]])
    rest = np.indices((side, side)).reshape(2, -1).T.ravel()

    def energy(m: Any, x: Any) -> Any:
        first, second, third = (m.rows(x, 2)[each, :] for each in triangles)
        e, f = second - first, third - first
        area = m.log(e[:, 0] * f[:, 1] - e[:, 1] * f[:, 0])
        return m.sum((e[:, 0] ** 2 + e[:, 1] ** 2 + f[:, 0] ** 2 + f[:, 1] ** 2) / 2 - area + 5 * area**2)

    return energy, rest + np.random.default_rng(0).uniform(-0.1, 0.1, rest.size), True


PROBLEMS = {each.__name__: each for each in (reaction_diffusion, trajectory, bundle_adjustment, mesh_energy)}
