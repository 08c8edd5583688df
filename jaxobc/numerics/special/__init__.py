"""Special functions that keep their accuracy where the stock ones cancel, underflow or lack a gradient."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from jaxobc.numerics.derivatives import with_materialized_slopes
from jaxobc.numerics.special.polynomials import fit_ratio, horner, interpolate

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def is_double(x: Any) -> bool:
    return jnp.result_type(x) == jnp.float64


def masked_log(x: Array) -> Array:
    """log x, which at 0 is minus infinity with a zero derivative, not an infinite one."""
    return jnp.where(x <= 0, -jnp.inf, jnp.log(jnp.where(x <= 0, 1, x)))


@jax.jit
def log1p_ratio(x: Array) -> Array:
    """log(1 + x) / x for x >= 0, with right derivatives down to and at zero."""
    near = x < 0.03
    safe = jnp.where(near, 1, x)
    series = [(-1) ** i / (i + 1) for i in range(12 if is_double(x) else 6)]
    return jnp.where(near, horner(series, jnp.where(near, x, 0)), jnp.log1p(safe) / safe)


def stirling_series(inverse: Array, terms: int) -> Array:
    """So many terms of log Gamma(x) less Stirling's approximation, from 1 / x."""
    return inverse * horner(_STIRLING[:terms], inverse * inverse)


@jax.jit
@with_materialized_slopes
def log_gamma_ratio(a: Array, h: Array) -> Array:
    """log of Gamma(a + h) / (Gamma(a) a**h), for a > 0 and h >= 0. It is 0 at a = infinity.

    A difference of two ``lgamma`` calls cancels at large a. Here a is raised by the recurrence until
    Stirling's series holds, and the two series are subtracted term by term.
    """
    shift, terms = (8, 7) if is_double(a) else (3, 3)

    def stirling(x: Array) -> Array:
        return stirling_series(1 / x, terms)

    raised = a + shift
    step = h / raised
    value = h * (log1p_ratio(step) - 1) + (h - 0.5) * jnp.log1p(step) + stirling(raised + h) - stirling(raised)
    return value + h * jnp.log1p(shift / a) - sum(jnp.log1p(h / (a + i)) for i in range(shift))


@jax.jit
def trigamma(x: Array) -> Array:
    """For x > 0, by the recurrence and Stirling's series. JAX's takes dozens of powers."""
    shift, terms = (12, 7) if is_double(x) else (5, 3)
    inverse = 1 / (x + shift)
    series = horner([2 * k * (2 * k - 1) * each for k, each in enumerate(_STIRLING[:terms], 1)], inverse * inverse)
    return inverse * (1 + inverse * (0.5 + inverse * series)) + sum(1 / (x + i) ** 2 for i in reversed(range(shift)))


def log_rising(a: Array, h: Array) -> Array:
    """log Gamma(a + h) - log Gamma(a)."""
    return log_gamma_ratio(a, h) + h * jnp.log(a)


@functools.cache
def _erfcx_polynomial(degree: int) -> Callable[[Any], Any]:
    return interpolate(lambda t: scipy.special.erfcx(3 / t - 3) / t, 0, 1, degree)


def erfcx(x: Array) -> Array:
    """exp(x**2) erfc(x) for x >= 0, as t times a polynomial in t = 3 / (3 + x)."""
    t = 3 / (3 + x)
    return t * _erfcx_polynomial(22 if is_double(x) else 11)(t)


@functools.cache
def _quantile_polynomial(double: bool) -> Callable[[Any], Any]:
    def ratio(v: np.ndarray) -> np.ndarray:
        w = v * v - 6
        centre = np.sqrt(-np.expm1(-w))
        tail = -scipy.special.ndtri(np.exp(-w) / (2 + 2 * centre))
        return centre / np.where(centre < 0.5, np.sqrt(2) * scipy.special.erfinv(centre), tail)

    return interpolate(ratio, np.sqrt(6), np.sqrt(6 + (36.2 if double else 21.6)), 36 if double else 14)


def normal_quantile(tail: Array, negative: Array) -> Array:
    """The z of the given sign with P(|Z| > |z|) = tail, for tail from 2**-32 (2**-53 in float64) to 1."""
    root = jnp.sqrt(6 - jnp.log(tail * (2 - tail)))
    # Ending on a division keeps the draws in memory: see fusion.materialize.
    return jnp.where(negative, tail - 1, 1 - tail) / _quantile_polynomial(is_double(tail))(root)


CENTRAL = 1 / 64
"""The tail probability on each side that `central_quantile` leaves out."""


@functools.cache
def _central_coefficients() -> tuple[list[float], list[float]]:
    s = np.interp(np.polynomial.chebyshev.chebpts1(200), [-1, 1], [CENTRAL * (1 - CENTRAL), 1 / 4])
    q = np.sqrt(1 / 4 - s)
    return fit_ratio(s, scipy.special.ndtri(1 / 2 + q) / q, 5, 4)


def central_quantile(q: Array) -> tuple[Array, Array]:
    """The normal quantile of 1/2 + q to float32's precision, as a numerator and a denominator: no logarithm."""
    s = (0.5 - q) * (0.5 + q)
    above, below = _central_coefficients()
    return q * horner(above, s), horner(below, s)


def overflow_guard(size: Array) -> Array:
    """A power of two s <= 1 such that squares of s * size can be summed without overflow.

    s is 1 unless `size` is huge.
    """
    info = jnp.finfo(size.dtype)
    integer = jnp.int64 if is_double(size) else jnp.int32
    bias = info.maxexp - 1
    exponent = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(size), integer) >> info.nmant
    excess = jnp.maximum(exponent - (bias + info.maxexp // 2 - 14), 0)
    return jax.lax.bitcast_convert_type((bias - excess) << info.nmant, size.dtype)


def divide(numerator: Array, denominator: Array) -> Array:
    """A ratio whose numerator vanishes with its denominator: 0 / 0 is 0, with a finite gradient."""
    return numerator / jnp.where(denominator > 0, denominator, 1.0)


def both_sides(tail: Array, is_first: Array) -> Array:
    """Two probabilities along a new first axis, from the one that may be small and whether that is the first."""
    return jnp.stack([jnp.where(is_first, tail, 1 - tail), jnp.where(is_first, 1 - tail, tail)])
