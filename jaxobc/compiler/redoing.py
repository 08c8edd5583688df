"""Work that few members of a batch need, and that is done for those alone."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.types import T
from jaxobc.compiler.batching import varying_as
from jaxobc.compiler.programs import Program, traced_afresh

_GROUPS = 16  # that a batch would be taken in, if all of it needed the work


def redone_if(is_wanted: Array, function: Callable[[], T], usual: T) -> T:
    """``function() if is_wanted else usual``, which must not be differentiated.

    Under ``vmap``, ``cond`` would run the function for every member. This gathers those that want it, a few at a time.
    """
    program, structure = traced_afresh(function)

    def run(operands: list[Array]) -> list[Array]:
        return Program(operands, program.code)()

    @jax.custom_batching.custom_vmap
    def chosen(is_wanted: Array, operands: list[Array], usual: list[Array]) -> list[Array]:
        return jax.lax.cond(is_wanted, lambda: varying_as(run(operands), usual), lambda: varying_as(usual, operands))

    chosen.def_vmap(functools.partial(_in_groups, run))
    return structure.unflatten(chosen(is_wanted, program.free, jax.tree.leaves(usual)))


def _in_groups(
    run: Callable[..., list[Array]],
    size: int,
    batched: Any,
    is_wanted: Array,
    operands: list[Array],
    usual: list[Array],
) -> tuple[list[Array], list[bool]]:
    axes = jax.tree.map(lambda varies: 0 if varies else None, batched)
    count = -(-size // _GROUPS)

    def redo(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        flags, places = jax.lax.top_k(state[0], count)
        own = [jnp.asarray(each)[places] if varies else each for each, varies in zip(operands, batched[1], strict=True)]
        again = jax.vmap(run, (axes[1],), axis_size=count)(own)
        places = jnp.where(flags > 0, places, size)
        return jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), state, (0, again))

    start = jax.vmap(lambda *each: each, (axes[0], axes[2]), axis_size=size)(is_wanted.astype(jnp.float32), usual)
    start = varying_as(start, (operands, start))
    if size == 1:  # XLA would hoist the work out of a loop
        _, results = jax.lax.cond(start[0].any(), redo, lambda state: state, start)
    else:
        _, results = jax.lax.while_loop(lambda state: state[0].any(), redo, start)
    return results, [True] * len(results)
