import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fandhe import nn
from tests.peers.nn.compare import agree, grid, normal, rng, same_name, uniform

pytestmark = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])


def signs(*shape):
    return rng.choice([-1, 1], shape)


def test_regression(reduction):
    x, y = 2 * normal(3, 4), normal(3, 4)
    y[0, 0] = x[0, 0]
    for name in ("mse_loss", "l1_loss", "huber_loss"):
        same_name(name, x, y, reduction=reduction)
        same_name(name, x, y, reduction=reduction, weight=uniform(3, 4))
    same_name("huber_loss", x, y, reduction=reduction, delta=0.4)
    for beta in (0.0, 0.5, 1.0):
        same_name("smooth_l1_loss", x, y, reduction=reduction, beta=beta)


def test_binary(reduction):
    x, p, y = 3 * normal(3, 4), uniform(3, 4), uniform(3, 4)
    x[0, 0] = 0
    for weight in (None, uniform(4)):
        same_name("binary_cross_entropy", p, y, weight=weight, reduction=reduction, order=1)
        same_name("multilabel_soft_margin_loss", x, y, weight=weight, reduction=reduction)
        for pos_weight in (None, 3 * uniform(4)):
            options = {"weight": weight, "pos_weight": pos_weight, "reduction": reduction}
            same_name("binary_cross_entropy_with_logits", x, y, **options)
    ends = np.array([0.0, 0, 1, 1]), np.array([0.0, 1, 0, 1])
    same_name("binary_cross_entropy", *ends, reduction=reduction, order=0)
    same_name("soft_margin_loss", x, signs(3, 4), reduction=reduction)


def test_sigmoid_focal_loss(reduction):
    """torchvision's formula, from PyTorch's parts."""
    for alpha, gamma in [(0.25, 2.0), (-1, 0.5), (0.9, 0.0)]:

        def theirs(x, y, alpha=alpha, gamma=gamma):
            right = torch.lerp(1 - x.sigmoid(), x.sigmoid(), y)
            each = F.binary_cross_entropy_with_logits(x, y, reduction="none") * (1 - right) ** gamma
            each = each if alpha < 0 else each * (alpha * y + (1 - alpha) * (1 - y))
            return each if reduction == "none" else getattr(each, reduction)()

        agree(
            lambda x, y, o=(alpha, gamma): nn.sigmoid_focal_loss(x, y, *o, reduction),
            theirs,
            normal(3, 4),
            uniform(3, 4),
        )


@pytest.mark.parametrize("shape", [(4,), (6, 4), (3, 4, 2, 3)])
def test_classes(reduction, shape):
    x, labels = 2 * normal(*shape), np.asarray(rng.integers(0, 4, shape[:1] + shape[2:] if shape[1:] else ()))
    for options in grid(weight=[None, uniform(4)], reduction=[reduction]):
        ignoring = [{}, {"ignore_index": int(labels.flat[0])}] if labels.ndim else [{}]
        for ignore in ignoring:
            same_name("nll_loss", x, labels, **options, **ignore)
        for smoothing in (0.0, 0.2):
            same_name("cross_entropy", x, uniform(*shape), label_smoothing=smoothing, **options)
            for ignore in ignoring:
                same_name("cross_entropy", x, labels, label_smoothing=smoothing, **options, **ignore)
    same_name("cross_entropy", x, np.full_like(labels, -100), reduction=reduction, order=0)


def test_margins(reduction):
    x, labels = normal(5, 4), rng.integers(0, 4, 5)
    for options in grid(
        p=[1, 2], margin=[1.0, 0.3], weight=[None, uniform(4)], reduction=[reduction], order=[1]
    ):
        same_name("multi_margin_loss", x, labels, **options)
    same_name("multi_margin_loss", x[0], np.array(2), reduction=reduction, order=1)
    lists = np.array([[3, 0, -1, 1], [-1, 0, 0, 0], [0, 1, 2, 3], [2, 2, -1, -1], [1, -1, 3, 3]])
    same_name("multilabel_margin_loss", x, lists, reduction=reduction, order=1)
    same_name("multilabel_margin_loss", x[0], lists[0], reduction=reduction, order=1)


def test_embeddings(reduction):
    a, b, c = normal(3, 6, 4)
    for margin in (0.1, 1.0):
        options = {"margin": margin, "reduction": reduction}
        same_name("hinge_embedding_loss", a, signs(6, 4), **options)
        same_name("cosine_embedding_loss", a, b, signs(6), **options)
        same_name("cosine_embedding_loss", a[0], b[0], np.array(1), **options)
        same_name("margin_ranking_loss", a, b, signs(6, 4), **options)
        for more in grid(p=[1.0, 2.0, 3.0], swap=[False, True], eps=[1e-6, 0.1]):
            same_name("triplet_margin_loss", a, b, c, **options, **more)


@pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")
def test_kl_div(reduction):
    for each in (reduction, "batchmean"):
        for log_target in (False, True):
            same_name("kl_div", normal(3, 4), uniform(3, 4), reduction=each, log_target=log_target)
    same_name("kl_div", normal(3), np.array([0.0, 0.3, 0.7]), reduction=reduction, order=0)


def test_likelihoods(reduction):
    for options in grid(log_input=[False, True], full=[False, True], eps=[1e-8, 0.1], reduction=[reduction]):
        same_name("poisson_nll_loss", uniform(3, 4), 4 * uniform(3, 4), **options)
    for options in grid(full=[False, True], eps=[1e-6, 0.4], reduction=[reduction]):
        for var in (uniform(3, 4), uniform(3), uniform(3, 1), 0.7):
            same_name("gaussian_nll_loss", normal(3, 4), normal(3, 4), var, **options)


@pytest.mark.parametrize("blank", [0, 3])
def test_ctc_loss(reduction, blank):
    """Through a softmax, without which PyTorch's gradient is not the derivative of its loss."""

    def compare(*args, order=1, **options):
        ours, theirs = (
            lambda x, *rest, lib=lib: lib.ctc_loss(lib.log_softmax(x, -1), *rest, blank, reduction, **options)
            for lib in (nn, F)
        )
        agree(ours, theirs, *args, order=order)

    x, labels = normal(7, 4, 4), np.array([[1, 1, 2], [2, 1, 0], [0, 0, 0], [2, 2, 2]])
    frames, lengths = np.array([7, 4, 3, 5]), np.array([3, 2, 0, 3])
    compare(x, labels, frames, lengths)
    compare(x, np.array([1, 1, 2, 2, 1, 2, 2, 2]), tuple(frames.tolist()), tuple(lengths.tolist()))
    compare(x[:, 0], labels[0], np.array(7), np.array(3))
    too_few = np.array([7, 4, 3, 4])
    compare(x, labels, too_few, lengths, zero_infinity=True)
    compare(x, labels, too_few, lengths, order=0)
