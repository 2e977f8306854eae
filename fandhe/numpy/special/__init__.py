"""Special functions, as in `scipy.special`."""

from fandhe.numpy.arithmetic.elementwise_extras import sinc
from fandhe.numpy.special.exponential import (
    entr,
    expit,
    log_softmax,
    logit,
    logsumexp,
    softmax,
    xlog1py,
    xlogy,
)
from fandhe.numpy.special.gamma_and_beta import (
    betainc,
    betaincc,
    betaln,
    chdtr,
    chdtrc,
    digamma,
    gamma,
    gammainc,
    gammaincc,
    gammaln,
    polygamma,
)
from fandhe.numpy.special.gaussian import erf, erfc, erfinv, log_ndtr, ndtr, ndtri

__all__ = [
    "betainc",
    "betaincc",
    "betaln",
    "chdtr",
    "chdtrc",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfinv",
    "expit",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "sinc",
    "softmax",
    "xlog1py",
    "xlogy",
]

# SciPy looks for digamma under this name.
psi = digamma
