"""The everyday functions of `jax.lax`, with its signatures and results.

JAX refuses operands of different dtypes here. fandhe promotes them, as `fandhe.numpy` does.
"""

# ruff: noqa: F403

from fandhe.core import namespaces as _namespaces
from fandhe.lax.convolution import *
from fandhe.lax.products import *
from fandhe.lax.reductions import *
from fandhe.lax.shapes import *
from fandhe.lax.slicing import *
from fandhe.lax.windows import *

_namespaces.export_names(__name__)
_namespaces.export_operations(__name__)

# These are single primitives, or give shapes, or call the user's code, whose steps are operations too.
from fandhe.lax.collectives import *  # noqa: E402
from fandhe.lax.control_flow import *  # noqa: E402
from fandhe.lax.elementwise import *  # noqa: E402
from fandhe.lax.result_shapes import *  # noqa: E402

_namespaces.export_names(__name__)
