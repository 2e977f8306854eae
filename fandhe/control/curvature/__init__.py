"""Second derivatives of smooth functions that pass through a root which is 0, such as `cos(abs(x))`.

The chain rule holds such a root at 0, and so misses the curvature that comes through it.
`interpreters/squares.py` mends that for the squares that it recognises. This package mends the rest:

1. `journal` records the function while its first derivative is taken.
2. `root_flow` decides from that tape whether a root can add curvature, and at run time whether one is 0.
3. `one_sided` takes derivatives along rays, on which a root has a slope. They show if the function is smooth.
   `ties` decides the maxima that guard a root along those rays.
4. `repair` then gives the second derivative from those along rays, in a branch that `rarely` keeps untraced.

`marks` joins these up: it marks the first derivative, and has the rules of that mark.
"""
