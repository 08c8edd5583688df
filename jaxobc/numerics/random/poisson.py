"""Poisson draws by inversion of one normal draw, without rejection (after Giles, 2016).

A small mean sums its probabilities. A large one takes the expansion of the inverse incomplete gamma function in powers
of mean**-0.5. The distribution function is right to 2e-6. JAX's own sampler is not right in float32 at large means.
"""

import jax
import jax.numpy as jnp
import numpy as np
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
    """As a scan, which the unrolling pass leaves whole: a copy of so long a chain for each count is slow to compile."""
    uniform = jax.lax.erfc(z * -(0.5**0.5)) / 2
    least = float(jnp.finfo(z.dtype).eps) / 4

    def add(carry: tuple[Array, Array, Array], reciprocal: Array) -> tuple[tuple[Array, Array, Array], None]:
        term, total, count = carry
        term = term * (mean * reciprocal)
        count += ((total < uniform) & (term > least)).astype(z.dtype)  # a rounded total may never reach the uniform
        return (term, total + term, count), None

    first = jnp.exp(-mean)
    zeros = jnp.zeros_like(first < uniform, z.dtype)
    reciprocals = jnp.asarray(1 / np.arange(1, _TERMS + 1), first.dtype)
    return jax.lax.scan(add, (first, first, zeros), reciprocals, unroll=True)[0][2]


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
