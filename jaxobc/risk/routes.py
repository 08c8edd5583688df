"""The choice between an exact and a sampled error, and the error by each route."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Classifier, Population
from jaxobc.base.types import Estimate, Method, Tensor
from jaxobc.classifiers.bayes import BayesClassifier
from jaxobc.numerics import linalg
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.derivatives import no_derivative, no_second_derivative
from jaxobc.populations.queries import posterior
from jaxobc.risk.integration import class_means, plan, pooled

SAMPLES = 4096
"""The default number of points a class."""

COUNT_HAS_NO_GRADIENT = (
    "This error is a sampled count of mistakes, whose pathwise derivative is zero and wrong. Differentiate an "
    "error that has an exact route, or bayes_error, or estimate_error(model) with no classifier."
)
_FIRST_ORDER_ONLY = (
    "A sampled Bayes error or BEE has a first derivative only: its integrand has a kink, which a pathwise second "
    "derivative would miss. Take finite differences of the gradient, with one key."
)


class Route(NamedTuple):
    """How an error may be computed."""

    method: Method = "auto"
    samples: int = SAMPLES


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


def loss_of(decision: Array, y: Array, loss: Tensor | None, dtype: np.dtype) -> Array:
    """loss[decision, y], or NaN for the undefined decision -1."""
    value = (decision != y).astype(dtype) if loss is None else tx.pack(loss)[decision, y]
    return tx.poison(value, decision >= 0)


def _exact(population: Population, classifier: Classifier, loss: Tensor | None, route: Route) -> Estimate | None:
    confusion = None if route.method == "sampled" else population.confusion(classifier)
    if confusion is None:
        return None
    return Estimate.exact((population.c * (loss_matrix(loss, confusion) * confusion).sum(0)).sum())


def error(
    population: Population, classifier: Classifier, loss: Tensor | None, key: Array | None, route: Route
) -> Estimate:
    """The expected loss of any classifier: exact if the population offers that, else a count of mistakes."""
    population = population.supported()
    if (exact := _exact(population, classifier, loss, route)) is not None:
        return exact
    key = key_for_sampling(describe(population, classifier), key, route)
    c, layout = tx.pack(population.c), plan(population, route.samples)
    population, classifier = no_derivative((population, classifier), COUNT_HAS_NO_GRADIENT)
    means = class_means(population, lambda x, y: loss_of(classifier.decide(x), y, loss, c.dtype), key, layout)
    step = jnp.max(c * jnp.ptp(tx.pack(loss_matrix(loss, c)), axis=0)) / layout.points
    return pooled((c[None] * means).sum(1), step)


def least_error(population: Population, loss: Tensor | None, key: Array | None, route: Route) -> Estimate:
    """The error of a population's own Bayes classifier.

    Sampled, it averages the least conditional risk, which is continuous and far less noisy than a count.
    """
    population = population.supported()
    classifier = BayesClassifier(population, loss)
    if (exact := _exact(population, classifier, loss, route)) is not None:
        return exact
    key = key_for_sampling(describe(population, classifier), key, route)
    population, loss = no_second_derivative((population, loss), _FIRST_ORDER_ONLY)

    def least_risk(x: Tensor, y: Array) -> Array:
        probabilities = posterior(population, x)
        return linalg.matvec(loss_matrix(loss, probabilities), probabilities).min()

    means = class_means(population, least_risk, key, plan(population, route.samples))
    return pooled((tx.pack(population.c)[None] * means).sum(1))
