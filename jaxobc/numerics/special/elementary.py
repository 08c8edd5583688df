"""log1p and exp for the innermost loop of a quadrature: on a CPU in float32, twice as fast as XLA's general ones."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.compiler.sealing import sealed
from jaxobc.compiler.target import is_cpu
from jaxobc.numerics.special import is_double
from jaxobc.numerics.special.polynomials import interpolate

_LEAST = int(np.float32(0.5**0.5).view(np.int32))  # the bits of the least mantissa


@functools.cache
def _log_polynomial() -> Callable[[Any], Any]:
    return interpolate(lambda f: (np.log1p(f) - f) / f**2, 0.5**0.5 - 1, 2**0.5 - 1, 8)


@jax.custom_jvp
def log1p(u: Array) -> Array:
    """For finite u > -1, or NaN. With 1 + u = 2**k (1 + f) it is a polynomial in f, which is u where k is 0."""
    if is_double(u) or not is_cpu():
        return jnp.log1p(u)
    bits = jax.lax.bitcast_convert_type(1 + u, jnp.int32)
    k = (bits - _LEAST) >> 23
    f = jnp.where((k == 0) | jnp.isnan(u), u, jax.lax.bitcast_convert_type(bits - (k << 23), u.dtype) - 1)
    return (f + f * f * _log_polynomial()(f)) + math.log(2) * k.astype(u.dtype)


@log1p.defjvp
def _log1p_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return sealed(log1p, *primals), tangents[0] / (1 + primals[0])


@functools.cache
def _power_polynomial() -> Callable[[Any], Any]:
    return interpolate(np.exp2, 0, 1, 5)


@jax.custom_jvp
def bounded_exp(x: Array) -> Array:
    """For x from -80 to 0, or NaN. Its relative error grows as 1e-7 |x|, which a sum led by terms near 1 never sees."""
    if is_double(x) or not is_cpu():
        return jnp.exp(x)
    power = x * math.log2(math.e)
    whole = jnp.floor(power)
    biased = whole + (2.0**23 + 127)  # the last bits of this float are the exponent of 2**whole
    bits = jax.lax.bitcast_convert_type(biased, jnp.int32) << 23
    return _power_polynomial()(power - whole) * jax.lax.bitcast_convert_type(bits, x.dtype)


@bounded_exp.defjvp
def _bounded_exp_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    value = sealed(bounded_exp, *primals)
    return value, tangents[0] * value
