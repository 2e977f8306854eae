"""PyTorch's and JAX's arrays, in and out."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import fandhe as fd
import fandhe.numpy as xp
from fandhe.core.errors import ArgumentError, DTypeError


def loss(x):
    return (x * x).sum()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_tensors_in_and_tensors_out(dtype):
    x = torch.tensor([[1.5, -2], [0.25, 3]], dtype=dtype).T
    for function in (fd.value_and_grad(loss), fd.jit(fd.value_and_grad(loss))):
        torch.testing.assert_close(function(x), (loss(x), 2 * x), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["bool", "uint8", "int64", "float16", "bfloat16", "float32", "complex64"])
def test_dlpack_shares_memory_both_ways(name):
    tensor = torch.zeros(3, dtype=getattr(torch, name))
    ours = xp.from_dlpack(tensor)
    back = torch.from_dlpack(ours)
    assert (ours.dtype, back.dtype, back.data_ptr()) == (getattr(xp, name), tensor.dtype, tensor.data_ptr())
    ours[0] = tensor[1] = 1
    assert back.tolist() == ours.tolist() == [1, 1, 0]


def test_a_write_by_pytorch_reaches_no_copy():
    x = xp.arange(3.0)
    before = x.copy()
    torch.from_dlpack(x).add_(1)
    assert (x.tolist(), before.tolist(), torch.from_dlpack(x[::-1]).tolist()) == (
        [1, 2, 3],
        [0, 1, 2],
        [3, 2, 1],
    )


def test_lazy_conjugates_and_mixed_operands():
    z = torch.tensor([1 + 2j])
    assert xp.asarray(z.conj()).tolist() == [1 - 2j]
    assert xp.asarray(z.conj().imag).tolist() == [-2]
    data = torch.tensor([2.0, 3.0])
    assert fd.grad(lambda w: (data * w + w * data).sum())(np.ones(2)).tolist() == [4, 6]


def test_tensors_that_we_cannot_hold():
    for attempt in (xp.asarray, xp.from_dlpack, fd.grad(loss), fd.jit(loss)):
        with pytest.raises(DTypeError, match=r"requires grad.*detach"):
            attempt(torch.ones(2, requires_grad=True))
        for tensor in (torch.ones(2, device="meta"), torch.ones(2).to_sparse()):
            with pytest.raises(ArgumentError, match="dense array that is on the CPU"):
                attempt(tensor)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_jax_arrays_in_and_out(dtype):
    x = jnp.array([1.5, -2], dtype)
    slope = fd.grad(loss)(x)
    assert (type(slope), slope.dtype, slope.tolist()) == (type(x), dtype, [3, -4])
