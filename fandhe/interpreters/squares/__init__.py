"""Exact derivatives of squares of `abs`, norms, `hypot` and `sqrt` where those are 0.

`trace` follows the operations of a derivative trace, with what the other modules know of each value:

- `roots`: it is a root, perhaps scaled or moved. `root_tapes` takes such values through calls and loops.
- `root_powers`: it is another power of a root.
- `root_sums`: it is linear in roots.
- `edges`: it is affine in square roots whose radicands have a slope, as `flatness` shows that some have not.

`numbering` tells which values are the same. `control/curvature` has the functions that none of these covers.
"""
