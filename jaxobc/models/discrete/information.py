"""Entropies under a Dirichlet belief about bin probabilities, with the bins last."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma, gammaln


def expected_logs(beta: Array) -> Array:
    """E[log p] of each bin."""
    return digamma(beta) - digamma(beta.sum(-1, keepdims=True))


def prior_entropy(beta: Array) -> Array:
    """The entropy of the belief itself, as a density of p."""
    return gammaln(beta).sum(-1) - gammaln(beta.sum(-1)) - ((beta - 1) * expected_logs(beta)).sum(-1)


def data_entropy(beta: Array) -> Array:
    """The expected entropy of a point, given p."""
    return digamma(beta.sum(-1) + 1) - (beta * digamma(beta + 1)).sum(-1) / beta.sum(-1)


def merged_entropy(beta: Array, groups: Array) -> Array:
    """That of a point's group, where each bin is in one. Groups are numbered below the bins."""
    return data_entropy(jnp.zeros_like(beta).at[:, groups].add(beta))
