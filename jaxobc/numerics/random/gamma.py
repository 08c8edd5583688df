"""Gamma draws without rejection, and the chi, Dirichlet and Wishart draws built on them.

Gamma(a) is Gamma(a + 1) times U**(1/a), and the log quantile of Gamma(a + 1) is a smooth function of a
normal draw z and of s = (a + 1)**-0.5. One polynomial in (z, s), fitted once, therefore serves every shape.
Draws are smooth in the shape, and their logs never underflow. The distribution function is right to
2e-6 in float32 and 1e-11 in float64.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array
from numpy.polynomial import chebyshev

from jaxobc.compiler.fusion import fenced, materialize
from jaxobc.numerics import linalg
from jaxobc.numerics.random.noise import Normal, Uniform
from jaxobc.numerics.special import is_double
from jaxobc.numerics.special.polynomials import horner, to_powers

_BEND = 25.0  # the polynomial is in z / sqrt(_BEND + z**2), which straightens both tails


@functools.cache
def _table(double: bool) -> tuple[np.ndarray, float]:
    """Coefficients [power of t, power of 2s - 1] of log(quantile s**2) / (s (_BEND + z**2)), and t's range."""
    reach, degrees = (8.4, (40, 20)) if double else (6.4, (14, 8))
    span = reach / np.sqrt(_BEND + reach**2)
    t = chebyshev.chebpts1(200)
    u = chebyshev.chebpts1(degrees[1] + 1)
    z = (span * t * np.sqrt(_BEND / (1 - (span * t) ** 2)))[:, None]
    s = (u + 1) / 2
    tail = scipy.special.ndtr(-abs(z))
    quantile = np.where(z < 0, scipy.special.gammaincinv(s**-2, tail), scipy.special.gammainccinv(s**-2, tail))
    values = np.log(quantile * s**2) / (s * (_BEND + z**2))
    weights = (np.exp(-(z**2) / 8) * (_BEND + z**2))[:, 0]  # accuracy goes where the probability is
    series = chebyshev.chebfit(u, chebyshev.chebfit(t, values, degrees[0], w=weights).T, degrees[1])
    return to_powers(to_powers(series).T), float(span)


def gamma_noise(*shape: int) -> dict[str, Any]:
    """The noise behind an array of gamma or chi draws."""
    return {"normal": Normal(shape), "uniform": Uniform(shape)}


@jax.jit
def _terms(shape: Array) -> list[Array]:
    """What a draw needs of its shape: two weights and the polynomial's coefficients."""
    table, _ = _table(is_double(shape))
    s = jax.lax.rsqrt(shape + 1)[None]
    columns = table.astype(shape.dtype).T[(..., *(None,) * shape.ndim)]
    terms = jnp.concatenate([jnp.log1p(1 / shape)[None], 1 / shape[None], s * horner(list(columns), 2 * s - 1)])
    return list(materialize(terms))


@jax.jit
def _from_terms(noise: dict[str, Array], terms: list[Array]) -> Array:
    offset, power, *coefficients = terms
    z = noise["normal"]
    bend = _BEND + z * z
    t = z * jax.lax.rsqrt(bend) * (1 / _table(is_double(z))[1])
    return bend * horner(coefficients, t) + offset + power * jnp.log(noise["uniform"])


@jax.custom_jvp
def log_gamma(shape: Array, noise: dict[str, Array]) -> Array:
    """log(X / shape) for X ~ Gamma(shape)."""
    return _from_terms(noise, _terms(shape))


@log_gamma.defjvp
def _log_gamma_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """A draw is linear in its terms, so its slope is the same polynomial, and reverse mode sums over draws once."""
    shape, noise = primals
    _, slopes = jax.jvp(_terms, (shape,), (jnp.ones_like(shape),))
    return log_gamma(shape, noise), materialize(_from_terms(noise, slopes)) * tangents[0]


def chi(dof: Array, noise: dict[str, Array]) -> Array:
    """Chi draws; 0 where dof <= 0."""
    safe = jnp.where(dof > 0, dof, 1)
    size = materialize(jnp.where(dof > 0, jnp.sqrt(safe), 0))
    return materialize(size * jnp.exp(log_gamma(safe / 2, noise) / 2))


def dirichlet(alpha: Array, noise: dict[str, Array]) -> Array:
    """Dirichlet draws along the last axis; 0 where alpha is 0."""
    positive = alpha > 0
    alpha = jnp.where(positive, alpha, 1.0)
    logs = fenced(jnp.where(positive, log_gamma(alpha, noise) + jnp.log(alpha), -np.inf))
    # The derivative of max finds its place by ==, and is 0 / 0 where XLA recomputes the logs with other rounding.
    weights = jnp.exp(logs - jax.lax.stop_gradient(logs.max(-1, keepdims=True)))
    return weights / weights.sum(-1, keepdims=True)


def bartlett_noise(count: int, side: int) -> dict[str, Any]:
    """The noise behind `count` Bartlett factors."""
    return {"chi": gamma_noise(count, side), "below": Normal((count, side * (side - 1) // 2))}


def bartlett(dofs: Array, noise: dict[str, Any]) -> Array:
    """Lower triangles with chi(dofs[..., j]) on the diagonal and normals below; column j is 0 if dofs[j] <= 0.

    With dofs = n, n - 1, ... it is the factor of a Wishart(n, I) matrix, singular or not.
    """
    side = dofs.shape[-1]
    matrix = linalg.diagonal_matrix(chi(dofs, noise["chi"]))
    if side == 1:
        return matrix
    return matrix + jnp.where(dofs[..., None, :] > 0, linalg.strictly_lower(noise["below"], side), 0.0)
