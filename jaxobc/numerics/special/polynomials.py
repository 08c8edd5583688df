"""Polynomial approximations, fitted on first use to SciPy's special functions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, polynomial


def horner(coefficients: Sequence[Any], x: Any) -> Any:
    """A polynomial with the constant term first."""
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value


def to_powers(series: np.ndarray) -> np.ndarray:
    """Chebyshev coefficients along the first axis as coefficients of powers."""
    return np.apply_along_axis(chebyshev.cheb2poly, 0, series)


def fit_ratio(x: np.ndarray, values: np.ndarray, above: int, below: int) -> tuple[list[float], list[float]]:
    """The coefficients of a numerator and a denominator of these degrees, by Sanathanan and Koerner's iteration."""
    terms = np.hstack([polynomial.polyvander(x, above), -values[:, None] * polynomial.polyvander(x, below)[:, 1:]])
    sizes = np.linalg.norm(terms, axis=0)
    denominator = [1.0]
    for _ in range(6):
        weights = 1 / horner(denominator, x) * np.ones_like(x)
        fitted = (np.linalg.lstsq(weights[:, None] * terms / sizes, weights * values)[0] / sizes).tolist()
        denominator = [1.0, *fitted[above + 1 :]]
    return fitted[: above + 1], denominator


def interpolate(
    function: Callable[[np.ndarray], np.ndarray], low: float, high: float, degree: int
) -> Callable[[Any], Any]:
    """The Chebyshev interpolant of a function on an interval, for JAX arrays of either precision."""
    middle = float(high + low) / 2
    half = float(high - low) / 2
    powers = to_powers(chebyshev.chebinterpolate(lambda t: function(middle + half * t), degree)).tolist()
    return lambda x: horner(powers, (x - middle) * (1 / half))
