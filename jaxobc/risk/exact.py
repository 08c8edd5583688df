"""Confusion matrices without sampling, from the shortcuts that populations and classifiers offer."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.protocols import Classifier, Population
from jaxobc.base.types import Tensor
from jaxobc.numerics import dense
from jaxobc.numerics import tensors as tx


def bin_decisions(classifier: Classifier) -> Array:
    """A classifier's decision in every bin."""
    return jax.vmap(classifier.decide)(jnp.arange(classifier.space.bins or 0, dtype=jnp.int32))


def indicator(decision: Array, classes: int, dtype: np.dtype) -> Array:
    """One at the class decided, or all NaN for the undefined decision -1."""
    return tx.poison((decision == jnp.arange(classes, dtype=decision.dtype)).astype(dtype), decision >= 0)


def exact_confusion(population: Population, classifier: Classifier) -> Tensor | None:
    """P(decision i | class y) at [i, y], or None if it has to be sampled."""
    if (table := population.table()) is not None:
        decided = jax.vmap(lambda decision: indicator(decision, len(table), table.dtype))(bin_decisions(classifier))
        return dense.einsum("ji,yj->iy", decided, table)
    region = classifier.region()
    mistakes = None if region is None else population.mistakes(region)
    if mistakes is None:
        return None
    return tx.where(tx.constant(np.eye(2, dtype=bool), mistakes), 1 - mistakes[None], mistakes[None])
