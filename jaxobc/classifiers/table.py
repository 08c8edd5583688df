"""Classifiers of discrete points."""

import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Classifier, Space
from jaxobc.base.types import Tensor, pytree
from jaxobc.numerics import dense
from jaxobc.numerics import tensors as tx


def regrets_of(loss: Array | None, c: Array) -> Array:
    """What each decision loses beyond the best one for each class."""
    return 1 - jnp.eye(len(c), dtype=c.dtype) if loss is None else loss - loss.min(0, keepdims=True)


def _tied(regrets: Array) -> Array:
    """Regrets with ties made exact. Counts tie often, and rounding must not pick the winner."""
    return jnp.where(regrets <= regrets.min() * (1 + 4 * jnp.finfo(regrets.dtype).eps), regrets.min(), regrets)


def least_regret(regrets: Array) -> Array:
    return tx.argmin(_tied(regrets))


def regret_score(regrets: Array) -> Array:
    """The log ratio of two decisions' regrets, positive for class 1."""
    regrets = _tied(regrets)
    logs = jnp.log(jnp.where(regrets[0] == regrets[1], 1, regrets))
    return logs[0] - logs[1]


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

    def decide(self, x: Tensor, observed: Tensor | None = None) -> Array:
        return least_regret(tx.poison(self.regrets[x], x >= 0))

    def discriminant(self, x: Tensor, observed: Tensor | None = None) -> Array:
        return regret_score(tx.poison(self.regrets[x], x >= 0))


def least_risk_table(c: Array, table: Array, loss: Array | None) -> TableClassifier:
    """The Bayes classifier of class probabilities and P(bin | class). A class of probability 0 is masked."""
    joint = c[:, None] * jnp.where((c[:, None] <= 0) & jnp.isnan(table), 0, table)
    return TableClassifier(dense.einsum("iy,yj->ji", regrets_of(loss, c), joint))
