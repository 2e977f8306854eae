"""The Array API namespace, with NumPy's names beside the standard's. Import it as `xp`."""

# ruff: noqa: F403

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from fandhe.numpy import fft as fft
from fandhe.numpy import linalg as linalg
from fandhe.numpy import methods as _methods  # noqa: F401
from fandhe.numpy import protocols as _protocols  # noqa: F401
from fandhe.numpy import special as special
from fandhe.numpy.creation import *
from fandhe.numpy.datatypes import *
from fandhe.numpy.elementwise import *
from fandhe.numpy.extras import *
from fandhe.numpy.manipulation import *
from fandhe.numpy.products import *
from fandhe.numpy.reductions import *
from fandhe.numpy.selection import *

newaxis = None
