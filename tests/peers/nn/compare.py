"""Runs one call through fandhe and PyTorch, and compares values, gradients and Hessian-vector products."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F

import fandhe as fd
from fandhe import nn

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape)


def uniform(*shape, low=0.05, high=0.95):
    return rng.uniform(low, high, shape)


def grid(**choices):
    """Every combination of the options."""
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def to_torch(x):
    return torch.tensor(x) if isinstance(x, np.ndarray) else x


def close(got, want, tolerance=1e-9):
    got, want = np.asarray(got), want.detach().numpy()
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def agree(ours, theirs, *args, order=2, tolerance=1e-9):
    """Differentiates in each floating-point array of `args`. `order` is as far as PyTorch can go."""
    moving = [i for i, x in enumerate(args) if isinstance(x, np.ndarray) and x.dtype.kind == "f"]
    tensors = [to_torch(x).requires_grad_() if i in moving else to_torch(x) for i, x in enumerate(args)]
    wanted = fd.tree.leaves(theirs(*tensors))
    for got, want in zip(fd.tree.leaves(ours(*args)), wanted, strict=True):
        close(got, want, tolerance)
    if not order:
        return
    smooth = [i for i, y in enumerate(wanted) if y.requires_grad]
    shifts = {i: np.asarray(normal(*wanted[i].shape)) for i in smooth}

    def total(outs, convert):
        """Squared, so that a linear function has a Hessian too."""
        return sum(((outs[i] + convert(shifts[i])) ** 2).sum() for i in smooth)

    def scalar(*xs):
        given = dict(zip(moving, xs, strict=True))
        return total(fd.tree.leaves(ours(*(given.get(i, x) for i, x in enumerate(args)))), lambda x: x)

    xs, leaves = tuple(args[i] for i in moving), [tensors[i] for i in moving]
    grads = torch.autograd.grad(
        total(wanted, to_torch), leaves, create_graph=order > 1, materialize_grads=True
    )
    for got, want in zip(fd.grad(scalar, tuple(range(len(xs))))(*xs), grads, strict=True):
        close(got, want, tolerance)
    if order > 1:
        vs = tuple(np.asarray(normal(*x.shape)) for x in xs)
        along = sum((g * to_torch(v)).sum() for g, v in zip(grads, vs, strict=True))
        products = torch.autograd.grad(along, leaves, materialize_grads=True)
        for got, want in zip(fd.hvp(scalar, xs, vs), products, strict=True):
            close(got, want, tolerance)


def same_name(name, *args, order=2, tolerance=1e-9, **options):
    """`agree` for the function called `name` in both libraries."""
    translated = {"dim" if key == "axis" else key: to_torch(value) for key, value in options.items()}
    agree(
        lambda *xs: getattr(nn, name)(*xs, **options),
        lambda *xs: getattr(F, name)(*xs, **translated),
        *args,
        order=order,
        tolerance=tolerance,
    )
