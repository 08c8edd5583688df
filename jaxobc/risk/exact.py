"""Confusion matrices without sampling, from a sum over bins or the probability of a decision region."""

from collections.abc import Callable
from functools import singledispatch

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.regions import Region
from jaxobc.base.types import T
from jaxobc.classifiers.ratio_intervals import RatioIntervals, ratio_intervals
from jaxobc.classifiers.regions import decision_region
from jaxobc.classifiers.thresholded import ThresholdedClassifier
from jaxobc.compiler.batching import each_of, in_batches, is_light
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


def in_each_bin(function: Callable[[Array], T], classifier: Classifier) -> T:
    """One of a classifier's functions of a point. Where the bins are rows, it may be costly."""
    bins = jnp.arange(classifier.space.bins or 0, dtype=jnp.int32)
    return jax.vmap(function)(bins) if is_light(len(bins), classifier) else in_batches(function, bins)


def bin_decisions(classifier: Classifier) -> Array:
    """A classifier's decision in every bin."""
    return in_each_bin(classifier.decide, classifier)


def bin_confusion(table: Array, classifier: Classifier) -> Array:
    """P(decision i | class y) at [i, y], from a table of P(bin | class)."""
    decided = jax.vmap(lambda each: indicator(each, classifier.decisions, table.dtype))(bin_decisions(classifier))
    return weighted_sum(table, decided).T


def _interval_confusion(population: Population, intervals: RatioIntervals) -> Array | None:
    """Each interval is measured in the nearer tail of the ratio, so small probabilities keep their digits."""
    ratio, cuts, ranks = intervals
    sides = each_of(lambda cut: exact_confusion(population, ThresholdedClassifier(ratio, cut, 1)), cuts)
    if sides is None:
        return None
    below = jnp.pad(sides[:, 0], ((1, 1), (0, 0)), constant_values=(0, 1))
    above = jnp.pad(sides[:, 1], ((1, 1), (0, 0)), constant_values=(1, 0))
    between = jnp.where(below[1:] < above[:-1], below[1:] - below[:-1], above[:-1] - above[1:])
    return jnp.where(between < 0, 0, between)[ranks]


def exact_confusion(population: Population, classifier: Classifier) -> Array | None:
    """P(decision i | class y) at [i, y], or None if it has to be sampled."""
    if (table := population.bin_table()) is not None:
        return bin_confusion(table, classifier)
    if (intervals := ratio_intervals(classifier)) is not None:
        return _interval_confusion(population, intervals)
    region = decision_region(classifier)
    by_class = None if region is None else decision_probabilities(population, region)
    return None if by_class is None else by_class.mT
