"""Loops and maps that keep their memory bounded and work under ``shard_map``."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.types import T
from jaxobc.compiler import layout
from jaxobc.compiler.anchors import anchor_of, anchored
from jaxobc.compiler.fusion import stored_transposed
from jaxobc.compiler.jaxprs import footprint
from jaxobc.compiler.unrolling import unrolled

WORKING_SET = 2**25
"""The most numbers that a map keeps in flight."""

_STEPS_IN_KERNEL = 16  # of a chain that is a loop
_UNSEEN = 1024  # numbers allowed for what a function reads but does not hold as leaves


def for_batch(function: Callable[..., T], count: float) -> Callable[..., T]:
    """A function of one member of a batch of so many, unrolled if that repays. Its arguments are what varies."""

    def call(*arguments: Any) -> T:
        is_nested = (layout.repeats.value or 1) > 1
        with layout.repeated(count):
            return (unrolled(function, is_nested) if layout.unrolls() else function)(*arguments)

    return call


def each_of(function: Callable[..., T], *inputs: Any, axis: int = 0) -> T:
    """``vmap(function, axis)(*inputs)``, for a function that solves a whole small problem."""
    return jax.vmap(for_batch(function, jax.tree.leaves(inputs)[0].shape[axis]), axis)(*inputs)


def by_feature(points: Array) -> Array:
    """The same points, read from a transposed copy if they will be unrolled. A CPU reads short rows as scalars."""
    with layout.repeated(len(points)):
        is_unrolled = points.ndim == 2 and layout.is_short(points.shape[1:]) and layout.unrolls()
    return stored_transposed(points) if is_unrolled else points


def visible_batch(tree: Any) -> int:
    """How many members the enclosing ``vmap`` calls give these values. One beyond a ``jit`` cannot be seen."""
    tracers = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.core.Tracer))
    # A jit's own tracers show no batch, and the probe takes milliseconds.
    if all(type(each).__name__ == "DynamicJaxprTracer" for each in tracers):
        return 1
    sizes = []

    @jax.custom_batching.custom_vmap
    def probe(*leaves: Any) -> tuple[()]:
        return ()

    @probe.def_vmap
    def _(size: int, batched: Any, *leaves: Any) -> tuple[Any, Any]:
        sizes.append(size)
        return probe(*leaves), ()

    probe(*jax.lax.stop_gradient(jax.tree.leaves(tree)))
    return math.prod(sizes)


def is_light(count: int, reads: Any) -> bool:
    """Whether so many calls of a function of one point surely fit at once, going by the size of what it reads."""
    return count * (_UNSEEN + sum(map(np.size, jax.tree.leaves(reads)))) <= WORKING_SET


def most_points(batch: int) -> int:
    """How many points each member of an enclosing batch may take at once. `in_batches` cannot see that batch."""
    return max(1, WORKING_SET // (batch * _UNSEEN))


def in_batches(function: Callable[[Any], Any], inputs: Any, most: int | None = None) -> Any:
    """``vmap`` over as many inputs at a time as fit in the working set, and at most `most`."""
    count = len(jax.tree.leaves(inputs)[0])
    function = jax.jit(for_batch(function, count))
    if count <= 1:
        return jax.vmap(function)(inputs)
    first = jax.tree.map(lambda leaf: leaf[0], inputs)
    traced = function.trace(first)
    room = max(1, WORKING_SET // max(1, footprint(traced.jaxpr, [True] * len(jax.tree.leaves(first))).alive))
    if (batches := -(-count // min(room, most or room))) == 1:
        return jax.vmap(function)(inputs)
    size = -(-count // batches)

    def batch(start: Array) -> Any:
        return jax.vmap(function)(jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, size), inputs))

    def store(results: Any, start: Array) -> tuple[Any, None]:
        """A gradient keeps nothing of a batch that fills the working set."""
        values = (jax.checkpoint(batch, prevent_cse=False) if most is None or room < most else batch)(start)
        write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(write, results, values), None

    # The last batch overlaps the one before it, so one body serves all and nothing is copied to pad it.
    starts = jnp.minimum(jnp.arange(batches, dtype=jnp.int32) * size, count - size)
    empty = jax.tree.map(lambda leaf: jnp.broadcast_to(jnp.zeros_like(leaf), (count, *leaf.shape)), function(first))
    return jax.lax.scan(store, empty, starts)[0]


def at_each_point(function: Callable[[Any], Any], inputs: Any, reads: Any) -> Any:
    """`in_batches`, without its tracing where the points are too few to matter."""
    light = is_light(len(jax.tree.leaves(inputs)[0]), reads)
    return each_of(function, inputs) if light else in_batches(function, inputs)


def chained(step: Callable[..., T], start: T, *arrays: Array) -> T:
    """``step(state, *rows)`` along the arrays' first axis, with dozens of steps in each kernel.

    Unlike a reduction, it is fused with what makes its terms, and a CPU vectorises it along the other axes.
    Keep its result in memory, or it is fused with its readers too.
    """
    if layout.writes_out(len(arrays[0])):
        return functools.reduce(
            lambda state, rows: step(state, *rows), zip(*map(jnp.unstack, arrays), strict=True), start
        )
    start = varying_as(start, arrays)
    return jax.lax.scan(lambda state, rows: (step(state, *rows), None), start, arrays, unroll=_STEPS_IN_KERNEL)[0]


def over_columns(function: Callable[[Any, Array], Array]) -> Callable[[Any, Array], Array]:
    """A function that maps the last axis of an array to that of its result, and is not differentiated.

    A ``vmap`` over that array alone lengthens the axis, along which a CPU vectorises.
    """
    joined = jax.custom_batching.custom_vmap(function)

    @joined.def_vmap
    def _(size: int, batched: Any, common: Any, columns: Array) -> tuple[Array, bool]:
        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda each: 0 if each else None, tuple(batched))
            return jax.vmap(function, axes)(common, columns), True
        result = joined(common, jax.lax.collapse(jnp.moveaxis(columns, 0, -2), -2))
        return jnp.moveaxis(result.reshape(*result.shape[:-1], size, columns.shape[-1]), -2, 0), True

    return joined


def varying_as(carry: Any, inputs: Any) -> Any:
    """A loop's first carry, unchanged, but varying under ``vmap`` and ``shard_map`` wherever the inputs do."""
    return jax.tree.map(functools.partial(anchored, anchor_of(inputs)), carry)
