"""The functions of `tree_utils` without their prefix. Follows `optax.tree`."""

from fandhe.optim import tree_utils as _long

add = _long.tree_add
add_scale = _long.tree_add_scale
bias_correction = _long.tree_bias_correction
cast = _long.tree_cast
cast_like = _long.tree_cast_like
clip = _long.tree_clip
div = _long.tree_div
full_like = _long.tree_full_like
get = _long.tree_get
max = _long.tree_max
min = _long.tree_min
mul = _long.tree_mul
norm = _long.tree_norm
ones_like = _long.tree_ones_like
random_like = _long.tree_random_like
scale = _long.tree_scale
set = _long.tree_set
size = _long.tree_size
sub = _long.tree_sub
sum = _long.tree_sum
update_moment = _long.tree_update_moment
update_moment_per_elem_norm = _long.tree_update_moment_per_elem_norm
vdot = _long.tree_vdot
where = _long.tree_where
zeros_like = _long.tree_zeros_like
