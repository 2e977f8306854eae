"""Optimisers as pure functions over pytrees. Follows optax."""

# ruff: noqa: F403

from fandhe.core import namespaces as _namespaces
from fandhe.optim.optimizers import *
from fandhe.optim.schedules import *
from fandhe.optim.updates import *

_namespaces.export_names(__name__)
