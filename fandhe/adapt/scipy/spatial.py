"""The rest of `scipy.spatial`: metrics of the user's, trees built from constants, and rotations."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

from scipy import spatial

from fandhe.adapt import calls
from fandhe.adapt.scipy.arguments import divert
from fandhe.adapt.shadows import reaches_traced
from fandhe.scipy import spatial as ours


def _has_own_metric(given: dict[str, Any]) -> bool:
    """It may branch or have effects, so SciPy's loop over the pairs is followed."""
    return callable(given["metric"])


def _convert(name: str) -> None:
    method = getattr(spatial.cKDTree, name)

    def call(tree: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not reaches_traced(args, kwargs):
            return method(tree, *args, **kwargs)
        return calls.callee(getattr(ours.KDTree.from_scipy(tree), name))(*args, **kwargs)

    calls.replace(method, call)


divert(spatial.distance.cdist, ours.distance.cdist, unless=_has_own_metric, out="out")
divert(spatial.distance.pdist, ours.distance.pdist, unless=_has_own_metric, out="out")
for _name in ("query", "query_ball_point", "query_pairs"):
    _convert(_name)
if importlib.util.find_spec("scipy.spatial.transform._rotation_xp"):
    importlib.import_module(f"{__package__}.rotations")
