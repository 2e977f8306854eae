"""Composable function transforms over the Array API, compiled to C."""

import sys as _sys
from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from fandhe import _einops, _moved, numpy, tree  # noqa: F401  (einops takes our arrays, and old pickles open)
from fandhe import backends as _backends  # noqa: F401  (gives the primitives their native kernels)
from fandhe.backends.devices import devices
from fandhe.core import errors
from fandhe.core.array import Array
from fandhe.core.placement import device_put

if TYPE_CHECKING:
    from fandhe import (
        config,
        debug,
        distributed,
        experimental,
        image,
        lax,
        nn,
        ops,
        optim,
        random,
        scipy,
        test_util,
        typing,
    )
    from fandhe.adapt import _CallableModule
    from fandhe.config import default_float, default_matmul_precision, disable_jit, enable_x64
    from fandhe.io import load, save
    from fandhe.runtime import (
        block_until_ready,
        default_backend,
        device_count,
        device_get,
        effects_barrier,
        ensure_compile_time_eval,
        local_device_count,
        local_devices,
        named_call,
        named_scope,
        process_count,
        process_index,
    )
    from fandhe.sparse_derivatives.transforms import sparse_hessian, sparse_jacobian, sparsity
    from fandhe.transforms.callbacks import pure_callback
    from fandhe.transforms.checkpointing import checkpoint, remat
    from fandhe.transforms.control.branches import cond, switch
    from fandhe.transforms.control.loops import fori_loop, scan, set_memory_budget, while_loop
    from fandhe.transforms.custom import custom_gradient, custom_jvp, custom_vjp
    from fandhe.transforms.debugging import debug_nans
    from fandhe.transforms.forward import jvp, linearize
    from fandhe.transforms.gradcheck import gradcheck
    from fandhe.transforms.implicit import custom_linear_solve, custom_root, linear_transpose
    from fandhe.transforms.jacobians import hessian, jacfwd, jacobian, jacrev
    from fandhe.transforms.jit import clear_caches, jit
    from fandhe.transforms.profiling import profile
    from fandhe.transforms.reverse import grad, hvp, jvp_create_graph, value_and_grad, vjp
    from fandhe.transforms.stop_gradient import stop_gradient
    from fandhe.transforms.tracing import ShapeDtypeStruct, eval_shape, make_jaxpr, make_tape, typeof
    from fandhe.transforms.vmap import vmap

    adapt: _CallableModule

__version__ = "0.1.0"
__all__ = [
    "Array", "ShapeDtypeStruct", "adapt", "block_until_ready", "checkpoint", "clear_caches", "cond", "config",
    "custom_gradient", "custom_jvp", "custom_linear_solve", "custom_root", "custom_vjp", "debug",
    "debug_nans", "default_backend", "default_float", "default_matmul_precision", "device_count",
    "device_get", "device_put", "devices", "disable_jit", "distributed", "effects_barrier", "enable_x64",
    "ensure_compile_time_eval", "errors", "eval_shape", "experimental", "fori_loop", "grad", "gradcheck",
    "hessian", "hvp", "image", "jacfwd", "jacobian", "jacrev", "jit", "jvp", "jvp_create_graph", "lax",
    "linear_transpose", "linearize", "load", "local_device_count", "local_devices", "make_jaxpr", "make_tape",
    "named_call", "named_scope", "nn", "numpy", "ops", "optim", "process_count", "process_index", "profile",
    "pure_callback", "random", "remat", "save", "scan", "scipy", "set_memory_budget", "sparse_hessian",
    "sparse_jacobian", "sparsity", "stop_gradient", "switch", "test_util", "tree", "typeof", "typing",
    "value_and_grad", "vjp", "vmap", "while_loop",
]  # fmt: skip

# So that `from fandhe.errors import ShapeError` works.
_sys.modules["fandhe.errors"] = errors
# JAX has these three apart.
tree_util = flatten_util = _sys.modules["fandhe.tree_util"] = _sys.modules["fandhe.flatten_util"] = tree

# What loads on first use, which keeps `import fandhe` quick: packages, and the names in each module.
_PACKAGES = (
    "adapt",
    "config",
    "debug",
    "distributed",
    "experimental",
    "image",
    "lax",
    "nn",
    "ops",
    "optim",
    "random",
    "scipy",
    "test_util",
    "typing",
)
_LATER = {
    "transforms.vmap": ("vmap",),
    "transforms.control.branches": ("cond", "switch"),
    "transforms.callbacks": ("pure_callback",),
    "transforms.gradcheck": ("gradcheck",),
    "transforms.checkpointing": ("checkpoint", "remat"),
    "transforms.custom": ("custom_gradient", "custom_jvp", "custom_vjp"),
    "transforms.debugging": ("debug_nans",),
    "transforms.forward": ("jvp", "linearize"),
    "transforms.implicit": ("custom_linear_solve", "custom_root", "linear_transpose"),
    "transforms.jacobians": ("hessian", "jacfwd", "jacobian", "jacrev"),
    "transforms.jit": ("clear_caches", "jit"),
    "transforms.control.loops": ("fori_loop", "scan", "set_memory_budget", "while_loop"),
    "transforms.profiling": ("profile",),
    "transforms.reverse": ("grad", "hvp", "jvp_create_graph", "value_and_grad", "vjp"),
    "transforms.stop_gradient": ("stop_gradient",),
    "transforms.tracing": ("ShapeDtypeStruct", "eval_shape", "make_jaxpr", "make_tape", "typeof"),
    "sparse_derivatives.transforms": ("sparse_hessian", "sparse_jacobian", "sparsity"),
    "config": ("default_float", "default_matmul_precision", "disable_jit", "enable_x64"),
    "runtime": (
        *("block_until_ready", "device_get", "effects_barrier", "ensure_compile_time_eval", "named_call"),
        *("default_backend", "device_count", "local_device_count", "local_devices", "named_scope"),
        *("process_count", "process_index"),
    ),
    "io": ("load", "save"),
}


def _load(name: str) -> object:
    if name in _PACKAGES:
        return _import_module(f"fandhe.{name}")
    for module, names in _LATER.items():
        if name in names:
            globals()[name] = getattr(_import_module(f"fandhe.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'fandhe' has no attribute {name!r}")


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _load
del TYPE_CHECKING


def __dir__() -> list[str]:
    return __all__
