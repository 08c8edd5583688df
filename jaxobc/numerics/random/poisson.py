"""Poisson draws by inversion of one normal draw, without rejection (after Giles, 2016).

A small mean sums its probabilities. A large one takes the expansion of the inverse incomplete gamma function in powers
of mean**-0.5. The distribution function is right to 2e-6. JAX's own sampler is not right in float32 at large means.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.compiler.fusion import materialize
from jaxobc.numerics.special.polynomials import horner

_LARGE = 16.0
_TERMS = 48  # a count of small mean is above this with probability 3e-11
_EXPANSION = (  # in powers of z**2; the odd rows are multiplied by z
    (1 / 3, 1 / 6),
    (-1 / 36, -1 / 72),
    (-8 / 405, 7 / 810, 1 / 270),
    (671 / 38880, -137 / 38880, -23 / 17280),
    (-6.271e-4, -1.2711e-2, 1.654e-3, 5.585e-4),
)


def _by_summing(mean: Array, z: Array) -> Array:
    uniform = jax.lax.erfc(z * -(0.5**0.5)) / 2
    term = jnp.exp(-mean)
    total = term
    count = jnp.zeros_like(uniform)
    least = float(jnp.finfo(z.dtype).eps) / 4
    for k in range(1, _TERMS + 1):
        term = term * (mean * (1 / k))
        count += ((total < uniform) & (term > least)).astype(z.dtype)  # a rounded total may never reach the uniform
        total += term
    return count


def _by_expansion(mean: Array, z: Array) -> Array:
    root = jnp.sqrt(mean)
    whole = jnp.floor(mean)
    terms = [horner(row, z * z) * (z if power % 2 else 1) for power, row in enumerate(_EXPANSION)]
    return jnp.maximum(whole + jnp.floor((mean - whole) + root * z + horner(terms, 1 / root)), 0)


@jax.jit
def poisson(mean: Array, z: Array) -> Array:
    """Counts, as floats, that rise with the standard normal draws z. A NaN mean gives NaN."""
    small = _by_summing(jnp.minimum(mean, _LARGE), z)
    large = _by_expansion(jnp.maximum(mean, _LARGE), z)
    return materialize(jnp.where(mean < _LARGE, small, large))
