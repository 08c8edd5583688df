"""How good a classifier's probabilities are: their log loss and Brier score, on given rows or under a population."""

from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.base.types import T
from jaxobc.compiler.batching import at_each_point
from jaxobc.compiler.closures import explicit
from jaxobc.compiler.continuity import if_continuous
from jaxobc.numerics.random.noise import fill
from jaxobc.numerics.sums import sum_over_rows
from jaxobc.protocols import Classifier, Population
from jaxobc.risk.integration import Integral, class_means, mean_with_stderr, pass_for, plan
from jaxobc.risk.routes import Route, fading_floor, simplest

_JUMPS = (
    "The classifier's probabilities compare or round a value that depends on both the point and what is being "
    "differentiated, so the derivative of their mean score would miss the jump. Stop that gradient; or, if they are "
    "continuous after all, write them with abs, minimum and maximum, or give them a jax.custom_jvp."
)


class ProbabilityScores(NamedTuple, Generic[T]):
    """For probabilities p of a point of class y.

    Attributes:
        log_loss: -log p[y].
        brier: The sum over k of (p[k] - [k = y])**2; with two classes, half of that.
    """

    log_loss: T
    brier: T


def _of_label(logs: Array, y: Array) -> Array:
    """Both scores of one point, from its log probabilities."""
    is_own = jnp.arange(len(logs), dtype=y.dtype) == y
    misses = jnp.where(is_own, jnp.expm1(logs), jnp.exp(logs))
    return jnp.stack([-jnp.where(is_own, logs, 0).sum(), (misses * misses).sum() / (2 if len(logs) == 2 else 1)])


def _weighted(weights: Array, scores: Array) -> Array:
    """The sum along the first axis. What never occurs adds nothing, though its score be infinite or undefined."""
    return (weights * jnp.where((weights == 0) & ~jnp.isfinite(scores), 0, scores)).sum(0)


def _exact(weights: Array, scores: Array) -> ProbabilityScores[Integral]:
    """From the probabilities of all cases, (n,), and their scores, (n, 2)."""
    return ProbabilityScores(*(Integral.exact(sum_over_rows(_weighted, weights, each)) for each in scores.T))


def _log_probabilities(classifier: Classifier, X: Array, dtype: jnp.dtype) -> Array:
    return at_each_point(classifier.log_probabilities, X, classifier).astype(dtype)


def scores_on_rows(classifier: Classifier, rows: Sample) -> ProbabilityScores[Integral]:
    """The weighted means over a sample."""
    logs = _log_probabilities(classifier, rows.X, rows.weights.dtype)
    return _exact(rows.weights / rows.weights.sum(), jax.vmap(_of_label)(logs, rows.y))


def _over_bins(c: Array, table: Array, classifier: Classifier) -> ProbabilityScores[Integral]:
    classes, bins = table.shape
    logs = _log_probabilities(classifier, jnp.arange(bins, dtype=jnp.int32), c.dtype)
    scores = jax.vmap(jax.vmap(_of_label, (0, None)), (None, 0))(logs, jnp.arange(classes, dtype=jnp.int32))
    return _exact((c[:, None] * table).ravel(), scores.reshape(-1, 2))


def _guarded(population: Population, classifier: Classifier) -> tuple[Population, Classifier]:
    """The same pair, whose derivative raises if it would move points across a jump in a user's probabilities."""
    if population.space.is_discrete or not classifier.may_jump():
        return population, classifier

    def at_point(pair: tuple[Population, Classifier], noise: Any) -> Array:
        return pair[1].log_probabilities(pair[0].sample_from(jnp.int32(0), noise))

    noise = jax.eval_shape(lambda: fill(population.declared_noise(), jnp.zeros(2, jnp.uint32), population.dtype))
    return if_continuous(at_point, (population, classifier), noise, _JUMPS)


def _sampled(c: Array, means: Array, points: int) -> Integral:
    """From a score's mean in each replicate and class. One point of probability 0 proves that it is infinite."""
    replicates = _weighted(c[:, None], means.T)
    found = mean_with_stderr(replicates, fading_floor(replicates.mean(), c.max() / points))
    return found._replace(noise=jnp.where(jnp.isinf(found.value), 0, found.noise))


def true_scores(
    population: Population, classifier: Classifier, key: Array, route: Route
) -> ProbabilityScores[Integral]:
    """The means under a population: a sum over its bins, or else over drawn points, which carry the derivative."""
    population, classifier = simplest(population, classifier)
    population = population.fill_empty_classes()
    if route.may_be_exact and (table := population.bin_table()) is not None:
        return _over_bins(population.c, table, classifier)
    population, classifier = _guarded(*explicit((population, classifier), population.space, population.dtype))
    layout = plan(population, route.samples, pass_for(classifier), differentiated=True)

    def at_point(x: Array, y: Array) -> Array:
        return _of_label(classifier.log_probabilities(x).astype(population.dtype), y)

    means = class_means(population, classifier, at_point, key, layout)
    return ProbabilityScores(*(_sampled(population.c, each, layout.points) for each in jnp.unstack(means, axis=-1)))
