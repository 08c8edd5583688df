"""Running inside a user's mesh of devices.

On a mesh with explicit axes JAX wants to be told how every gather, reshape and loop is sharded. The library leaves
that to XLA, by making the axes automatic for the length of a call.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jax.sharding import AbstractMesh, PartitionSpec

from jaxobc.base.types import T, is_float, is_key
from jaxobc.compiler.closures import users_code
from jaxobc.compiler.jaxprs import inner_jaxprs
from jaxobc.compiler.programs import Program, traced_afresh


def _explicit_mesh(tree: Any) -> AbstractMesh | None:
    arrays = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    return next((mesh for mesh in (jax.sharding.get_abstract_mesh(), *arrays) if mesh.explicit_axes), None)


def _onto_mesh(leaf: Any) -> Any:
    """JAX cannot reshard a batch of gradients back to an array that is on no mesh. It can, through a product."""
    return leaf * jnp.ones_like(leaf) if is_float(leaf) and jax.typeof(leaf).sharding.mesh.empty else leaf


def _inner_constants(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield from (each.val for each in equation.invars if isinstance(each, Literal))
        for inner in inner_jaxprs(equation):
            yield from getattr(inner, "consts", ())
            yield from _inner_constants(inner)


def _closes_over_explicit_axes(function: Callable[..., Any], arguments: Any) -> bool:
    """Found by a trace on replicated arguments, for which JAX needs to be told no sharding."""
    program, _ = traced_afresh(lambda *each: function(*jax.sharding.reshard(each, PartitionSpec())), *arguments)
    constants = [*program.free, *program.code.constants, *_inner_constants(program.code.jaxpr)]
    return any(jax.typeof(each).sharding.mesh.explicit_axes for each in constants if isinstance(each, jax.Array))


def with_automatic_axes(function: Callable[..., T], *arguments: Any) -> T:
    """``function(*arguments)``, whose result is sharded only along the axes of an enclosing ``vmap``.

    An array that a user's function closes over keeps its explicit axes, which JAX refuses to mix with automatic ones.
    The axes of such a call stay explicit.
    """
    if (mesh := _explicit_mesh(arguments)) is None:
        return function(*arguments)
    with jax.sharding.use_abstract_mesh(mesh):
        arguments = jax.tree.map(_onto_mesh, arguments)
        if users_code(arguments) and _closes_over_explicit_axes(function, arguments):
            return function(*arguments)
        return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=PartitionSpec())(*arguments)


def on_own_axes(program: Program, *leaves: Any) -> list[Any]:
    """``program(*leaves)``, with those axes explicit again that were so when it was traced."""
    traced_on = {axis for each in program.code.jaxpr.constvars for axis in each.aval.sharding.mesh.explicit_axes}
    axes = tuple(axis for axis in jax.sharding.get_abstract_mesh().auto_axes if axis in traced_on)
    if not axes:
        return program(*leaves)
    return jax.sharding.explicit_axes(Program.__call__, axes=axes, in_sharding=PartitionSpec())(program, *leaves)


def without_mesh() -> contextlib.AbstractContextManager[Any]:
    """A context for work that chooses its own devices."""
    return contextlib.nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None)


def off_mesh(tree: T) -> T:
    """With each array that lies on a mesh copied to the default device. One that occurs twice stays one."""
    leaves = {id(leaf): leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)}
    held = {place: leaf for place, leaf in leaves.items() if not jax.typeof(leaf).sharding.mesh.empty}
    copies = {place: _copied(leaf) for place, leaf in held.items()}
    return jax.tree.map(lambda leaf: copies.get(id(leaf), leaf), tree) if copies else tree


def _copied(array: jax.Array) -> jax.Array:
    if is_key(array):
        return jax.random.wrap_key_data(_copied(jax.random.key_data(array)), impl=jax.random.key_impl(array))
    return jax.device_put(np.asarray(array))
