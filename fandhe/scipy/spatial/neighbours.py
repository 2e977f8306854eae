"""Nearest neighbours. SciPy's tree finds them, and their distances are computed again to have derivatives."""

from __future__ import annotations

import importlib
import math
from typing import Any

import numpy as np

import fandhe.numpy as xp
from fandhe.core.array import Array, ArrayLike
from fandhe.core.errors import ShapeError
from fandhe.core.spec import describe
from fandhe.core.trace import concrete
from fandhe.numpy.operands import as_array
from fandhe.scipy.iteration import as_double
from fandhe.scipy.spatial.metrics import metric_for
from fandhe.transforms.callbacks import pure_callback
from fandhe.transforms.stop_gradient import stop_gradient


def _known(operation: str, x: ArrayLike) -> Any:
    return concrete(
        as_array(operation, x)._value, f"{operation}, whose result varies in size,", piecewise_constant=True
    )


class KDTree:
    """An index of the rows of `data`. It needs SciPy. Under `jit` and `vmap`, `query` is a callback."""

    def __init__(
        self,
        data: ArrayLike,
        leafsize: int = 10,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: Any = None,
    ) -> None:
        self.data, self.leafsize, self.boxsize = as_double(as_array("KDTree", data)), leafsize, boxsize
        if self.data.ndim != 2:
            raise ShapeError(f"KDTree: data must have a row for each point, but is {describe(self.data)}.")
        self.n, self.m = self.data.shape
        self._tree: Any = None

    @classmethod
    def from_scipy(cls, tree: Any) -> KDTree:
        """One that takes traced points, and searches SciPy's `tree`."""
        converted = cls(tree.data, tree.leafsize, boxsize=tree.boxsize)
        converted._tree = tree
        return converted

    def _tree_of(self, data: Any) -> Any:
        tree = self._tree
        if tree is None or not np.array_equal(tree.data, data):
            build = importlib.import_module("scipy.spatial").KDTree
            tree = self._tree = build(np.asarray(data), self.leafsize, copy_data=True, boxsize=self.boxsize)
        return tree

    def query(
        self,
        x: ArrayLike,
        k: Any = 1,
        eps: float = 0.0,
        p: float = 2.0,
        distance_upper_bound: float = math.inf,
        workers: int = 1,
    ) -> tuple[Array, Array]:
        """The distances and indices of the `k` nearest points. A missing one is `n`, at infinity."""
        points, ranks = as_double(as_array("KDTree.query", x)), np.arange(1, k + 1) if np.ndim(k) == 0 else k
        if points.shape[-1:] != (self.m,):
            raise ShapeError(
                f"KDTree.query: {describe(points)} must have {self.m} coordinates on its last axis."
            )

        def search(data: Any, points: Any) -> Any:
            found = self._tree_of(data).query(
                np.asarray(points), ranks, eps, p, distance_upper_bound, workers
            )
            return found[1].astype(np.int64)

        like = np.empty((*points.shape[:-1], len(ranks)), np.int64)
        places = pure_callback(search, like, *stop_gradient((self.data, points)), vmap_method="sequential")
        gaps = points[..., None, :] - self.data[xp.minimum(places, self.n - 1)]
        if self.boxsize is not None:
            box = np.asarray(self.boxsize, float)
            gaps = gaps - box * xp.round(gaps / np.where(box > 0, box, 1))
        total, finish, _ = metric_for("KDTree.query", "minkowski", [gaps], {"p": p})
        assert total is not None
        distances = xp.where(places < self.n, finish(total(gaps, xp.zeros(()))), math.inf)
        return (distances[..., 0], places[..., 0]) if np.ndim(k) == 0 and k == 1 else (distances, places)

    def query_ball_point(self, x: ArrayLike, r: ArrayLike, *args: Any, **kwargs: Any) -> Any:
        """The indices of the points within `r` of each of `x`. It cannot be compiled or batched."""
        data, x, r = (_known("KDTree.query_ball_point", each) for each in (self.data, x, r))
        return self._tree_of(data).query_ball_point(x, r, *args, **kwargs)

    def query_pairs(self, r: ArrayLike, *args: Any, **kwargs: Any) -> Any:
        """The indices of all pairs of points within `r`. It cannot be compiled or batched."""
        data, r = (_known("KDTree.query_pairs", each) for each in (self.data, r))
        return self._tree_of(data).query_pairs(r, *args, **kwargs)
