"""Turns Python's loops and branches into primitives, under `jit` and `vmap`.

`rewriting` makes each body a nested function. If Python cannot decide a branch, or a loop is long, that
function is traced in an attempt, which stops before any side effect and then undoes its writes: see
`speculation`. `branches` and `rolling` merge what the attempts left, and record the primitives. A loop that
fails is unrolled.
"""
