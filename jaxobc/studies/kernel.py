"""One trial of a study, and a block of them."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxobc.base.protocols import expect_match
from jaxobc.base.sharing import Distinct
from jaxobc.base.types import Estimate, pytree
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.batch_last import vmap_last
from jaxobc.numerics.noise import Bits, fill, key_of, seed_of
from jaxobc.risk.routes import Route
from jaxobc.studies.protocols import Outcome, Setting
from jaxobc.studies.study import Study, needs, parts, source, totals
from jaxobc.studies.truths import Order, Truth


@pytree
class Trials:
    """Every trial's results. NaN marks a failed trial.

    Attributes:
        error: True errors.
        estimate: Error estimates.
        metric: The metrics' values.
        error_stderr: The standard errors that sampled integration leaves in `error`; 0 where it is exact. The other
            two are alike.
    """

    error: Float[Array, "rule n trial"]
    error_stderr: Float[Array, "rule n trial"]
    estimate: Float[Array, "rule estimator n trial"]
    estimate_stderr: Float[Array, "rule estimator n trial"]
    metric: Float[Array, "rule metric n trial"]
    metric_stderr: Float[Array, "rule metric n trial"]


def values_a_trial(study: Study) -> int:
    """How many numbers `Trials` holds for one trial."""
    return 2 * math.prod([len(study.rules), 1 + len(study.estimators) + len(study.metrics), len(study.sizes)])


def _noise(study: Study) -> Any:
    keys = {purpose: Bits((2,)) for purpose in ("rule", "score", "estimator", "metric")}
    return {"keys": keys} | source(study).noise(max(totals(study)), needs(study), study.sampling == "random")


def _at_size(study: Study, truth: Truth, order: Order, noise: Any) -> Trials:
    setting, loss = Setting(study.sampling, study.samples), study.loss
    keys = {purpose: key_of(words) for purpose, words in noise["keys"].items()}
    sample, score = truth.sample(order, noise)
    errors: list[Estimate] = []
    estimates: list[Estimate] = []
    metrics: list[Estimate] = []
    for name, given in study.rules.items():
        rule = given.within(setting)
        classifier = rule.fit(keys["rule"], sample, loss)
        expect_match(f"The classifier of rules[{name!r}]", classifier, "the truth", truth)
        errors.append(score(classifier, loss, keys["score"], Route(samples=study.samples, floored=False)))
        own = {
            label: estimator.within(setting).assess(keys["estimator"], rule, classifier, sample, loss)
            for label, estimator in study.estimators.items()
        }
        outcome = Outcome(truth.population, sample, classifier, loss, errors[-1], own)
        estimates += own.values()
        metrics += (metric.within(setting).measure(keys["metric"], outcome) for metric in study.metrics.values())

    def table(results: list[Estimate], *shape: int) -> Iterator[Array]:
        for field in ("value", "stderr"):
            values = [tx.stored(getattr(result, field)) for result in results]
            yield jnp.array(values, truth.dtype).reshape(len(errors), *shape)

    return Trials(*table(errors), *table(estimates, len(study.estimators)), *table(metrics, len(study.metrics)))


@jax.jit
def _trial(distinct: Distinct, counts: Array | None, noise: Any) -> Trials:
    """One trial, with the sizes along the last axis."""
    study = distinct.whole()
    truth, sizes = source(study).realised(noise), totals(study)
    each = jnp.array(sizes, truth.dtype), counts
    if len(sizes) > 1 and all(part.takes_padding for _, part in parts(study)):
        results = jax.lax.map(lambda size: _at_size(study, truth, Order(size[0], size[1], max(sizes)), noise), each)
        return jax.tree.map(lambda values: jnp.moveaxis(values, 0, -1), results)
    orders = (Order(each[0][i], None if counts is None else counts[i], rows) for i, rows in enumerate(sizes))
    return jax.tree.map(lambda *values: jnp.stack(values, -1), *(_at_size(study, truth, o, noise) for o in orders))


def traced_trial(study: Study, counts: Array | None) -> Any:
    """The jaxpr of one trial."""
    noise = jax.eval_shape(lambda: fill(_noise(study), jnp.zeros(2, jnp.uint32), source(study).dtype))
    return _trial.trace(Distinct.of(study), counts, noise).jaxpr


@jax.jit
def epoch_seed(key: Array, epoch: int | Array) -> Array:
    """The seed of trials epoch * 2**32 and on. A trial's lane is the rest of its index."""
    return seed_of(jax.random.fold_in(key, epoch))


def run_block(study: Study, counts: Array | None, seed: Array, lanes: Array, batch_last: bool = False) -> Trials:
    """The trials with these lanes. `batch_last` is faster for many of them on a CPU, and must not be differentiated."""
    noise, distinct = fill(_noise(study), seed, source(study).dtype, lanes), Distinct.of(study)
    if batch_last:
        return vmap_last(lambda common, own: _trial(*common, own), (distinct, counts), noise)
    return jax.vmap(_trial, (None, None, -1), -1)(distinct, counts, noise)
