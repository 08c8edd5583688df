"""Shortcut: a Bayes classifier's decisions at points that many classifiers share.

Under ``vmap`` over linear classifiers, all their heights are one matrix product. Each decision comes with whether
rounding or overflow may have changed it.
"""

import jax.numpy as jnp
from jax import Array

from jaxobc.classifiers.bayes import BayesClassifier
from jaxobc.classifiers.from_densities import from_densities
from jaxobc.classifiers.regions import linear_log_ratios
from jaxobc.compiler.batching import at_each_point, each_of
from jaxobc.compiler.fusion import stored_transposed
from jaxobc.numerics.linalg import dense
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.protocols import Population

_ROUNDING = 32  # units in the last place of a log density's terms
_IN_DOUBT = -2  # in place of a decision


def _log_densities(population: Population, X: Array, origin: Array) -> Array:
    """(K, n), up to a common term at each point."""
    if not isinstance(population, GaussianPopulation) or (linear := linear_log_ratios(population)) is None:
        return at_each_point(population.log_density, stored_transposed(X), population).T
    steps, slopes = linear
    constants = (slopes * ((population.mean[:1] - origin[None]) + steps / 2)).sum(1, keepdims=True)
    heights = dense.einsum("kd,nd->kn", slopes, X - origin[None]) - constants
    common = abs(constants).max()  # the bound on rounding reads the size of the terms from this
    return jnp.vstack([jnp.full_like(heights[:1], common), heights + common])


def decisions_at(classifier: BayesClassifier, X: Array, origin: Array) -> tuple[Array, Array]:
    """The decision at each point, and whether it is in doubt. The shared `origin` is among the points."""
    population = classifier.population.fill_empty_classes()
    c = population.c
    given = from_densities(classifier)

    def at_point(logs: Array) -> Array:
        slack = _ROUNDING * jnp.finfo(c.dtype).eps * (1 + abs(logs.max())) * jnp.arange(len(c), dtype=c.dtype)
        lower = given.decide(logs - slack)
        is_sure = ((lower == given.decide(logs + slack)) & jnp.isfinite(logs).all()) | jnp.isnan(c).any()
        return jnp.where(is_sure, lower, _IN_DOUBT)

    decisions = each_of(at_point, _log_densities(population, X, origin), axis=1)
    return decisions, decisions == _IN_DOUBT
