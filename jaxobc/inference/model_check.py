"""A predictive check: whether a sample looks like those that a model gives."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Model, Sample, expect
from jaxobc.base.types import Data, pytree
from jaxobc.models.operations import sample_for
from jaxobc.models.transformed import TransformedModel
from jaxobc.numerics import dense
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.batching import in_batches
from jaxobc.numerics.columns import averaged, residuals, standardised
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.noise import fill, repeated, seed_of

_TWO_SIDED = ("spread", "tails")


@pytree
class ModelCheck:
    """The outcome of `check_model`.

    Attributes:
        p_value: The chance that a sample from the model looks at least as odd. It is never below 1 / (draws + 1).
        scores: By aspect, how many standard deviations the sample lies from the model's samples, on the odd side.
    """

    p_value: Array
    scores: dict[str, Array]


def shape_statistics(sample: Sample, observed: Array) -> dict[str, Array]:
    """Aspects of the observed features within their classes, each larger or further out where it is odder."""
    weights, shares = sample.class_weights(), tx.divide(sample.weights, sample.weights.sum())
    z, _, sd, varies = standardised(residuals(sample.X, sample.y, weights), sample.weights)
    z = jnp.where(observed[None], z, 0)

    def typical(values: Array) -> Array:
        return tx.divide(jnp.where(observed & varies, values, 0).sum(), (observed & varies).sum(dtype=z.dtype))

    def log(value: Array) -> Array:
        return jnp.log(value + 1e-3)

    rows = jnp.sqrt(shares)[:, None] * z
    gram = dense.einsum("ni,nj->ij" if len(z) > z.shape[1] else "in,jn->ij", rows, rows)
    return {
        "spread": typical(jnp.log(sd)),
        "skewness": jnp.cbrt(typical(averaged(shares, z**3) ** 2)),
        "tails": log(typical(averaged(shares, z**4))),
        "correlation": jnp.round(log((gram**2).sum()), 4),  # with one feature it is constant, but for rounding
        "unequal variances": jnp.cbrt(typical(averaged(weights.sum(1), (averaged(weights, z**2) - 1) ** 2))),
    }


def ranked(
    key: Array, source: Model, sample: Sample, statistics: Callable[[Sample], dict[str, Array]], draws: int
) -> ModelCheck:
    """The rank of a sample among others with its labels, each from its own population.

    All are treated alike, so the p-value is exact if the sample came from the source too.
    """
    seed, source = seed_of(key), source.unrolled()

    def one(lane: Array) -> dict[str, Array]:
        population = source.draw(fill({"population": source.noise()}, seed, source.dtype, lane)["population"])
        noise = fill(repeated({"point": population.noise()}, len(sample.y)), seed, source.dtype, lane)["point"]
        X = jax.vmap(lambda y, each: tx.pack(population.point(y, each)))(sample.y, noise)
        X = jnp.where((lane == 0) | (sample.weights == 0)[(..., *(None,) * (X.ndim - 1))], sample.X, X)
        return statistics(dataclasses.replace(sample, X=X))

    def score(name: str, values: Array) -> Array:
        centred = (values - values[0]) - jnp.nanmean(values - values[0])  # exactly 0 if they are all alike
        z = jnp.nan_to_num(tx.divide(centred, jnp.sqrt(jnp.nanmean(centred**2))))
        return abs(z) if name in _TWO_SIDED else z

    size = max(1, 2**20 // max(sample.classes * sample.X.size, sum(leaf.size for leaf in jax.tree.leaves(source))))
    drawn = in_batches(one, jnp.arange(draws + 1, dtype=jnp.uint32), size)
    scores = {name: score(name, values) for name, values in drawn.items()}
    oddness = jnp.stack(list(scores.values())).max(0)
    result = ModelCheck((oddness >= oddness[0] - 1e-4).mean(dtype=source.dtype), {n: z[0] for n, z in scores.items()})
    return tx.poison_all(result, ~jnp.isnan(sample.weights.sum() + tx.pack(source.effective().c).sum()))


@jax.jit(static_argnums=3)
def _check(key: Array, model: Any, sample: Sample, draws: int) -> ModelCheck:
    model, sample = no_derivative((model, sample), "A p-value is a rank, and has no derivative. Stop its gradient.")
    while isinstance(model, TransformedModel):
        model, sample = model.base, model.pulled(sample)[0]
    proper = ~jnp.isnan(tx.pack(model.unrolled().effective().c).sum())
    posterior = tx.pack(model.unrolled().condition(sample, "stratified"))
    source = jax.tree.map(lambda before, after: jnp.where(proper, before, after), model, posterior)

    def statistics(each: Sample) -> dict[str, Array]:
        surprise = -model.unrolled().log_evidence(each, None)
        shapes = {} if each.bins else shape_statistics(each, jnp.ones(each.X.shape[1], bool))
        return {"evidence": surprise} | shapes

    return ranked(key, source, sample, statistics, draws)


def check_model(prior: Model, X: Data, y: Data, *, key: Array, weights: Data = None, draws: int = 999) -> ModelCheck:
    """Test whether a sample contradicts a prior, in which case the BEE and its RMS should not be trusted.

    The sample is ranked among samples drawn from the prior with the same labels, on its evidence and on the spread,
    skewness, tails, correlation and equality of variances within its classes. If it came from the prior, the chance
    of ``p_value <= a`` is at most a. An improper prior is replaced by its posterior, which makes the test conservative.

    Args:
        prior: Any model, as it was before it saw the sample.
        X: Points, with `y` and `weights` as in `update`.
        key: A JAX random key.
        draws: The number of samples to draw.

    Examples:
        >>> prior = obc.discrete_model(beta=[[90, 10], [10, 90]])
        >>> bool(obc.check_model(prior, [1, 1, 1, 0, 0], [0, 0, 0, 1, 1], key=jax.random.key(0)).p_value < 0.01)
        True
    """
    sample = sample_for(expect("prior", prior, Model), X, y, weights)
    result = _check(checks.random_key(key), prior, sample, checks.whole_number("draws", draws, 19, 2**24))
    if checks.is_marked(result):
        prior.check_sample(sample, "stratified")
    return checks.explained(result)
