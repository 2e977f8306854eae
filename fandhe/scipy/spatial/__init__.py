"""Distances between points, as in `scipy.spatial`."""

from __future__ import annotations

from fandhe.core.array import Array, ArrayLike
from fandhe.scipy.spatial import distance
from fandhe.scipy.spatial.neighbours import KDTree

__all__ = ["KDTree", "cKDTree", "distance", "distance_matrix"]

cKDTree = KDTree


def distance_matrix(x: ArrayLike, y: ArrayLike, p: ArrayLike = 2.0, threshold: int = 1000000) -> Array:
    """The Minkowski distance from each row of `x` to each row of `y`. `threshold` is only a hint."""
    return distance.cdist(x, y, "minkowski", p=p)
