"""Entropies and correlations under a normal-inverse-Wishart belief, for a stack of scales S and their kappa."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma, gammaln

from jaxobc.numerics import linalg
from jaxobc.numerics.special.student import t_cdf


def _halves(S: Array, kappa: Array) -> Array:
    return (kappa[:, None] - np.arange(S.shape[-1], dtype=S.dtype)[None]) / 2


def _log_det(S: Array) -> Array:
    return 2 * jnp.log(linalg.diagonal(linalg.cholesky(S))).sum(-1)


def data_entropy(S: Array, kappa: Array) -> Array:
    """The expected entropy of a point, given the mean and the covariance."""
    return (S.shape[-1] * math.log(math.pi * math.e) + _log_det(S) - digamma(_halves(S, kappa)).sum(1)) / 2


def prior_entropy(S: Array, kappa: Array, nu: Array) -> Array:
    """The entropy of the belief itself, as a density of the mean and the precision."""
    side, halves = S.shape[-1], _halves(S, kappa)
    normaliser = side * (side - 1) / 4 * math.log(math.pi) + gammaln(halves).sum(1)
    wishart = (side + 1) * (side * math.log(2) - _log_det(S)) - (kappa - side - 1) * digamma(halves).sum(1)
    return data_entropy(S, kappa) + normaliser + (wishart + side * (kappa - jnp.log(nu))) / 2


def expected_log_densities(S: Array, kappa: Array, nu: Array, m: Array, x: Array) -> Array:
    """E[log f(x)] of one point in each class."""
    distances = linalg.square_norm(linalg.solve_lower(linalg.cholesky(S), x[None] - m))
    return S.shape[-1] * (1 - 1 / nu) / 2 - data_entropy(S, kappa) - kappa * distances / 2


def _given(S: Array, kappa: Array, given: tuple[int, ...], features: tuple[int, ...]) -> tuple[Array, Array]:
    """The factor of the features' scale given some others, and the first feature's degrees of freedom."""
    order = np.array(given + features)
    lower = linalg.cholesky(S[:, order][:, :, order])[:, len(given) :, len(given) :]
    return lower, kappa - S.shape[-1] + 1 + len(given)


def conditional_entropy(S: Array, kappa: Array, feature: int, given: tuple[int, ...]) -> Array:
    """The expected entropy of one feature, given some others."""
    lower, dof = _given(S, kappa, given, (feature,))
    return jnp.log(lower[:, 0, 0]) + (math.log(math.pi * math.e) - digamma(dof / 2)) / 2


def chance_positive(S: Array, kappa: Array, pair: tuple[int, int], given: tuple[int, ...]) -> Array:
    """The probability that two features' correlation, given some others, is positive."""
    lower, dof = _given(S, kappa, given, pair)
    return t_cdf(lower[:, 1, 0] / lower[:, 1, 1] * jnp.sqrt(dof + 1), dof + 1)
