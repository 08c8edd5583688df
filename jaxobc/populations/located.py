"""Populations whose classes are one standard distribution, moved and stretched."""

import abc
import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import display
from jaxobc.base.protocols import Population, Space, check_defined
from jaxobc.base.types import Tensor, pytree
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.factors import Factor


@pytree
class LocatedPopulation(Population):
    """Class y is mean[y] + F[y] Z, for a standard vector Z.

    Attributes:
        c: Class probabilities, (K,).
        mean: Class centres, (K, D). The effective centre of an improper class of probability 0 is NaN.
        factor: The square roots F of the scale matrices.
    """

    c: Tensor
    mean: Tensor
    factor: Factor

    @property
    def space(self) -> Space:
        return Space(self.mean.shape[-1:])

    @property
    def features(self) -> int:
        """The number of features."""
        return self.mean.shape[-1]

    def _shown(self) -> dict[str, Any]:
        """The scale matrices in place of their factors, where they are few and at hand."""
        fields = display.fields_of(self)
        if not display.is_readable(self) or tx.is_unrolled(self.mean) or self.is_batch() or self.features > 8:
            return fields
        del fields["factor"]
        return fields | {"scale" if "dof" in fields else "cov": self.scale_matrices()}

    def unrolled(self) -> Self:
        formed = tx.unroll(self) if tx.is_small(self.classes, self.features) else self
        return dataclasses.replace(formed, factor=formed.factor.triangular())

    def supported(self) -> Self:
        undefined = (self.c <= 0)[:, None] & tx.isnan(self.mean)
        return dataclasses.replace(self, mean=tx.where(undefined, 0.0, self.mean))

    def select(self, features: Array) -> "LocatedPopulation":
        return dataclasses.replace(self, mean=self.mean[:, features], factor=self.factor.select(features))

    def check(self) -> None:
        check_defined(self.c, self.mean)
        super().check()

    @abc.abstractmethod
    def standard_point(self, y: Array, noise: Any) -> Tensor:
        """A draw of Z."""

    def point(self, y: Array, noise: Any) -> Tensor:
        noise = tx.unroll(noise) if tx.is_unrolled(self.mean) else noise
        return tx.take(self.mean, y) + self.factor.one_times(y, self.standard_point(y, noise))

    def whiten(self, offsets: Tensor, observed: Tensor | None) -> Tensor:
        """Offsets (K or 1, D) in each class's standard coordinates, with 0 for the features not observed."""
        if observed is None:
            return self.factor.inverse().times(offsets)
        return self.factor.masked(observed).inverse().times(tx.where(observed[None], offsets, 0.0))

    def volume(self, observed: Tensor | None) -> tuple[Tensor, Any]:
        """log det F over the observed features, and their number."""
        if observed is None:
            return tx.log(self.factor.diagonal(self.features)).sum(-1), self.features
        logs = tx.log(self.factor.masked(observed).diagonal(self.features))
        return tx.where(observed[None], logs, 0.0).sum(-1), jnp.sum(observed, dtype=self.dtype)

    def views(self) -> Self | None:
        if not tx.is_unrolled(self.mean) or self.classes == 1:
            return None

        def rolled(field: Tensor) -> Tensor:
            orders = [tx.Unrolled(np.roll(field.entries, -y, 0)) for y in range(self.classes)]
            return tx.apply(lambda *each: each[0] if all(type(e) is float for e in each) else jnp.array(each), *orders)

        def standardised(population: Self) -> Self:
            first, factor = population.factor.in_frame_of_first(self.classes, self.features)
            steps = first.times(population.mean[1:] - population.mean[:1])
            mean = tx.stack([tx.constant(np.zeros(self.features), steps), *tx.stored(steps)], steps)
            return dataclasses.replace(population, mean=mean, factor=factor)

        return jax.vmap(standardised)(jax.tree.map(rolled, self, is_leaf=tx.is_unrolled))

    def outline(self) -> tuple[Array, Array]:
        return self.mean, self.scale_matrices()

    def scale_matrices(self) -> Array:
        """F F^T for every class, (K, D, D)."""
        return jnp.broadcast_to(self.factor.product(self.features), (*self.mean.shape, self.features))
