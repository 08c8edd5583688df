"""Confusion matrices without sampling, from a sum over bins or the probability of a decision region."""

from functools import singledispatch

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.regions import Region
from jaxobc.classifiers.regions import decision_region
from jaxobc.numerics.sums import weighted_sum
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.populations.mixture import MixturePopulation
from jaxobc.populations.transformed import TransformedPopulation
from jaxobc.protocols import Classifier, Population
from jaxobc.protocols.classifier import indicator
from jaxobc.risk.elliptical import elliptical_probabilities


@singledispatch
def decision_probabilities(population: Population, region: Region) -> Array | None:
    """Shortcut: with two classes, the exact P(decision i | class y) at [y, i], each to relative accuracy."""
    return None


@decision_probabilities.register
def _(population: MixturePopulation, region: Region) -> Array | None:
    return population.averaged(lambda member: decision_probabilities(member, region))


@decision_probabilities.register
def _(population: TransformedPopulation, region: Region) -> Array | None:
    preimage = population.bijector.preimage(region)
    return None if preimage is None else decision_probabilities(population.base, preimage)


decision_probabilities.register(EllipticalPopulation, elliptical_probabilities)


def bin_decisions(classifier: Classifier) -> Array:
    """A classifier's decision in every bin."""
    return jax.vmap(classifier.decide)(jnp.arange(classifier.space.bins or 0, dtype=jnp.int32))


def bin_confusion(table: Array, classifier: Classifier) -> Array:
    """P(decision i | class y) at [i, y], from a table of P(bin | class)."""
    decided = jax.vmap(lambda decision: indicator(decision, len(table), table.dtype))(bin_decisions(classifier))
    return weighted_sum(table, decided).T


def exact_confusion(population: Population, classifier: Classifier) -> Array | None:
    """P(decision i | class y) at [i, y], or None if it has to be sampled."""
    if (table := population.bin_table()) is not None:
        return bin_confusion(table, classifier)
    region = decision_region(classifier)
    by_class = None if region is None else decision_probabilities(population, region)
    return None if by_class is None else by_class.mT
