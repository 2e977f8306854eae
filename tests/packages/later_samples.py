"""Part of the fourth and fifth samples, with the functions that showed faults."""

import colorspacious
import numpy as np
import statsmodels.api as sm
import trimesh
from impedance.models.circuits import CustomCircuit, elements
from periodictable import nsf
from pyquaternion import Quaternion
from sgp4.model import WGS72, Satrec
from statsmodels.tsa import stattools

X = np.linspace(0.2, 3.0, 7)
SIGNAL = [1.2, 0.4, 2.9, 1.7, 5.2, 0.9, 3.4, 2.3, 2.8, 3.1]
DESIGN = np.stack([np.ones(10), np.linspace(-1, 2, 10)], axis=1)
CLOUD = np.array([[0.1, 0.2, 0.3], [1.2, 0.1, -0.2], [0.3, 1.4, 0.1], [-0.2, 0.4, 1.1]])
FACES = np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])


def satellite(p):
    body = Satrec()
    body.sgp4init(WGS72, "i", 5, 18441.785, 2.8e-5, 0.0, 0.0, p[0], p[1], p[2], 0.337, p[3], 6.086)
    return body.sgp4_tsince(p[4])[1:]


FUNCTIONS = [
    ("sgp4.near_earth", satellite, [0.186, 5.79, 0.598, 0.0472, 360]),
    ("sgp4.deep_space", satellite, [0.68, 4.6, 1.1, 0.00875, 1500]),
    (
        "pyquaternion.slerp",
        lambda p: Quaternion.slerp(Quaternion(p[:4]), Quaternion(0.5, 0.1, 0.7, 0.2), p[4]).elements,
        [1, 0.5, 0.2, 0.7, 0.3],
    ),
    (
        "pyquaternion.yaw_pitch_roll",
        lambda p: Quaternion(matrix=Quaternion(*p).rotation_matrix).yaw_pitch_roll,
        [1, 0.5, 0.2, 0.7],
    ),
    (
        "impedance.CustomCircuit",
        lambda p: CustomCircuit("R0-p(R1,C1)-W1", initial_guess=list(p)).predict(X, use_initial=True),
        [0.1, 0.5, 2, 0.3],
    ),
    ("impedance.Wo", lambda p: elements.Wo(list(p), list(X)), [0.5, 2]),
    ("impedance.T", lambda p: elements.T(list(p), list(X)), [1, 2, 0.5, 0.3]),
    (
        "colorspacious.CAM02-UCS",
        lambda p: colorspacious.cspace_convert(p, "sRGB1", "CAM02-UCS"),
        [0.3, 0.6, 0.2],
    ),
    ("statsmodels.OLS", lambda p: sm.OLS(p, DESIGN).fit().tvalues, SIGNAL),
    ("statsmodels.pacf", lambda p: stattools.pacf(p, nlags=3), SIGNAL),
    (
        "periodictable.neutron_sld",
        lambda p: nsf.neutron_sld("SiO2", density=p[0], wavelength=p[1]),
        [2.2, 4.75],
    ),
    (
        "trimesh.mass_properties",
        lambda p: trimesh.triangles.mass_properties((CLOUD * p)[FACES]).inertia,
        [1, 2, 0.7],
    ),
    ("trimesh.Trimesh", lambda p: trimesh.Trimesh(CLOUD * p, FACES).area, [1, 2, 0.7]),
    (
        "trimesh.closest_point",
        lambda p: trimesh.triangles.closest_point(CLOUD[FACES], np.tile(p, (4, 1))),
        [1, 0.9, 0.7],
    ),
    (
        "trimesh.rotation_matrix",
        lambda p: trimesh.transform_points(CLOUD, trimesh.transformations.rotation_matrix(p[0], p[1:])),
        [0.4, 1, 2, 0.7],
    ),
    (
        "impedance.parallel",
        lambda p: elements.p([elements.R([p[0]], X.tolist()), elements.C([p[1]], X.tolist())]),
        [0.5, 2],
    ),
]
