"""SciPy's rotations and trees under `fd.adapt`."""

import numpy as np
import pytest
from fandhe.errors import TracerConversionError
from scipy.spatial import ConvexHull, KDTree, cKDTree
from scipy.spatial.transform import Rotation, Slerp

import fandhe as fd
from tests.scipy.signal.checks import check, noise, same, summary

X, POINTS = noise(4, 3), noise(20, 3)
TURN = Rotation.from_rotvec([0.1, 0.7, -0.3])
TREE, BOX = KDTree(POINTS), cKDTree(POINTS % 2, boxsize=2)


def pair_energy(x):
    return sum(np.sum((x[i] - x[j]) ** 2) for i, j in sorted(cKDTree(x).query_pairs(2.5)))


ROTATIONS = {
    "apply": (lambda v, x: (Rotation.from_rotvec(v).apply(x), TURN.apply(x[0], inverse=True)), X[0], X),
    "euler": (lambda x: Rotation.from_euler("xyz", 9 * x, degrees=True).as_euler("ZYX"), X),
    "quaternion": (lambda q: (TURN * Rotation.from_quat(q)).inv().as_rotvec(True), X[:, 0]),
    "mrp": (lambda x: Rotation.from_mrp(x).as_mrp(), X),
    "identity": (lambda v: Rotation.from_rotvec(v).as_quat(), np.zeros(3)),
    "small": (lambda v: Rotation.from_rotvec(v).as_rotvec(), X / 9),
    "squared angle": (lambda v: Rotation.from_rotvec(v).magnitude() ** 2, np.zeros(3)),
    "orthogonal": (lambda m: Rotation.from_matrix(m).as_matrix(), TURN.as_matrix()),
    "power": (lambda n: (TURN**n).as_matrix(), 1.0),
    "mean": (lambda x: Rotation.from_rotvec(x).mean().as_matrix(), X / 2),
    "align": (lambda x: Rotation.align_vectors(x, POINTS[:4])[0].as_matrix(), X),
    "slerp": (lambda t, x: Slerp([0, 1], Rotation.from_rotvec(x))(t).as_matrix(), 0.3, X[:2]),
}
TREES = {
    "constant": lambda x: (TREE.query(x)[0], TREE.query(x[0], [1, 3], p=1)[0]),
    "periodic": lambda x: BOX.query(x % 2, 2)[0],
    "traced": lambda x: (KDTree(x).query(POINTS)[0], cKDTree(x).query(x, 2)[0]),
    "missing": lambda x: np.exp(-TREE.query(x, 3, distance_upper_bound=1.0)[0]),
    "ball": lambda x: np.sum(POINTS[TREE.query_ball_point(x[0], 2.0)] * x[0]),
    "pairs": pair_energy,
}


@pytest.mark.parametrize("name", ROTATIONS)
def test_rotations(name):
    # SciPy takes a matrix for orthogonal within a tolerance, which a short step would not leave.
    check(*ROTATIONS[name], second=True, step=1e-4 if name == "orthogonal" else 1e-6)


@pytest.mark.parametrize("name", TREES)
def test_trees(name):
    check(TREES[name], X, second=True)


def test_batches():
    def model(x):
        return TREES["traced"](Rotation.from_euler("zxz", x[0]).apply(x))

    gradient, xs = fd.grad(lambda x: summary(fd.adapt(model)(x))), noise(2, 4, 3)
    same(fd.vmap(gradient)(xs), np.stack([gradient(x) for x in xs]))


def test_a_hull_raises():
    with pytest.raises(TracerConversionError, match="ConvexHull"):
        fd.grad(fd.adapt(lambda x: ConvexHull(x).volume))(POINTS)
