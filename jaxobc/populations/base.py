"""One face for the library's populations and users' own."""

import abc
from collections.abc import Callable
from functools import singledispatch
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.expect import returned_array
from jaxobc.base.poison import is_unmarked, poison
from jaxobc.base.protocols import Population, Thing
from jaxobc.base.spaces import is_point
from jaxobc.base.types import T
from jaxobc.compiler.continuity import if_continuous
from jaxobc.compiler.programs import traced_afresh
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.random.noise import Bits, fill, key_of, seed_of

_NOT_REPARAMETERISED = (
    "{}.sample is not a continuous function of the parameters for a fixed key, so a derivative through its draws "
    "would be wrong. Stop the gradient of what is drawn from, or differentiate estimate_error or true_error, which "
    "use the density."
)
_NOT_A_FIELD = (
    "{}.{} reads a value that is being differentiated but is not in a field, as a closure's is. Make it a field; a "
    "function with its parameters can be one, as jax.tree_util.Partial(function, parameters)."
)


class BuiltinPopulation(Population):
    """A population that takes unrolled points and masks, and whose draws are a function of declared noise.

    Declared noise can be quasi-random, and can be filled for a whole block of trials at once.
    """

    @abc.abstractmethod
    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        """log f(x | y) of the observed features, (K,)."""

    @abc.abstractmethod
    def noise(self) -> Any:
        """The noise requests behind one point."""

    @abc.abstractmethod
    def point(self, y: Array, noise: Any) -> Array:
        """A draw from class y. NaN or -1 marks a bad population."""

    def sample(self, key: Array, y: Array) -> Array:
        return self.point(jnp.asarray(y, jnp.int32), fill(self.noise(), seed_of(key), self.dtype))


def call_method(thing: Thing, name: str, *arguments: Any) -> Any:
    """A user's method. Derivative rules see only the fields, so any other value that it reads must not move."""
    program, _ = traced_afresh(lambda own, *given: getattr(own, name)(*given), thing, *arguments)
    if program.free:
        no_derivative(program.free, _NOT_A_FIELD.format(type(thing).__name__, name))
    return getattr(thing, name)(*arguments)


def reparameterised(thing: T, sample: Callable[[T, Array], Any], key: Array) -> T:
    """A user's population or model, whose derivative raises unless its draws are continuous in it."""
    return if_continuous(sample, thing, key, _NOT_REPARAMETERISED.format(type(thing).__name__))


def class_log_densities(population: Population, x: Array, observed: Array | None = None) -> Array:
    """log f(x | y) of any population, (K,); NaN at a marked point."""
    if isinstance(population, BuiltinPopulation):
        return population.log_density(x, observed)
    if observed is not None:
        raise ValueError(f"A {type(population).__name__} cannot integrate out features, so it takes no observed=.")
    x = x
    like = jax.ShapeDtypeStruct((population.classes,), population.dtype)
    logs = call_method(population, "log_density", x)
    logs = returned_array(population, "log_density", logs, like, "one for each class")
    return poison(logs, is_point(x) & is_unmarked(population))


def point_noise(population: Population) -> Any:
    """The noise requests behind one point of any population. Those of a user's are the words of a key."""
    return population.noise() if isinstance(population, BuiltinPopulation) else Bits((2,))


def draw_point(population: Population, y: Any, noise: Any) -> Array:
    """A point of class y of any population. NaN or -1 marks a bad one."""
    if isinstance(population, BuiltinPopulation):
        return population.point(y, noise)
    key = key_of(noise)
    like = population.space.point(population.dtype)
    ok = is_unmarked(population)
    guarded = reparameterised(population, lambda each, key: each.sample(key, jnp.int32(0)), key)
    x = call_method(guarded, "sample", key, jnp.asarray(y, jnp.int32))
    x = returned_array(population, "sample", x, like, "that of one point")
    if type(population).log_density is not Population.log_density:
        class_log_densities(population, x)  # derivative rules read it, so it must be in the program that caches go by
    if population.space.bins is not None:
        return jnp.where(ok & (x < population.space.bins), x, -1)
    return poison(x, ok)


@singledispatch
def is_pathwise(population: Population) -> bool:
    """Whether its points are known to be smooth functions of it. If not, a derivative uses the score function."""
    return False
