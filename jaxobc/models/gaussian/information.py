"""Entropies and correlations under a normal-inverse-Wishart belief, for a stack of scales S and their kappa."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma, gammaln

from jaxobc.numerics import linalg
from jaxobc.numerics.special.student import t_cdf


def _half_dofs(S: Array, kappa: Array) -> Array:
    return (kappa[:, None] - np.arange(S.shape[-1], dtype=S.dtype)[None]) / 2


def _log_det(S: Array) -> Array:
    return 2 * jnp.log(linalg.diagonal(linalg.cholesky(S))).sum(-1)


def data_entropy(S: Array, kappa: Array) -> Array:
    """The expected entropy of a point, given the mean and the covariance."""
    return (S.shape[-1] * math.log(math.pi * math.e) + _log_det(S) - digamma(_half_dofs(S, kappa)).sum(1)) / 2


def prior_entropy(S: Array, kappa: Array, nu: Array) -> Array:
    """The entropy of the belief itself, as a density of the mean and the precision."""
    side = S.shape[-1]
    halves = _half_dofs(S, kappa)
    normaliser = side * (side - 1) / 4 * math.log(math.pi) + gammaln(halves).sum(1)
    wishart = (side + 1) * (side * math.log(2) - _log_det(S)) - (kappa - side - 1) * digamma(halves).sum(1)
    return data_entropy(S, kappa) + normaliser + (wishart + side * (kappa - jnp.log(nu))) / 2


def expected_log_densities(S: Array, kappa: Array, nu: Array, m: Array, x: Array) -> Array:
    """E[log f(x)] of one point in each class."""
    distances = linalg.square_norm(linalg.solve_lower(linalg.cholesky(S), x[None] - m))
    return S.shape[-1] * (1 - 1 / nu) / 2 - data_entropy(S, kappa) - kappa * distances / 2


def _reordered_factor(S: Array, kappa: Array, order: Array, given: Array) -> tuple[Array, Array]:
    """The factor of the scale with its features in some order, and the degrees of freedom after so many are given."""
    return linalg.cholesky(S[:, order][:, :, order]), kappa - S.shape[-1] + 1 + given.astype(S.dtype)


def conditional_entropy(S: Array, kappa: Array, order: Array, given: Array) -> Array:
    """The expected entropy of the feature that follows the first `given` in an order, given those."""
    lower, dof = _reordered_factor(S, kappa, order, given)
    return jnp.log(lower[:, given, given]) + (math.log(math.pi * math.e) - digamma(dof / 2)) / 2


def chance_positive(S: Array, kappa: Array, order: Array, given: Array) -> Array:
    """The probability that the correlation of the next two features, given those, is positive."""
    lower, dof = _reordered_factor(S, kappa, order, given)
    return t_cdf(lower[:, given + 1, given] / lower[:, given + 1, given + 1] * jnp.sqrt(dof + 1), dof + 1)
