"""The segment reductions of `fandhe.numpy`, where JAX has them."""

from fandhe.numpy import segment_max, segment_min, segment_prod, segment_sum

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]
