"""SciPy under `fd.adapt`. `by_name` finds the counterparts in `fandhe.scipy`.

A module named for one of SciPy's subpackages holds what else that one needs. It is imported when adapted code
first calls into the subpackage.
"""
