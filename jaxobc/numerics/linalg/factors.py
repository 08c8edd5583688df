"""Square roots of a stack of scale matrices, full or diagonal."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.types import pytree, static
from jaxobc.compiler.layout import LONGEST_AXIS
from jaxobc.numerics import linalg


def of_class(array: Array, y: Array | int) -> Array:
    """``array[y]``, where a first axis of length 1 stands for every class."""
    return array[0 if len(array) == 1 else y]


@pytree
class Factor:
    """Matrices F[k] = stretch[k] * root[k], whose products F F^T are the scale matrices.

    Attributes:
        root: Lower triangles (G, D, D) if `full`, else diagonals (G, D), or (G, 1) for multiples of I.
            G is 1 when the root is shared.
        stretch: A multiplier for each matrix, or None for 1.
    """

    root: Array
    stretch: Array | None = None
    full: bool = static(default=True)

    @property
    def shared(self) -> bool:
        """Whether the matrices are multiples of one root."""
        return self.root.shape[-3 if self.full else -2] == 1

    @property
    def _lower(self) -> Array:
        """A full root with constant zeros above its diagonal, which cost nothing unrolled and have no gradient."""
        return linalg.lower_triangle(self.root)

    def unstretched(self) -> Self:
        return dataclasses.replace(self, stretch=None)

    def _stretched(self, vectors: Array) -> Array:
        return vectors if self.stretch is None else self.stretch[..., None] * vectors

    def times(self, z: Array) -> Array:
        """F z for vectors (K or 1, D)."""
        return self._stretched(linalg.matvec(self._lower, z) if self.full else self.root * z)

    def transpose_times(self, a: Array) -> Array:
        """F^T a for vectors (K or 1, D)."""
        return self._stretched(linalg.matvec(self._lower.mT, a) if self.full else self.root * a)

    def solve(self, x: Array, *, transpose: bool = False) -> Array:
        """The inverse of F, or of F^T, times vectors (K or 1, D)."""
        solved = linalg.solve_lower(self.root, x, transpose=transpose) if self.full else x / self.root
        return solved if self.stretch is None else solved / self.stretch[:, None]

    def inverse(self) -> Self:
        """The inverses. For many vectors, multiplying by them beats solving: no division, and no chain of waits."""
        if self.full and not self.shared:
            return dataclasses.replace(self, root=linalg.inverse_lower(self.matrix(self.root.shape[-1])), stretch=None)
        root = linalg.inverse_lower(self.root) if self.full else 1 / self.root
        return dataclasses.replace(self, root=root, stretch=None if self.stretch is None else 1 / self.stretch)

    def whiten(self, x: Array) -> Array:
        """As `solve`, for use at many points."""
        return self.inverse().times(x)

    def log_det(self, side: int, observed: Array | None) -> Array:
        """log det F, (K or 1,), of the scale matrices' observed rows and columns."""
        if observed is None:
            return jnp.log(self.diagonal(side)).sum(-1)
        return jnp.where(observed[None], jnp.log(self.masked(observed).diagonal(side)), 0.0).sum(-1)

    def diagonal(self, side: int) -> Array:
        """The diagonals of F, (K or 1, D)."""
        values = linalg.diagonal(self.root) if self.full else self.root
        return self._stretched(jnp.broadcast_to(values, (*values.shape[:-1], side)))

    def variances(self, side: int) -> Array:
        """The diagonals of F F^T, (K or 1, D)."""
        return linalg.square_norm(self.matrix(side)) if self.full else self.diagonal(side) * self.diagonal(side)

    def matrix(self, side: int) -> Array:
        """F itself, (K or 1, D, D)."""
        if not self.full:
            return linalg.diagonal_matrix(self.diagonal(side))
        return self._lower if self.stretch is None else linalg.lower_triangle(self.stretch[..., None, None] * self.root)

    def product(self, side: int) -> Array:
        """The scale matrices F F^T, (K or 1, D, D)."""
        matrix = self.matrix(side)
        return linalg.matmul(matrix, matrix.mT)

    def one_times(self, index: jax.Array, z: Array) -> Array:
        """F[index] z for a traced index and one vector."""
        if self.full and len(z) > LONGEST_AXIS:
            return of_class(self.times(z[None]), index)  # under vmap, K products beat a gathered matrix a point
        return jax.tree.map(lambda stack: of_class(stack, index)[None], self).times(z[None])[0]

    def select(self, features: jax.Array) -> Self:
        """The factor of the scale matrices' rows and columns at these indices."""
        if not self.full:
            return self if self.root.shape[-1] == 1 else dataclasses.replace(self, root=self.root[:, features])
        rows = self._lower[:, features]
        return dataclasses.replace(self, root=linalg.cholesky(linalg.matmul(rows, rows.mT)))

    def project(self, A: Array) -> "Factor":
        """The factor of A F F^T A^T, for A of shape (d, D)."""
        rows = linalg.matmul(A, self._lower) if self.full else A[None] * self.root[:, None]
        return Factor(linalg.root_of_rows(rows), self.stretch)

    def masked(self, observed: Array) -> Self:
        """As `select` for a traced mask: the other coordinates stay, independent of the observed ones."""
        if not self.full:
            return self
        rows = jnp.where(observed[None, :, None], self._lower, 0.0)
        ones = jnp.ones((1, len(observed)), self.root.dtype)
        filler = linalg.diagonal_matrix(jnp.where(observed[None], 0.0, ones))
        return dataclasses.replace(self, root=linalg.cholesky(linalg.matmul(rows, rows.mT) + filler))
