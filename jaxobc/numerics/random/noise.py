"""Counter-based random numbers.

A sampler is split in two: it declares its noise as a pytree of `Normal` and `Uniform` requests, and maps the
filled-in noise to a draw with a pure function. A number depends on the key, a lane (the trial), the name of
the request and its place in it, so draws do not move with block size or with what else is requested.
"""

import dataclasses
import functools
import hashlib
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxobc.compiler.fusion import materialize
from jaxobc.compiler.threefry import threefry
from jaxobc.numerics.special import normal_quantile


@dataclasses.dataclass(frozen=True)
class Request:
    """An array of independent draws of one kind."""

    shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(operator.index, np.atleast_1d(self.shape))))

    def from_bits(self, high: Array, low: Array, dtype: DTypeLike) -> Array:
        """One draw from each pair of random words. float32 uses `high` alone, so both precisions agree."""
        raise NotImplementedError


def _fraction(high: Array, low: Array, dtype: DTypeLike) -> Array:
    """The last 31 bits of `high`, continued by `low` in float64, as the midpoint of a cell of (0, 1)."""
    whole = (high & np.uint32(2**31 - 1)).astype(jnp.int32).astype(dtype)
    part = ((low >> 11).astype(dtype) + 0.5) * 2.0**-21 if dtype == jnp.float64 else 0.5
    return (whole + part) * 2.0**-31


class Normal(Request):
    """Standard normal draws, out to 6.3 standard deviations in float32 and 8.3 in float64."""

    def from_bits(self, high: Array, low: Array, dtype: DTypeLike) -> Array:
        negative = high >> 31 == 0  # the draw grows with the word, which quasi-random points need
        flip = jnp.where(negative, np.uint32(0), np.uint32(2**32 - 1))
        return normal_quantile(_fraction(high ^ flip, low ^ flip, dtype), negative)


class Position(Normal):
    """The standard normal vector of which a point is a smooth function, so that lines can be drawn through it."""


class Uniform(Request):
    """Uniform draws, strictly between 0 and 1."""

    def from_bits(self, high: Array, low: Array, dtype: DTypeLike) -> Array:
        fraction = _fraction(high >> 1, (high << 31) | (low >> 1), dtype)
        return materialize(jnp.minimum(fraction, 1 - jnp.finfo(dtype).epsneg))


class Bits(Request):
    """Raw 32-bit words."""

    def from_bits(self, high: Array, low: Array, dtype: DTypeLike) -> Array:
        return high


def seed_of(key: Array) -> Array:
    """Two words from a JAX key of any implementation."""
    return jax.random.bits(key, (2,), jnp.uint32)


def key_of(words: Array) -> Array:
    """A JAX key from two random words."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@functools.partial(jax.jit, static_argnums=(0, 3))
def _draw(request: Request, seed: Array, lanes: Array, dtype: DTypeLike) -> Array:
    places = jnp.arange(math.prod(request.shape), dtype=jnp.uint32).reshape(request.shape + (1,) * lanes.ndim)
    counters = jnp.broadcast_arrays(lanes[(None,) * len(request.shape)], places)
    return request.from_bits(*threefry(seed, *counters), dtype)


def fill(requests: Any, seed: Array, dtype: DTypeLike, lanes: Array | None = None) -> Any:
    """Replace each request of a pytree by its draws. The axes of `lanes` come last, where they vectorise."""
    lanes = jnp.uint32(0) if lanes is None else lanes

    def draw(path: Any, request: Request) -> Array:
        name = hashlib.blake2b(jax.tree_util.keystr(path, simple=True, separator="/").encode(), digest_size=8)
        return _draw(request, seed ^ np.frombuffer(name.digest(), "<u4"), lanes, np.dtype(dtype))

    return jax.tree.map_with_path(draw, requests)


def repeated(requests: Any, count: int) -> Any:
    """The requests, `count` times along a new first axis. A longer run extends a shorter one."""
    return jax.tree.map(lambda request: type(request)((count, *request.shape)), requests)
