"""A user's function of a key as a study's truth."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Population, Space, expect
from jaxobc.base.types import pytree
from jaxobc.numerics.noise import Bits, key_of
from jaxobc.studies.truths import Simulated

_DRAWS = 4096  # behind the expected class probabilities


@pytree
class Generated(Simulated):
    """``source(key)`` gives each trial's population."""

    source: Callable[[Array], Population]  # type: ignore[assignment]

    def outline(self) -> Any:
        return expect("What the truth returns", _drawn.eval_shape(self.source, jnp.zeros(2, jnp.uint32)), Population)

    @property
    def classes(self) -> int:
        return self.outline().classes

    @property
    def space(self) -> Space:
        return self.outline().space

    @property
    def dtype(self) -> Any:
        return self.outline().c.dtype

    def expected_c(self) -> Array:
        """The mean over fixed keys, which is exact if the class probabilities do not vary."""
        words = jax.random.bits(jax.random.key(0), (_DRAWS, 2), jnp.uint32)
        c = jax.lax.map(lambda each: _drawn(self.source, each).c, words)
        return c[0] + (c - c[:1]).mean(0)

    def population_noise(self) -> Any:
        return Bits((2,))

    def realised(self, noise: Any) -> Simulated:
        return Simulated(_drawn(self.source, noise["population"]).unrolled())


@jax.jit
def _drawn(function: Callable[[Array], Population], words: Array) -> Population:
    return function(key_of(words))
