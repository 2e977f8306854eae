"""100 numerical functions of 15 packages. They were chosen by their documented use, not by their source.

Each row has a name, a function of one vector that calls the package, and the point to differentiate it at.
"""

import ambiance
import bruges
import chemicals
import colour
import fluids
import ht
import hydroeval
import numpy as np
import numpy_financial as npf
import psychrolib
import pvlib
import pymap3d
import tmm
import transforms3d as t3
from astropy import stats as astro_stats
from astropy.modeling import models
from lmfit import lineshapes
from pymap3d import lox, vincenty

psychrolib.SetUnitSystem(psychrolib.SI)
X = np.linspace(0.2, 3.0, 6)
DATA = [1.2, 0.4, 2.9, 1.7, 2.2, 0.9, 3.4]
OBSERVED = np.array([1.0, 0.6, 2.5, 1.9, 2.0, 1.1, 3.0])
ANGLES = np.array([5.0, 15.0, 25.0])
XYZ, WHITE = [0.2065, 0.1220, 0.0514], np.array([95.05, 100.0, 108.88])
LAYERS = [2400, 1100, 2.2, 2900, 1500, 2.4]
CELL = [5.1, 2e-9, 0.4, 250.0, 1.6]

FLUID_DYNAMICS = [
    ("fluids.friction_factor", lambda p: fluids.friction_factor(Re=p[0], eD=p[1]), [1e5, 1e-4]),
    ("fluids.Colebrook", lambda p: fluids.friction.Colebrook(*p), [1e5, 1e-4]),
    ("fluids.drag_sphere", lambda p: fluids.drag_sphere(p[0]), [200]),
    ("fluids.v_terminal", lambda p: fluids.v_terminal(*p), [7e-4, 2600, 1000, 1e-3]),
    ("fluids.ATMOSPHERE_1976", lambda p: fluids.ATMOSPHERE_1976(p[0]).rho, [5000]),
    ("fluids.Friedel", lambda p: fluids.Friedel(*p), [0.6, 0.1, 915, 2.67, 180e-6, 14e-6, 0.0487, 0.05]),
    (
        "fluids.TANK",
        lambda p: fluids.TANK(D=p[0], L=p[1], sideA="conical", sideA_a=p[2]).V_from_h(p[3]),
        [2, 5, 0.6, 0.7],
    ),
    (
        "fluids.isothermal_gas",
        lambda p: fluids.isothermal_gas(p[0], p[1], P1=p[2], P2=p[3], L=1000, D=0.5),
        [11.3, 0.00185, 1e6, 9e5],
    ),
]
HEAT_TRANSFER = [
    ("ht.LMTD", lambda p: ht.LMTD(*p), [100, 60, 30, 40.2]),
    ("ht.effectiveness_from_NTU", lambda p: ht.effectiveness_from_NTU(*p, subtype="crossflow"), [5, 0.7]),
    ("ht.Nu_conv_internal", lambda p: ht.Nu_conv_internal(*p), [1e5, 0.7]),
    ("ht.blackbody_spectral_radiance", lambda p: ht.blackbody_spectral_radiance(*p), [800, 4e-6]),
    (
        "ht.fin_efficiency_Kern_Kraus",
        lambda p: ht.fin_efficiency_Kern_Kraus(*p),
        [0.0254, 0.05715, 3.8e-4, 200, 58],
    ),
    ("ht.F_LMTD_Fakheri", lambda p: ht.F_LMTD_Fakheri(*p, shells=1), [130, 110, 15, 85]),
]
CHEMISTRY = [
    ("chemicals.Antoine", lambda p: chemicals.Antoine(*p), [100, 8.7687, 395.744, -6.469]),
    ("chemicals.iapws97_rho", lambda p: chemicals.iapws97_rho(*p), [330, 8e5]),
    ("chemicals.iapws95_rho", lambda p: chemicals.iapws95_rho(*p), [300, 1e6]),
    (
        "chemicals.flash_inner_loop",
        lambda p: chemicals.flash_inner_loop([0.5, 0.3, 0.2], list(p)),
        [1.685, 0.742, 0.532],
    ),
    (
        "chemicals.Wilke",
        lambda p: chemicals.Wilke([0.05, 0.95], list(p[:2]), list(p[2:])),
        [1.34e-5, 9.5e-6, 64.06, 46.07],
    ),
    ("chemicals.Rackett", lambda p: chemicals.Rackett(*p), [272, 369.83, 4248000, 0.2763]),
    ("chemicals.mu_IAPWS", lambda p: chemicals.mu_IAPWS(*p), [298.15, 998]),
]
SOLAR_POWER = [
    ("pvlib.get_relative_airmass", lambda p: pvlib.atmosphere.get_relative_airmass(p), [20, 60, 80]),
    ("pvlib.aoi", lambda p: pvlib.irradiance.aoi(*p), [30, 180, 40, 150]),
    ("pvlib.perez", lambda p: pvlib.irradiance.perez(*p), [30, 180, 100, 800, 1360, 40, 150, 1.3]),
    ("pvlib.iam.physical", lambda p: pvlib.iam.physical(ANGLES, *p), [1.526, 4, 0.002]),
    (
        "pvlib.calcparams_desoto",
        lambda p: pvlib.pvsystem.calcparams_desoto(p[0], p[1], 0.003, 1.6, 5.1, 2e-9, 250, 0.4),
        [800, 40],
    ),
    ("pvlib.i_from_v", lambda p: pvlib.pvsystem.i_from_v(10 * X, *p), CELL),
    ("pvlib.ineichen", lambda p: pvlib.clearsky.ineichen(*p), [40, 1.3, 3]),
    ("pvlib.singleaxis", lambda p: pvlib.tracking.singleaxis(p[:2], p[2:]), [40, 70, 120, 250]),
]
COLOUR_SCIENCE = [
    ("colour.XYZ_to_Lab", lambda p: colour.XYZ_to_Lab(p), XYZ),
    ("colour.XYZ_to_sRGB", lambda p: colour.XYZ_to_sRGB(p), XYZ),
    ("colour.delta_E", lambda p: colour.delta_E(p[:3], p[3:]), [50, 20, -30, 55, 12, -22]),
    ("colour.RGB_to_HSV", lambda p: colour.RGB_to_HSV(p), [0.45, 0.03, 0.14]),
    ("colour.XYZ_to_CIECAM02", lambda p: colour.XYZ_to_CIECAM02(100 * p, WHITE, 318.31, 20.0).J, XYZ),
    ("colour.XYZ_to_Oklab", lambda p: colour.XYZ_to_Oklab(p), XYZ),
    (
        "colour.chromatic_adaptation",
        lambda p: colour.chromatic_adaptation(p, WHITE / 100, [0.96, 1, 0.82]),
        XYZ,
    ),
    ("colour.xy_to_CCT", lambda p: colour.xy_to_CCT(p, "Hernandez 1999"), [0.3127, 0.329]),
]
ASTRONOMY = [
    ("astropy.biweight_location", lambda p: astro_stats.biweight_location(p), DATA),
    ("astropy.biweight_midvariance", lambda p: astro_stats.biweight_midvariance(p), DATA),
    ("astropy.mad_std", lambda p: astro_stats.mad_std(p), DATA),
    ("astropy.circmean", lambda p: astro_stats.circmean(p), DATA),
    ("astropy.Gaussian1D", lambda p: models.Gaussian1D(*p)(X), [2, 1.1, 0.7]),
    ("astropy.Moffat2D", lambda p: models.Moffat2D.evaluate(X, X[::-1], *p), [2, 1, 1.5, 0.8, 2.5]),
    ("astropy.Chebyshev1D", lambda p: models.Chebyshev1D(2, c0=1, c1=2, c2=3)(p), [0.2, 0.5]),
    ("astropy.Sersic1D", lambda p: models.Sersic1D(1, 5, 4)(p), [1, 2]),
]
ROBOTICS = [
    ("transforms3d.euler2mat", lambda p: t3.euler.euler2mat(*p), [0.1, 0.5, -0.7]),
    ("transforms3d.quat2euler", lambda p: t3.euler.quat2euler(p), [0.8, 0.1, 0.5, -0.3]),
    ("transforms3d.mat2quat", lambda p: t3.quaternions.mat2quat(t3.euler.euler2mat(*p)), [0.1, 0.5, -0.7]),
    ("transforms3d.rotate_vector", lambda p: t3.quaternions.rotate_vector(p[:3], p[3:]), DATA),
    ("transforms3d.axangle2mat", lambda p: t3.axangles.axangle2mat(p[:3], p[3]), DATA[:4]),
    (
        "transforms3d.decompose44",
        lambda p: t3.affines.decompose44(np.eye(4) + np.outer([1, 2, 1, 0], p)),
        DATA[:4],
    ),
    ("transforms3d.qexp", lambda p: t3.quaternions.qexp(p), DATA[:4]),
]
GEODESY = [
    ("pymap3d.geodetic2ecef", lambda p: pymap3d.geodetic2ecef(*p), [42, -82, 200]),
    ("pymap3d.ecef2geodetic", lambda p: pymap3d.ecef2geodetic(*p), [660675, -4700949, 4245738]),
    ("pymap3d.aer2enu", lambda p: pymap3d.aer2enu(*p), [33, 70, 1000]),
    ("pymap3d.geodetic2aer", lambda p: pymap3d.geodetic2aer(*p, 42, -82, 200), [42.5, -81.3, 9000]),
    ("pymap3d.vdist", lambda p: vincenty.vdist(*p), [10, 20, 35, 60]),
    ("pymap3d.vreckon", lambda p: vincenty.vreckon(*p), [10, 20, 3e5, 38]),
    ("pymap3d.loxodrome_inverse", lambda p: lox.loxodrome_inverse(*p), [10, 20, 35, 60]),
]
FINANCE = [
    ("numpy_financial.fv", lambda p: npf.fv(*p), [0.05, 10, -100, -100]),
    ("numpy_financial.pmt", lambda p: npf.pmt(*p), [0.006, 180, 2e5]),
    ("numpy_financial.nper", lambda p: npf.nper(*p), [0.006, -150, 8000]),
    ("numpy_financial.ipmt", lambda p: npf.ipmt(p[0], np.arange(1, 4), 12, p[1]), [0.007, 2500]),
    ("numpy_financial.rate", lambda p: npf.rate(*p), [10, -50, -3500, 10000]),
    ("numpy_financial.irr", lambda p: npf.irr(p), [-100, 39, 59, 55, 20]),
    ("numpy_financial.mirr", lambda p: npf.mirr(p[2:], p[0], p[1]), [0.1, 0.12, -100, 50, -60, 170]),
]
SPECTROSCOPY = [
    ("lmfit.pvoigt", lambda p: lineshapes.pvoigt(X, *p), [2, 1.1, 0.7, 0.3]),
    ("lmfit.voigt", lambda p: lineshapes.voigt(X, *p), [2, 1.1, 0.7, 0.3]),
    ("lmfit.pearson7", lambda p: lineshapes.pearson7(X, *p), [2, 1.1, 0.7, 1.5]),
    ("lmfit.doniach", lambda p: lineshapes.doniach(X, *p), [2, 1.1, 0.7, 0.2]),
    ("lmfit.expgaussian", lambda p: lineshapes.expgaussian(X, *p), [2, 1.1, 0.7, 1.3]),
    ("lmfit.step", lambda p: lineshapes.step(X, *p), [2, 1.1, 1.7]),
    ("lmfit.lognormal", lambda p: lineshapes.lognormal(X, *p), [2, 0.3, 0.7]),
]
OPTICS = [
    (
        "tmm.coh_tmm",
        lambda p: tmm.coh_tmm("s", [1, p[0] + 0.1j, 1.5], [np.inf, p[1], np.inf], p[2], 600)["R"],
        [2.2, 100, 0.3],
    ),
    (
        "tmm.inc_tmm",
        lambda p: tmm.inc_tmm("p", [1, p[0], 1.5, 1], [np.inf, p[1], 1e5, np.inf], list("icii"), 0.2, 600)[
            "T"
        ],
        [2.2, 100],
    ),
    (
        "tmm.ellips",
        lambda p: tmm.ellips([1, p[0], 3.9 + 0.02j], [np.inf, p[1], np.inf], 1.2, 633),
        [1.46, 90],
    ),
    ("tmm.snell", lambda p: tmm.snell(*p), [1, 1.5, 0.4]),
    ("tmm.interface_R", lambda p: tmm.interface_R("p", *p), [1, 1.5, 0.4, 0.26]),
]
SEISMOLOGY = [
    ("bruges.zoeppritz_rpp", lambda p: bruges.reflection.zoeppritz_rpp(*p, theta1=ANGLES), LAYERS),
    ("bruges.akirichards", lambda p: bruges.reflection.akirichards(*p, theta1=ANGLES), LAYERS),
    ("bruges.scattering_matrix", lambda p: bruges.reflection.scattering_matrix(*p, theta1=ANGLES), LAYERS),
    ("bruges.ricker", lambda p: bruges.filters.ricker(0.032, 0.004, p[0])[0], [25]),
    (
        "bruges.backus",
        lambda p: bruges.rockphysics.backus(2000 + 100 * p, 900 + 50 * p, 2 + p / 9, 3, 1),
        DATA,
    ),
    (
        "bruges.avseth_fluidsub",
        lambda p: bruges.rockphysics.avseth_fluidsub(*p),
        [3000, 1600, 2200, 0.2, 1000, 250, 37e9, 2.2e9, 2e8],
    ),
    ("bruges.v_rms", lambda p: bruges.transform.v_rms(1000 * p, depth=100 * np.arange(1.0, 8)), DATA),
]
METEOROLOGY = [
    ("ambiance.density", lambda p: ambiance.Atmosphere(p).density, [1000, 15000, 30000]),
    ("ambiance.speed_of_sound", lambda p: ambiance.Atmosphere(p[0]).speed_of_sound, [4000]),
    ("ambiance.from_pressure", lambda p: ambiance.Atmosphere.from_pressure(p).h, [8e4, 2e4]),
    ("ambiance.mean_free_path", lambda p: ambiance.Atmosphere(list(p)).mean_free_path, [2000, 40000]),
    ("psychrolib.GetSatVapPres", lambda p: psychrolib.GetSatVapPres(p[0]), [25]),
    ("psychrolib.GetTDewPointFromRelHum", lambda p: psychrolib.GetTDewPointFromRelHum(*p), [25, 0.6]),
    ("psychrolib.GetTWetBulbFromRelHum", lambda p: psychrolib.GetTWetBulbFromRelHum(*p), [25, 0.6, 101325]),
    ("psychrolib.GetMoistAirDensity", lambda p: psychrolib.GetMoistAirDensity(*p), [25, 0.01, 101325]),
    (
        "psychrolib.CalcPsychrometricsFromTWetBulb",
        lambda p: psychrolib.CalcPsychrometricsFromTWetBulb(*p),
        [30, 20, 101325],
    ),
]
HYDROLOGY = [
    ("hydroeval.nse", lambda p: hydroeval.evaluator(hydroeval.nse, p, OBSERVED), DATA),
    ("hydroeval.kge", lambda p: hydroeval.evaluator(hydroeval.kge, p, OBSERVED), DATA),
    ("hydroeval.kgenp", lambda p: hydroeval.evaluator(hydroeval.kgenp, p, OBSERVED), DATA),
    ("hydroeval.rmse", lambda p: hydroeval.evaluator(hydroeval.rmse, p, OBSERVED, transform="log"), DATA),
    ("hydroeval.mare", lambda p: hydroeval.evaluator(hydroeval.mare, p, OBSERVED), DATA),
    ("hydroeval.pbias", lambda p: hydroeval.evaluator(hydroeval.pbias, p, OBSERVED), DATA),
]
FUNCTIONS = [
    *(*FLUID_DYNAMICS, *HEAT_TRANSFER, *CHEMISTRY, *SOLAR_POWER, *COLOUR_SCIENCE, *ASTRONOMY, *ROBOTICS),
    *(*GEODESY, *FINANCE, *SPECTROSCOPY, *OPTICS, *SEISMOLOGY, *METEOROLOGY, *HYDROLOGY),
]
