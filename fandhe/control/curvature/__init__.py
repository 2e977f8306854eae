"""Second derivatives of smooth functions that pass through a root which is 0, such as `cos(abs(x))`.

The chain rule holds such a root at 0, and so misses the curvature that comes through it.
`interpreters/squares` mends that for the squares that it recognises. This package mends the rest:

1. `journal` records the function while its first derivative is taken.
2. `root_flow` decides from that tape whether a root can add curvature, and at run time whether one is 0.
3. `one_sided` takes derivatives along rays, on which a root has a slope and `ties` decides each comparison.
4. `readings` tests from those which elements of the first derivative are smooth, and gives their slopes.
5. `repair` puts those in place of the usual ones, in a branch that `rarely` keeps untraced.

`marks` joins these up: it marks the first derivative, and has the rules of that mark.
"""
