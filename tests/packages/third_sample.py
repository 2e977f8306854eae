"""A third sample, of yet other packages, chosen in the same way once the second had been mended."""

import datetime

import control
import empyrical
import numpy as np
import nvector
import pandas as pd
import pybaselines
import thermo
from colossus.cosmology import cosmology, power_spectrum
from colossus.halo import profile_nfw
from geomdl import NURBS, BSpline, linalg
from opfunu import name_based
from pymeeus.Angle import Angle
from pymeeus.Coordinates import equatorial2ecliptical, kepler_equation
from pymeeus.Earth import Earth
from pymeeus.Epoch import Epoch
from pymeeus.Interpolation import Interpolation
from pymeeus.Sun import Sun
from pypolar import fresnel, jones, mueller
from pysolar import radiation, solar
from windpowerlib import density, power_output, wind_speed

X = np.linspace(0.2, 3.0, 7)
RETURNS = [0.01, -0.02, 0.015, 0.03, -0.011, 0.007, -0.025, 0.02]
SIGNAL = [1.2, 0.4, 2.9, 1.7, 5.2, 0.9, 3.4, 2.3, 2.8, 3.1]
WHEN = datetime.datetime(2020, 6, 1, 15, tzinfo=datetime.UTC)
WIND = np.array([3.2, 5.5, 8.1])
cosmology.setCosmology("planck18", persistence="")


def curve(kind, p):
    result = kind.Curve()
    result.degree = 2
    result.ctrlpts = [[0, 0], [p[0], p[1]], [2, p[2]], [3, 1]]
    result.knotvector = [0, 0, 0, 0.5, 1, 1, 1]
    return result


def geodesic(p):
    frame = nvector.FrameE(name="WGS84")
    a, b = frame.GeoPoint(p[0], p[1]), frame.GeoPoint(p[2], p[3])
    return a.distance_and_azimuth(b)


def peng_robinson_mixture(p):
    eos = thermo.PRMIX(
        T=p[0], P=p[1], zs=[p[2], 1 - p[2]], Tcs=[126.1, 190.6], Pcs=[33.94e5, 46.04e5], omegas=[0.04, 0.011]
    )
    return eos.fugacities_g


def hubble(p):
    model = cosmology.Cosmology(
        name="mine",
        flat=True,
        H0=p[0],
        Om0=p[1],
        Ob0=0.05,
        sigma8=0.8,
        ns=0.96,
        persistence="",
        interpolation=False,
    )
    return model.Hz(X)


