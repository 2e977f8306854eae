"""`stft` and `istft` against PyTorch, whose signatures they have."""

import numpy as np
import pytest
import torch

import fandhe.numpy as xp
from tests.numpy.linalg.samples import assert_close, draw


@pytest.mark.parametrize("pad_mode", ["reflect", "constant", "replicate", "circular"])
@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize(
    "options",
    [
        {"n_fft": 8, "win_length": 8},
        {"n_fft": 9, "win_length": 6, "hop_length": 3, "normalized": True},
        {"n_fft": 8, "win_length": 8, "center": False, "onesided": False},
    ],
)
def test_as_pytorch(options, dtype, pad_mode):
    x, window = draw(2, 30, dtype=dtype), np.hamming(options["win_length"])
    theirs, ours = options | {"window": torch.tensor(window)}, options | {"window": window}
    want = torch.stft(torch.tensor(x), **theirs, pad_mode=pad_mode, return_complex=True)
    assert_close(xp.fft.stft(x, **ours, pad_mode=pad_mode), want.numpy())
    for length in (None, 25):
        rest = {"length": length, "return_complex": dtype == "c16"}
        assert_close(xp.fft.istft(want.numpy() ** 2, **ours, **rest), torch.istft(want**2, **theirs, **rest))
