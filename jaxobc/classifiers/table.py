"""Classifiers of discrete points."""

import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Classifier, Space
from jaxobc.base.types import Tensor, pytree
from jaxobc.numerics import dense
from jaxobc.numerics import tensors as tx


@pytree
class TableClassifier(Classifier):
    """In each bin, the lowest class among those whose regret is least, to rounding.

    Attributes:
        regrets: The expected extra loss of each decision, (bins, K).
    """

    regrets: Array

    @property
    def classes(self) -> int:
        return self.regrets.shape[-1]

    @property
    def space(self) -> Space:
        return Space((), self.regrets.shape[-2])

    def is_batch(self) -> bool:
        return self.regrets.ndim > 2

    def _row(self, x: Array) -> Array:
        """A bin's regrets with ties made exact. Counts tie often, and rounding must not pick the winner."""
        row = tx.poison(self.regrets[x], x >= 0)
        return jnp.where(row <= row.min() * (1 + 4 * jnp.finfo(row.dtype).eps), row.min(), row)

    def decide(self, x: Tensor, observed: Tensor | None = None) -> Array:
        return tx.argmin(self._row(x))

    def discriminant(self, x: Tensor, observed: Tensor | None = None) -> Array:
        row = self._row(x)
        logs = jnp.log(jnp.where(row[0] == row[1], 1, row))
        return logs[0] - logs[1]


def least_risk_table(c: Array, table: Array, loss: Array | None) -> TableClassifier:
    """The Bayes classifier of class probabilities and P(bin | class). A class of probability 0 is masked."""
    joint = c[:, None] * jnp.where((c[:, None] <= 0) & jnp.isnan(table), 0, table)
    regret = 1 - jnp.eye(len(c), dtype=c.dtype) if loss is None else loss - loss.min(0, keepdims=True)
    return TableClassifier(dense.einsum("iy,yj->ji", regret, joint))
