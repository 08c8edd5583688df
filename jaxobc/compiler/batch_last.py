"""``vmap`` that keeps the batch as the last axis of every intermediate array.

``jax.vmap`` moves the batch to the front at the first broadcast. XLA's CPU backend vectorises along the last axis
only, so a batch of 11 x 11 matrices then runs as scalar code, with transposes around every `stack_last` loop.
This interpreter of jaxprs applies ``jax.vmap`` to one equation at a time and moves the batch back, and XLA cancels
the moves.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import primitives

from jaxobc.compiler.fusion import materialize
from jaxobc.compiler.jaxprs import OWN_AXIS, arguments_of, bound, called, interpreted, is_map, ranks
from jaxobc.compiler.layout import is_short

# The elementwise equations of several operands. One that is missing here costs speed, and nothing else.
_BROADCASTING = {"add", "sub", "mul", "div", "pow", "max", "min", "and", "or", "select_n"}
_BROADCASTING |= {"eq", "ne", "lt", "le", "gt", "ge"}


def along_own_axis(function: Callable[..., Any]) -> Any:
    """``jit`` for a function whose arrays have a long last axis of their own. `vmap_last` leaves it to ``vmap``."""
    function.__name__ = OWN_AXIS + function.__name__
    return jax.jit(function)


def stored_batch_first(batch: Any) -> Any:
    """The same array, whose batch is last. If its members are long, it is read from a copy that keeps each together."""
    if is_short(batch.shape[:-1]) or not jnp.issubdtype(batch.dtype, jnp.number):
        return batch
    return jnp.moveaxis(materialize(jnp.moveaxis(batch, -1, 0)), 0, -1)


class _Value(NamedTuple):
    array: Any
    batched: bool


def _batched(value: _Value, size: int) -> Any:
    shape = jnp.shape(value.array)
    return value.array if value.batched else jax.lax.broadcast_in_dim(value.array, (*shape, size), range(len(shape)))


def _rearranged(equation: Any, array: Any) -> Any:
    """The result of an equation for which ``vmap`` would move the batch to the front, or None for any other."""
    name = equation.primitive.name
    if name == "broadcast_in_dim":
        shape = (*equation.params["shape"], array.shape[-1])
        return jax.lax.broadcast_in_dim(array, shape, (*equation.params["broadcast_dimensions"], len(shape) - 1))
    if name == "squeeze" or (name == "reshape" and equation.params["dimensions"] is None):
        return array.reshape(*equation.outvars[0].aval.shape, array.shape[-1])
    return None


def _map(equation: Any, inputs: list[_Value], size: int) -> list[_Value]:
    body = equation.params["jaxpr"]
    pairs = zip(ranks(equation.invars), ranks(body.jaxpr.invars), strict=True)
    sliced = {place: inputs[place].array for place, (outer, inner) in enumerate(pairs) if outer > inner}

    def step(_: None, slices: dict[int, Any]) -> tuple[None, list[Any]]:
        own = [_Value(slices.get(place, value.array), value.batched) for place, value in enumerate(inputs)]
        return None, [_batched(value, size) for value in _evaluate(body, own, size)]

    return [_Value(each, True) for each in jax.lax.scan(step, None, sliced, equation.params["length"])[1]]


def _apply(equation: Any, inputs: list[_Value], size: int) -> list[_Value]:
    bind = functools.partial(bound, equation)
    if not any(value.batched for value in inputs):
        return [_Value(result, False) for result in bind(*(value.array for value in inputs))]
    if equation.primitive is primitives.jit_p and equation.params["name"].startswith(OWN_AXIS):
        arrays = (jnp.moveaxis(value.array, -1, 0) if value.batched else value.array for value in inputs)
        mapped = jax.vmap(bind, tuple(0 if value.batched else None for value in inputs), -1)
        return [_Value(result, True) for result in mapped(*arrays)]
    if any(ranks([*equation.invars, *equation.outvars])):
        # Derivative rules are dropped. A checkpoint holds a pass over points, which are a long axis of their own.
        if (body := called(equation)) is not None and "prevent_cse" not in equation.params:
            return _evaluate(body, arguments_of(body, inputs), size)
        if is_map(equation):
            return _map(equation, inputs, size)
        if len(inputs) == 1 and (result := _rearranged(equation, inputs[0].array)) is not None:
            return [_Value(result, True)]
        if equation.primitive.name in ("concatenate", "stack"):  # vmap would join them with the batch first
            return [_Value(result, True) for result in bind(*(_batched(value, size) for value in inputs))]
        if equation.primitive.name in _BROADCASTING:
            shape = (*equation.outvars[0].aval.shape, size)
            inputs = [_Value(jnp.broadcast_to(_batched(value, size), shape), True) for value in inputs]
    mapped = jax.vmap(bind, tuple(-1 if value.batched else None for value in inputs), -1)
    return [_Value(result, True) for result in mapped(*(value.array for value in inputs))]


def _evaluate(jaxpr: Any, inputs: Sequence[_Value], size: int) -> list[_Value]:
    return interpreted(jaxpr, inputs, lambda _, array: _Value(array, False), functools.partial(_apply, size=size))


def vmap_last(function: Callable[[Any, Any], Any], common: Any, batch: Any) -> Any:
    """``vmap(function, (None, -1), -1)(common, batch)``, for a result that is not differentiated."""
    size = jax.tree.leaves(batch)[0].shape[-1]
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[:-1], leaf.dtype), batch)
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(common, one)
    inputs = [
        _Value(leaf, batched) for batched, tree in ((False, common), (True, batch)) for leaf in jax.tree.leaves(tree)
    ]
    return jax.tree.unflatten(
        jax.tree.structure(shapes), [_batched(value, size) for value in _evaluate(closed, inputs, size)]
    )
