"""Primitives that the pass reads as the simpler operations that they stand for."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry_prng_impl

from jaxobc.compiler.jaxprs import opened
from jaxobc.compiler.threefry import threefry


def _bits(key: Any, bit_width: int, shape: tuple[int, ...]) -> Any:
    return threefry_prng_impl.random_bits(jax.random.key_data(key), bit_width, shape)


def _split(key: Any, shape: tuple[int, ...]) -> Any:
    return jax.random.wrap_key_data(threefry_prng_impl.split(jax.random.key_data(key), shape), impl="threefry2x32")


def _cipher(*operands: Any) -> Any:
    first, second, x0, x1 = jnp.broadcast_arrays(*operands)
    return threefry((first, second), x0, x1)


def _counters(shape: tuple[int, ...]) -> Any:
    low = np.arange(np.prod(shape, dtype=int), dtype=np.uint32).reshape(shape)
    return np.zeros_like(low), low


def _linear_solve(*operands: Any, const_lengths: Any, jaxprs: Any) -> Any:
    """The operands are the constants of four functions, and then the right-hand side."""
    _, start, stop, right = np.cumsum(const_lengths)
    return jax.core.eval_jaxpr(opened(jaxprs.solve), jaxprs.solve.consts, *operands[start:stop], *operands[right:])


_OF_A_KEY: dict[str, Callable[..., Any]] = {"random_bits": _bits, "random_split": _split}
_OTHERS: dict[str, Callable[..., Any]] = {
    "threefry2x32": _cipher,
    "iota_2x32_shape": _counters,
    "custom_linear_solve": _linear_solve,
}
_DEFAULTS = {"out_sharding": None, "num_streams": 1}  # of parameters that only some versions of JAX have


def expanded(equation: Any) -> Any:
    """A closed jaxpr with the equation's value, or None. A parameter that no function here knows leaves it whole."""
    avals = [variable.aval for variable in equation.invars]
    has_one_key = len(avals) == 1 and avals[0].str_short() == "key<fry>[]"
    if (function := (_OF_A_KEY if has_one_key else _OTHERS).get(equation.primitive.name)) is None:
        return None
    parameters = {name: value for name, value in equation.params.items() if (name, value) not in _DEFAULTS.items()}
    if parameters.keys() - inspect.signature(function).parameters.keys():
        return None
    with equation.ctx.manager:
        return jax.make_jaxpr(lambda *operands: function(*operands, **parameters))(*avals)
