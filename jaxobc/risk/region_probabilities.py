"""Shortcut: the exact probability that a point of each class falls in a decision region."""

from functools import singledispatch

from jax import Array

from jaxobc.base.regions import Region
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.populations.mixture import MixturePopulation
from jaxobc.populations.transformed import TransformedPopulation
from jaxobc.protocols import Population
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
