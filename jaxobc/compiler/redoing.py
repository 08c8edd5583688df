"""Work that few members of a batch need, and that is done for those alone."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.types import T
from jaxobc.compiler import layout
from jaxobc.compiler.batching import varying_as
from jaxobc.compiler.branching import anywhere
from jaxobc.compiler.programs import traced_afresh

_GROUPS = 16  # a batch is redone in so many groups if all its members need the work


def redone_where(wanted: Array, function: Callable[[Array], T], usual: T, reads: Any, at_once: int = 1) -> T:
    """`usual`, with ``function(place)`` at each wanted place of its first axis. It must not be differentiated.

    Few places are wanted, and often none, so the function is traced to compile quickly.
    """

    def redo(state: tuple[Array, T]) -> tuple[Array, T]:
        flags, places = jax.lax.top_k(state[0], min(at_once, len(wanted)))
        with layout.repeats(1):
            again = jax.vmap(function)(places)
        places = jnp.where(flags > 0, places, len(wanted))
        return jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), state, (0, again))

    start = varying_as((wanted.astype(jnp.float32), usual), (wanted, usual, reads))
    if len(wanted) == 1:  # XLA would hoist the work out of a loop
        return jax.lax.cond(anywhere(start[0]), redo, lambda state: state, start)[1]
    return jax.lax.while_loop(lambda state: anywhere(state[0]), redo, start)[1]


def redone_if(is_wanted: Array, function: Callable[[], T], usual: T) -> T:
    """``function() if is_wanted else usual``, which must not be differentiated.

    Under ``vmap``, ``cond`` would run the function for every member. This gathers those that want it, a few at a time.
    """
    program, structure = traced_afresh(function)

    def run(operands: list[Array]) -> list[Array]:
        return program.code.run(*operands)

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

    def of_member(place: Array) -> list[Array]:
        pairs = zip(operands, batched[1], strict=True)
        return run([jnp.asarray(each)[place] if varies else each for each, varies in pairs])

    wanted, usual = jax.vmap(lambda *each: each, (axes[0], axes[2]), axis_size=size)(is_wanted, usual)
    return redone_where(wanted, of_member, usual, operands, -(-size // _GROUPS)), [True] * len(usual)
