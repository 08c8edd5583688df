"""Shortcut: expectations over independent counts, from a table of each feature's probabilities.

A count is drawn by inverting its table, and a log density is a sum of entries of another. The counts come from the
`population`. The log densities are those of the `judge`, which is the population that a Bayes classifier assumes.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.compiler.batching import WORKING_SET, each_of, varying_as
from jaxobc.compiler.branching import anywhere
from jaxobc.compiler.fusion import stored
from jaxobc.compiler.layout import repeats
from jaxobc.compiler.redoing import redone_if
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.linalg.dense import combined
from jaxobc.numerics.random.noise import Uniform, seed_of
from jaxobc.numerics.sums import running_sums
from jaxobc.populations.counts.base import IndependentCounts
from jaxobc.protocols import Population
from jaxobc.risk.integration import PointLayout

_PAGE = 128  # counts that are added to a table at a time
_LONGEST = 4096
_FEATURES = 32  # in one table
_TAIL = 1e-5  # the most for a table's length times its last probability, which is more than the probability beyond
_LEAST_LOG = -64  # a product is slow on subnormal numbers
_LOST = 1e-4  # the most by which its sum may miss 1, rounding included


def _is_out_of_reach(logs: Array, length: Array, total: Array) -> Array:
    """Whether hardly any probability can lie within the longest table, from the last page's logs.

    The logs of these families' probabilities are about concave in the log of the count.
    """
    power = jnp.maximum(logs[..., -1] - logs[..., -2], 0) * length
    return total + _LONGEST * jnp.exp(logs[..., -1] + power * jnp.log(_LONGEST / length)) < _LOST


def _tables(population: IndependentCounts, judge: IndependentCounts) -> tuple[Array, Array, Array]:
    """The distribution functions and then the judge's logs, (2 K, D, count); their length; and if that is enough."""
    longest = population.most_counts or _LONGEST
    page = min(longest, _PAGE)
    shape = population.classes, *population.space.shape
    dtype = population.dtype

    def extend(state: tuple[Array, ...]) -> tuple[Array, ...]:
        first, tables, total, is_open, is_whole = state
        own = population.log_page(first, page)
        judged = own if judge is population else judge.log_page(first, page)
        probabilities = jnp.where(is_open & (own > _LEAST_LOG), jnp.exp(own), 0)
        sums = total[..., None] + running_sums(probabilities)
        pages = jnp.concatenate([sums, judged - combined(jnp.maximum, judged, 0)])
        tables = jax.lax.dynamic_update_slice_in_dim(tables, pages, first, 2)
        total = sums[..., -1]
        is_done = abs(total - 1) < _LOST
        if not population.most_counts:
            length = (first + page).astype(dtype)
            is_done &= probabilities[..., -1] * length < _TAIL
            is_open &= ~(_is_out_of_reach(own, length, total) | jnp.isnan(own[..., 0])).any()
        return first + page, tables, total, is_open & ~is_done.all(), is_whole | is_done.all()

    def goes_on(state: tuple[Array, ...]) -> Array:
        return (state[0] < longest) & anywhere(state[3])

    room = jax.lax.empty((2 * shape[0], shape[1], -(-longest // page) * page), dtype)
    start = room, jnp.zeros(shape, dtype), True, False
    length, tables, *_, is_whole = jax.lax.while_loop(
        goes_on, extend, (jnp.int32(0), *varying_as(start, (population, judge)))
    )
    return tables, length, is_whole


def _entries(tables: Array, which: Array, counts: Array) -> Array:
    """``tables[which, feature, count]`` for counts (K, D, point). A CPU vectorises it with one index."""
    _, side, length = tables.shape
    starts = (which * side + jnp.arange(side, dtype=counts.dtype)[None, :, None]) * length
    return tables.ravel().at[starts + counts].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _drawn(tables: Array, length: Array, uniforms: Array) -> Array:
    """The first count whose distribution function reaches each uniform, (K, D, point), by bisection."""
    classes = jnp.arange(len(tables) // 2, dtype=jnp.int32)[:, None, None]
    last = length - 1
    levels = stored(uniforms[None] * _entries(tables, classes, last))
    steps = 32 - jax.lax.clz(last)

    def halve(step: Array, counts: Array) -> Array:
        stride = jnp.left_shift(jnp.int32(1), steps - 1 - step)
        is_short = _entries(tables, classes, jnp.minimum(counts + stride - 1, last)) < levels
        return jnp.where(is_short, counts + stride, counts)

    return jax.lax.fori_loop(jnp.int32(0), steps, halve, varying_as(jnp.zeros(levels.shape, jnp.int32), levels))


def _table_means(
    population: IndependentCounts,
    judge: IndependentCounts,
    function: Callable[[Array, Array], Array],
    seed: Array,
    layout: PointLayout,
) -> tuple[Array, Array]:
    """Estimates of E[function(the judge's log densities, y) | y], (replicate, class); and whether they hold.

    They do not if a count is too often past the longest table.
    """
    classes = population.classes
    (side,) = population.space.shape
    replicates = layout.groups * layout.replicates
    groups = -(-side // _FEATURES)
    width = -(-side // groups)
    uniforms = layout.noise(Uniform((side,)), seed, population.dtype).part(0, replicates)
    uniforms = stored(uniforms).reshape(side, -1)

    def add(totals: Array, features: Array) -> tuple[Array, Array]:
        is_real = features < side
        features = jnp.minimum(features, side - 1)
        own = population.marginal(features)
        tables, length, is_whole = _tables(own, own if judge is population else judge.marginal(features))
        counts = _drawn(tables, length, uniforms[features])

        def of_class(which: Array) -> Array:
            terms = stored(jnp.where(is_real[None, :, None], _entries(tables, which, counts), 0))
            return functools.reduce(jnp.add, jnp.unstack(terms, axis=1))

        return totals + jax.lax.map(of_class, jnp.arange(classes, 2 * classes, dtype=jnp.int32)), is_whole

    start = varying_as(jnp.zeros((classes, classes, layout.points), population.dtype), (population, judge, seed))
    logs, is_whole = jax.lax.scan(add, start, jnp.arange(groups * width, dtype=jnp.int32).reshape(groups, width))

    def of_class(logs: Array, y: Array) -> Array:
        values = each_of(lambda own: function(own, y), logs, axis=1)
        return dense.matmul_with_ones(values.reshape(replicates, -1)) / layout.run

    return jax.vmap(of_class, (1, 0), 1)(logs, jnp.arange(classes, dtype=jnp.int32)), is_whole.all()


def from_tables(
    population: Population,
    judge: Population,
    function: Callable[[Array, Array], Array],
    key: Any,
    layout: PointLayout,
    plain: Callable[[], Array],
) -> Array:
    """Replicate estimates of sum_y c[y] E[function(the judge's log densities, y) | y], which has no derivative.

    They are the `plain` ones unless both populations have tables that are long enough, and the points fit in memory.
    """
    if not (isinstance(population, IndependentCounts) and isinstance(judge, IndependentCounts)):
        return plain()
    classes = population.classes
    at_each_point = max(population.space.shape[0], classes * _FEATURES, classes * classes)
    if max(at_each_point * layout.points, 2 * classes * _FEATURES * _LONGEST) > WORKING_SET // 4:
        return plain()
    means, holds = _table_means(population, judge, function, seed_of(key), layout)

    def quick_to_compile() -> Array:
        with repeats(1):  # unrolled, it takes three times as long to compile, and runs no faster
            return plain()

    return redone_if(~holds, quick_to_compile, (population.c[None] * means).sum(1))
