"""One trial of a study, and a block of them."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxobc.base.protocols import expect_match
from jaxobc.base.types import Estimate, pytree
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.noise import Bits, fill, key_of, seed_of
from jaxobc.risk.routes import Route
from jaxobc.studies.protocols import Setting
from jaxobc.studies.study import Study, needs, parts, source, totals
from jaxobc.studies.truths import Order, Truth

# The most numbers in one array of a block, and the most trials in a block.
CPU_BLOCK = (2**17, 2**10)
ACCELERATOR_BLOCK = (2**27, 2**18)


@pytree
class Trials:
    """Every trial's results. NaN marks a failed trial.

    Attributes:
        error: True errors.
        error_stderr: Their standard errors from sampled integration; 0 where they are exact.
        estimate: Error estimates.
        estimate_stderr: Their standard errors from sampled integration.
    """

    error: Float[Array, "rule n trial"]
    error_stderr: Float[Array, "rule n trial"]
    estimate: Float[Array, "rule estimator n trial"]
    estimate_stderr: Float[Array, "rule estimator n trial"]


def _noise(study: Study) -> Any:
    keys = {purpose: Bits((2,)) for purpose in ("rule", "score", "estimator")}
    return {"keys": keys} | source(study).noise(max(totals(study)), needs(study), study.sampling == "random")


def _at_size(study: Study, truth: Truth, order: Order, noise: Any) -> Trials:
    setting = Setting(study.sampling, study.samples)
    keys = {purpose: key_of(words) for purpose, words in noise["keys"].items()}
    sample, score = truth.sample(order, noise)
    errors: list[Estimate] = []
    estimates: list[Estimate] = []
    for name, given in study.rules.items():
        rule = given.within(setting)
        classifier = rule.fit(keys["rule"], sample, study.loss).adapted(truth.classes, truth.space)
        expect_match(f"The classifier of rules[{name!r}]", classifier, "the truth", truth)
        errors.append(score(classifier, study.loss, keys["score"], Route(samples=study.samples, floored=False)))
        for estimator in study.estimators.values():
            estimates.append(estimator.within(setting).assess(keys["estimator"], rule, classifier, sample, study.loss))

    def table(results: list[Estimate], *shape: int) -> Iterator[Array]:
        for field in ("value", "stderr"):
            yield jnp.array([tx.stored(getattr(result, field)) for result in results], truth.dtype).reshape(shape)

    return Trials(*table(errors, len(errors)), *table(estimates, len(errors), len(study.estimators)))


@jax.jit
def _trial(study: Study, counts: Array | None, noise: Any) -> Trials:
    """One trial, with the sizes along the last axis."""
    truth, sizes = source(study).realised(noise), totals(study)
    each = jnp.array(sizes, truth.dtype), counts
    if len(sizes) > 1 and all(part.takes_padding for _, part in parts(study)):
        results = jax.lax.map(lambda size: _at_size(study, truth, Order(size[0], size[1], max(sizes)), noise), each)
        return jax.tree.map(lambda values: jnp.moveaxis(values, 0, -1), results)
    orders = (Order(each[0][i], None if counts is None else counts[i], rows) for i, rows in enumerate(sizes))
    return jax.tree.map(lambda *values: jnp.stack(values, -1), *(_at_size(study, truth, o, noise) for o in orders))


def epoch_seed(key: Array, epoch: int | Array) -> Array:
    """The seed of trials epoch * 2**32 and on. A trial's lane is the rest of its index."""
    return seed_of(jax.random.fold_in(key, epoch))


def run_block(study: Study, counts: Array | None, seed: Array, lanes: Array) -> Trials:
    """The trials with these lanes."""
    noise = fill(_noise(study), seed, study.truth.dtype, lanes)
    return jax.vmap(_trial, (None, None, -1), -1)(study, counts, noise)


def _array_sizes(jaxpr: Any) -> Iterator[int]:
    for equation in jaxpr.eqns:
        yield from (math.prod(getattr(value.aval, "shape", ())) for value in equation.outvars)
        for parameter in jax.tree.leaves(equation.params):
            if hasattr(parameter, "eqns"):
                yield from _array_sizes(parameter)


def block_size(study: Study, counts: Array | None, platform: str) -> int:
    """The trials to run at once: a power of two that suits a CPU's cache, or fills an accelerator.

    It follows from the largest array in one traced trial, so it also fits users' own rules.
    """
    noise = jax.eval_shape(lambda: fill(_noise(study), jnp.zeros(2, jnp.uint32), study.truth.dtype))
    largest = max(_array_sizes(_trial.trace(study, counts, noise).jaxpr))
    room, most = CPU_BLOCK if platform == "cpu" else ACCELERATOR_BLOCK
    return min(most, 2 ** (max(room // largest, 1).bit_length() - 1))
