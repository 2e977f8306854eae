"""Interpolation of scattered data. SciPy finds the neighbours, and their weights are computed here."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array
from fandhe.core.errors import ShapeError
from fandhe.numpy.operands import check_choice
from fandhe.scipy.interpolate.tables import interp1d
from fandhe.scipy.iteration import as_double
from fandhe.scipy.options import refuse
from fandhe.transforms.callbacks import pure_callback
from fandhe.transforms.stop_gradient import stop_gradient


def _coordinates(x: Any) -> Array:
    """An array with the coordinates on its last axis, from one such or from a tuple of coordinates."""
    if isinstance(x, tuple) and len(x) > 1:
        return xp.stack(xp.broadcast_arrays(*map(as_double, x)), axis=-1)
    return as_double(x[0] if isinstance(x, tuple) else x)


def _neighbours(points: Array, places: Array, is_nearest: bool, rescale: bool) -> Array:
    """For each place, the index of the nearest point or those of the simplex round it, or -1 outside."""

    def search(points: Any, places: Any) -> Any:
        spatial, points, places = importlib.import_module("scipy.spatial"), np.array(points), np.array(places)
        if rescale:
            centre, extent = points.mean(axis=0), np.ptp(points, axis=0)
            points, places = ((x - centre) / np.where(extent > 0, extent, 1) for x in (points, places))
        if is_nearest:
            return spatial.KDTree(points).query(places, [1])[1].astype(np.int64)
        mesh = spatial.Delaunay(points)
        found = mesh.find_simplex(places)
        return np.where(found[:, None] < 0, -1, mesh.simplices[found]).astype(np.int64)

    like = np.empty((places.shape[0], 1 if is_nearest else points.shape[1] + 1), np.int64)
    found: Array = pure_callback(search, like, *stop_gradient((points, places)), vmap_method="sequential")
    return found


def griddata(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    fill_value: Any = np.nan,
    rescale: bool = False,
    simplex_tolerance: float = 1.0,
) -> Array:
    """The function with `values` at the scattered `points`, at `xi`. It is differentiable in all three.

    The method "cubic" is for one dimension only. Under `jit` and `vmap` the search is in a callback.
    """
    check_choice("griddata", "method", method, ("linear", "nearest", "cubic"))
    refuse("griddata", simplex_tolerance=simplex_tolerance != 1)
    is_tuple = isinstance(xi, tuple) and len(xi) > 1
    points, values, xi = _coordinates(points), as_double(values), _coordinates(xi)
    if points.ndim not in (1, 2) or points.shape[:1] != values.shape[:1]:
        raise ShapeError(f"griddata: the points have shape {points.shape}, and the values {values.shape}.")
    if points.ndim == 1 or points.shape[1] == 1:
        outside = "extrapolate" if method == "nearest" else fill_value
        return interp1d(xp.ravel(points), values, method, 0, bounds_error=False, fill_value=outside)(xi)
    refuse("griddata", **{"method='cubic'": method == "cubic"})
    rank = points.shape[1]
    if xi.ndim == 1 and not is_tuple and not xi.size % rank:
        xi = xp.reshape(xi, (-1, rank))
    if xi.shape[-1:] != (rank,):
        raise ShapeError(
            f"griddata: xi has shape {xi.shape}, and must have {rank} coordinates on its last axis."
        )
    places, table = xp.reshape(xi, (-1, rank)), xp.reshape(values, (values.shape[0], -1))
    corners = _neighbours(points, places, method == "nearest", rescale)
    first, others = corners[:, 0], corners[:, 1:]
    result = table[first]
    if method == "linear":
        is_inside = first[:, None] >= 0
        edges = xp.where(is_inside[..., None], points[others] - points[first][:, None], np.eye(rank))
        weights = xp.linalg.solve(edges.mT, xp.where(is_inside, places - points[first], 0)[..., None])
        result = result + xp.sum(weights * (table[others] - result[:, None]), axis=1)
        result = xp.where(is_inside, result, fill_value)
    return xp.reshape(result, (*xi.shape[:-1], *values.shape[1:]))
