"""The choice between an exact and a sampled error, and the error by each route."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Classifier, Population
from jaxobc.base.types import Estimate, Method, Tensor
from jaxobc.classifiers.bayes import best_for
from jaxobc.numerics import linalg
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.closures import explicit
from jaxobc.populations.queries import posterior
from jaxobc.risk.empirical import loss_of
from jaxobc.risk.exact import exact_confusion, indicator
from jaxobc.risk.integration import JointMean, Plan, class_means, plan, pooled
from jaxobc.risk.sensitivity import moving_counts

SAMPLES = 4096
"""The default number of points a class."""


class Route(NamedTuple):
    """How an error may be computed.

    Attributes:
        floored: Whether a count's standard error is at least the change that one point would make, since
            replicates can agree by chance. Without the floor its square is unbiased, as removing noise requires.
    """

    method: Method = "auto"
    samples: int = SAMPLES
    floored: bool = True


def as_route(method: Method, samples: int) -> Route:
    method = checks.one_of("method", method, ("auto", "exact", "sampled"))
    return Route(method, checks.whole_number("samples", samples, 1, 2**30))


def key_for_sampling(what: str, key: Array | None, route: Route) -> Array:
    """The key of a computation that has to sample, if it may."""
    if route.method == "exact":
        raise ValueError(f"There is no exact route for {what}. Use method='auto' or 'sampled', with a key.")
    if key is None:
        raise ValueError(f"Computing {what} needs sampling, and so a key: pass key=jax.random.key(0).")
    return key


def describe(population: Population, classifier: Classifier) -> str:
    return f"the error of this {type(classifier).__name__} under a {type(population).__name__}"


def loss_matrix(loss: Tensor | None, like: Tensor) -> Tensor:
    """The loss, 0-1 by default, in the form of a vector over the classes."""
    return tx.constant(1 - np.eye(len(like)), like) if loss is None else loss


def _exact_confusion(population: Population, classifier: Classifier, route: Route) -> Tensor | None:
    return None if route.method == "sampled" else exact_confusion(population, classifier)


def _by_class(confusion: Tensor, loss: Tensor | None) -> Tensor:
    return (loss_matrix(loss, confusion) * confusion).sum(0)


def _exact_error(population: Population, classifier: Classifier, loss: Tensor | None, route: Route) -> Estimate | None:
    exact = _exact_confusion(population, classifier, route)
    return None if exact is None else Estimate.exact((population.c * _by_class(exact, loss)).sum())


def _counted(
    population: Population, classifier: Classifier, tally: Callable[..., Array], key: Array | None, route: Route
) -> tuple[Array, float]:
    """Replicate means of ``tally(decision, y)`` in each class, and the floor of a proportion's standard error."""
    key = key_for_sampling(describe(population, classifier), key, route)
    population, classifier, key = explicit((population, classifier, key), population.space.point(population.dtype))
    layout = plan(population, route.samples, cpu_pass=2**30) if classifier.on_host else plan(population, route.samples)
    fixed, decider = jax.lax.stop_gradient((population, classifier))
    means = class_means(fixed, lambda x, y: tally(decider.decide(x), y), key, layout)
    labels = jnp.arange(population.classes, dtype=jnp.int32)
    tallies = jax.vmap(jax.vmap(tally, (None, 0)), (0, None))(labels, labels)
    return moving_counts(means, tallies, population, classifier, key, route.samples), route.floored / layout.points


def _counted_losses(
    population: Population, classifier: Classifier, loss: Tensor | None, key: Array | None, route: Route
) -> tuple[Array, Array]:
    """Replicate estimates of each class's error, and the floors of their standard errors."""
    c = tx.pack(population.c)
    means, floor = _counted(population, classifier, functools.partial(loss_of, loss=loss, dtype=c.dtype), key, route)
    return means, jnp.ptp(tx.pack(loss_matrix(loss, c)), axis=0) * floor


def confusion(population: Population, classifier: Classifier, key: Array | None, route: Route) -> Estimate:
    """P(decision i | class y) at [i, y]."""
    if (exact := _exact_confusion(population, classifier, route)) is not None:
        return Estimate.exact(tx.pack(exact))
    classes, dtype = population.classes, population.dtype
    means, floor = _counted(population, classifier, lambda label, _: indicator(label, classes, dtype), key, route)
    return pooled(means.mT, floor)


def class_errors(
    population: Population, classifier: Classifier, loss: Tensor | None, key: Array | None, route: Route
) -> Estimate:
    """The expected loss within each class."""
    if (exact := _exact_confusion(population, classifier, route)) is not None:
        return Estimate.exact(tx.pack(_by_class(exact, loss)))
    return pooled(*_counted_losses(population, classifier, loss, key, route))


def error(
    population: Population, classifier: Classifier, loss: Tensor | None, key: Array | None, route: Route
) -> Estimate:
    """The expected loss of any classifier: exact if the population offers that, else a count of mistakes."""
    population, classifier = classifier.narrowed(population)
    population = population.supported()
    if (exact := _exact_error(population, classifier, loss, route)) is not None:
        return exact
    c, (means, steps) = tx.pack(population.c), _counted_losses(population, classifier, loss, key, route)
    return pooled((c[None] * means).sum(1), (c * steps).max())


def _least_risk(common: Any, own: Any, y: Array, noise: Any) -> Array:
    population, loss = common if own is None else own
    probabilities = posterior(population, population.point(y if own is None else 0, noise))
    return tx.stored(linalg.matvec(loss_matrix(loss, probabilities), probabilities).min())


def _least_risks(population: Population, loss: Tensor | None, key: Array, layout: Plan) -> Array:
    """Replicate means of the least conditional risk."""
    c, views, mean = tx.pack(population.c), population.views(), JointMean(_least_risk, population.noise(), layout)
    if views is None:
        population, key = explicit((population, key), population.space.point(population.dtype))
        return mean.replicates((c, (population, loss), None), key)
    losses = None if loss is None else jnp.stack([jnp.roll(tx.pack(loss), -y, 1) for y in range(len(c))])
    return mean.replicates((c, None, (views, losses)), key)


def least_error(population: Population, loss: Tensor | None, key: Array | None, route: Route) -> Estimate:
    """The error of a population's own Bayes classifier.

    Sampled, it averages the least conditional risk, which is continuous and far less noisy than a count.
    """
    population = population.untransformed().supported()
    classifier = best_for(population, loss)
    if (exact := _exact_error(population, classifier, loss, route)) is not None:
        return exact
    key = key_for_sampling(describe(population, classifier), key, route)
    c, layout = tx.pack(population.c), plan(population, route.samples, cpu_pass=64)
    replicates = _least_risks(population, loss, key, layout)
    matrix = tx.pack(loss_matrix(loss, c))
    # Where only a few points come near the boundary, the replicates may all miss it. The floor fades as more do.
    step = (c * jnp.ptp(matrix, axis=0)).max() / layout.points
    mistakes = tx.divide(replicates.mean() - (c * matrix.min(0)).sum(), step)
    return pooled(replicates, route.floored * step / 2 * jnp.exp(-mistakes / 8))
