"""A metric of the user's may branch or have effects, so SciPy's loop over the pairs is followed for it."""

from __future__ import annotations

from typing import Any

from scipy.spatial import distance

from fandhe.adapt.scipy.arguments import divert
from fandhe.scipy.spatial import distance as ours


def _has_own_metric(given: dict[str, Any]) -> bool:
    return callable(given["metric"])


divert(distance.cdist, ours.cdist, unless=_has_own_metric, out="out")
divert(distance.pdist, ours.pdist, unless=_has_own_metric, out="out")
