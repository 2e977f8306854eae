import pytest

from tests.packages import functions, held_out, later_samples, third_sample
from tests.packages.survey import outcome, staged_outcome

# These end where `fd.adapt` cannot follow, and must say where.
REFUSED = {
    "ahrs.Quaternion": "subclass of numpy.ndarray",
    "pymeeus.kepler_equation": "bisection",
    "psychrolib.GetTWetBulbFromRelHum": "bisection",
    "impedance.CustomCircuit": "eval",
    "trimesh.Trimesh": "subclass of numpy.ndarray",
}
ROWS = functions.FUNCTIONS + held_out.FUNCTIONS + third_sample.FUNCTIONS + later_samples.FUNCTIONS


@pytest.mark.parametrize(("name", "call", "point"), ROWS, ids=[row[0] for row in ROWS])
def test_values_and_derivatives(name, call, point):
    verdict, detail = outcome(call, point)
    if name in REFUSED:
        assert (verdict, REFUSED[name] in detail) == ("refused", True), detail
    else:
        assert verdict == "works", detail


@pytest.mark.parametrize(
    ("name", "call", "point"), functions.FLUID_DYNAMICS, ids=lambda x: x if type(x) is str else ""
)
def test_branches_and_loops_are_staged_or_refused(name, call, point):
    verdict, detail = staged_outcome(call, point)
    assert verdict == "works" or (verdict == "refused" and not name.startswith("fluids.")), detail
