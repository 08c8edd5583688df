"""A Bayes classifier's decisions from log densities that a shortcut has worked out."""

import dataclasses

from jax import Array

from jaxobc.base.spaces import Space
from jaxobc.classifiers.bayes import BayesClassifier
from jaxobc.protocols import Population


class GivenDensities(Population):
    """Classes whose points are their own log densities, so that a Bayes classifier can decide from those."""

    c: Array

    @property
    def space(self) -> Space:
        return Space(self.c.shape)

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        return x


def from_densities(classifier: BayesClassifier) -> BayesClassifier:
    """The classifier that makes the same decision from a point's log densities."""
    return dataclasses.replace(classifier, population=GivenDensities(classifier.population.c))
