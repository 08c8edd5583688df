"""A population carried through an invertible map."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.protocols import Population
from jaxobc.base.regions import Region
from jaxobc.base.types import Tensor, pytree
from jaxobc.numerics import linalg
from jaxobc.numerics import tensors as tx
from jaxobc.populations.bijectors.base import Transformed, check_domain


@pytree
class TransformedPopulation(Transformed, Population):
    """The distribution of the bijector's image of points from `base`."""

    @property
    def c(self) -> Tensor:
        return self.base.c

    def supported(self) -> Self:
        return dataclasses.replace(self, base=self.base.supported())

    def log_density(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        if not self.bijector.by_class:
            z, log_slope, inside = self.bijector.pull(tx.pack(x), 0, observed)
            return tx.where(inside, self.base.log_density(z, observed) + log_slope, -np.inf)
        z, log_slopes, inside = self._pull_by_class(x, observed)
        own = jnp.diagonal(jax.vmap(lambda point: tx.pack(self.base.log_density(point, observed)))(z))
        return jnp.where(inside, own + log_slopes, -jnp.inf)

    def _pull_by_class(self, x: Tensor, observed: Array | None) -> tuple[Array, Array, Array]:
        labels = jnp.arange(self.classes if self.bijector.by_class else 1)
        return jax.vmap(self.bijector.pull, (None, 0, None))(tx.pack(x), labels, observed)

    def contains(self, x: Tensor, observed: Tensor | None = None) -> Array:
        z, _, inside = self._pull_by_class(x, observed)
        return (inside & jax.vmap(self.base.contains, (0, None))(z, observed)).any()

    def relative_log_density(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        if self.bijector.by_class:
            return self.log_density(x, observed)
        z, _, inside = self.bijector.pull(tx.pack(x), 0, observed)
        return tx.where(inside, self.base.relative_log_density(z, observed), -np.inf)

    def noise(self) -> Any:
        return self.base.noise()

    def point(self, y: Array, noise: Any) -> Array:
        return self.bijector.forward(tx.pack(self.base.point(y, noise)), y)

    def boundary(self, threshold: Array) -> Region | None:
        return self.bijector.image(self.base.boundary(threshold))

    def mistakes(self, region: Region) -> Tensor | None:
        preimage = self.bijector.preimage(region)
        return None if preimage is None else self.base.mistakes(preimage)

    def outline(self) -> tuple[Array, Array]:
        if self.bijector.reversed() is None:
            return super().outline()
        centres, scales = self.base.outline()
        slope = jax.jacfwd(self.bijector.forward)(centres[0], 0)[None]
        moved = jax.vmap(self.bijector.forward, (0, None))(centres, 0)
        return moved, linalg.matmul(linalg.matmul(slope, scales), slope.mT)

    def smoothing_noise(self) -> Any:
        return self.base.smoothing_noise()

    def smoothed(self, noise: Any) -> Population:
        return dataclasses.replace(self, base=self.base.smoothed(noise))

    def check_points(self, x: Array, observed: Array | None) -> None:
        check_domain("x", x, jax.vmap(self.contains)(x, observed))
