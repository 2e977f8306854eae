"""Derives the constants of vmath.h and vmath_derived.h. Run it to print them; it needs mpmath.

Each polynomial is a weighted least-squares fit at Chebyshev nodes, which is within a small factor
of the minimax one. The weight turns its error into the relative error of the finished function.
"""

from collections.abc import Callable
from typing import Any

import mpmath as mp  # type: ignore[import-untyped]

mp.mp.dps = 80
Function = Callable[[Any], Any]

HALF_LN2 = 0.35
QUARTER_PI = 0.82  # with room for a quotient that was rounded the wrong way
TAN_EIGHTH_PI = 0.4143
ERFC_MIDDLE = 7 / 16  # half of a / (a + 4) at a = 28, where erfc has underflowed
LOG_RATIO = 0.1716  # (m - 1) / (m + 1) at m = sqrt(2)


def fit(f: Function, weight: Function, low: float, high: float, terms: int) -> tuple[list[Any], Any]:
    """The coefficients, highest power first, and the largest weighted error."""
    count = 6 * terms
    nodes = [low + (high - low) * (1 + mp.cospi(mp.mpf(2 * i + 1) / (2 * count))) / 2 for i in range(count)]
    powers = mp.matrix([[weight(x) * x**power for power in reversed(range(terms))] for x in nodes])
    values = mp.matrix([weight(x) * f(x) for x in nodes])
    solution = mp.lu_solve(powers.T * powers, powers.T * values)
    return list(solution), mp.norm(powers * solution - values, mp.inf)


def polynomials(bits: int) -> dict[str, tuple[list[Any], Any]]:
    single = bits == 32
    root = mp.sqrt
    return {
        "exp": fit(lambda r: (mp.expm1(r) - r) / r**2, abs, -HALF_LN2, HALF_LN2, 5 if single else 11),
        "log": fit(
            lambda z: (2 * mp.atanh(root(z)) / root(z) - 2) / z,
            lambda z: z / 2,
            0,
            LOG_RATIO**2,
            3 if single else 7,
        ),
        "sin": fit(lambda z: (mp.sinc(root(z)) - 1) / z, abs, 0, QUARTER_PI**2, 3 if single else 6),
        "cos": fit(lambda z: (mp.cos(root(z)) - 1) / z, abs, 0, QUARTER_PI**2, 4 if single else 7),
        "erf_near": fit(lambda z: mp.erf(root(z)) / root(z) - 1, lambda z: 1, 0, 1, 7 if single else 12),
        "erf_far": fit(
            lambda t: mp.log(mp.erfc(1 + t)),
            lambda t: mp.erfc(1 + t) + (1e-5 if single else 1e-12),
            0,
            3 if single else 5,
            7 if single else 18,
        ),
    }


def scaled_erfc(t: Any) -> Any:
    u = t + ERFC_MIDDLE
    a = 4 * u / (1 - u)
    return ((1 + 2 * a) * mp.exp(a * a) * mp.erfc(a) - 1) / u


def derived_polynomials() -> dict[str, tuple[list[Any], Any]]:
    root = mp.sqrt
    return {
        "erfc": fit(scaled_erfc, lambda t: t + ERFC_MIDDLE, -ERFC_MIDDLE, ERFC_MIDDLE, 22),
        "long_log": fit(
            lambda z: (2 * mp.atanh(root(z)) / root(z) - 2 - 2 * z / 3) / z**2,
            lambda z: z**2 / 2,
            0,
            LOG_RATIO**2,
            8,
        ),
        "atan": fit(lambda z: (mp.atan(root(z)) / root(z) - 1) / z, abs, 0, TAN_EIGHTH_PI**2, 11),
    }


def split(value: Any, *widths: int) -> list[Any]:
    """Parts with the given numbers of significant bits that add up to `value`."""
    parts = []
    for width in widths:
        with mp.workprec(width):
            parts.append(+value)
        value -= parts[-1]
    return parts


def splits(bits: int) -> dict[str, list[Any]]:
    ln2, half_pi = mp.log(2), mp.pi / 2
    if bits == 32:
        return {"ln2": split(ln2, 15, 24), "half_pi": split(half_pi, 24, 24, 24)}
    return {
        "ln2": split(ln2, 41, 53),
        "half_pi": split(half_pi, 53, 53, 53),
        "half_pi_short": split(half_pi, 29, 29, 29, 53),
        "half_pi_for_f32": split(half_pi, 33, 53),
        "two_thirds": split(mp.mpf(2) / 3, 53, 53),
        "log2_e": split(1 / ln2, 53, 53),
        "log10_e": split(1 / mp.log(10), 53, 53),
    }


def literal(value: Any, bits: int) -> str:
    mantissa, exponent = float(split(value, 24 if bits == 32 else 53)[0]).hex().split("p")
    return f"{mantissa.rstrip('0').rstrip('.')}p{exponent}{'f' if bits == 32 else ''}"


if __name__ == "__main__":
    for bits in (32, 64):
        fits = polynomials(bits) | (derived_polynomials() if bits == 64 else {})
        for name, (coefficients, error) in fits.items():
            print(f"{name}_f{bits}, error {mp.nstr(error, 2)}:", *(literal(c, bits) for c in coefficients))
        for name, parts in splits(bits).items():
            print(f"{name}_f{bits}:", *(literal(part, bits) for part in parts))
