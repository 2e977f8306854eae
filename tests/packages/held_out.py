"""A second sample, of other packages. It was chosen in the same way, once the first had been mended."""

import ahrs
import iapws
import modern_robotics as mr
import numpy as np
import pint
import scipy.integrate
import scipy.interpolate
import scipy.optimize
import scipy.signal
import scipy.spatial.distance
import scipy.stats
import seawater
import utm
import xarray
from ase import Atoms, geometry
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.calculators.morse import MorsePotential
from filterpy import common, gh, kalman
from filterpy import stats as filter_stats
from geographiclib.geodesic import Geodesic
from skimage import color, exposure, metrics, transform
from spatialmath import SE3, UnitQuaternion, base

UNITS = pint.UnitRegistry()
X = np.linspace(0.2, 3.0, 7)
DATA = [1.2, 0.4, 2.9, 1.7, 2.2, 0.9, 3.4]
ANGLES = [0.1, 0.5, -0.7]
SCREWS = np.array([[0, 0, 1, 4, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, -1, -6, 0, -0.1]]).T
HOME = np.array([[-1.0, 0, 0, 0], [0, 1, 0, 6], [0, 0, -1, 2], [0, 0, 0, 1]])
IMAGE = np.random.default_rng(0).uniform(0.1, 0.9, (2, 2, 3))
TRIANGLE = [0.1, 0.2, 0.1, 1.3, 0.3, 0.2, 0.5, 1.4, 0.6]


def kalman_filter(p):
    kf = kalman.KalmanFilter(dim_x=2, dim_z=1)
    kf.F, kf.H = np.array([[1, p[0]], [0, 1]]), np.array([[1.0, 0]])
    kf.R *= p[1]
    kf.Q = common.Q_discrete_white_noise(2, p[0], p[2])
    for z in DATA:
        kf.predict()
        kf.update(z)
    return kf.x


def energy(calculator, p):
    return Atoms("Cu3", positions=p.reshape(3, 3), calculator=calculator).get_potential_energy()


def decay(p):
    return scipy.integrate.solve_ivp(lambda t, y: -p[0] * y, (0, 1), p[1:], rtol=1e-11, atol=1e-12).y[:, -1]


