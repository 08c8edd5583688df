"""A classifier's losses: on given points, and under a population by the exact or the sampled route."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import K
from jaxobc.base.things import name_of
from jaxobc.base.types import Method
from jaxobc.classifiers.at_rows import RowClassifier
from jaxobc.classifiers.bayes import BayesClassifier, best_for, loss_matrix
from jaxobc.classifiers.from_densities import GivenDensities, from_densities
from jaxobc.compiler import shortcuts
from jaxobc.compiler.batching import at_each_point
from jaxobc.compiler.closures import explicit
from jaxobc.numerics.derivatives import COUNT_HAS_NO_GRADIENT, no_derivative
from jaxobc.numerics.random.noise import seed_of
from jaxobc.numerics.special import divide
from jaxobc.populations.conditional import as_bins
from jaxobc.protocols import Classifier, Population
from jaxobc.protocols.classifier import indicator
from jaxobc.risk.coordinates import narrowed, untransformed
from jaxobc.risk.exact import exact_confusion
from jaxobc.risk.integration import Integral, PointLayout, class_means, lean_plan, mean_with_stderr, pass_for, plan
from jaxobc.risk.least_risk import least_risk_at, least_risks
from jaxobc.risk.quadrics import counted_forms, error_along_lines
from jaxobc.risk.sensitivity import attach_count_gradient, with_score_function
from jaxobc.risk.tables import from_tables

RouteMethod = Method | Literal["quickest"]

SAMPLES = 4096
"""The default number of points a class."""

_POINTS_A_RISK = 4  # the least risk has under a quarter of the variance of a count


class Route(NamedTuple):
    """How an error may be computed. Nothing reads `floored`, which stored studies and their digests hold.

    The method "quickest" is a sweep's. It is never differentiated, and needs only the accuracy of a count on `samples`
    points a class. So a route with less noise takes fewer points, and an exact one gives way to a quicker one.
    """

    method: RouteMethod = "auto"
    samples: int = SAMPLES
    floored: bool = True

    @property
    def may_be_exact(self) -> bool:
        return self.method == "exact" or (self.method != "sampled" and shortcuts.is_on("exact routes"))

    def takes(self, shortcut: shortcuts.Shortcut) -> bool:
        """Whether it takes a shortcut that changes a value within its noise."""
        return self.method == "quickest" and shortcuts.is_on(shortcut)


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


def describe(population: Population, classifier: Classifier, quantity: str = "error") -> str:
    return f"the {quantity} of this {name_of(classifier)} under a {name_of(population)}"


def rows_for(classifier: Classifier, loss: Array | None) -> Array | None:
    """The rows of a loss for the decisions that a classifier can make, which are its first ones."""
    decisions = classifier.decisions
    rows = classifier.classes if loss is None else len(loss)
    if decisions > rows:
        which = "the default 0-1 loss" if loss is None else "loss"
        raise ValueError(
            f"The classifier makes {decisions} decisions, but {which} has only {rows} rows. A classifier is not scored "
            "by the loss that it was built for unless you pass that again, as loss=."
        )
    return None if loss is None else loss[:decisions]


def loss_of(decision: Array, y: Array, loss: Array | None, dtype: np.dtype) -> Array:
    """loss[decision, y], or NaN for the undefined decision -1."""
    # With `poison`, two kernels would read the decision, and XLA would split it into many that repeat each other.
    if loss is None:
        return jnp.where(decision >= 0, (decision != y).astype(dtype), np.nan)
    return loss[decision, y] * jnp.where(decision >= 0, 1, np.nan).astype(dtype)


def point_losses(classifier: Classifier, X: Array, y: Array, loss: Array | None, dtype: np.dtype) -> Array:
    """The loss at each labelled point. A derivative in the classifier or the points raises."""
    loss = rows_for(classifier, loss)
    classifier, X = no_derivative(explicit((classifier, X), classifier.space, dtype), COUNT_HAS_NO_GRADIENT)
    return loss_of(at_each_point(classifier.decide, X, classifier), y, loss, dtype)


def simplest_form(source: K) -> K:
    """A population with the same Bayes error; or a model whose OBC has the same errors, now and after any sample."""
    return untransformed(source) if shortcuts.is_on("coordinates") else source


def simplest(population: Population, classifier: Classifier) -> tuple[Population, Classifier]:
    """A population and a classifier whose scores have the same distribution. Rows become bins."""
    if population.has_rows():
        return as_bins(population), RowClassifier(classifier, population.support_rows())
    return narrowed(classifier, population) if shortcuts.is_on("coordinates") else (population, classifier)


def _exact_confusion(population: Population, classifier: Classifier, route: Route) -> Array | None:
    return exact_confusion(population, classifier) if route.may_be_exact else None


def _by_class(confusion: Array, loss: Array | None) -> Array:
    return (loss_matrix(loss, confusion) * confusion).sum(0)


def exact_error(population: Population, classifier: Classifier, loss: Array | None, route: Route) -> Integral | None:
    loss = rows_for(classifier, loss)
    exact = _exact_confusion(population, classifier, route)
    return None if exact is None else Integral.exact((population.c * _by_class(exact, loss)).sum())


def _counted(
    population: Population, classifier: Classifier, tally: Callable[..., Array], key: Array | None, route: Route
) -> tuple[Array, float]:
    """Replicate means of ``tally(decision, y)`` in each class, and the floor of a proportion's standard error."""
    key = key_for_sampling(describe(population, classifier), key, route)
    population, classifier, key = explicit((population, classifier, key), population.space, population.dtype)
    layout = plan(population, route.samples, pass_for(classifier))
    fixed, decider = jax.lax.stop_gradient((population, classifier))
    decisions = jnp.arange(classifier.decisions, dtype=jnp.int32)
    tallies = jax.vmap(jax.vmap(tally, (None, 0)), (0, None))(decisions, decisions[: population.classes])
    if (forms := counted_forms(fixed, decider)) is None:
        means = class_means(fixed, decider, lambda x, y: tally(decider.decide(x), y), key, layout)
    else:
        shares = forms.counted(seed_of(key), layout)[(..., *(None,) * (tallies.ndim - 2))]
        means = (1 - shares) * tallies[:1] + shares * tallies[1:]
    means = attach_count_gradient(means, tallies, with_score_function(population), classifier, key, route.samples)
    return means, 1 / layout.points


