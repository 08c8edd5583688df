"""Populations whose classes are one standard distribution, moved and stretched."""

import abc
import contextlib
import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import display
from jaxobc.base.checks import check_defined, require_no_nan
from jaxobc.base.spaces import Space
from jaxobc.numerics.linalg.factors import of_class
from jaxobc.numerics.linalg.structured import as_dense
from jaxobc.protocols import Population


class LocatedPopulation(Population):
    """Class y is mean[y] + F[y] Z, for a standard vector Z.

    Attributes:
        c: Class probabilities, (K,).
        mean: Class centres, (K, D). The effective centre of an improper class of probability 0 is NaN.
        factor: The square roots F of the scale matrices.
    """

    c: Array
    mean: Array
    factor: Any  # a Factor or a StructuredFactor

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
        if not (display.is_readable(self) and self._has_usual_shapes()) or self.features > 8:
            return fields
        del fields["factor"]
        return fields | {"scale" if "dof" in fields else "cov": self.scale_matrices()}

    def _has_usual_shapes(self) -> bool:
        """A pytree's leaves may be anything: None, flags, or the norms of its gradient."""
        arrays = self.mean, getattr(self.factor, "root", None)
        if not all(isinstance(each, jax.Array | np.ndarray) and each.dtype.kind == "f" for each in arrays):
            return False
        with contextlib.suppress(TypeError, ValueError, IndexError):
            return self.mean.ndim == 2 and jax.eval_shape(type(self).scale_matrices, self).ndim == 3
        return False

    @abc.abstractmethod
    def standard_point(self, y: Array, noise: Any) -> Array:
        """A draw of Z."""

    def whiten(self, offsets: Array, observed: Array | None) -> Array:
        """Offsets (K or 1, D) in each class's standard coordinates, with 0 for the features not observed."""
        if observed is None:
            return self.factor.whiten(offsets)
        return self.factor.masked(observed).whiten(jnp.where(observed[None], offsets, 0.0))

    def volume(self, observed: Array | None) -> tuple[Array, Any]:
        """log det F over the observed features, and their number."""
        count = self.features if observed is None else jnp.sum(observed, dtype=self.dtype)
        return self.factor.log_det(self.features, observed), count

    def with_dense_factor(self) -> Self | None:
        """The same population without a block or low-rank structure; None if it is too large for that."""
        factor = as_dense(self.factor, self.features)
        return None if factor is None else dataclasses.replace(self, factor=factor)

    def scale_matrices(self) -> Array:
        """F F^T for every class, (K, D, D)."""
        return jnp.broadcast_to(self.factor.product(self.features), (*self.mean.shape, self.features))

    def sample_from(self, y: Array, noise: Any) -> Array:
        return of_class(self.mean, y) + self.factor.one_times(y, self.standard_point(y, noise))

    def is_pathwise(self) -> bool:
        return True

    def fill_empty_classes(self) -> Self:
        undefined = (self.c <= 0)[:, None] & jnp.isnan(self.mean)
        return dataclasses.replace(self, mean=jnp.where(undefined, 0.0, self.mean))

    def marginal(self, features: Array) -> "LocatedPopulation":
        return dataclasses.replace(self, mean=self.mean[:, features], factor=self.factor.select(features))

    def diagnose(self) -> None:
        check_defined(self.c, self.mean)
        require_no_nan(self)
