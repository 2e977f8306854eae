"""Finds the soap film on a wavy wire frame by Newton's method, and draws its Hessian's coloured pattern.

Run `python examples/minimal_surface.py [plot.png]`. It needs SciPy and matplotlib.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse.linalg import spsolve

import fandhe as fd
from fandhe.sparse_derivatives.colouring import colour_hessian


def wire(x, y):
    return 0.25 * np.sin(2 * np.pi * x) * np.cos(np.pi * y) + 0.3 * np.sin(np.pi * y) * (2 * x - 1) ** 2


def frame(side, height=wire):
    """Heights over the unit square, of which only the edges stay."""
    return height(*np.meshgrid(*[np.linspace(0, 1, side)] * 2))


def film(inside, edges):
    z = edges.copy()
    z[1:-1, 1:-1] = inside
    return z


def area(inside, edges):
    """Of the two triangles over each cell."""
    z, h = film(inside, edges), 1 / (len(edges) - 1)
    across, up = np.diff(z, axis=1) / h, np.diff(z, axis=0) / h
    lower, upper = across[:-1] ** 2 + up[:, :-1] ** 2, across[1:] ** 2 + up[:, 1:] ** 2
    return np.sum(np.sqrt(1 + lower) + np.sqrt(1 + upper)) * h**2 / 2


def solve(edges):
    """The heights, after Newton's steps that are halved until they reduce the area."""
    slope, curvature = fd.jit(fd.grad(fd.adapt(area))), fd.sparse_hessian(fd.adapt(area))
    inside = edges[1:-1, 1:-1].copy()
    for _ in range(50):
        step = spsolve(curvature(inside, edges), slope(inside, edges).ravel()).reshape(inside.shape)
        if np.abs(step).max() < 1e-7:
            return film(inside, edges)
        while area(inside - step, edges) > area(inside, edges):
            step /= 2
        inside -= step
    raise RuntimeError("Newton's method did not converge.")


def plot(z, path):
    small = frame(10)
    pattern = fd.sparsity(fd.adapt(area), hessian=True)(small[1:-1, 1:-1], small)
    colours, (rows, columns) = colour_hessian(pattern).columns, pattern.nonzero()
    figure = Figure(figsize=(10, 4.8), layout="constrained")
    surface, spy = figure.add_subplot(121, projection="3d"), figure.add_subplot(122)
    surface.plot_surface(*np.meshgrid(*[np.linspace(0, 1, len(z))] * 2), z, cmap="viridis")
    surface.set_title(f"The film, with {(len(z) - 2) ** 2:,} unknowns")
    spy.scatter(columns, rows, s=12, c=colours[columns], marker="s", cmap="tab10", vmin=0, vmax=10)
    spy.set(
        aspect="equal", ylim=(64, -1), title=f"The Hessian for 64 unknowns takes {colours.max() + 1} products"
    )
    figure.savefig(path)


def main(path="minimal_surface.png"):
    edges = frame(202)
    z = solve(edges)
    print(f"The area fell from {area(edges[1:-1, 1:-1], edges):.5f} to {area(z[1:-1, 1:-1], edges):.5f}.")
    plot(z, path)
    print(f"The plot is in {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
