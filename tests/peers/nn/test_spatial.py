import numpy as np
import pytest
import torch.nn.functional as F

from fandhe import nn
from tests.peers.nn.compare import close, grid, normal, same_name, to_torch

SPATIAL = {1: (9,), 2: (7, 8), 3: (5, 6, 5)}
each_rank = pytest.mark.parametrize("rank", SPATIAL)


@each_rank
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_conv(rank):
    kernel, uneven = (2, 3, 1)[:rank], (2, 1, 3)[:rank]
    for options in [
        *grid(stride=[1, uneven], padding=[0, uneven, 4], dilation=[1, 2], groups=[1, 2]),
        *grid(padding=["same", "valid"], dilation=[1, 3 if rank < 3 else 2], groups=[4]),
    ]:
        weight = normal(4, 4 // options["groups"], *kernel)
        same_name(f"conv{rank}d", normal(2, 4, *SPATIAL[rank]), weight, normal(4), **options)
    same_name(f"conv{rank}d", normal(3, *SPATIAL[rank]), normal(2, 3, *kernel))
    same_name(f"conv{rank}d", normal(0, 3, *SPATIAL[rank]), normal(2, 3, *kernel), order=1)


@each_rank
def test_conv_transpose(rank):
    kernel = (2, 3, 2)[:rank]
    for options in grid(
        stride=[2, (3, 2, 2)[:rank]], padding=[0, 2], output_padding=[0, 1], groups=[1, 2], dilation=[1, 2]
    ):
        weight, bias = normal(4, 3, *kernel), normal(3 * options["groups"])
        same_name(f"conv_transpose{rank}d", normal(2, 4, *(3, 4, 3)[:rank]), weight, bias, **options)
    same_name(f"conv_transpose{rank}d", normal(4, *SPATIAL[rank]), normal(4, 3, *kernel))


@each_rank
def test_max_pool(rank):
    for options in grid(
        kernel_size=[2, (3, 2, 3)[:rank]],
        stride=[None, 1, 2],
        padding=[0, 1],
        dilation=[1, 2],
        ceil_mode=[False, True],
    ):
        # Rounded, so that there are ties.
        same_name(f"max_pool{rank}d", normal(2, 2, *SPATIAL[rank]).round(), return_indices=True, **options)
    same_name(f"max_pool{rank}d", normal(2, *SPATIAL[rank]), 2)


def test_max_pool_of_nan_and_infinity():
    x = np.array([[1, np.nan, 3, -np.inf, -np.inf, -np.inf, np.inf, 2]])
    same_name("max_pool1d", x, 2, 1, 1, return_indices=True, order=0)


@each_rank
def test_max_unpool(rank):
    x = normal(2, 2, *SPATIAL[rank])
    for options in grid(kernel_size=[2, 3], padding=[0, 1]):
        values, indices = map(np.asarray, getattr(nn, f"max_pool{rank}d")(x, return_indices=True, **options))
        for size in (x.shape, x.shape[2:]):
            same_name(f"max_unpool{rank}d", values, indices, output_size=size, **options)
    even = normal(2, *(4,) * rank)
    same_name(
        f"max_unpool{rank}d",
        *map(np.asarray, getattr(nn, f"max_pool{rank}d")(even, 2, return_indices=True)),
        2,
    )


@each_rank
def test_avg_pool(rank):
    for options in grid(
        kernel_size=[2, (3, 2, 4)[:rank]],
        stride=[None, 2],
        padding=[0, 1],
        ceil_mode=[False, True],
        count_include_pad=[False, True],
    ):
        same_name(f"avg_pool{rank}d", normal(2, 2, *SPATIAL[rank]), **options)
    same_name(
        f"avg_pool{rank}d", normal(2, *SPATIAL[rank]), 3, 1, **({"divisor_override": 5} if rank > 1 else {})
    )


@pytest.mark.parametrize(
    ("rank", "size"), [(1, 1), (1, 3), (1, 4), (1, 13), (2, 1), (2, 3), (2, (None, 4)), (2, (9, 5))]
)
def test_adaptive_pools(rank, size):
    for leading in ((2, 3), (2,)):
        x = normal(*leading, *SPATIAL[rank]).round()
        same_name(f"adaptive_avg_pool{rank}d", x, size)
        same_name(f"adaptive_max_pool{rank}d", x, size)
        same_name(f"adaptive_max_pool{rank}d", x, size, return_indices=True)


def test_fold_and_unfold():
    for leading in ((2, 3), (2,)):
        for options in grid(
            kernel_size=[2, (3, 2)], dilation=[1, (1, 2)], padding=[0, (2, 1)], stride=[1, (2, 3)]
        ):
            x = normal(*leading, 5, 6)
            same_name("unfold", x, **options)
            same_name("fold", normal(*nn.unfold(x, **options).shape), (5, 6), **options)


def test_pixel_shuffles():
    for leading in ((), (2, 1)):
        same_name("pixel_shuffle", normal(*leading, 18, 2, 4), 3)
        same_name("pixel_unshuffle", normal(*leading, 3, 4, 6), 2)


@pytest.mark.parametrize(
    ("mode", "rank"),
    [
        *((mode, rank) for mode in ("nearest", "nearest-exact", "area") for rank in SPATIAL),
        *[("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)],
    ],
)
def test_interpolate(mode, rank):
    sizes = [
        *grid(size=[1, (13, 3, 5)[:rank], SPATIAL[rank]]),
        *grid(scale_factor=[2.0, 0.6, (1.7, 0.45, 1.3)[:rank]], recompute_scale_factor=[None, True]),
    ]
    blends = mode.endswith(("linear", "cubic"))
    extras = grid(align_corners=[False, True], antialias=[False, True][: 1 + (rank == 2)]) if blends else [{}]
    for options in sizes:
        for extra in extras:
            same_name(
                "interpolate",
                normal(1, 2, *SPATIAL[rank]),
                mode=mode,
                order=1 + (options is sizes[1]),
                **options,
                **extra,
            )


@pytest.mark.parametrize("options", grid(mode=["bilinear", "bicubic"], antialias=[False, True]), ids=str)
def test_a_scale_factor_that_keeps_the_size(options):
    """Values only: here PyTorch's gradient can fail its own gradcheck."""
    same_name("interpolate", normal(1, 2, 7, 8), scale_factor=1.05, order=0, **options)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_rounds_as_pytorch_does(mode):
    for length in range(1, 30):
        x = np.arange(length, dtype=np.float32).reshape(1, 1, -1)
        for size in range(1, 50):
            close(nn.interpolate(x, size, mode=mode), F.interpolate(to_torch(x), size, mode=mode), 0)