def _counted_losses(
    population: Population, classifier: Classifier, loss: Array | None, key: Array | None, route: Route
) -> tuple[Array, Array]:
    """Replicate estimates of each class's error, and the floors of their standard errors."""
    c = population.c
    means, floor = _counted(population, classifier, functools.partial(loss_of, loss=loss, dtype=c.dtype), key, route)
    return means, jnp.ptp(loss_matrix(loss, c), axis=0) * floor


def confusion_replicates(
    population: Population, classifier: Classifier, key: Array | None, route: Route
) -> tuple[Array, float | None]:
    """Estimates of P(decision i | class y) at [replicate, i, y], and one point's share; or an exact one, and None."""
    population, classifier = simplest(population, classifier)
    if (exact := _exact_confusion(population, classifier, route)) is not None:
        return exact[None], None
    decisions = classifier.decisions
    dtype = population.dtype
    means, floor = _counted(population, classifier, lambda label, _: indicator(label, decisions, dtype), key, route)
    return means.mT, floor


def confusion(population: Population, classifier: Classifier, key: Array | None, route: Route) -> Integral:
    """P(decision i | class y) at [i, y]."""
    replicates, floor = confusion_replicates(population, classifier, key, route)
    return Integral.exact(replicates[0]) if floor is None else mean_with_stderr(replicates, floor)


