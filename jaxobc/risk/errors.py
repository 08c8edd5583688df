"""True errors and Bayes errors."""

from typing import Any

from jax import Array

from jaxobc.base import checks
from jaxobc.base.by_class import as_loss, decisions_in
from jaxobc.base.expect import K, expect, expect_match
from jaxobc.base.things import Thing
from jaxobc.base.types import Data, Estimate, Method
from jaxobc.compiler.calls import jit
from jaxobc.populations.exposed import if_exposed, with_exposure_if_supported
from jaxobc.protocols import Classifier, Population
from jaxobc.risk import routes
from jaxobc.risk.routes import SAMPLES, Route


def as_classifier_for(classifier: Classifier, name: str, thing: Thing, loss: Data = None) -> Classifier:
    """A classifier checked against a population or model, in its precision. `loss` is what will score it."""
    classifier = expect("classifier", classifier, Classifier).for_space(thing.classes, thing.space, decisions_in(loss))
    expect_match("classifier", classifier, name, thing)
    return classifier if classifier.dtype == thing.dtype else classifier.cast_to(thing.dtype)


def as_pair(name: str, source: K, classifier: Classifier | None, exposure: Data, loss: Data = None) -> tuple[K, Any]:
    """What a query judges: a population or model, and any classifier checked against it, both at the exposure."""
    if classifier is not None:
        classifier = with_exposure_if_supported(as_classifier_for(classifier, name, source, loss), exposure)
    return if_exposed(source, exposure), classifier


def as_options(
    thing: Thing, loss: Data, key: Array | None, samples: int, method: Method
) -> tuple[Array | None, Array | None, Route]:
    """The checked loss, key and route that every error function takes."""
    key = None if key is None else checks.random_key(key)
    return as_loss(loss, thing.classes, thing.dtype), key, routes.as_route(method, samples)


@jit(4)
def _error(
    population: Population, classifier: Classifier, loss: Array | None, key: Array | None, route: Route
) -> Estimate:
    return routes.error(population, classifier, loss, key, route).estimate()


@jit(3)
def _least_error(population: Population, loss: Array | None, key: Array | None, route: Route) -> Estimate:
    return routes.least_error(population, loss, key, route).estimate()


def true_error(
    population: Population,
    classifier: Classifier,
    *,
    loss: Data = None,
    key: Array | None = None,
    samples: int = SAMPLES,
    method: Method = "auto",
    exposure: Data = None,
) -> Estimate:
    """A classifier's error, or expected loss, under a known population.

    It is sum_y c[y] sum_i loss[i, y] P(decision i | y). An exact error is accurate relative to its own size, however
    small: that of a quadratic rule to 1e-3 of it in float32, and 1e-6 in float64.

    Where there is no exact route, mistakes are counted on Sobol points in 16 or more independently shifted copies,
    whose spread gives the standard error. The copies can agree by chance, so that is never less than the change that
    one point would make.

    The derivative of a count has two parts. As the population moves, each mistake is weighted by the derivative of its
    log density. As the boundary moves, `samples` / 4 random lines a class are searched for where the decision changes.
    That search is unbiased for any number of crossings that are at least 1e-5 standard deviations apart.

    Args:
        population: The truth.
        classifier: Any classifier.
        loss: (M, K), as loss[decision, true class]; 0-1 by default, whatever loss the classifier was built for. It
            needs a row for each of the classifier's decisions, and may have more.
        key: A JAX random key, needed only if the error is sampled.
        samples: Points a class, if it is sampled. Rounded up to a multiple of 16; a power of two is best.
        method: "auto" is exact where the types allow; "exact" raises where they do not; "sampled" always samples.
        exposure: For counts, the size factor of every future point, a scalar. A classifier that can use it is told.

    Raises:
        ValueError: If something must be sampled and there is no `key`, or `method="exact"` has no exact route.

    Examples:
        >>> truth = obc.gaussian_population(mean=[[-1.0], [1.0]], cov=1.0)
        >>> print(f"{obc.true_error(truth, obc.linear_classifier(a=[1.0], b=-0.5)).value:.5f}")
        0.18767
    """
    expect("population", population, Population)
    expect("classifier", classifier, Classifier)
    population, classifier = as_pair("population", population, classifier, exposure, loss)
    estimate = _error(population, classifier, *as_options(population, loss, key, samples, method))
    return checks.explained(estimate, population, classifier)


def bayes_error(
    population: Population,
    *,
    loss: Data = None,
    key: Array | None = None,
    samples: int = SAMPLES,
    method: Method = "auto",
    exposure: Data = None,
) -> Estimate:
    """The least error that any classifier has under a population.

    It is the integral over x of the least, over decisions i, of sum_y loss[i, y] c[y] f(x | y). Where it is sampled,
    that least risk is averaged over the points, which is less noisy than a count of mistakes. For an error under
    1 / `samples`, the standard error is an upper bound. Options are as in `true_error`.

    Raises:
        ValueError: If something must be sampled and there is no `key`, or `method="exact"` has no exact route.

    Examples:
        >>> population = obc.gaussian_population(mean=[[0], [2]], cov=1)
        >>> print(f"{obc.bayes_error(population).value:.4f}")  # the normal tail beyond 1
        0.1587
    """
    population = if_exposed(expect("population", population, Population), exposure)
    return checks.explained(_least_error(population, *as_options(population, loss, key, samples, method)), population)
