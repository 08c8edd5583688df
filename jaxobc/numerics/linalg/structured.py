"""Square roots of block-diagonal and of diagonal-plus-low-rank matrices, in time and memory linear in their side.

They offer what a population asks of a `Factor`. Each holds G matrices, where G is 1 or the number of classes, and
takes vectors (K or 1, D).
"""

import abc
import dataclasses
import functools
import operator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.types import pytree
from jaxobc.compiler.fusion import materialize
from jaxobc.compiler.layout import is_many_and_small
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.linalg.factors import Factor, of_class
from jaxobc.numerics.linalg.grams import gram_of, log_pivots_of_columns

_MOST_DENSE = 256
"""The largest side at which a structure is given up for the closed forms that need a whole matrix."""


class StructuredFactor(abc.ABC):
    """Square matrices F that are never formed."""

    root: Array
    stretch: Any = None

    @property
    def shared(self) -> bool:
        return len(self.root) == 1

    @abc.abstractmethod
    def times(self, z: Array, *, transpose: bool = False) -> Array:
        """F z, or F^T z."""

    @abc.abstractmethod
    def solve(self, x: Array, *, transpose: bool = False) -> Array:
        """The inverse of F, or of F^T, times x."""

    @abc.abstractmethod
    def masked(self, observed: Array) -> Self:
        """The factor of matrices that are the identity in the rows and columns that are not observed."""

    @abc.abstractmethod
    def _log_det(self) -> Array: ...

    @abc.abstractmethod
    def _entries(self, features: Array) -> Array:
        """The rows and columns of F F^T at these indices."""

    @abc.abstractmethod
    def variances(self, side: int) -> Array:
        """The diagonals of F F^T."""

    def unstretched(self) -> Self:
        return self if self.stretch is None else dataclasses.replace(self, stretch=None)  # type: ignore[type-var]

    def transpose_times(self, a: Array) -> Array:
        return self.times(a, transpose=True)

    def one_times(self, index: Array, z: Array) -> Array:
        return of_class(self.times(z[None]), index)

    def whiten(self, x: Array) -> Array:
        return self.solve(x)

    def log_det(self, side: int, observed: Array | None) -> Array:
        return (self if observed is None else self.masked(observed))._log_det()

    def product(self, side: int) -> Array:
        return self._whole(jnp.arange(side))

    def _whole(self, features: Array) -> Array:
        checks.fits("The whole covariance", (len(self.root), len(features), len(features)), "Take fewer features.")
        return self._entries(features)

    def select(self, features: Array) -> "Factor | StructuredFactor":
        return Factor(linalg.cholesky(self._whole(features)))

    def project(self, A: Array) -> Factor:
        rows = jax.vmap(self.unstretched().transpose_times, out_axes=1)(A[:, None])
        return Factor(linalg.root_of_rows(rows), self.stretch)


def as_dense(factor: Factor | StructuredFactor, side: int) -> Factor | None:
    """A plain factor of the same matrices, unless it would be too large."""
    if isinstance(factor, Factor):
        return factor
    return Factor(linalg.cholesky(factor.unstretched().product(side)), factor.stretch) if side <= _MOST_DENSE else None


def _by_bands(lower: Array, x: Array) -> Array:
    """Small triangles times vectors, one diagonal at a time, so that every loop runs along all the features."""
    rows = np.arange(lower.shape[-1])

    def term(depth: int) -> Array:
        band = jnp.where((rows >= depth)[None, None], lower[..., rows, rows - depth], 0).reshape(len(lower), -1)
        return materialize(band) * jnp.pad(x[:, : x.shape[1] - depth], ((0, 0), (depth, 0)))

    return materialize(functools.reduce(operator.add, map(term, range(len(rows)))))


def _by_blocks(blocks: Array, x: Array, transpose: bool) -> Array:
    if not transpose and is_many_and_small(*blocks.shape[1:3]):
        return _by_bands(blocks, x)
    parts = x.reshape(len(x), *blocks.shape[1:3])
    return dense.einsum("gbji,gbj->gbi" if transpose else "gbij,gbj->gbi", blocks, parts).reshape(-1, x.shape[-1])


