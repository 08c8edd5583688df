"""Predicates that let ``lax.cond`` skip work under ``vmap`` and ``grad`` too."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


@jax.custom_batching.custom_vmap
def anywhere(flag: Array) -> Array:
    """Whether a flag is set in any member of the batch. On a predicate that varies, ``cond`` runs both branches."""
    return flag.any()


anywhere.def_vmap(lambda size, batched, flag: (anywhere(flag), False))


@jax.custom_jvp
def _probe(tree: Any) -> Array:
    return jnp.zeros(())


_probe.defjvp(lambda primals, tangents: (jnp.ones(()), jnp.zeros(())))


def is_differentiated(tree: Any) -> Array:
    """Whether a derivative is being taken in any leaf, even from outside an enclosing ``jit``."""
    return _probe(tree) > 0
