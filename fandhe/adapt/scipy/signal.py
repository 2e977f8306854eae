"""The options of `scipy.signal` for which its own Python is followed, and the design of recursive filters."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from scipy import signal
from scipy.signal import _peak_finding_utils

from fandhe.adapt import calls
from fandhe.adapt.scipy.arguments import divert
from fandhe.adapt.shadows import all_live
from fandhe.core.trace import concrete
from fandhe.numpy.operands import value_of
from fandhe.scipy import signal as ours
from fandhe.scipy.signal.design import from_prototype


def _iirfilter(
    N: int,
    Wn: Any,
    rp: Any = None,
    rs: Any = None,
    btype: str = "band",
    analog: bool = False,
    ftype: str = "butter",
    output: str = "ba",
    fs: Any = None,
) -> Any:
    prototype = calls.ordinary(inspect.unwrap(signal.iirfilter))(N, 1.0, rp, rs, "low", True, ftype, "zpk")
    return calls.callee(from_prototype)("iirfilter", prototype, Wn, btype, analog, output, fs)


def _is_analog_sos(given: dict[str, Any]) -> bool:
    return bool(given["analog"]) and given["output"].lower() == "sos"


def _peaks(search: calls.Function, *args: Any) -> Any:
    """The results are indices, which are piecewise constant."""
    what = "find_peaks, whose result varies in size,"
    known = (concrete(value_of("find_peaks", x), what, piecewise_constant=True) for x in all_live(args))
    return search(*(x.copy()[()] for x in known))


for _search in (_peak_finding_utils._local_maxima_1d, _peak_finding_utils._select_by_peak_distance):
    calls.register(_search, functools.partial(_peaks, _search))
divert(signal.medfilt2d, lambda input, kernel_size=3: calls.callee(signal.medfilt)(input, kernel_size))
divert(signal.iirfilter, _iirfilter, unless=_is_analog_sos)
divert(signal.butter, ours.butter, unless=_is_analog_sos)
divert(signal.filtfilt, ours.filtfilt, unless=lambda given: given["method"] == "gust")
