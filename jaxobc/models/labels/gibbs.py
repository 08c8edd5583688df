"""The posterior after uncertain labels, by Gibbs sampling. It mixes the posteriors of completed samples.

Time grows with the rows times the sweeps. Memory grows with the rows times the chains, and not times the draws.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.samples import Sample
from jaxobc.base.things import defines, unwrapped
from jaxobc.compiler import layout
from jaxobc.compiler.batching import varying_as
from jaxobc.models.labels.sweeps import LabelSweep, admitted, is_certain
from jaxobc.models.monte_carlo import MonteCarloModel, drawn_parts, monte_carlo_model
from jaxobc.numerics.chains import run_chains
from jaxobc.numerics.random.noise import key_of
from jaxobc.populations.exposed import for_row
from jaxobc.protocols import Model, Population
from jaxobc.protocols.model import drawn_population

_FEWEST_SWEEPS = 4  # for each draw
_PROBES = 8  # rows at which the densities are traced
_LARGEST_MEMBER = 8  # times the numbers in a population


class ChainSizes(NamedTuple):
    """How many chains there are, how many draws each keeps, and the sweeps for each draw."""

    chains: int
    draws: int
    sweeps: int | Array


def sweeps_for(sample: Sample) -> int:
    """The sweeps between draws. More rows mix more slowly, above all without labels, but make each sweep dearer."""
    rows = len(sample.y)
    wanted = rows // (16 if sample.labelled is None else 2)
    return int(np.clip(min(wanted, 2**19 // rows), _FEWEST_SWEEPS, 128))


def _numbers_in(tree: Any) -> int:
    return sum(map(np.size, jax.tree.leaves(tree)))


def _kept_draw(posterior: Model, population: Population) -> Model | Population:
    """What to keep of a draw. A posterior averages better than its population, but it may hold rows or draws."""
    posterior = posterior.for_pattern(None)
    is_small = _numbers_in(posterior) <= _LARGEST_MEMBER * _numbers_in(population) and not drawn_parts(posterior)
    return posterior if is_small and defines(unwrapped(posterior), "effective") else population


def _trace(population: Population, sample: Sample) -> Array:
    """The class probabilities, and the log densities and log odds at a few uncertain rows, spread over the sample."""
    ends = jnp.cumsum((sample.weights > 0) & ~is_certain(sample), dtype=jnp.int32)
    ranks = ends[-1] // _PROBES * jnp.arange(_PROBES, dtype=jnp.int32)
    places = jnp.minimum(jnp.searchsorted(ends, ranks, side="right"), len(ends) - 1)
    rows = jax.tree.map(lambda each: each[places], (sample.X, sample.observed, sample.exposure))
    filled = population.fill_empty_classes()
    logs = jax.vmap(lambda x, observed, exposure: for_row(filled, exposure).log_density(x, observed))(*rows)
    return jnp.append(population.c, jnp.nan_to_num(jnp.hstack([logs, logs[:, 1:] - logs[:, :1]])))


def _step_of(sweep: LabelSweep, sizes: ChainSizes, is_new: bool) -> Callable[..., Any]:
    """A step of `run_chains`, whose state is a population. New chains spend half their warm-up admitting rows."""
    sweeps = jnp.asarray(sizes.sweeps, jnp.uint32)
    start = sizes.draws // 4 * sizes.sweeps

    def step(population: Population, seed: Array, number: Array) -> tuple[Population, Any, Array]:
        @jax.jit
        def swept(place: Array, population: Population) -> tuple[Any, Population]:
            count = number * sweeps + place
            keys = jax.random.split(jax.random.fold_in(key_of(seed), count), 4)
            counts = sweep.labels(population, keys[0], count > 0 if is_new else True)
            if is_new:
                counts *= admitted(sweep.sample, seed, count.astype(counts.dtype) / start)[None]
            counts = jax.lax.cond(place == 0, sweep.exchanged, lambda counts, _: counts, counts, keys[1])
            posterior = sweep.posterior(counts, population, keys[2])
            population = drawn_population(posterior, keys[3])
            inner_draws = jnp.array([part.effective_draws.min() for part in drawn_parts(posterior)], counts.dtype)
            kept = _kept_draw(posterior, population), inner_draws.min(initial=np.inf)
            return varying_as((kept, population), (counts, seed))

        with layout.repeated(_FEWEST_SWEEPS):
            form, _ = jax.eval_shape(swept, number, population)
            shape = sizes.chains, sizes.draws, _numbers_in(form)
            checks.fits("The draws", shape, "Lower draws=, or use fewer features.")
            empty = varying_as(jax.tree.map(jnp.zeros_like, form), (population, seed))
            first = empty, population
            kept, population = jax.lax.fori_loop(np.uint32(0), sweeps, lambda at, last: swept(at, last[1]), first)
        return population, (*kept, population), _trace(population, sweep.sample)

    return step


def drawn_over_labels(
    sweep: LabelSweep, key: Array, sizes: ChainSizes, starts: Population | None = None
) -> tuple[MonteCarloModel, Population]:
    """The posterior, and the stack of populations at which its chains end. They go on from any `starts`."""
    sample = sweep.sample
    shape = sizes.chains, sample.classes, *sample.X.shape
    checks.fits("A sweep over the labels", shape, "Lower chains=, or use fewer rows.")

    def init(seed: Array, start: Population | None) -> Population:
        fresh = drawn_population(sweep.informed, key_of(~seed))
        if start is not None:  # one that is marked may be from a belief that was still improper
            fresh = jax.tree.map(lambda old, new: jnp.where(jnp.isnan(start.c).any(), new, old), start, fresh)
        return varying_as(fresh, (sweep.prior, sample, seed))

    step = _step_of(sweep, sizes, starts is None)
    draws, traces = run_chains(key, init, step, starts, chains=sizes.chains, draws=sizes.draws, thinning=1)
    members, inner_draws, populations = draws
    posterior = monte_carlo_model(members, sizes.chains, traces=traces)
    # A prior that is itself a set of draws is worth no more than those that the rows leave of it.
    effective_draws = jnp.minimum(posterior.effective_draws, inner_draws.mean())
    ends = jax.tree.map(lambda leaf: leaf[sizes.draws - 1 :: sizes.draws], populations)
    return dataclasses.replace(posterior, effective_draws=effective_draws), ends
