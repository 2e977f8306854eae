"""A pretrained ResNet-18 as a pure function, and a map of the pixels that its answer depends on.

    python examples/resnet.py [IMAGE] [--output saliency.png]

Needs `pip install huggingface_hub pillow scikit-learn`, and downloads 47 MB of weights on its first run.
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

import fandhe as fd
import fandhe.numpy as xp
from fandhe import nn

REPOSITORY = "timm/resnet18.a1_in1k"
# The channel statistics of ImageNet, which the network was trained on.
MEAN, STD = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def load():
    """The pretrained parameters and running statistics: a flat dict, under the checkpoint's names."""
    return fd.load(hf_hub_download(REPOSITORY, "model.safetensors"))


def resnet18(params, images):
    """The 1,000 ImageNet scores of each image in `[batch, 3, height, width]`, with pixels from 0 to 1."""

    def unit(x, conv, norm, stride=1):
        weight = params[f"{conv}.weight"]
        x = nn.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        names = ("running_mean", "running_var", "weight", "bias")
        return nn.batch_norm(x, *(params[f"{norm}.{name}"] for name in names))[0]

    x = nn.max_pool2d(nn.relu(unit((images - MEAN) / STD, "conv1", "bn1", 2)), 3, stride=2, padding=1)
    for block in (f"layer{stage}.{i}" for stage in (1, 2, 3, 4) for i in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in params
        y = nn.relu(unit(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        y = unit(y, f"{block}.conv2", f"{block}.bn2")
        x = nn.relu(y + (unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x))
    return nn.linear(xp.mean(x, axis=(2, 3)), params["fc.weight"].T, params["fc.bias"])


@fd.jit
def explain(params, image):
    """The gradient of the best class's score in each pixel, and all the scores."""

    def best(image):
        scores = resnet18(params, image[None])[0]
        return xp.max(scores), scores

    return fd.grad(best, has_aux=True)(image)


def read(path=None):
    """The middle of an image file, or of scikit-learn's photograph of a flower, as `[3, 224, 224]`."""
    picture = Image.open(path) if path else Image.fromarray(load_sample_image("flower.jpg"))
    return np.asarray(ImageOps.fit(picture.convert("RGB"), (224, 224)), np.float32).transpose(2, 0, 1) / 255


def save_saliency(path, image, gradient):
    """Writes the image, and beside it the size of the gradient at each pixel."""
    saliency = np.abs(np.asarray(gradient)).max(0)
    heat = np.clip(saliency / np.quantile(saliency, 0.99), 0, 1)
    both = np.concatenate([image, np.broadcast_to(heat, image.shape)], axis=2)
    Image.fromarray((255 * both).round().astype(np.uint8).transpose(1, 2, 0)).save(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description="Classifies an image, and saves its saliency map.")
    parser.add_argument("image", nargs="?")
    parser.add_argument("--output", default="saliency.png")
    args = parser.parse_args(argv)

    image = read(args.image)
    gradient, scores = explain(load(), image)
    chances = np.asarray(nn.softmax(scores))
    for label in np.argsort(-chances)[:3]:
        print(f"ImageNet class {label}: {chances[label]:.1%}")
    save_saliency(args.output, image, gradient)
    print(f"saved {args.output}")


if __name__ == "__main__":
    main()
