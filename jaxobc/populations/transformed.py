"""A population carried through an invertible map."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.populations.bijectors.base import Transformed, check_domain
from jaxobc.protocols.wrappers import PopulationWrapper


class TransformedPopulation(Transformed, PopulationWrapper):
    """The distribution of the bijector's image of points from `base`."""

    def _pull_by_class(self, x: Array, observed: Array | None) -> tuple[Array, Array, Array]:
        labels = jnp.arange(self.classes if self.bijector.by_class else 1)
        return jax.vmap(self.bijector.pull, (None, 0, None))(x, labels, observed)

    def _require_one_map(self) -> None:
        if self.bijector.by_class:
            raise ValueError("The classes of a conditional population share its rows, so they need one map for all.")

    def support_rows(self) -> Array:
        self._require_one_map()
        return jax.vmap(self.bijector.forward, (0, None))(self.base.support_rows(), 0)

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        if self.has_rows():  # a row keeps its probability wherever it moves
            self._require_one_map()
            z, _, inside = self.bijector.pull(x, 0, observed)
            return jnp.where(inside, self.base.log_density(z, observed), -np.inf)
        if not self.bijector.by_class:
            z, log_slope, inside = self.bijector.pull(x, 0, observed)
            return jnp.where(inside, self.base.log_density(z, observed) + log_slope, -np.inf)
        z, log_slopes, inside = self._pull_by_class(x, observed)
        own = jnp.diagonal(jax.vmap(lambda point: self.base.log_density(point, observed))(z))
        return jnp.where(inside, own + log_slopes, -jnp.inf)

    def relative_log_density(self, x: Array, observed: Array | None = None) -> Array:
        if self.bijector.by_class:
            return self.log_density(x, observed)
        z, _, inside = self.bijector.pull(x, 0, observed)
        return jnp.where(inside, self.base.relative_log_density(z, observed), -np.inf)

    def in_support(self, x: Array, observed: Array | None = None) -> Array:
        z, _, inside = self._pull_by_class(x, observed)
        return (inside & jax.vmap(self.base.in_support, (0, None))(z, observed)).any()

    def sample_from(self, y: Array, noise: Any) -> Array:
        return self.bijector.forward(self.base.sample_from(y, noise), y)

    def diagnose_points(self, x: Array, observed: Array | None) -> None:
        check_domain("x", x, jax.vmap(self.in_support)(x, observed))
