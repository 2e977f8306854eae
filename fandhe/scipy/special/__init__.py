"""Special functions, as in `scipy.special`."""

from fandhe.numpy.special import *  # noqa: F403
from fandhe.numpy.special import __all__ as __all__
