"""Positional arguments line up with those of `torch.nn.functional`, and defaults agree."""

import inspect

import pytest
import torch.nn.functional as F

from fandhe import nn

# Ours end their positional arguments where one of these would come.
ABSENT = {"inplace", "size_average", "reduce", "_stacklevel", "out"}


def comparable(name):
    theirs = getattr(F, name, None)
    written_in_python = inspect.isfunction(theirs) and "args" not in inspect.signature(theirs).parameters
    return written_in_python and name not in ("layer_norm", "rms_norm")


@pytest.mark.parametrize("name", list(filter(comparable, nn.__all__)))
def test_signature(name):
    ours = inspect.signature(getattr(nn, name)).parameters
    theirs = {
        "axis" if key == "dim" else key: each
        for key, each in inspect.signature(getattr(F, name)).parameters.items()
    }
    positional = [key for key, each in ours.items() if each.kind != each.KEYWORD_ONLY]
    assert positional == list(theirs)[: len(positional)]
    assert ours.keys() - {"key", "where"} == theirs.keys() - ABSENT
    for key in ours.keys() - {"key", "where", "axis"}:
        assert ours[key].default == theirs[key].default, key
