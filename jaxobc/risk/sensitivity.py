"""The derivative of a sampled confusion matrix, whose pathwise derivative is zero.

The population's part is a score-function integral and the classifier's part an integral over its boundary. Both are
unbiased, and use other random numbers than the count does, so that products with the count are unbiased too.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxobc.base.protocols import Classifier, Population
from jaxobc.base.types import Tensor
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.batching import varying_as
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.risk.crossings import boundary_flow, line_noise
from jaxobc.risk.exact import indicator
from jaxobc.risk.integration import FIRST_ORDER_ONLY, class_means, noise_means, plan

_POINTS_A_LINE = 4  # a line costs more than a point, and has less variance


def _through_population(
    moving: Population, fixed: Population, classifier: Classifier, key: Array, samples: int
) -> Array:
    """A surrogate whose derivative in `moving` is that of the confusion matrix, at a fixed classifier."""

    def scored(x: Tensor, y: Array) -> Array:
        decided, own = (indicator(label, fixed.classes, fixed.dtype) for label in (classifier.decide(x), y))
        return (decided - own) * tx.take(moving.log_density(x), y)  # the score has mean 0, so `own` only cuts noise

    return class_means(fixed, scored, jax.random.fold_in(key, 1), plan(fixed, samples)).mean(0).mT


def _through_classifier(
    moving: Classifier, population: Population, fixed: Classifier, key: Array, samples: int
) -> Array:
    """A surrogate whose derivative in `moving` is that of the confusion matrix, at a fixed population."""
    flow = functools.partial(boundary_flow, population, fixed, moving)
    layout = plan(population, -(-samples // _POINTS_A_LINE))
    return noise_means(population, line_noise(population), flow, jax.random.fold_in(key, 2), layout).mean(0).sum(0)


def _change(surrogate: Callable[[Any], Array], thing: Any, tangent: Any) -> Any:
    """The surrogate's derivative in those leaves of a thing that move. Nothing is traced if none does."""
    leaves, structure = jax.tree.flatten(thing)
    steps = {
        place: step
        for place, step in enumerate(jax.tree.leaves(tangent))
        if not isinstance(step, SymbolicZero) and step.dtype != jax.dtypes.float0
    }

    def of_moving(moved: dict[int, Array]) -> Array:
        return surrogate(jax.tree.unflatten(structure, [moved.get(place, leaf) for place, leaf in enumerate(leaves)]))

    return jax.jvp(of_moving, ({place: leaves[place] for place in steps},), (steps,))[1] if steps else 0.0


def _zeros(population: Population, classifier: Classifier, key: Array) -> Array:
    """Zeros that are batched wherever their derivative is, as ``vmap`` requires."""
    return varying_as(jnp.zeros((population.classes,) * 2, population.dtype), (population, classifier, key))


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def confusion_drift(population: Population, classifier: Classifier, key: Array, samples: int) -> Array:
    """(K, K) zeros that have the derivative of P(decision i | class y) at [i, y]."""
    return _zeros(population, classifier, key)


@functools.partial(confusion_drift.defjvp, symbolic_zeros=True)
def _drift_jvp(samples: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    population, classifier = no_derivative(primals[:2], FIRST_ORDER_ONLY)
    fixed = population, classifier, primals[2], samples
    zeros = _zeros(*fixed[:3])
    change = _change(lambda moving: _through_population(moving, *fixed), population, tangents[0])
    change += _change(lambda moving: _through_classifier(moving, *fixed), classifier, tangents[1])
    return zeros, jnp.broadcast_to(jnp.asarray(change, zeros.dtype), zeros.shape)
