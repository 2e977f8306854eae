"""The Array API's inspection functions, which report devices, dtypes and capabilities."""

from __future__ import annotations

from typing import Any

from fandhe.backends.devices import devices
from fandhe.core import dtypes
from fandhe.core.dtypes import DType
from fandhe.core.placement import check_device, lacks
from fandhe.numpy.arrays.datatypes import isdtype

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


class Info:
    """The standard's inspection namespace: `xp.__array_namespace_info__()`."""

    def capabilities(self) -> dict[str, Any]:
        """The features available op by op and under `grad`. `jit` and `vmap` need fixed shapes."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        """Where new arrays go."""
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        """The devices that work."""
        return tuple(devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """The dtypes that Python numbers and positions get."""
        check_device("default_dtypes", device)
        return {
            "real floating": dtypes.default_float(),
            "complex floating": dtypes.default_complex(),
            "integral": dtypes.INT64,
            "indexing": dtypes.INT64,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes by name: all of them, or those of a `kind` that `isdtype` takes."""
        check_device("dtypes", device)
        standard = sorted(dtypes.SUPPORTED, key=lambda dtype: ("biufc".index(dtype.kind), dtype.itemsize))
        return {
            dtype.name: dtype
            for dtype in standard
            if not (dtypes.is_half(dtype) or lacks(device, dtype)) and (kind is None or isdtype(dtype, kind))
        }
