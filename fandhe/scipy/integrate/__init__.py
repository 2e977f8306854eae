"""Differential equations and integrals, as in `scipy.integrate`. They compile, and do not call SciPy."""

from fandhe.core import namespaces as _namespaces
from fandhe.scipy.integrate.dense_output import OdeSolution
from fandhe.scipy.integrate.fixed_rules import (
    cumulative_simpson,
    cumulative_trapezoid,
    fixed_quad,
    romb,
    simpson,
    trapezoid,
)
from fandhe.scipy.integrate.ivp import odeint, solve_ivp
from fandhe.scipy.integrate.quadrature import dblquad, nquad, quad, quad_vec, tplquad

__all__ = [
    "OdeSolution", "cumulative_simpson", "cumulative_trapezoid", "dblquad", "fixed_quad", "nquad", "odeint",
    "quad", "quad_vec", "romb", "simpson", "solve_ivp", "tplquad", "trapezoid",
]  # fmt: skip

_namespaces.export_in_double(__name__)
