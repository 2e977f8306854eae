"""The functions with PyTorch's meaning: values and gradients, on data with ties."""

import numpy as np
import pytest
import torch

import fandhe as fd
import fandhe.numpy as xp

RNG = np.random.default_rng(0)
TIED, DISTINCT = RNG.integers(-2, 3, (2, 4, 6)).astype(float), RNG.normal(size=(2, 4, 6))
PLACES = RNG.integers(0, 4, (4, 6))


def shared(call, data=TIED):
    return lambda x, y: call(xp, x, y), lambda x, y: call(torch, x, y), data


def scattered(reduce, include_self, data):
    name = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    return (
        lambda x, y: xp.scatter(x, PLACES, y, 0, reduce, include_self),
        lambda x, y: x.scatter_reduce(0, torch.tensor(PLACES), y, name, include_self=include_self),
        data,
    )


CASES = {
    "cummax": shared(lambda m, x, y: m.cummax(x, 1)),
    "cummin": shared(lambda m, x, y: m.cummin(x, 0)),
    "logcumsumexp": shared(lambda m, x, y: m.logcumsumexp(x * 30, 1)),
    "topk": shared(lambda m, x, y: m.topk(x, 3, 0), DISTINCT),
    "kthvalue": shared(lambda m, x, y: m.kthvalue(x, 2), DISTINCT),
    "rsqrt": shared(lambda m, x, y: m.rsqrt(x + 3)),
    **{f"cdist-{p}": shared(lambda m, x, y, p=p: m.cdist(x, y, p)) for p in (0.0, 1.0, 2.0, 3.0)},
    **{f"scatter-{r}": scattered(r, True, TIED) for r in ("sum", "prod", "mean", "max", "min")},
    **{f"scatter-{r}-alone": scattered(r, False, DISTINCT) for r in ("sum", "prod", "mean", "max", "min")},
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    ours, theirs, data = CASES[name]
    tensors = [torch.tensor(x, requires_grad=True) for x in data]
    wanted = theirs(*tensors)
    wanted = list(wanted) if isinstance(wanted, tuple) else [wanted]
    for got, want in zip(fd.tree.leaves(ours(*data)), wanted, strict=True):
        np.testing.assert_allclose(got, want.detach(), rtol=1e-13)
    weights = np.random.default_rng(1).normal(size=wanted[0].shape)
    found = fd.grad(lambda x, y: xp.sum(fd.tree.leaves(ours(x, y))[0] * weights), (0, 1))(*data)
    slopes = torch.autograd.grad(wanted[0], tensors, torch.tensor(weights), materialize_grads=True)
    np.testing.assert_allclose(found, torch.stack(slopes), atol=1e-11)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_unique_consecutive(axis):
    x = TIED[0][[0, 0, 1, 0]][:, [0, 1, 1, 2]]
    wanted = torch.unique_consecutive(torch.tensor(x), True, True, axis)
    for got, want in zip(xp.unique_consecutive(x, True, True, axis), wanted, strict=True):
        np.testing.assert_array_equal(np.asarray(got), want.numpy(), strict=True)
