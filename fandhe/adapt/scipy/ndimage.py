"""The functions of `scipy.ndimage` can write a traced result to a NumPy array."""

from __future__ import annotations

import inspect

from scipy import ndimage

from fandhe.adapt.scipy.arguments import divert
from fandhe.scipy import ndimage as ours

for _name in ours.__all__:
    if "output" in inspect.signature(_ours := getattr(ours, _name)).parameters:
        divert(getattr(ndimage, _name), _ours, out="output")
