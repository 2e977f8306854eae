import re

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image

import fandhe as fd
from examples import resnet

# From timm's names to those of the transformers library, whose ResNet does not need torchvision.
RENAMES = [
    (r"^fc", "classifier.1"),
    (r"^conv1", "resnet.embedder.embedder.convolution"),
    (r"^bn1", "resnet.embedder.embedder.normalization"),
    (r"^layer(\d)", lambda match: f"resnet.encoder.stages.{int(match[1]) - 1}.layers"),
    (r"conv(\d)", lambda match: f"layer.{int(match[1]) - 1}.convolution"),
    (r"bn(\d)", lambda match: f"layer.{int(match[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
]


@pytest.fixture(scope="module")
def reference():
    """PyTorch's forward pass, in the precision of its input."""
    state = safetensors.torch.load_file(hf_hub_download(resnet.REPOSITORY, "model.safetensors"))
    for pattern, replacement in RENAMES:
        state = {re.sub(pattern, replacement, name): tensor for name, tensor in state.items()}
    config = transformers.ResNetConfig(
        hidden_sizes=[64, 128, 256, 512], depths=[2] * 4, layer_type="basic", num_labels=1000
    )
    model = transformers.ResNetForImageClassification(config).eval()
    model.load_state_dict(state)
    mean, std = torch.tensor(resnet.MEAN), torch.tensor(resnet.STD)
    return lambda images: model.to(images.dtype)((images - mean) / std).logits


def test_scores_match_pytorch(reference):
    image, params = resnet.read(), resnet.load()
    images = np.stack([image, np.random.default_rng(0).random(image.shape, np.float32)])
    want = reference(torch.tensor(images)).detach().numpy()
    for name, run in [("op by op", resnet.resnet18), ("compiled", fd.jit(resnet.resnet18))]:
        error = np.abs(np.asarray(run(params, images)) - want).max()
        print(f"largest difference, {name}: {error:.1e}")
        assert error < 1e-3


def test_the_saliency_map(reference, tmp_path):
    # In float32, rounding puts a few units on the other side of a kink, which changes whole pixels.
    pixels = resnet.read().astype(np.float64)
    image = torch.tensor(pixels, requires_grad=True)
    reference(image[None]).max().backward()
    np.testing.assert_allclose(resnet.explain(resnet.load(), pixels)[0], image.grad, atol=1e-10)

    resnet.main(["--output", str(tmp_path / "saliency.png")])
    with Image.open(tmp_path / "saliency.png") as picture:
        heat = np.asarray(picture)[:, 224:, 0]
    assert np.corrcoef(heat.ravel(), image.grad.abs().amax(0).ravel())[0, 1] > 0.9