FUNCTIONS = [
    ("modern_robotics.FKinSpace", lambda p: mr.FKinSpace(HOME, SCREWS, p), ANGLES),
    ("modern_robotics.JacobianSpace", lambda p: mr.JacobianSpace(SCREWS, p), ANGLES),
    ("modern_robotics.MatrixLog3", lambda p: mr.MatrixLog3(mr.MatrixExp3(mr.VecToso3(p))), ANGLES),
    ("modern_robotics.JointTrajectory", lambda p: mr.JointTrajectory(p[:3], p[3:6], p[6], 4, 5), DATA),
    ("spatialmath.rpy2r", lambda p: base.rpy2r(p), ANGLES),
    ("spatialmath.trexp", lambda p: base.trexp(p), DATA[:6]),
    ("spatialmath.SE3", lambda p: (SE3.Rx(p[0]) * SE3(p[1], p[2], 1)).inv().A, ANGLES),
    ("spatialmath.UnitQuaternion", lambda p: UnitQuaternion.RPY(p).vec, ANGLES),
    ("filterpy.KalmanFilter", kalman_filter, [0.5, 2, 0.1]),
    ("filterpy.GHFilter", lambda p: gh.GHFilter(0, 0, 1, *p).batch_filter(DATA), [0.6, 0.2]),
    ("filterpy.gaussian", lambda p: filter_stats.gaussian(X, *p), [1, 2]),
    ("filterpy.mahalanobis", lambda p: filter_stats.mahalanobis(p[:2], [0, 1], np.diag(p[2:])), DATA[:4]),
    ("ahrs.q2R", lambda p: ahrs.common.orientation.q2R(p), DATA[:4]),
    ("ahrs.Quaternion", lambda p: ahrs.Quaternion(p).to_angles(), DATA[:4]),
    ("ahrs.acc2q", lambda p: ahrs.common.orientation.acc2q(p), DATA[:3]),
    ("ahrs.normal_gravity", lambda p: ahrs.utils.WGS().normal_gravity(*p), [50, 1000]),
    ("utm.from_latlon", lambda p: utm.from_latlon(*p)[:2], [51.2, 7.5]),
    ("utm.to_latlon", lambda p: utm.to_latlon(*p, 32, "U"), [340000, 5710000]),
    ("geographiclib.Inverse", lambda p: Geodesic.WGS84.Inverse(*p)["s12"], [10, 20, 35, 60]),
    ("geographiclib.Direct", lambda p: Geodesic.WGS84.Direct(*p)["lat2"], [10, 20, 35, 6e5]),
    ("iapws.IAPWS97", lambda p: iapws.IAPWS97(T=p[0], P=p[1]).h, [330, 0.8]),
    ("iapws._Ice", lambda p: iapws._Ice(*p)["rho"], [250, 10]),
    ("iapws._Viscosity", lambda p: iapws._Viscosity(*p), [998, 298.15]),
    ("seawater.dens", lambda p: seawater.dens(*p), [35, 12, 1000]),
    ("seawater.ptmp", lambda p: seawater.ptmp(*p), [35, 12, 1000]),
    ("seawater.svel", lambda p: seawater.svel(*p), [35, 12, 1000]),
    ("seawater.dist", lambda p: seawater.dist(p[:2], p[2:]), [10, 20, 35, 60]),
    (
        "seawater.bfrq",
        lambda p: seawater.bfrq(p[:3], p[3:], [0, 100, 300], 30)[0],
        [35, 35.2, 35.5, 20, 15, 9],
    ),
    ("ase.get_angle", lambda p: Atoms("Cu3", positions=p.reshape(3, 3)).get_angle(0, 1, 2), TRIANGLE),
    ("ase.cellpar_to_cell", lambda p: geometry.cellpar_to_cell(p), [3, 4, 5, 80, 70, 100]),
    ("ase.LennardJones", lambda p: energy(LennardJones(), p), TRIANGLE),
    ("ase.MorsePotential", lambda p: energy(MorsePotential(), p), TRIANGLE),
    ("ase.EMT", lambda p: energy(EMT(), 2 * p), TRIANGLE),
    ("skimage.rgb2lab", lambda p: color.rgb2lab(IMAGE * p), [0.9, 0.8, 0.7]),
    ("skimage.rgb2hsv", lambda p: color.rgb2hsv(IMAGE * p), [0.9, 0.8, 0.7]),
    ("skimage.deltaE_ciede2000", lambda p: color.deltaE_ciede2000(p[:3], p[3:]), [50, 20, -30, 55, 12, -22]),
    ("skimage.adjust_gamma", lambda p: exposure.adjust_gamma(IMAGE, *p), [0.8, 1.1]),
    ("skimage.normalized_root_mse", lambda p: metrics.normalized_root_mse(IMAGE, IMAGE * p), DATA[:3]),
    (
        "skimage.AffineTransform",
        lambda p: transform.AffineTransform(rotation=p[0], scale=p[1:])(IMAGE[0].T),
        DATA[:3],
    ),
    ("pint.to", lambda p: np.sqrt(p * UNITS.km * UNITS.mile).to("m").magnitude, DATA),
    ("pint.offset", lambda p: UNITS.Quantity(p[0], "degC").m_as("degF"), [20]),
    (
        "xarray.weighted",
        lambda p: xarray.DataArray(p, dims="x").weighted(xarray.DataArray(X, dims="x")).mean().data,
        DATA,
    ),
    ("scipy.stats.gamma", lambda p: scipy.stats.gamma.logpdf(X, p[0], scale=p[1]), [2.5, 1.3]),
    ("scipy.stats.skew", lambda p: scipy.stats.skew(p), DATA),
    ("scipy.simpson", lambda p: scipy.integrate.simpson(p, x=X), DATA),
    ("scipy.solve_ivp", decay, [0.7, 1, 2]),
    ("scipy.interp1d", lambda p: scipy.interpolate.interp1d(X, p)([0.5, 2.2]), DATA),
    ("scipy.rosen", lambda p: scipy.optimize.rosen_hess(p), DATA[:4]),
    ("scipy.butter", lambda p: scipy.signal.butter(2, p[0]), [0.3]),
    ("scipy.cosine", lambda p: scipy.spatial.distance.cosine(p, X), DATA),
]
