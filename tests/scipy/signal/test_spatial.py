import numpy as np
import pytest
from scipy.spatial import distance

import fandhe as fd
from fandhe.scipy.spatial import distance as ours
from fandhe.scipy.spatial import distance_matrix
from tests.scipy.signal.checks import check, noise, same

X, Y, W = noise(7, 5), noise(4, 5), noise(5) ** 2
SMOOTH = [
    "braycurtis",
    "canberra",
    "chebyshev",
    "cityblock",
    "correlation",
    "cosine",
    "euclidean",
    "sqeuclidean",
]
BOOLEAN = ["dice", "hamming", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule"]


@pytest.fixture(params=["whole", "in blocks"])
def _blocks(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(ours, "_BLOCK", 50)


@pytest.mark.parametrize("metric", SMOOTH)
def test_weighted_metrics(metric):
    def distances(x, y, w):
        pair = getattr(distance, metric)
        return (
            distance.cdist(x, y, metric, w=w),
            distance.pdist(x, metric),
            pair(x[0], y[0], w),
            pair(x[1], y[1]),
        )

    check(distances, X, Y, W)


@pytest.mark.parametrize("metric", BOOLEAN)
def test_boolean_metrics(metric):
    for options in ({}, {"w": W}):
        same(
            ours.cdist(X > 0, Y > -0.5, metric, **options), distance.cdist(X > 0, Y > -0.5, metric, **options)
        )


def into_buffer(x):
    out = np.empty((7, 4))
    distance.cdist(x, Y, out=out)
    return out


CASES = {
    "minkowski": (lambda x, p, w: distance.cdist(x, Y, "minkowski", p=p, w=w), X, 2.0, W),
    "seuclidean": (lambda x, v: (distance.cdist(x, Y, "se"), distance.seuclidean(x[0], x[1], v)), X, W + 1),
    "mahalanobis": (lambda x: distance.pdist(np.vstack([x, Y]), "mahalanobis"), X),
    "one pair": (lambda x, m: distance.mahalanobis(x[0], x[1], m), X, X.T @ X),
    "jensenshannon": (
        lambda x: (distance.pdist(x, "js"), distance.jensenshannon(x[:4], Y**2, 2, axis=1)),
        X**2 + 1,
    ),
    "squareform": (lambda x: distance.squareform(2 * distance.squareform(distance.pdist(x))), X),
    "matrix": (lambda x: [distance.cdist(x, Y, "minkowski", p=p) for p in (1, 2, 3, np.inf)], X),
    "own metric": (lambda x: distance.cdist(x[:2], Y[:2], lambda u, v: u @ v if u[0] > v[0] else 0.0), X),
    "buffer": (into_buffer, X),
    "diagonal": (lambda x, w: distance.cdist(x, x, w=w), X, W),
    "diagonal of a cube root": (lambda x: distance.cdist(x, x, "minkowski", p=3), X),
    "diagonal with a covariance": (lambda x, m: distance.cdist(x, x, "mahalanobis", VI=m), X, X.T @ X),
}


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize("name", CASES)
def test_derivatives(name):
    check(*CASES[name], second=True)


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_distance_matrix(p):
    same(distance_matrix(X, Y, p), np.linalg.norm(X[:, None] - Y, p, axis=-1))


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize(
    "squares",
    [
        lambda x: ours.cdist(x, x) ** 2,
        lambda x: ours.squareform(ours.pdist(x)) ** 2,
        lambda x: (ours.cdist(x, x, "minkowski") / 2) ** 2 * 4,
    ],
)
def test_squared_distances_have_exact_hessians_at_equal_points(squares):
    x = X[[0, 1, 0, 1]]
    expected = np.einsum("ij,kl->ikjl", 4 * (4 * np.eye(4) - 1), np.eye(5))
    same(fd.hessian(lambda x: squares(x).sum())(x), expected)


@pytest.mark.parametrize("metric", [*SMOOTH, "jensenshannon"])
def test_the_diagonal_adds_nothing_to_a_gradient(metric):
    x = np.where(np.arange(5) == 0, 0, X**2 + 0.1)
    whole = fd.grad(lambda x: ours.cdist(x, x, metric).sum())
    half = fd.grad(lambda x: ours.pdist(x, metric).sum())
    assert np.isfinite(whole(x)).all()
    same(whole(x), 2 * half(x))


def test_a_function_as_the_metric():
    same(ours.cdist(X, Y, ours.minkowski, p=3), distance.cdist(X, Y, "minkowski", p=3))
    same(ours.pdist(X, ours.cosine), distance.pdist(X, "cosine"))


@pytest.mark.parametrize(
    "call",
    [
        lambda: ours.cdist(X, Y.T),
        lambda: ours.cdist(X, Y, "nearest"),
        lambda: ours.pdist(X, w=-W),
        lambda: ours.euclidean(X, X),
        lambda: ours.squareform(W),
        lambda: ours.squareform(X[:5]),
    ],
)
def test_bad_input(call):
    with pytest.raises(ValueError, match=r"(dist|euclidean|squareform): "):
        call()
