import numpy as np
import pytest
import safetensors.torch
import torch

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn, random


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "int64", "bool"])
def test_pytorch_and_fandhe_read_each_others_files(tmp_path, dtype):
    tensor = torch.linspace(-3, 3, 6).reshape(2, 3).to(getattr(torch, dtype))
    safetensors.torch.save_file({"a.b": tensor}, tmp_path / "theirs", {"format": "pt"})
    loaded = fd.load(tmp_path / "theirs")
    assert loaded["a.b"].dtype.name == dtype
    np.testing.assert_array_equal(xp.astype(loaded["a.b"], xp.float64), tensor.double())
    fd.save(tmp_path / "ours", loaded)
    back = safetensors.torch.load_file(tmp_path / "ours")["a.b"]
    assert back.dtype == tensor.dtype
    assert torch.equal(back, tensor)


def test_a_sequential_goes_to_pytorch_and_back(tmp_path):
    ours = nn.Sequential(nn.Conv1d(2, 3, 2), nn.relu, nn.LayerNorm(4))
    theirs = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 2), torch.nn.ReLU(), torch.nn.LayerNorm(4))
    params, x = ours.init(random.key(0)), torch.linspace(-1, 1, 10).reshape(1, 2, 5)
    fd.save(tmp_path / "ours", params)
    theirs.load_state_dict(safetensors.torch.load_file(tmp_path / "ours"))
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "theirs")
    y = ours.apply(fd.load(tmp_path / "theirs", like=params), x)
    np.testing.assert_allclose(y, theirs(x).detach(), atol=1e-5)


def test_a_state_dict_can_be_saved(tmp_path):
    state = torch.nn.BatchNorm1d(3).state_dict()
    fd.save(tmp_path / "state", state)
    loaded = fd.load(tmp_path / "state")
    assert type(loaded) is type(state)
    assert list(loaded) == list(state)
    np.testing.assert_array_equal(loaded["running_var"], state["running_var"])
