"""Student's t distribution for any degrees of freedom up to infinity, differentiable in both arguments.

With a = k/2 and w = log(1 + t**2/k), the tail is half the incomplete beta function I(exp(-w); a, 1/2).
A few steps of its recurrence in a, each a positive term, raise a until the expansion in incomplete gamma
functions of DiDonato and Morris (ACM TOMS 18, 1992) holds. That gives the ratio of tail to density
in one branch-free formula.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxobc.compiler.fusion import materialize
from jaxobc.numerics import linalg
from jaxobc.numerics.derivatives import with_materialized_slopes
from jaxobc.numerics.special import erfcx, is_double, log1p_ratio, log_gamma_ratio
from jaxobc.numerics.special.polynomials import horner


@jax.jit
def log_normaliser(dof: Array, dimension: ArrayLike) -> Array:
    """The log density at the centre of a spherical t."""
    half = jnp.asarray(dimension, dof.dtype) / 2
    return log_gamma_ratio(dof / 2, half) - half * math.log(2 * math.pi)


def _stretch(u: Array, dof: Array) -> tuple[Array, Array]:
    """w = log(1 + u**2/dof) and sqrt(dof w), for u >= 0, without overflow and smoothly through u = 0."""
    root = jnp.sqrt(dof)
    far = u > root
    u_far = jnp.where(far, u, 1)
    root_far = jnp.where(far, root, 1)
    v = jnp.where(far, root_far / u_far, jnp.where(far, 0, u) * jax.lax.rsqrt(dof))
    ratio = log1p_ratio(v * v)
    w = v * v * ratio + 2 * (jnp.log(u_far) - jnp.log(root_far))
    return w, jnp.where(far, root_far * jnp.sqrt(jnp.where(far, w, 1)), u * jnp.sqrt(ratio))


@functools.cache
def _expansion(terms: int) -> list[float]:
    """Coefficients of v**(2n) in (sinh(v/2) / (v/2))**(-1/2), by the rule for powers of a series."""
    series = [0.25**n / math.factorial(2 * n + 1) for n in range(terms)]
    power = [1.0]
    for n in range(1, terms):
        power.append(sum((j / 2 - n) * series[j] * power[n - j] for j in range(1, n + 1)) / n)
    return power


def _tail(u: Array, dof: Array) -> tuple[Array, Array]:
    """P(T > u) for u >= 0, as exp(first) * second."""
    shift, terms = (8, 11) if is_double(u) else (3, 4)
    w, r = _stretch(u, dof)
    x = jnp.exp(-w)
    inverse = 1 / dof

    # Step j of the recurrence is x**j times a ratio of gamma functions.
    weights = [jnp.ones_like(inverse)]
    for j in range(shift):
        weights.append(weights[-1] * (1 + (2 * j + 1) * inverse) / (1 + (2 * j + 2) * inverse))
    root = jax.lax.rsqrt(dof)
    v = jnp.minimum(u * root, 1e15)
    steps = v * jax.lax.rsqrt(1 + v * v) * root * horner(weights[:shift], x)

    # The expansion about T = a + shift - 1/4. It converges for w < 2 pi, and the decay erases it well before.
    growth = 1 + (2 * shift - 0.5) * inverse  # T / a
    decay = jnp.exp((0.25 - shift) * w)
    y = r * jnp.sqrt(growth / 2)
    step = 2 * inverse / growth
    w = jnp.minimum(w, 5)
    gamma = math.sqrt(math.pi) * erfcx(y)
    power = y * step
    total = jnp.zeros_like(y)
    for n, coefficient in enumerate(_expansion(terms)):
        total += coefficient * gamma
        for s in (2 * n + 0.5, 2 * n + 1.5):
            gamma = s * step * gamma + power
            power = power * w
    rest = weights[shift] * (1 + 2 * shift * inverse) * jax.lax.rsqrt(2 * growth) * decay * total
    return log_normaliser(dof, 1) - r * r / 2, steps + rest


def _prepare(t: ArrayLike, dof: ArrayLike) -> tuple[Array, Array, Array]:
    """t, its finite magnitude and the degrees of freedom, in one dtype and rank."""
    dtype = jnp.result_type(t, dof, float)
    t = jnp.asarray(t, dtype)
    dof = jnp.asarray(dof, dtype)
    rank = max(t.ndim, dof.ndim)
    t = t[(None,) * (rank - t.ndim)]
    dof = dof[(None,) * (rank - dof.ndim)]
    magnitude = jnp.where(jnp.isinf(t), 1, jnp.where(t > 0, t, -t))  # abs would hide the slope at zero
    return t, magnitude, dof * jnp.where(dof > 0, 1, np.nan).astype(dtype)


@with_materialized_slopes
def _upper_tail(u: Array, dof: Array) -> Array:
    exponent, factor = _tail(u, dof)
    return jnp.exp(exponent) * factor


@jax.jit
def t_cdf(t: ArrayLike, dof: ArrayLike) -> Array:
    """P(T <= t), to relative accuracy in the lower tail."""
    t, u, dof = _prepare(t, dof)
    tail = _upper_tail(u, dof) * jnp.where(jnp.isinf(t), 0, 1).astype(t.dtype)
    return jnp.where(t > 0, 1 - tail, tail)


@jax.custom_jvp
def log_kernel(u: Array, dof: Array) -> Array:
    """log(1 + |u|**2 / dof) along the last axis, where the square may be past the float range."""
    info = jnp.finfo(u.dtype)
    shrink = 2.0 ** -(info.maxexp // 2 + 6)
    limit = float(info.max) ** 0.9
    square = linalg.square_norm(u)
    far = square > limit
    # Shrinking a vector that is not far would make its squares subnormal, which is ten times slower in some kernels.
    shrunk = linalg.sum_of(lambda each, factor: (each * factor) ** 2, u, jnp.where(far, shrink, 0.0)[..., None])
    inverse = 1 / dof
    ratio = jnp.where(far, 0, square) * inverse
    total = jnp.where(far, shrunk * inverse, 1 + ratio)
    # One log serves both cases. The last term restores what 1 + ratio rounded away, as log1p would.
    return jnp.log(total) + jnp.where(far, -2 * math.log(shrink), (ratio - (total - 1)) / total)


@log_kernel.defjvp
def _log_kernel_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Without the guards against overflow, whose own derivatives would cost more than the kernel's."""
    u, dof = primals
    du, d_dof = tangents
    value = materialize(log_kernel(u, dof))
    reciprocal = materialize(jnp.exp(-value / 2) / jnp.sqrt(dof))  # of the root of dof + |u|**2
    v = u * reciprocal[..., None]
    return value, ((v * (2 * reciprocal)[..., None]) * du).sum(-1) - materialize(linalg.square_norm(v)) * (d_dof / dof)