@pytree
class BlockFactor(StructuredFactor):
    """Lower triangles along the diagonal, (G, B, d, d)."""

    root: Array

    @property
    def _lower(self) -> Array:
        """The blocks, with no gradient above their diagonals."""
        return jnp.tril(self.root)

    def times(self, z: Array, *, transpose: bool = False) -> Array:
        return _by_blocks(self._lower, z, transpose)

    def solve(self, x: Array, *, transpose: bool = False) -> Array:
        return _by_blocks(dense.inverse_lower(self.root), x, transpose)

    def masked(self, observed: Array) -> Self:
        seen = observed.reshape(1, *self.root.shape[1:3])
        rows = jnp.where(seen[..., None], self._lower, 0)
        filler = linalg.diagonal_matrix((~seen).astype(self.root.dtype))
        return dataclasses.replace(self, root=linalg.cholesky(linalg.matmul(rows, rows.mT) + filler))

    def _log_det(self) -> Array:
        return jnp.log(linalg.diagonal(self.root)).sum((1, 2))

    def _entries(self, features: Array) -> Array:
        block, place = jnp.divmod(features, self.root.shape[-1])
        rows = self._lower[:, block, place]
        return jnp.where((block[:, None] == block[None])[None], linalg.matmul(rows, rows.mT), 0)

    def variances(self, side: int) -> Array:
        return linalg.square_norm(self._lower).reshape(-1, side)


@pytree
class LowRankFactor(StructuredFactor):
    """F = diag(root) (I + W inverse(I + L) W^T), where L L^T = I + W^T W. So F F^T = diag(root) (I + W W^T) diag(root).

    Its inverse has W inverse(L + L L^T) W^T taken from I, and its determinant is that of diag(root) L.

    Attributes:
        root: (G, D).
        loadings: W, (G, D, rank).
        stretch: A multiplier of F for each class, or None for 1.
    """

    root: Array
    loadings: Array
    stretch: Array | None = None

    @property
    def _diagonal(self) -> Array:
        return self.root if self.stretch is None else self.stretch[:, None] * self.root

    def _capacitance(self) -> Array:
        gram = gram_of(self.loadings)
        return linalg.identity(gram) + gram

    def _lower(self) -> Array:
        return linalg.cholesky(self._capacitance())

    def is_definite(self) -> Array:
        """Whether the diagonal term stands clear of the rounding error in the other."""
        return linalg.is_definite(self._capacitance(), self._lower())

    def _through(self, factors: list[Array], x: Array, transpose: bool) -> Array:
        """W C W^T x, where C applies these factors in turn. Their product would round away its least eigenvalues."""
        along = dense.einsum("gdi,gd->gi", self.loadings, x)
        for factor in [each.mT for each in reversed(factors)] if transpose else factors:
            along = linalg.matvec(factor, along)
        return dense.einsum("gdi,gi->gd", self.loadings, along)

    def times(self, z: Array, *, transpose: bool = False) -> Array:
        lower = self._lower()
        z = self._diagonal * z if transpose else z
        z = z + self._through([dense.inverse_lower(linalg.identity(lower) + lower)], z, transpose)
        return z if transpose else self._diagonal * z

    def solve(self, x: Array, *, transpose: bool = False) -> Array:
        lower = self._lower()
        x = x if transpose else x / self._diagonal
        factors = [dense.inverse_lower(lower), dense.inverse_lower(linalg.identity(lower) + lower).mT]
        x = x - self._through(factors, x, transpose)
        return x / self._diagonal if transpose else x

    def masked(self, observed: Array) -> Self:
        loadings = jnp.where(observed[None, :, None], self.loadings, 0)
        return dataclasses.replace(
            self, root=jnp.where(observed[None], self._diagonal, 1), loadings=loadings, stretch=None
        )

    def _log_det(self) -> Array:
        return jnp.log(self._diagonal).sum(1) + log_pivots_of_columns(self.loadings).sum(1) / 2

    def _entries(self, features: Array) -> Array:
        root = self._diagonal[:, features]
        rows = root[..., None] * self.loadings[:, features]
        return linalg.diagonal_matrix(root * root) + linalg.matmul(rows, rows.mT)

    def select(self, features: Array) -> Factor | StructuredFactor:
        kept = LowRankFactor(self.root[:, features], self.loadings[:, features], self.stretch)
        return as_dense(kept, len(features)) or kept

    def variances(self, side: int) -> Array:
        return self._diagonal * self._diagonal * (1 + linalg.square_norm(self.loadings))
