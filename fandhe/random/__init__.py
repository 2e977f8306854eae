"""Random numbers as pure functions of a key. Follows `jax.random`."""

from fandhe.core.namespaces import export_operations as _export_operations
from fandhe.random.continuous import normal, truncated_normal, uniform
from fandhe.random.discrete import bernoulli, categorical, choice, permutation, randint
from fandhe.random.keys import fold_in, key, split

__all__ = [
    "bernoulli",
    "categorical",
    "choice",
    "fold_in",
    "key",
    "normal",
    "permutation",
    "randint",
    "split",
    "truncated_normal",
    "uniform",
]

_export_operations(__name__)
