"""Entropies under a Dirichlet belief about bin probabilities, with the bins last."""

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


def joint_entropy(cube: Array, features: tuple[int, ...]) -> Array:
    """That of some features, for parameters with an axis of classes and then one for each feature's levels."""
    others = tuple(axis for axis in range(1, cube.ndim) if axis - 1 not in features)
    return data_entropy(cube.sum(others).reshape(len(cube), -1))
