"""Optimisers as pure functions over pytrees. Follows optax."""

# ruff: noqa: F403

import sys as _sys

from fandhe.core import namespaces as _namespaces
from fandhe.core.pytree import Tree as _Tree
from fandhe.optim import contrib as contrib
from fandhe.optim import schedules as _schedules
from fandhe.optim import tree as tree
from fandhe.optim import tree_utils as tree_utils
from fandhe.optim.adaptive import *
from fandhe.optim.chains import *
from fandhe.optim.constraints import *
from fandhe.optim.factored import *
from fandhe.optim.linesearch import *
from fandhe.optim.losses import *
from fandhe.optim.masking import *
from fandhe.optim.newton_schulz import *
from fandhe.optim.optimizers import *
from fandhe.optim.quasi_newton import *
from fandhe.optim.scaling import *
from fandhe.optim.schedules import *
from fandhe.optim.states import *
from fandhe.optim.tree import bias_correction as bias_correction
from fandhe.optim.tree import update_moment as update_moment
from fandhe.optim.tree import update_moment_per_elem_norm as update_moment_per_elem_norm
from fandhe.optim.updates import *
from fandhe.optim.wrappers import *

_namespaces.export_names(__name__)

# optax has many of these under a second name.
transforms = _sys.modules[f"{__name__}.transforms"] = _sys.modules[__name__]

# optax's names for annotations.
OptState = _Tree
Params = _Tree
Updates = _Tree
ScalarOrSchedule = _Tree
Schedule = _schedules.Schedule
