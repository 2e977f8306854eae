"""Turns Python's loops and branches into primitives, under `jit` and `vmap`.

`closures` makes each body a nested function. If Python cannot decide a branch, or a loop is long, that
function is traced in an `Attempt`, which stops before any side effect and then undoes its writes. `state`
merges what the attempts left, and `branches` and `rolling` record the primitives. A loop that fails is
unrolled.
"""
