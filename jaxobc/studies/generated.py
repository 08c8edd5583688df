"""A user's function of a key as a study's truth."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.expect import expect
from jaxobc.base.spaces import Space
from jaxobc.base.things import wrapped
from jaxobc.compiler.programs import result_shapes
from jaxobc.numerics.random.noise import Bits, key_of
from jaxobc.protocols import Population
from jaxobc.studies.truths import Simulated

_DRAWS = 4096  # behind the expected class probabilities


class Generated(Simulated):
    """``source(key)`` gives each trial's population."""

    source: Callable[[Array], Population]  # type: ignore[assignment]

    def _drawn(self, words: Array) -> Population:
        return wrapped(expect("What the truth returns", self.source(key_of(words)), Population))

    @functools.cached_property
    def _abstract_population(self) -> Any:
        return result_shapes(lambda words: self._drawn(words), jax.ShapeDtypeStruct((2,), jnp.uint32))

    def abstract_population(self) -> Any:
        return self._abstract_population

    @property
    def classes(self) -> int:
        return self.abstract_population().classes

    @property
    def space(self) -> Space:
        return self.abstract_population().space

    @property
    def dtype(self) -> Any:
        return self.abstract_population().c.dtype

    def expected_c(self) -> Array:
        """The mean over fixed keys, which is exact if the class probabilities do not vary."""
        words = jax.random.bits(jax.random.key(0), (_DRAWS, 2), jnp.uint32)
        c = jax.lax.map(lambda each: self._drawn(each).c, words)
        return c[0] + (c - c[:1]).mean(0)

    def source_noise(self) -> Any:
        return Bits((2,))

    def realised(self, noise: Any) -> Simulated:
        return Simulated(self._drawn(noise["population"]))
