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

from jaxobc.base.poison import poison
from jaxobc.base.spaces import Counts
from jaxobc.base.things import holds_users_thing
from jaxobc.compiler.continuity import if_continuous
from jaxobc.compiler.jaxprs import moving_leaves
from jaxobc.numerics.derivatives import no_further_derivative
from jaxobc.numerics.linalg.factors import of_class
from jaxobc.numerics.random.noise import seed_of
from jaxobc.protocols import Classifier, Population
from jaxobc.protocols.classifier import indicator
from jaxobc.risk.crossings import boundary_flow, line_noise
from jaxobc.risk.exact import bin_confusion
from jaxobc.risk.integration import PointLayout, class_means, noise_means, plan

_POINTS_A_LINE = 4  # a line costs more than a point, and has less variance

FIRST_ORDER_ONLY = (
    "A sampled count has a first derivative only. Take finite differences of the gradient, with one key. The error of "
    "a model's own OBC has a second derivative, as estimate_error(model)."
)
_DENSITY_JUMPS = (
    "log_density compares or rounds a value that depends on both x and a parameter being differentiated, as where the "
    "support moves. A sampled error's derivative would miss the jump. Stop that parameter's gradient; or, if the "
    "density is continuous after all, write it with abs, minimum and maximum, or give it a jax.custom_jvp."
)


def _through_population(
    moving: Population, fixed: Population, classifier: Classifier, key: Array, samples: int
) -> Array:
    """A surrogate whose derivative in `moving` is that of the confusion matrix, at a fixed classifier."""
    if (table := moving.bin_table()) is not None:  # a bin of probability 0 is never drawn, and so has no score
        return bin_confusion(table, classifier)

    def scored(x: Array, y: Array) -> Array:
        decided = indicator(classifier.decide(x), classifier.decisions, fixed.dtype)
        own = indicator(y, classifier.decisions, fixed.dtype)  # the score has mean 0, so this only cuts noise
        return (decided - own) * of_class(moving.log_density(x), y)

    layout = plan(fixed, samples, differentiated=True)
    return class_means(fixed, classifier, scored, jax.random.fold_in(key, 1), layout).mean(0).mT


def line_plan(population: Population, samples: int) -> PointLayout:
    """The layout of the lines that stand for so many points a class."""
    return plan(population, -(-samples // _POINTS_A_LINE), differentiated=True)


def _through_classifier(
    moving: Classifier, population: Population, fixed: Classifier, key: Array, samples: int
) -> Array:
    """A surrogate whose derivative in `moving` is that of the confusion matrix, at a fixed population."""
    flow = functools.partial(boundary_flow, population, fixed, moving)
    layout = line_plan(population, samples)
    means = noise_means(population, fixed, line_noise(population), flow, seed_of(jax.random.fold_in(key, 2)), layout)
    return means.mean(0).sum(0)


def change_of(surrogate: Callable[[Any], Array], thing: Any, tangent: Any) -> Any:
    """The surrogate's derivative in those leaves of a thing that move. Nothing is traced if none does."""
    leaves, steps, rebuilt = moving_leaves(thing, tangent)
    return jax.jvp(lambda moved: surrogate(rebuilt(moved)), (leaves,), (steps,))[1] if steps else 0.0


def with_score_function(population: Population) -> Population:
    """The population, whose derivative raises if a user's density may jump in it. The score would miss that."""
    if population.space.is_discrete or not holds_users_thing(population):
        return population
    x = population.space.point(population.dtype)
    return if_continuous(lambda own, x: own.log_density(x), population, x, _DENSITY_JUMPS)


@functools.partial(jax.custom_jvp, nondiff_argnums=(5,))
def attach_count_gradient(
    means: Array, tallies: Array, population: Population, classifier: Classifier, key: Array, samples: int
) -> Array:
    """The identity on means of tallies[decision, y], (replicate, y, ...), with the derivative that counting lost."""
    return means


@functools.partial(attach_count_gradient.defjvp, symbolic_zeros=True)
def _attach_count_gradient_jvp(samples: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    means, tallies = primals[:2]
    population, classifier = no_further_derivative(primals[2:4], FIRST_ORDER_ONLY)
    fixed = population, classifier, primals[4], samples
    change = jnp.zeros(tallies.shape[:2], means.dtype)
    change += change_of(lambda moving: _through_population(moving, *fixed), population, tangents[2])
    if not isinstance(population.space, Counts):  # a boundary between counts moves without changing a decision
        change += change_of(lambda moving: _through_classifier(moving, *fixed), classifier, tangents[3])
    drift = poison((change[(..., *(None,) * (tallies.ndim - 2))] * tallies).sum(0)[None], ~jnp.isnan(means))
    return means, drift if isinstance(tangents[0], SymbolicZero) else drift + tangents[0]
