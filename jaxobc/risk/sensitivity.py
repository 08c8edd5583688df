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


@functools.partial(jax.custom_jvp, nondiff_argnums=(5,))
def moving_counts(
    means: Array, tallies: Array, population: Population, classifier: Classifier, key: Array, samples: int
) -> Array:
    """The identity on means of tallies[decision, y], (replicate, y, ...), with the derivative that counting lost."""
    return means


@functools.partial(moving_counts.defjvp, symbolic_zeros=True)
def _moving_counts_jvp(samples: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    means, tallies = primals[:2]
    population, classifier = no_derivative(primals[2:4], FIRST_ORDER_ONLY)
    fixed = population, classifier, primals[4], samples
    change = jnp.zeros(tallies.shape[:2], means.dtype)
    change += _change(lambda moving: _through_population(moving, *fixed), population, tangents[2])
    change += _change(lambda moving: _through_classifier(moving, *fixed), classifier, tangents[3])
    drift = tx.poison((change[(..., *(None,) * (tallies.ndim - 2))] * tallies).sum(0)[None], ~jnp.isnan(means))
    return means, drift if isinstance(tangents[0], SymbolicZero) else drift + tangents[0]
