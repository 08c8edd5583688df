"""Square roots of a stack of scale matrices, full or diagonal."""

import dataclasses
from typing import Self

import jax
import numpy as np

from jaxobc.base.types import Tensor, pytree, static
from jaxobc.compiler.fusion import materialize
from jaxobc.numerics import linalg
from jaxobc.numerics import tensors as tx


@pytree
class Factor:
    """Matrices F[k] = stretch[k] * root[k], whose products F F^T are the scale matrices.

    Attributes:
        root: Lower triangles (G, D, D) if `full`, else diagonals (G, D), or (G, 1) for multiples of I.
            G is 1 when the root is shared.
        stretch: A multiplier for each matrix, or None for 1.
    """

    root: Tensor
    stretch: Tensor | None = None
    full: bool = static(default=True)

    @property
    def shared(self) -> bool:
        """Whether the matrices are multiples of one root."""
        return self.root.shape[-3 if self.full else -2] == 1

    def triangular(self) -> Self:
        """The factor with the zeros above its diagonal made constants, which cost nothing and have no gradient."""
        return dataclasses.replace(self, root=linalg.lower_triangle(self.root)) if self.full else self

    def unstretched(self) -> Self:
        return dataclasses.replace(self, stretch=None)

    def _stretched(self, vectors: Tensor) -> Tensor:
        return vectors if self.stretch is None else self.stretch[..., None] * vectors

    def times(self, z: Tensor) -> Tensor:
        """F z for vectors (K or 1, D)."""
        return self._stretched(linalg.matvec(self.root, z) if self.full else self.root * z)

    def transpose_times(self, a: Tensor) -> Tensor:
        """F^T a for vectors (K or 1, D)."""
        return self._stretched(linalg.matvec(self.root.mT, a) if self.full else self.root * a)

    def solve(self, x: Tensor, *, transpose: bool = False) -> Tensor:
        """The inverse of F, or of F^T, times vectors (K or 1, D)."""
        solved = linalg.solve_lower(self.root, x, transpose=transpose) if self.full else x / self.root
        return solved if self.stretch is None else solved / self.stretch[:, None]

    def inverse(self) -> Self:
        """The inverses. For many vectors, multiplying by them beats solving: no division, and no chain of waits."""
        if self.full and not self.shared:
            return dataclasses.replace(self, root=linalg.inverse_lower(self.matrix(self.root.shape[-1])), stretch=None)
        root = linalg.inverse_lower(self.root) if self.full else 1 / self.root
        return dataclasses.replace(self, root=root, stretch=None if self.stretch is None else 1 / self.stretch)

    def whiten(self, x: Tensor) -> Tensor:
        """As `solve`, for use at many points."""
        return self.inverse().times(x)

    def log_det(self, side: int, observed: Tensor | None) -> Tensor:
        """log det F, (K or 1,), of the scale matrices' observed rows and columns."""
        if observed is None:
            return tx.log(self.diagonal(side)).sum(-1)
        return tx.where(observed[None], tx.log(self.masked(observed).diagonal(side)), 0.0).sum(-1)

    def in_frame_of_first(self, count: int, side: int) -> tuple["Factor", "Factor"]:
        """The inverse of the first F, and its products with `count` of them, the first an exact identity."""
        roots = self.matrix(side) if self.full else self.diagonal(side)
        first, rest = Factor(roots[:1], full=self.full).inverse(), tx.broadcast_to(roots, (count, *roots.shape[1:]))[1:]
        one = linalg.identity(rest)[0] if self.full else tx.constant(np.ones(side), rest)
        rest = linalg.matmul(first.root, rest) if self.full else first.root * rest
        return first, Factor(tx.stack([one, *materialize(rest)], rest), full=self.full)

    def diagonal(self, side: int) -> Tensor:
        """The diagonals of F, (K or 1, D)."""
        values = linalg.diagonal(self.root) if self.full else self.root
        return self._stretched(tx.broadcast_to(values, (*values.shape[:-1], side)))

    def variances(self, side: int) -> Tensor:
        """The diagonals of F F^T, (K or 1, D)."""
        return linalg.square_norm(self.matrix(side)) if self.full else self.diagonal(side) * self.diagonal(side)

    def matrix(self, side: int) -> Tensor:
        """F itself, (K or 1, D, D)."""
        if not self.full:
            return linalg.diagonal_matrix(self.diagonal(side))
        return self.root if self.stretch is None else self.stretch[..., None, None] * self.root

    def product(self, side: int) -> Tensor:
        """The scale matrices F F^T, (K or 1, D, D)."""
        matrix = self.matrix(side)
        return linalg.matmul(matrix, matrix.mT)

    def one_times(self, index: jax.Array, z: Tensor) -> Tensor:
        """F[index] z for a traced index and one vector."""
        if self.full and not tx.is_unrolled(self.root):
            return tx.take(self.times(z[None]), index)  # under vmap, K products beat a gathered matrix a point
        one = jax.tree.map(lambda stack: tx.stack([tx.take(stack, index)], stack), self, is_leaf=tx.is_unrolled)
        return one.times(z[None])[0]

    def select(self, features: jax.Array) -> Self:
        """The factor of the scale matrices' rows and columns at these indices."""
        if not self.full:
            return self if self.root.shape[-1] == 1 else dataclasses.replace(self, root=self.root[:, features])
        rows = self.root[:, features]
        return dataclasses.replace(self, root=linalg.cholesky(linalg.matmul(rows, rows.mT)))

    def masked(self, observed: Tensor) -> Self:
        """As `select` for a traced mask: the other coordinates stay, independent of the observed ones."""
        if not self.full:
            return self
        rows = tx.where(observed[None, :, None], self.root, 0.0)
        ones = tx.constant(np.ones((1, len(observed))), self.root)
        filler = linalg.diagonal_matrix(tx.where(observed[None], 0.0, ones))
        return dataclasses.replace(self, root=linalg.cholesky(linalg.matmul(rows, rows.mT) + filler))
