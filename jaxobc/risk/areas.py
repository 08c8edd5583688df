"""The area under a classifier's ROC curve in one population: the chance that a positive outscores a negative."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.spaces import Counts
from jaxobc.classifiers.thresholded import ThresholdedClassifier, score_at
from jaxobc.compiler.closures import explicit
from jaxobc.numerics.derivatives import no_further_derivative
from jaxobc.numerics.random.counts import category
from jaxobc.numerics.random.noise import Uniform, seed_of
from jaxobc.numerics.ranks import Ranked
from jaxobc.protocols import Classifier, Population
from jaxobc.risk.crossings import boundary_flow, line_noise
from jaxobc.risk.integration import Integral, mean_with_stderr, noise_means
from jaxobc.risk.projections import projected
from jaxobc.risk.routes import Route, describe, key_for_sampling, simplest
from jaxobc.risk.scores import drawn_scores, group_shares, ranked_bins, score_plan
from jaxobc.risk.sensitivity import FIRST_ORDER_ONLY, change_of, line_plan, with_score_function


def _exact_area(population: Population, classifier: Classifier, positive: int) -> Array | None:
    if (table := population.bin_table()) is not None:
        return 1 - ranked_bins(table, group_shares(population, positive), classifier, positive).misordered()
    projection = projected(population, classifier)
    return None if projection is None else projection.area_moments()[0]


def _drawn_areas(
    population: Population, classifier: Classifier, positive: int, key: Array, samples: int, moves: bool = False
) -> Array:
    """Each replicate's Mann-Whitney statistic."""
    drawn = drawn_scores(population, classifier, positive, key, score_plan(population, classifier, samples), moves)
    return 1 - jax.vmap(lambda replicate: Ranked.of(*replicate).misordered())(drawn)


def _through_population(moving: Population, classifier: Classifier, positive: int, key: Array, samples: int) -> Any:
    if moving.bin_table() is not None:  # a bin of probability 0 is never drawn, and so has no score function
        return _exact_area(moving, classifier, positive)
    return _drawn_areas(moving, classifier, positive, jax.random.fold_in(key, 2), samples, moves=True).mean()


def _through_classifier(
    moving: Classifier, population: Population, fixed: Classifier, positive: int, key: Array, samples: int
) -> Array:
    """The area is the mean sensitivity at a threshold that is a negative case's score, which moves too."""
    negatives = group_shares(population, positive)[0]

    def flow(y: Array, noise: Any) -> Array:
        x = population.sample_from(category(negatives, noise["rival class"]), noise["rival"])
        at_x = ThresholdedClassifier(fixed, score_at(fixed, positive, x), positive)
        moved = ThresholdedClassifier(moving, score_at(moving, positive, x), positive)
        return boundary_flow(population, at_x, moved, y, noise)[positive, positive]

    requests = line_noise(population) | {"rival": population.declared_noise(), "rival class": Uniform()}
    key = jax.random.fold_in(key, 3)
    layout = line_plan(population, samples)
    return noise_means(population, fixed, requests, flow, seed_of(key), layout).mean(0).sum()


@functools.partial(jax.custom_jvp, nondiff_argnums=(4, 5))
def _attach_rank_gradient(
    areas: Array, population: Population, classifier: Classifier, key: Array, positive: int, samples: int
) -> Array:
    """The identity on drawn areas, with the derivative that ranking lost."""
    return areas


@functools.partial(_attach_rank_gradient.defjvp, symbolic_zeros=True)
def _attach_rank_gradient_jvp(positive: int, samples: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    areas = primals[0]
    population, classifier = no_further_derivative(primals[1:3], FIRST_ORDER_ONLY)
    rest = classifier, positive, primals[3], samples
    change = change_of(lambda moving: _through_population(moving, *rest), population, tangents[1])
    if not (isinstance(population.space, Counts) or population.space.bins):  # their order stays as the scores move
        change += change_of(lambda moving: _through_classifier(moving, population, *rest), classifier, tangents[2])
    return areas, poison(jnp.zeros_like(areas) + change, ~jnp.isnan(areas))


def area(population: Population, classifier: Classifier, positive: int, key: Array | None, route: Route) -> Integral:
    """The AUC of any classifier: exact if the population offers that, else from the ranks of drawn points."""
    population, classifier = simplest(population, classifier)
    if route.may_be_exact and (exact := _exact_area(population, classifier, positive)) is not None:
        return Integral.exact(exact)
    key = key_for_sampling(describe(population, classifier, "AUC"), key, route)
    population, classifier, key = explicit((population, classifier, key), population.space, population.dtype)
    areas = _drawn_areas(*jax.lax.stop_gradient((population, classifier)), positive, key, route.samples)
    areas = _attach_rank_gradient(areas, with_score_function(population), classifier, key, positive, route.samples)
    return mean_with_stderr(areas, 1 / score_plan(population, classifier, route.samples).points)
