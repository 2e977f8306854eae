"""Composable function transforms over the Array API, compiled to C."""

from fandhe import nn, numpy, optim, random, tree
from fandhe.core import errors
from fandhe.core.array import Array
from fandhe.transforms.batching import vmap
from fandhe.transforms.branches import cond, switch
from fandhe.transforms.callbacks import pure_callback
from fandhe.transforms.checking import gradcheck
from fandhe.transforms.checkpointing import checkpoint
from fandhe.transforms.custom import custom_jvp, custom_vjp
from fandhe.transforms.debugging import debug_nans
from fandhe.transforms.forward import jvp, linearize
from fandhe.transforms.jacobians import hessian, jacfwd, jacobian, jacrev
from fandhe.transforms.jit import jit
from fandhe.transforms.loops import fori_loop, scan, while_loop
from fandhe.transforms.products import hvp, jvp_create_graph
from fandhe.transforms.profiling import profile
from fandhe.transforms.reverse import grad, value_and_grad, vjp
from fandhe.transforms.tracing import ShapeDtypeStruct, eval_shape, make_tape, stop_gradient

__all__ = [
    "Array",
    "ShapeDtypeStruct",
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "debug_nans",
    "errors",
    "eval_shape",
    "fori_loop",
    "grad",
    "gradcheck",
    "hessian",
    "hvp",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "jvp_create_graph",
    "linearize",
    "make_tape",
    "nn",
    "numpy",
    "optim",
    "profile",
    "pure_callback",
    "random",
    "scan",
    "stop_gradient",
    "switch",
    "tree",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
