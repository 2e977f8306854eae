import numpy as np

import fandhe as fd
import fandhe.numpy as xp
from tests.primitives.table import Row, positive, real


def slope_in_x(function):
    return lambda x, y: fd.jvp(lambda x: function(x, y), (x,), (xp.ones_like(x),))[1]


ROWS = [
    Row("over_radius", slope_in_x(xp.hypot), lambda x, y: x / np.hypot(x, y), (real(2, 3), positive(3))),
    Row("over_square", slope_in_x(xp.atan2), lambda x, y: y / (x * x + y * y), (real(2, 3), positive(3))),
]
