"""Log probabilities of counts in Loader's (2000) saddle-point form, in which nothing cancels.

A difference of ``lgamma`` calls loses whole nats in float32 at counts in the millions. Here each ``lgamma`` is split
into its leading terms, which combine into deviances that are never negative, and a small remainder.
Counts need not be whole, so the same functions give the densities of the conjugate priors. Arguments have one rank.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.compiler.fusion import materialize
from jaxobc.numerics.special import is_double, stirling_series
from jaxobc.numerics.special.polynomials import horner
from jaxobc.numerics.sums import running_sums


def _factorial_remainder(z: Array) -> Array:
    """log z! - z log z + z, which is 0 at 0 and grows as log(2 pi z) / 2. A small z is raised by the recurrence."""
    shift, terms = (10, 7) if is_double(z) else (4, 3)
    is_small = z < shift
    small = jnp.where(is_small & (z > 0), z, 1)
    raised = jnp.where(is_small, small + shift, z)
    inverse = 1 / raised
    steps = jnp.where(is_small, math.prod((small + i) * inverse for i in range(1, shift)), 1)
    value = jnp.log(2 * math.pi * raised / steps**2) / 2 + stirling_series(inverse, terms)
    lowered = -small * jnp.log(jnp.maximum(small * inverse, jnp.finfo(z.dtype).tiny)) - shift
    return materialize(jnp.where(z == 0, 0, value + jnp.where(is_small, lowered, 0)))


def _deviance(x: Array, mean: Array, gap: Array) -> Array:
    """x log(x / mean) - gap, where gap is x - mean. It is infinite where only the mean is 0."""
    is_edge = (x == 0) | (mean == 0)
    own = jnp.where(is_edge, 1, x)
    other = jnp.where(is_edge, 1, mean)
    v = gap / (own + other)
    near = abs(v) < 0.25
    v = jnp.where(near, v, 0)
    series = v * (gap + 2 * own * v * v * horner([1 / i for i in range(3, 29 if is_double(v) else 13, 2)], v * v))
    far = own * jnp.log(own / jnp.maximum(other, own * float(jnp.finfo(v.dtype).tiny) ** 0.9)) - gap
    return jnp.where(is_edge, jnp.where(x == 0, mean, jnp.inf), jnp.where(near, series, far))


@jax.jit
def log_poisson(x: Array, mean: Array) -> Array:
    """log P(x) of a Poisson count."""
    return -_factorial_remainder(x) - _deviance(x, mean, x - mean)


@jax.jit
def log_negative_binomial(x: Array, mean: Array, size: Array) -> Array:
    """log P(x) of a count of variance mean + mean**2 / size."""
    n = size + x
    p = size / (size + mean)
    q = mean / (size + mean)
    gap = p * (x - mean)
    remainders = (_factorial_remainder(n) - _factorial_remainder(size)) - _factorial_remainder(x)
    return remainders + jnp.log(size / n) - _deviance(size, n * p, -gap) - _deviance(x, n * q, gap)


def log_run(at_first: Array, ratios: Callable[[Array], Array], first: Array, length: int) -> Array:
    """log P(x) at so many counts along a new last axis, from its value at the first and ``P(x + 1) / P(x)``."""
    places = jnp.arange(length, dtype=first.dtype)[(None,) * at_first.ndim]
    steps = jnp.where(places > 0, ratios(first + places - 1), 1)
    logs = at_first[..., None] + running_sums(jnp.log(jnp.where(steps == 0, 1, steps)))
    return jnp.where(steps == 0, -jnp.inf, logs)  # a rate of 0


def log_multinomial(x: Array, p: Array) -> Array:
    """log P(x) given its total, along the last axis: Poisson counts, divided by the probability of that total."""
    total = x.sum(-1, keepdims=True)
    return log_poisson(x, total * p).sum(-1) - log_poisson(total, total)[..., 0]


def log_dirichlet_multinomial(x: Array, beta: Array) -> Array:
    """log P(x) given its total, along the last axis, in the same way from negative binomial counts."""
    total = x.sum(-1, keepdims=True)
    whole = beta.sum(-1, keepdims=True)
    mean = jax.lax.stop_gradient(total / whole)  # any common odds give the same ratio
    parts = log_negative_binomial(x, mean * beta, beta).sum(-1)
    return parts - log_negative_binomial(total, mean * whole, whole)[..., 0]


def log_gamma_of_log(rate: Array, a: Array, b: Array) -> Array:
    """The log density of log(rate), where the rate is Gamma(a) / b."""
    return jnp.log(a) + log_poisson(a, b * rate)


def log_beta_of_logit(odds: Array, a: Array, b: Array) -> Array:
    """The log density of log(odds), where odds / (1 + odds) is Beta(a, b)."""
    return jnp.log(a) + log_negative_binomial(a, b * odds, b)


def log_dirichlet_of_logits(p: Array, beta: Array) -> Array:
    """The log density of the logits of p, which is Dirichlet(beta) along the last axis. A beta of 0 is left out."""
    whole = beta.sum(-1, keepdims=True)
    parts = jnp.where(beta == 0, 0, log_gamma_of_log(p, jnp.where(beta == 0, 1, beta), whole))
    return parts.sum(-1) - log_gamma_of_log(jnp.ones_like(whole), whole, whole)[..., 0]
