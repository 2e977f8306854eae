"""Keeps old pickles working. A pickle names the module that defined a function or class when it was saved."""

from __future__ import annotations

import importlib
import sys
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType

# For each module, the former modules whose public names it has now. All are within `fandhe`.
_FORMER_MODULES = {
    "core.placement": "numpy.placement",
    "numpy": """numpy.calculus numpy.comparison numpy.convolution numpy.creation numpy.cumulative
        numpy.diagonals numpy.distances numpy.einstein numpy.elementwise numpy.elementwise_extras
        numpy.histograms numpy.interpolation numpy.joining numpy.manipulation numpy.nan_reductions
        numpy.padding numpy.polynomials numpy.products numpy.products_extras numpy.quantiles numpy.ranges
        numpy.reductions numpy.repetition numpy.scattering numpy.searching numpy.selection numpy.splitting
        numpy.statistics numpy.updates""",
    "numpy.arrays.datatypes": "numpy.datatypes",
    "numpy.arrays.inspection": "numpy.inspection",
    "numpy.fft": "numpy.fft.frequencies",
    "numpy.indexing.sets": "numpy.sets",
    "numpy.indexing.sorting": "numpy.sorting",
    "numpy.linalg": "numpy.linalg.products numpy.linalg.vectors",
    "optim.updates": "optim.clipping",
    "transforms.gradcheck": "transforms.checking",
    "transforms.recompile_warning": "transforms.recompiling",
    "transforms.reverse": "transforms.products",
    "transforms.stop_gradient": "transforms.stopping",
    "transforms.vmap": "transforms.batching",
    "nn": """nn.activations nn.attention nn.cells nn.classification nn.ctc nn.dense nn.interpolation
        nn.layers.normalizing nn.lookup nn.losses nn.metric nn.noise nn.normalization nn.rearrange""",
}
MOVED = {f"fandhe.{old}": f"fandhe.{new}" for new, olds in _FORMER_MODULES.items() for old in olds.split()}


class _MovedModuleImporter:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # Each name is looked up on demand, since the new module may itself load it on first use.
        vars(module)["__getattr__"] = partial(getattr, importlib.import_module(MOVED[module.__name__]))


sys.meta_path.append(_MovedModuleImporter())