def class_errors(
    population: Population, classifier: Classifier, loss: Array | None, key: Array | None, route: Route
) -> Integral:
    """The expected loss within each class."""
    loss = rows_for(classifier, loss)
    population, classifier = simplest(population, classifier)
    if (exact := _exact_confusion(population, classifier, route)) is not None:
        return Integral.exact(_by_class(exact, loss))
    return mean_with_stderr(*_counted_losses(population, classifier, loss, key, route))


def error_without_points(
    population: Population, classifier: Classifier, loss: Array | None, key: Array | None, route: Route
) -> Integral | None:
    """The expected loss along lines or exactly; None if the route and the types leave only a count on points."""
    loss = rows_for(classifier, loss)
    population, classifier = simplest(population, classifier)
    return _without_points(population.fill_empty_classes(), classifier, loss, key, route)


def _without_points(
    population: Population, classifier: Classifier, loss: Array | None, key: Array | None, route: Route
) -> Integral | None:
    if key is not None and route.takes("lines"):
        found = error_along_lines(population, classifier, loss_matrix(loss, population.c), key, route.samples)
        if found is not None:
            return found
    return exact_error(population, classifier, loss, route)


def _largest_step(c: Array, loss: Array | None, layout: PointLayout) -> Array:
    """The most that one point can add to an expected loss."""
    return (c * jnp.ptp(loss_matrix(loss, c), axis=0)).max() / layout.points


def error(
    population: Population, classifier: Classifier, loss: Array | None, key: Array | None, route: Route
) -> Integral:
    """The expected loss of any classifier: exact if the population offers that, else a count of mistakes."""
    loss = rows_for(classifier, loss)
    population, classifier = simplest(population, classifier)
    population = population.fill_empty_classes()
    if (found := _without_points(population, classifier, loss, key, route)) is not None:
        return found
    c = population.c
    layout = plan(population, route.samples)
    step = _largest_step(c, loss, layout)

    def counted() -> Array:
        return (c[None] * _counted_losses(population, classifier, loss, key, route)[0]).sum(1)

    if not (route.takes("tables") and isinstance(classifier, BayesClassifier)):
        return mean_with_stderr(counted(), step)

    def lost(logs: Array, y: Array) -> Array:
        return loss_of(from_densities(classifier).decide(logs), y, loss, c.dtype)

    return mean_with_stderr(from_tables(population, classifier.population, lost, key, layout, counted), step)


def fading_floor(regret: Array, step: Array) -> Array:
    """The least standard error of a smooth mean, to which a point near the boundary adds about `step`.

    Where only a few points come near it, the replicates may all miss it. The floor fades as more do.
    """
    mistakes = divide(regret, step)
    return step / 2 * jnp.exp(-mistakes / 8)


def least_error(population: Population, loss: Array | None, key: Array | None, route: Route) -> Integral:
    """The error of a population's own Bayes classifier.

    Sampled, it averages the least conditional risk, which is continuous and far less noisy than a count.
    """
    population = as_bins(population) if population.has_rows() else simplest_form(population).fill_empty_classes()
    classifier = best_for(population, loss)
    if (found := error_without_points(population, classifier, loss, key, route)) is not None:
        return found
    key = key_for_sampling(describe(population, classifier), key, route)
    c = population.c
    is_lean = route.takes("fewer points")
    layout = lean_plan(population, -(-route.samples // _POINTS_A_RISK)) if is_lean else plan(population, route.samples)
    sampled = functools.partial(least_risks, population, loss, key, layout)

    def risk(logs: Array, _: Array) -> Array:
        return least_risk_at(GivenDensities(c), loss, logs)

    replicates = from_tables(population, population, risk, key, layout, sampled) if route.takes("tables") else sampled()
    step = _largest_step(c, loss, layout)
    regret = replicates.mean() - (c * loss_matrix(loss, c).min(0)).sum()
    return mean_with_stderr(replicates, fading_floor(regret, step))
