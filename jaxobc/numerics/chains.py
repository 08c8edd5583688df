"""Markov chains: one driver for every sampler, and how well its chains have mixed."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.compiler import layout
from jaxobc.compiler.batching import each_of
from jaxobc.numerics.random.noise import seed_of

State = TypeVar("State")
Draw = TypeVar("Draw")


def run_chains(
    key: Array,
    init: Callable[..., State],
    step: Callable[[State, Array, Array], tuple[State, Draw, Array]],
    *starts: Any,
    chains: int,
    draws: int,
    thinning: int,
) -> tuple[Draw, Array]:
    """A stack of draws, chain after chain, and their traces, (chains, draws, quantities).

    Args:
        init: A chain's first state, from its seed and its own part of any `starts`, which are stacks.
        step: From a state, the chain's seed and the step's number: the next state, a draw, and a vector of the
            quantities whose mixing is judged.
        draws: How many each chain keeps. Half as many again come first, and are discarded.
        thinning: The steps for each draw.
    """
    warm_up = draws // 2
    numbers = jnp.arange((warm_up + draws) * thinning, dtype=jnp.uint32).reshape(-1, thinning)

    def chain(key: Array, *own: Any) -> tuple[Draw, Array]:
        seed = seed_of(key)

        def one_step(state: State, number: Array) -> tuple[State, Any]:
            state, draw, trace = step(state, seed, number)
            return state, (draw, trace)

        def one_draw(state: State, numbers: Array) -> tuple[State, Any]:
            state, visited = jax.lax.scan(one_step, state, numbers)
            return state, jax.tree.map(lambda leaf: leaf[-1], visited)

        start = init(seed, *own)
        with layout.repeated(numbers.size):
            _, thinned = jax.lax.scan(one_draw, start, numbers)
        return jax.tree.map(lambda leaf: leaf[warm_up:], thinned)

    kept, traces = each_of(chain, jax.random.split(key, chains), *starts)
    return jax.tree.map(lambda leaf: leaf.reshape(chains * draws, *leaf.shape[2:]), kept), traces


def _midranks(values: Array) -> Array:
    """Ranks from 1, which ties share. JAX's ``rankdata`` fails under ``shard_map``."""
    ordered = jnp.sort(values)
    twice = jnp.searchsorted(ordered, values) + jnp.searchsorted(ordered, values, side="right") + 1
    return poison(twice.astype(values.dtype) / 2, ~jnp.isnan(ordered[-1]))


def mixing(traces: Array) -> tuple[Array, Array]:
    """The largest split R-hat and the least effective sample size of (chains, draws, quantities).

    They are those of Gelman et al. (2013, chapter 11). Ranks stand for the values, so that heavy tails hide nothing.
    A quantity that is constant counts as well mixed.
    """
    chains, draws, count = traces.shape
    traces = jax.lax.stop_gradient(traces)
    length = draws // 2
    total = 2 * chains * length
    values = traces[:, draws % 2 :].reshape(total, count).T
    ranks = jax.vmap(_midranks)(values)
    scores = jax.scipy.special.ndtri((ranks - 0.5) / total).reshape(count, 2 * chains, length)
    spectra = jnp.fft.rfft(scores - scores.mean(2, keepdims=True), 2 * length)
    covariances = jnp.fft.irfft(spectra.real**2 + spectra.imag**2)[..., :length].mean(1) / (length - 1)
    within = covariances[:, :1]
    varies = (values != values[:, :1]).any(1)
    pooled = within * (length - 1) / length + scores.mean(2).var(1, ddof=1)[:, None]
    # Geyer's initial monotone sequence of the sums of neighbouring autocorrelations.
    pairs = (1 - (within - covariances) / pooled)[:, : length - length % 2].reshape(count, -1, 2).sum(2)
    autocorrelation_time = jnp.maximum(2 * jnp.maximum(jax.lax.cummin(pairs, axis=1), 0).sum(1) - 1, 1)
    r_hat = jnp.where(varies, jnp.sqrt(pooled / within)[:, 0], 1)
    effective_size = jnp.where(varies, total / autocorrelation_time, total)
    return r_hat.max(), effective_size.min()
