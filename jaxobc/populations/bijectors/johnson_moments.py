"""The Johnson curve that has a given skewness and kurtosis.

The log-normal curves form a line in that plane, with SU above it and SB below. In either family the skewness rises
with gamma at a fixed delta; and along a fixed skewness the kurtosis moves towards the line as delta rises. So two
nested searches on a line find the curve.
"""

import math
from collections.abc import Callable

import numpy as np
import scipy.special

from jaxobc.base import checks
from jaxobc.base.types import Data
from jaxobc.populations.bijectors.base import Bijector, parameter_values
from jaxobc.populations.bijectors.johnson import Johnson, matched
from jaxobc.populations.gaussian import GaussianPopulation

_LEAST_DELTA = {"SU": 0.25, "SB": 0.002}
_MOST_DELTA = 1e4  # which is Gaussian to 1e-7


def _moments(family: str, shift: float, delta: float) -> tuple[float, float, float, float]:
    """The mean, standard deviation, skewness and kurtosis of a curve whose long tail is on the right.

    The trapezoid rule converges geometrically once its step is below delta, the distance to the nearest pole.
    """
    z = np.arange(-10 - (4 / delta if family == "SU" else 0), 10 + min(4 / delta, 16), min(0.25, delta / 2))
    x = np.sinh((z + shift) / delta) if family == "SU" else scipy.special.expit((z - shift) / delta)
    weights = scipy.special.softmax(-z * z / 2)
    mean = weights @ x
    sd = math.sqrt(weights @ (x - mean) ** 2)
    return mean, sd, weights @ ((x - mean) / sd) ** 3, weights @ ((x - mean) / sd) ** 4


def _log_normal(skewness: float) -> tuple[float, float]:
    """The delta and the kurtosis of the log-normal curve with this skewness."""
    excess = 4 * math.sinh(math.asinh(skewness / 2) / 3) ** 2  # w - 1, where w = exp(delta**-2)
    w = 1 + excess
    return max(math.log1p(excess), _MOST_DELTA**-2) ** -0.5, w**4 + 2 * w**3 + 3 * w**2 - 3


def _root(function: Callable[[float], float], low: float, high: float) -> float:
    """The root of a monotone function in this range, or else the end at which it is nearest to 0."""
    from scipy.optimize import brentq  # slow to import

    at_low = function(low)
    at_high = function(high)
    if at_low * at_high < 0:
        return brentq(function, low, high, xtol=1e-13)
    return high if abs(at_high) < abs(at_low) else low


def _fitted(family: str, skewness: float, kurtosis: float) -> tuple[float, float, float, float, float]:
    """gamma, delta, xi and lam for mean 0 and variance 1, and the kurtosis that they reach."""

    def shift_at(delta: float) -> float:
        reach = 8 * delta if family == "SU" else 8 + 25 * delta
        return _root(lambda shift: _moments(family, shift, delta)[2] - abs(skewness), 0, reach) if skewness else 0.0

    def excess(log_delta: float) -> float:
        return math.log(_moments(family, shift_at(math.exp(log_delta)), math.exp(log_delta))[3] / kurtosis)

    delta = math.exp(_root(excess, math.log(_LEAST_DELTA[family]), math.log(_log_normal(skewness)[0])))
    shift = shift_at(delta)
    mean, sd, _, reached = _moments(family, shift, delta)
    gamma = -shift if family == "SU" else shift
    if skewness < 0:  # the mirror image
        gamma = -gamma
        mean = -mean if family == "SU" else 1 - mean
    return gamma, delta, -mean / sd, 1 / sd, reached


def _family(skewness: float, kurtosis: float, dtype: np.dtype) -> str:
    """SU above the log-normal line, and SB below it, except within a margin.

    Just below the line, an SB curve crowds its points at one end of its range. With a negative skewness that is the
    upper end, where rounding would merge them.
    """
    margin = 3 * float(np.finfo(dtype).eps) ** 0.5 if skewness < 0 else 1e-7
    return "SU" if kurtosis >= _log_normal(skewness)[1] * (1 - margin) else "SB"


def johnson_from_moments(skewness: Data, kurtosis: Data, *, match: GaussianPopulation | None = None) -> Bijector:
    """The Johnson bijector that gives a chosen skewness and kurtosis.

    It takes a standard normal to mean 0, variance 1, and these moments. It picks SU or SB, so its arguments cannot be
    traced. The moments are right to 1e-6; but in float32, a kurtosis within 0.1% below that of a mirrored log-normal is
    raised to it.

    Args:
        skewness: A scalar, (D,), or (K, D) or (K, 1) for a different map in each class. All must need one family.
        kurtosis: Shaped likewise, and above ``skewness**2 + 1``. It is 3 for a Gaussian.
        match: A Gaussian population, as in `johnson`. Each feature of each of its classes then gets these moments,
            and keeps its mean and variance.

    Raises:
        ValueError: If the kurtosis is not above skewness**2 + 1, or the moments need both families.

    Examples:
        >>> truth = obc.gaussian_population(mean=[[0.0], [1.0]], cov=2.0)
        >>> skewed = obc.transform(truth, obc.johnson_from_moments(1.0, 6.0, match=truth))
        >>> skewed.bijector.family, obc.johnson_from_moments(1.0, 3.5).family
        ('SU', 'SB')
    """
    if checks.is_traced(skewness, kurtosis):
        raise ValueError("johnson_from_moments cannot be traced, since the values pick the family. Use johnson.")
    dtype = checks.float_dtype(skewness, kurtosis, match)
    skewness = parameter_values("skewness", skewness, dtype)[0]
    kurtosis = parameter_values("kurtosis", kurtosis, dtype)[0]
    skewness, kurtosis = np.broadcast_arrays(skewness, kurtosis)
    checks.require(
        kurtosis > skewness**2 + 1,
        lambda *at: (
            f"No density has skewness {skewness[at]:g} and kurtosis {kurtosis[at]:g}: the kurtosis, which is 3 for a "
            "Gaussian, must be above skewness**2 + 1."
        ),
    )
    pairs = list(zip(skewness.ravel().tolist(), kurtosis.ravel().tolist(), strict=True))
    family, *others = {_family(*pair, dtype) for pair in pairs}
    checks.require(not others, "Some of these moments need SU and some SB, but a bijector has one family.")
    curves = {pair: _fitted(family, *pair) for pair in set(pairs)}
    *fields, reached = np.reshape([curves[pair] for pair in pairs], (*skewness.shape, 5)).transpose(2, 0, 1)
    checks.require(
        abs(reached / kurtosis - 1) < 2e-3,
        lambda *at: f"With skewness {skewness[at]:g} the kurtosis can reach {reached[at]:.5g}, not {kurtosis[at]:g}.",
    )
    gamma, delta, xi, lam = (checks.cast(each, dtype) for each in fields)
    standard = Johnson(gamma, delta, xi, lam, "SU" if family == "SU" else "SB")
    return standard if match is None else matched(standard, match)
