"""Whole numbers from probabilities: one category, multinomial counts, and a proportional split."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.compiler.batching import varying_as
from jaxobc.numerics.random.gamma import gamma_noise, log_gamma
from jaxobc.numerics.random.noise import Uniform, fill, repeated

_DIRECT = 64  # this many trials of a binomial are counted one by one


def category(probabilities: Array, uniform: Array, row: Array | None = None) -> Array:
    """The index drawn by inversion, from a vector or one row of a table. An entry of 0 is never drawn."""
    table, row = (probabilities[None], jnp.int32(0)) if row is None else (probabilities, row)
    count = table.shape[1]
    ends = jnp.cumsum(table, 1)
    target = uniform * ends[row, -1]
    index = jnp.int32(0)
    for bit in reversed(range((count - 1).bit_length())):  # a binary search reads single entries, not the row
        further = jnp.minimum(index + 2**bit, count - 1)
        index = jnp.where(ends[row, further - 1] <= target, further, index)
    # A parallel cumsum need not be monotone, so step back from a zero to the last possible entry before it.
    possible = table > 0
    before = jax.lax.cummax(jnp.where(possible, jnp.arange(count, dtype=jnp.int32)[None], 0), axis=1)
    return jnp.maximum(before[row, index], jnp.argmax(possible, 1).astype(jnp.int32)[row])


def multinomial_noise(categories: int, largest: int) -> dict[str, Any]:
    """The noise behind multinomial counts whose total is at most `largest`."""
    halvings = (largest // (_DIRECT + 1)).bit_length()
    return {
        "halve": repeated(gamma_noise(2, categories - 1), halvings),
        "direct": Uniform((min(largest, _DIRECT), categories - 1)),
    }


def _binomial(n: Array, p: Array, noise: dict[str, Any]) -> Array:
    """How many of n uniforms fall below p. Their median is a beta draw, which halves the problem."""

    def halve(state: tuple[Array, Array, Array], draws: dict[str, Array]) -> tuple[Any, None]:
        count, n, p = state
        rank = jnp.floor(n / 2) + 1
        shapes = jnp.maximum(jnp.stack([rank, n + 1 - rank]), 1)
        gammas = shapes * jnp.exp(log_gamma(shapes, draws))
        median = gammas[0] / gammas.sum()
        below = median < p
        rest = jnp.where(below, (p - median) / (1 - median), p / median)
        halved = count + jnp.where(below, rank, 0), jnp.where(below, n - rank, rank - 1), rest
        return jax.tree.map(lambda new, old: jnp.where(n > _DIRECT, new, old), halved, state), None

    (count, n, p), _ = jax.lax.scan(halve, varying_as((jnp.zeros_like(n), n, p), (n, p, noise)), noise["halve"])
    uniforms = noise["direct"]
    return count + jnp.sum((uniforms < p) & (jnp.arange(len(uniforms), dtype=n.dtype) < n), dtype=n.dtype)


def _in_turn(total: Array, probabilities: Array, inputs: Any, noise_of: Callable[[Any], Any], reads: Any) -> Array:
    """Each category takes a binomial share of what is left."""
    remaining = jnp.cumsum(probabilities[::-1])[::-1]
    shares = probabilities / jnp.where(remaining > 0, remaining, 1)

    def next_count(left: Array, own: tuple[Array, Any]) -> tuple[Array, Array]:
        count = _binomial(left, own[0], noise_of(own[1]))
        return left - count, count

    last, counts = jax.lax.scan(next_count, varying_as(total, (shares, reads)), (shares[:-1], inputs))
    return jnp.append(counts, last)


def multinomial(total: Array, probabilities: Array, noise: dict[str, Any]) -> Array:
    """Multinomial counts as floats, in time logarithmic in the total."""
    by_category = jax.tree.map(lambda draws: jnp.moveaxis(draws, -1, 0), noise)
    return _in_turn(total, probabilities, by_category, lambda own: own, noise)


def seeded_multinomial(total: int, probabilities: Array, seed: Array) -> Array:
    """`multinomial` for many categories, whose noise is made from two random words as each needs it."""

    def noise_of(lane: Array) -> Any:
        noise = fill(multinomial_noise(2, total), seed, probabilities.dtype, lane)
        return jax.tree.map(lambda draws: draws[..., 0], noise)

    lanes = jnp.arange(len(probabilities) - 1, dtype=jnp.uint32)
    return _in_turn(jnp.asarray(total, probabilities.dtype), probabilities, lanes, noise_of, seed)


def apportion(total: Array, probabilities: Array) -> Array:
    """Split a total in proportion, largest remainder first, with ties to the lowest index."""
    quotas = total * jax.lax.stop_gradient(probabilities)
    counts = jnp.floor(quotas)
    remainders = jnp.round((quotas - counts) * 1024)  # rounding error must not break a tie
    ranks = jnp.argsort(jnp.argsort(jnp.where(probabilities > 0, -remainders, 1))).astype(counts.dtype)
    counts += ((ranks < total - counts.sum()) & (probabilities > 0)).astype(counts.dtype)
    return counts.at[jnp.argmax(probabilities)].add(total - counts.sum())  # nonzero only by rounding at huge totals
