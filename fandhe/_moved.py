"""Keeps old pickles working. A pickle names the module that defined a function or class when it was saved."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# For each module, the former modules whose public names it has now. All are within `fandhe`.
_FORMER_MODULES = {
    "core.placement": "numpy.placement",
    "transforms.gradcheck": "transforms.checking",
    "transforms.second_order": "transforms.products",
    "transforms.stop_gradient": "transforms.stopping",
    "transforms.vmap": "transforms.batching",
    "nn": """nn.activations nn.attention nn.cells nn.classification nn.ctc nn.dense nn.interpolation
        nn.layers.normalizing nn.lookup nn.losses nn.metric nn.noise nn.normalization nn.rearrange""",
}
_MOVED = {f"fandhe.{old}": f"fandhe.{new}" for new, olds in _FORMER_MODULES.items() for old in olds.split()}


class _MovedModuleImporter:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        names = vars(importlib.import_module(_MOVED[module.__name__]))
        vars(module).update({name: value for name, value in names.items() if not name.startswith("__")})


sys.meta_path.append(_MovedModuleImporter())
