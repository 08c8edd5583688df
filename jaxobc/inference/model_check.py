"""A predictive check: whether a sample looks like those that a model gives."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.poison import is_unmarked, poison_all
from jaxobc.base.samples import Sample
from jaxobc.base.things import wrapped
from jaxobc.base.types import Data, pytree
from jaxobc.compiler.batching import each_of, in_batches
from jaxobc.compiler.calls import jit
from jaxobc.inference.table_probability import log_table_probability
from jaxobc.models.class_probabilities import ConjugateModel
from jaxobc.models.operations import sample_for
from jaxobc.models.transformed import TransformedModel
from jaxobc.numerics.columns import averaged, residuals, standardised
from jaxobc.numerics.copies import bin_counts, copies_of, on_copies, room_for_copies, total_copies
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.random.counts import multinomial, multinomial_noise
from jaxobc.numerics.random.noise import fill, repeated, seed_of
from jaxobc.numerics.special import divide
from jaxobc.numerics.sums import norm
from jaxobc.populations.exposed import for_row
from jaxobc.protocols import Model, Population
from jaxobc.protocols.model import evidence_of, posterior_of

_TWO_SIDED = ("spread", "tails")
_MOST_COUNTED = 2**30  # points in a table of counts


@pytree
class ModelCheck:
    """The p-value of a model check, and what looked odd.

    Attributes:
        p_value: The chance that a sample from the model looks at least as odd. It is never below 1 / (draws + 1).
        scores: By aspect, how many standard deviations the sample lies from the model's samples, on the odd side.
            It is infinite for a sample that is impossible or out of range.
    """

    p_value: Array
    scores: dict[str, Array]


def shape_statistics(sample: Sample, observed: Array) -> dict[str, Array]:
    """Aspects of the observed features within their classes, each larger or further out where it is odder."""
    weights = sample.class_weights()
    shares = divide(sample.weights, sample.weights.sum())
    z, _, sd, varies = standardised(residuals(sample.X, sample.y, weights), sample.weights)
    z = jnp.where(observed[None] & (sample.weights != 0)[:, None], z, 0)

    def typical(values: Array) -> Array:
        return divide(jnp.where(observed & varies, values, 0).sum(), (observed & varies).sum(dtype=z.dtype))

    def log(value: Array) -> Array:
        return jnp.log(value + 1e-3)

    rows = jnp.sqrt(shares)[:, None] * z
    gram = dense.einsum("ni,nj->ij" if len(z) > z.shape[1] else "in,jn->ij", rows, rows)
    return {
        "spread": typical(jnp.log(sd)),
        "skewness": jnp.cbrt(typical(averaged(shares, z**3) ** 2)),
        "tails": log(typical(averaged(shares, z**4))),
        "correlation": jnp.round(1e4 * log((gram**2).sum())),  # with one feature it is constant, but for rounding
        "unequal variances": jnp.cbrt(typical(averaged(weights.sum(1), (averaged(weights, z**2) - 1) ** 2))),
    }


def _ranked(statistics: dict[str, Array], ok: Array) -> ModelCheck:
    """The rank of the first sample among all. They are treated alike, so the p-value is exact if they are alike.

    A drawn sample whose statistics overflowed is left out. The first is then the oddest, as it is if it is impossible.
    """

    def score(name: str, values: Array) -> Array:
        known = jnp.isfinite(values)
        gaps = jnp.where(known, values - values[jnp.argmax(known)], 0)  # exactly 0 if they are all alike
        count = known.sum(dtype=values.dtype)
        centred = jnp.where(known, gaps - divide(gaps, count).sum(), 0)
        z = divide(centred, norm(centred)) * jnp.sqrt(count)
        return jnp.where(known | ~known.any(), abs(z) if name in _TWO_SIDED else z, jnp.inf)

    scores = {name: score(name, values) for name, values in statistics.items()}
    oddness = jnp.stack(list(scores.values())).max(0)
    counted = jnp.isfinite(oddness).at[0].set(True)
    dtype = oddness.dtype
    p_value = (counted & (oddness >= oddness[0] - 1e-4)).sum(dtype=dtype) / counted.sum(dtype=dtype)
    return poison_all(ModelCheck(p_value, {name: z[0] for name, z in scores.items()}), ok)


def _on_draws(key: Array, source: Model, function: Callable[..., Any], draws: int, width: int) -> Any:
    """``function(population, filled, is_first)`` for `draws` + 1 drawn populations. `filled` draws further noise."""
    seed = seed_of(key)

    def one(lane: Array) -> Any:
        filled = functools.partial(fill, seed=seed, dtype=source.dtype, lanes=lane)
        population = source.sample_from(filled({"population": source.declared_noise()})["population"])
        return function(population, filled, lane == 0)

    size = max(1, 2**20 // max(width, sum(leaf.size for leaf in jax.tree.leaves(source))))
    return in_batches(one, jnp.arange(draws + 1, dtype=jnp.uint32), size)


def _is_sound(source: Model, sample: Sample) -> Array:
    return ~jnp.isnan(sample.weights.sum() + source.effective().c.sum())


def ranked(
    key: Array, source: Model, sample: Sample, statistics: Callable[[Sample], dict[str, Array]], draws: int
) -> ModelCheck:
    """The rank of a sample of real points among others with its labels and exposures, each from its own population."""

    def one(population: Population, filled: Callable[[Any], Any], is_first: Array) -> dict[str, Array]:
        def draw_row(y: Array, noise: Any, exposure: Array | None) -> Array:
            return for_row(population, exposure).sample_from(y, noise)

        requests = for_row(population, jax.tree.map(jnp.mean, sample.exposure)).declared_noise()
        noise = filled(repeated({"point": requests}, len(sample.y)))["point"]
        drawn = each_of(draw_row, sample.y, noise, sample.exposure)
        is_kept = is_first | (sample.weights == 0)
        return statistics(dataclasses.replace(sample, X=jnp.where(is_kept[:, None], sample.X, drawn)))

    return _ranked(_on_draws(key, source, one, draws, sample.classes * sample.X.size), _is_sound(source, sample))


def _ranked_table(key: Array, source: Model, sample: Sample, draws: int, total: int | None) -> ModelCheck:
    """The rank of a table of counts among others with its class sizes, by its probability."""
    counts = bin_counts(dataclasses.replace(sample, weights=copies_of(sample.weights)))
    sizes = counts.sum(1)
    most = _MOST_COUNTED if total is None else total
    # With the classes last but for the bins, the draws do not depend on how many more the total could have been.
    requests = jax.tree.map(
        lambda each: type(each)((*each.shape[:-1], sample.classes, each.shape[-1])),
        multinomial_noise(counts.shape[1], most),
    )

    def one(population: Population, filled: Callable[[Any], Any], is_first: Array) -> tuple[Array, Array]:
        table = population.fill_empty_classes().bin_table()
        noise = jax.tree.map(lambda each: jnp.moveaxis(each, -2, 0), filled(requests))
        drawn = each_of(multinomial, sizes, table, noise)
        return log_table_probability(source, jnp.where(is_first, counts, drawn))

    logs, rounding = _on_draws(key, source, one, draws, counts.size)
    logs = jnp.where(abs(logs - logs[0]) <= rounding + rounding[0], logs[0], logs)  # rounding must not break a tie
    return _ranked({"evidence": -logs}, _is_sound(source, sample) & (sizes.max() <= float(_MOST_COUNTED)))


@jit(3, 4)
def _check(key: Array, model: Any, sample: Sample, draws: int, rows: int | None) -> ModelCheck:
    model, sample = no_derivative((model, sample), "A p-value is a rank, and has no derivative. Stop its gradient.")
    while isinstance(model, TransformedModel):
        sample = model.inverse_transform(sample)[0]
        model = model.base
    source = model
    if isinstance(model, ConjugateModel) and model.keeps_its_form(sample):
        # A class of probability 0 may be improper in a proper prior, but cannot be drawn from.
        proper = is_unmarked(model.effective())
        posterior = posterior_of(model, sample.with_sampling("stratified"))
        source = jax.tree.map(lambda before, after: jnp.where(proper, before, after), model, posterior)
    if sample.bins:
        return _ranked_table(key, source, sample, draws, rows)

    def statistics(each: Sample) -> dict[str, Array]:
        surprise = -evidence_of(model, each.with_sampling("stratified"))
        rates = each if each.exposure is None else dataclasses.replace(each, X=each.X / each.exposure[:, None])
        return {"evidence": surprise} | shape_statistics(rates, jnp.ones(each.X.shape[1], bool))

    return on_copies(lambda copies: ranked(key, source, copies, statistics, draws), sample, rows)


def check_model(
    prior: Model, X: Data, y: Data, *, key: Array, weights: Data = None, draws: int = 999, exposure: Data = None
) -> ModelCheck:
    """Test whether a sample contradicts a prior.

    If it does, the BEE and its RMS should not be trusted.

    The sample is ranked among samples drawn from the prior with the same labels, on its evidence and on the spread,
    skewness, tails, correlation and equality of variances within its classes; or, for discrete points, on the
    probability of its table of counts. If it came from the prior, the chance of ``p_value <= a`` is at most a. One that
    the prior rules out gets the least p-value. An improper prior is replaced by its posterior, which makes the test
    conservative.

    Args:
        prior: Any model, as it was before it saw the sample.
        X: Points, with `y` and `weights` as in `update`. A row of weight w is drawn floor(w) times, and at least once.
        key: A JAX random key.
        draws: The number of samples to draw.
        exposure: For counts, each row's size factor, (n,), at which it is drawn too.

    Raises:
        ValueError: If the prior is still improper after the sample, or the sample does not suit its features.

    Examples:
        >>> prior = obc.discrete_model(beta=[[90, 10], [10, 90]])
        >>> bool(obc.check_model(prior, [1, 1, 1, 0, 0], [0, 0, 0, 1, 1], key=jax.random.key(0)).p_value < 0.01)
        True
    """
    sample = sample_for(expect("prior", prior, Model), X, y, weights, exposure=exposure)
    if sample.bins and exposure is not None:
        raise ValueError("exposure is for counts, but the points of this prior are bins.")
    rows = (total_copies if sample.bins else room_for_copies)(sample, weights)
    checks.require((rows or 0) <= _MOST_COUNTED, f"weights must stand for at most {_MOST_COUNTED:,} points.")
    result = _check(checks.random_key(key), prior, sample, checks.whole_number("draws", draws, 19, 2**24), rows)
    if checks.is_marked(result):
        wrapped(prior).diagnose_sample(sample.with_sampling("stratified"))
    return checks.explained(result)
