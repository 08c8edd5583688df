"""A population carried through an invertible map."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.protocols import Population, Region, Space
from jaxobc.base.types import Tensor, pytree
from jaxobc.numerics import linalg
from jaxobc.numerics import tensors as tx
from jaxobc.populations.bijectors.base import Bijector


@pytree
class TransformedPopulation(Population):
    """The distribution of the bijector's image of points from `base`."""

    base: Population
    bijector: Bijector

    @property
    def c(self) -> Tensor:
        return self.base.c

    @property
    def space(self) -> Space:
        return self.base.space

    def unrolled(self) -> Self:
        return dataclasses.replace(self, base=self.base.unrolled())

    def supported(self) -> Self:
        return dataclasses.replace(self, base=self.base.supported())

    def untransformed(self) -> Population:
        return self if self.bijector.by_class else self.base.untransformed()

    def log_density(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        """Minus infinity for a class whose domain x is outside; NaN if it is outside them all."""
        if not self.bijector.by_class:
            z, log_slope, inside = self.bijector.pull(tx.pack(x), 0, observed)
            return tx.poison(self.base.log_density(z, observed) + log_slope, inside)
        z, log_slopes, inside = self._pull_by_class(tx.pack(x), observed)
        own = jnp.diagonal(jax.vmap(lambda point: tx.pack(self.base.log_density(point, observed)))(z))
        return jnp.where(inside, own + log_slopes, -jnp.inf) + jnp.where(inside.any(), 0, np.nan).astype(own.dtype)

    def _pull_by_class(self, x: Array, observed: Array | None) -> tuple[Array, Array, Array]:
        return jax.vmap(self.bijector.pull, (None, 0, None))(x, jnp.arange(self.classes), observed)

    def relative_log_density(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        if self.bijector.by_class:
            return self.log_density(x, observed)
        z, _, inside = self.bijector.pull(tx.pack(x), 0, observed)
        return tx.poison(self.base.relative_log_density(z, observed), inside)

    def noise(self) -> Any:
        return self.base.noise()

    def point(self, y: Array, noise: Any) -> Array:
        return self.bijector.forward(tx.pack(self.base.point(y, noise)), y)

    def boundary(self, threshold: Array) -> Region | None:
        return self.bijector.image(self.base.boundary(threshold))

    def mistakes(self, region: Region) -> Tensor | None:
        undo = self.bijector.reversed()
        preimage = None if undo is None else undo.image(region)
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

    def select(self, features: Array) -> "TransformedPopulation":
        self.bijector.require_elementwise("marginal")
        return TransformedPopulation(self.base.select(features), self.bijector.select(features))

    def check_points(self, x: Array, observed: Array | None) -> None:
        self.bijector.check_domain("x", x, jax.vmap(self._pull_by_class)(x, observed)[2].any(1))

    def check(self) -> None:
        self.base.check()
        super().check()
