"""Complex numbers as pairs of real arrays, with functions that a CPU vectorises.

XLA's complex operations, ``arctan2`` and ``sin`` run one number at a time on a CPU, about ten times slower.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.numerics.special import is_double
from jaxobc.numerics.special.polynomials import interpolate


class Pair(NamedTuple):
    real: Array
    imag: Array

    def times(self, other: "Pair") -> "Pair":
        return Pair(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def scaled(self, factor: Any) -> "Pair":
        return Pair(self.real * factor, self.imag * factor)

    def joined(self) -> Array:
        return jax.lax.complex(self.real, self.imag)


@functools.cache
def _arctan_ratio(double: bool) -> Callable[[Any], Any]:
    return interpolate(lambda square: np.arctan(np.sqrt(square)) / np.sqrt(square), 0, 1, 19 if double else 8)


@functools.cache
def _sine_ratio(double: bool) -> Callable[[Any], Any]:
    return interpolate(lambda square: math.pi * np.sinc(np.sqrt(square)), 0, 0.25, 8 if double else 4)


def angle(z: Pair) -> Array:
    """The argument of a nonzero number, to relative accuracy near 0."""
    x = abs(z.real)
    y = abs(z.imag)
    slope = jnp.minimum(x, y) / jnp.maximum(x, y)
    least = slope * _arctan_ratio(is_double(slope))(slope * slope)
    acute = jnp.where(y > x, math.pi / 2 - least, least)
    return jnp.copysign(jnp.where(z.real < 0, math.pi - acute, acute), z.imag)


def sine(x: Array) -> Array:
    """sin x, to an error of the order of the rounding of x."""
    half_turns = x * (1 / math.pi)
    rest = half_turns - 2 * jnp.floor(half_turns / 2 + 0.5)
    rest = jnp.where(abs(rest) > 0.5, jnp.sign(rest) - rest, rest)
    return rest * _sine_ratio(is_double(x))(rest * rest)


def _length(z: Pair) -> Array:
    size = jnp.maximum(abs(z.real), abs(z.imag))
    slope = jnp.minimum(abs(z.real), abs(z.imag)) / size
    return size * jnp.sqrt(1 + slope * slope)


def reciprocal(z: Pair) -> Pair:
    """1 / z, free of overflow."""
    inverse = 1 / _length(z)
    return Pair(z.real * inverse * inverse, -z.imag * inverse * inverse)


def log1p(z: Pair) -> Pair:
    """log(1 + z) away from -1, free of overflow."""
    shifted = Pair(1 + z.real, z.imag)
    inverse = 1 / (1 + _length(shifted))
    return Pair(jnp.log1p(z.real * ((2 + z.real) * inverse) + z.imag * (z.imag * inverse)), angle(shifted))