FUNCTIONS = [
    ("control.tf", lambda p: control.tf([p[0], 1], [1, p[1], p[2]])(1j * X), [2, 0.5, 3]),
    ("control.feedback", lambda p: control.feedback(control.tf([p[0]], [1, p[1], 1]), 1).dcgain(), [2, 0.5]),
    ("control.ss", lambda p: control.ss([[0, 1], [-p[0], -p[1]]], [[0], [1]], [[1, 0]], 0)(0.7j), [2, 0.5]),
    ("control.ctrb", lambda p: control.ctrb([[0, 1], [-p[0], -p[1]]], [[0], [p[2]]]), [2, 0.5, 3]),
    ("control.pade", lambda p: control.pade(p[0], 3), [0.4]),
    (
        "control.place_acker",
        lambda p: control.place_acker([[0, 1], [-p[0], -p[1]]], [[0], [1]], [-p[2], -4]),
        [2, 0.5, 3],
    ),
    ("empyrical.sharpe_ratio", lambda p: empyrical.sharpe_ratio(p), RETURNS),
    ("empyrical.max_drawdown", lambda p: empyrical.max_drawdown(p), RETURNS),
    ("empyrical.sortino_ratio", lambda p: empyrical.sortino_ratio(p), RETURNS),
    ("empyrical.alpha_beta", lambda p: empyrical.alpha_beta(p, np.array(RETURNS[::-1])), RETURNS),
    ("empyrical.value_at_risk", lambda p: empyrical.value_at_risk(p, 0.2), RETURNS),
    (
        "nvector.lat_lon2n_E",
        lambda p: nvector.n_EB_E2p_EB_E(nvector.lat_lon2n_E(p[0], p[1]), p[2]),
        [0.3, 0.8, 100],
    ),
    ("nvector.p_EB_E2n_EB_E", lambda p: nvector.p_EB_E2n_EB_E(p.reshape(3, 1)), [5e6, -3e6, 3e6]),
    ("nvector.R2zyx", lambda p: nvector.R2zyx(nvector.zyx2R(*p) @ nvector.xyz2R(*p)), [0.3, 0.2, 0.5]),
    ("nvector.distance_and_azimuth", geodesic, [0.3, 0.2, 0.7, 0.9]),
    ("pybaselines.modpoly", lambda p: pybaselines.Baseline().modpoly(p, poly_order=2, max_iter=5)[0], SIGNAL),
    ("pybaselines.snip", lambda p: pybaselines.Baseline().snip(p, max_half_window=2)[0], SIGNAL),
    ("pybaselines.loess", lambda p: pybaselines.Baseline().loess(p, fraction=0.6, max_iter=2)[0], SIGNAL),
    ("pybaselines.gaussian", lambda p: pybaselines.utils.gaussian(X, *p), [2, 1, 0.6]),
    (
        "thermo.PR",
        lambda p: thermo.PR(Tc=507.6, Pc=3025000, omega=p[2], T=p[0], P=p[1]).H_dep_l,
        [400, 1e6, 0.29],
    ),
    ("thermo.PRMIX", peng_robinson_mixture, [115, 1e6, 0.4]),
    (
        "thermo.NRTL_gammas",
        lambda p: thermo.NRTL_gammas([p[0], 1 - p[0]], [[0, p[1]], [p[2], 0]], [[0, 0.3], [0.3, 0]]),
        [0.25, -0.18, 1.96],
    ),
    (
        "thermo.UNIFAC",
        lambda p: thermo.unifac.UNIFAC.from_subgroups(
            p[0], [p[1], 1 - p[1]], [{1: 2, 2: 4}, {1: 1, 2: 1, 18: 1}]
        ).gammas(),
        [333.15, 0.4],
    ),
    ("colossus.Hz", hubble, [70, 0.3]),
    (
        "colossus.eisenstein98",
        lambda p: power_spectrum.modelEisenstein98(X / 10, *p),
        [0.7, 0.3, 0.05, 2.725],
    ),
    (
        "colossus.NFWProfile",
        lambda p: profile_nfw.NFWProfile(M=p[0], c=p[1], z=0.2, mdef="vir").surfaceDensity(X * 200),
        [1e14, 5],
    ),
    ("geomdl.BSpline", lambda p: curve(BSpline, p).evaluate_single(p[3]), [1, 2, 0.5, 0.3]),
    ("geomdl.NURBS", lambda p: curve(NURBS, p).derivatives(p[3], 2), [1, 2, 0.5, 0.3]),
    ("geomdl.lu_solve", lambda p: linalg.lu_solve([[p[0], 1], [p[1], 3]], [[1], [p[2]]]), [4, 2, 0.5]),
    ("opfunu.Ackley01", lambda p: name_based.Ackley01(ndim=3).evaluate(p), [0.3, 1.2, -0.7]),
    ("opfunu.Griewank", lambda p: name_based.Griewank(ndim=3).evaluate(p), [0.3, 1.2, -0.7]),
    ("pymeeus.kepler_equation", lambda p: [float(x) for x in kepler_equation(p[0], Angle(p[1]))], [0.1, 35]),
    (
        "pymeeus.equatorial2ecliptical",
        lambda p: [x() for x in equatorial2ecliptical(*map(Angle, p))],
        [116.3, 28.0, 23.4],
    ),
    ("pymeeus.distance", lambda p: Earth().distance(*p), [-2.3, 48.8, 77.06, 38.9]),
    (
        "pymeeus.Interpolation",
        lambda p: Interpolation([7, 8, 9], list(p[:3]))(p[3]),
        [0.88, 0.87, 0.86, 8.18],
    ),
    ("pymeeus.Sun", lambda p: [float(x) for x in Sun.true_longitude_coarse(Epoch(2448908.0 + p[0]))], [20.3]),
    ("pypolar.fresnel", lambda p: fresnel.R_unpolarized(p[0] - 1j * p[1], X / 3), [1.5, 0.2]),
    (
        "pypolar.jones",
        lambda p: jones.ellipse_azimuth(jones.op_retarder(p[0], p[1]) @ jones.field_linear(p[2])),
        [0.3, 0.9, 1.1],
    ),
    (
        "pypolar.mueller",
        lambda p: mueller.op_retarder(p[0], p[1]) @ mueller.stokes_linear(p[2]),
        [0.3, 0.9, 1.1],
    ),
    ("pysolar.get_altitude", lambda p: solar.get_altitude(p[0], p[1], WHEN), [42.2, -71.4]),
    ("pysolar.get_radiation_direct", lambda p: radiation.get_radiation_direct(WHEN, p[0]), [40]),
    (
        "windpowerlib.logarithmic_profile",
        lambda p: wind_speed.logarithmic_profile(WIND * p[0], 10, p[1], p[2]),
        [1.1, 100, 0.15],
    ),
    (
        "windpowerlib.power_curve",
        lambda p: power_output.power_curve(p, pd.Series([0.0, 4, 6, 10]), pd.Series([0.0, 1e5, 4e5, 9e5])),
        WIND,
    ),
    ("windpowerlib.barometric", lambda p: density.barometric(p[0], 0, p[1], p[2]), [101325, 100, 280]),
]
