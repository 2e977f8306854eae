"""Times fandhe's convolution and its two gradients against PyTorch's, on the same operands in one run.

    python benchmarks/conv.py [--variant avx2] [--dtype float64]

Times include the Python call and the allocation of the result.
"""

import argparse
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from gemm import Call, measure

from fandhe.backends.cpu import library
from fandhe.primitives.spatial.convolution import conv_input_p, conv_p, conv_weight_p


class Case(NamedTuple):
    images: int
    inputs: int
    outputs: int
    side: int
    kernel: int
    stride: int = 1
    groups: int = 1


CASES = [
    Case(32, 3, 32, 32, 3),
    Case(32, 32, 64, 16, 3),
    Case(4, 3, 64, 224, 7, stride=2),
    Case(4, 64, 64, 56, 3),
    Case(4, 64, 128, 56, 3, stride=2),
    Case(8, 512, 512, 7, 3),
    Case(8, 1024, 256, 14, 1),
    Case(4, 128, 128, 56, 3, groups=32),
    Case(1, 1024, 2048, 14, 3, groups=64),
    Case(4, 32, 32, 112, 3, groups=32),
    Case(4, 96, 96, 56, 3, stride=2, groups=96),
    Case(4, 96, 96, 56, 7, groups=96),
    Case(8, 960, 960, 7, 3, groups=960),
    Case(1, 1, 1, 1024, 5),
]


def prepare(case: Case, dtype: str) -> list[tuple[Call, Call]]:
    """Our call and PyTorch's, for the result and for the gradients in the input and in the weight."""
    images, inputs, outputs, side, kernel, stride, groups = case
    size = (side - 1) // stride + 1
    shapes = (images, inputs, side), (outputs, inputs // groups, kernel), (images, outputs, size)
    rng = np.random.default_rng(0)
    x, w, y = (rng.standard_normal((*shape, shape[-1])).astype(dtype) for shape in shapes)
    steps = {"stride": (stride,) * 2, "padding": (kernel // 2,) * 2, "dilation": (1, 1)}
    params: dict[str, Any] = {**steps, "groups": groups}
    tx, tw, ty = map(torch.from_numpy, (x, w, y))
    backward = partial(
        torch.ops.aten.convolution_backward, ty, tx, tw, None, *steps.values(), False, (0, 0), groups
    )
    calls = [
        (conv_p, x, w, size, partial(torch.conv2d, tx, tw, **params)),
        (conv_input_p, w, y, side, partial(backward, (True, False, False))),
        (conv_weight_p, x, y, kernel, partial(backward, (False, True, False))),
    ]
    return [
        (partial(ours, a, b, size=(n, n), zero_wins=ours is not conv_p, **params), theirs)
        for ours, a, b, n, theirs in calls
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Times convolutions.")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--variant", choices=library.variants(), default=library.variants()[0])
    parser.add_argument("--seconds", type=float, default=0.1, help="per case and library")
    options = parser.parse_args()
    library.use_variant(options.variant)

    print(f"{options.variant}, {library.load()[1].fd_get_threads()} threads; milliseconds, fandhe / torch")
    print(f"{' '.join(Case._fields):48}", *(f"{name:>17}" for name in ("result", "input", "weight")))
    for case in CASES:
        times = [
            [1e3 * measure(call, options.seconds) for call in pair] for pair in prepare(case, options.dtype)
        ]
        cells = (f"{ours:7.2f} / {theirs:7.2f}" for ours, theirs in times)
        print(f"{' '.join(map(str, case)):48}", *cells, flush=True)


if __name__ == "__main__":
    main()
