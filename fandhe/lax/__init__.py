"""The everyday functions of `jax.lax`, with its signatures and results."""

# ruff: noqa: F403

from fandhe.core import namespaces as _namespaces
from fandhe.lax.slicing import *

_namespaces.export_names(__name__)
_namespaces.export_operations(__name__)
