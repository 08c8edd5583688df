"""Confusion matrices without sampling, from the shortcuts that populations and classifiers offer."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.classifiers.regions import decision_region
from jaxobc.numerics.sums import weighted_sum
from jaxobc.protocols import Classifier, Population
from jaxobc.protocols.classifier import indicator
from jaxobc.risk.region_probabilities import decision_probabilities


def bin_decisions(classifier: Classifier) -> Array:
    """A classifier's decision in every bin."""
    return jax.vmap(classifier.decide)(jnp.arange(classifier.space.bins or 0, dtype=jnp.int32))


def exact_confusion(population: Population, classifier: Classifier) -> Array | None:
    """P(decision i | class y) at [i, y], or None if it has to be sampled."""
    if (table := population.bin_table()) is not None:
        decided = jax.vmap(lambda decision: indicator(decision, len(table), table.dtype))(bin_decisions(classifier))
        return weighted_sum(table, decided).T
    region = decision_region(classifier)
    by_class = None if region is None else decision_probabilities(population, region)
    return None if by_class is None else by_class.mT
