"""Names for annotations, as in `jax.typing`."""

from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fandhe.core.array import Array

__all__ = ["ArrayLike", "DTypeLike"]

# It works in `isinstance` too. Functions also take lists and other libraries' arrays.
ArrayLike: TypeAlias = Array | np.ndarray | np.bool_ | np.number | bool | int | float | complex
