"""A vote among the nearest training points."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.protocols import Classifier, Space
from jaxobc.base.types import Tensor, pytree, static
from jaxobc.classifiers.polynomial import refuse_missing
from jaxobc.classifiers.table import least_regret, regret_score
from jaxobc.numerics import dense, linalg
from jaxobc.numerics import tensors as tx


@pytree
class NeighboursClassifier(Classifier):
    """The nearest rows fill k votes, each with as many as its weight. Equally near rows vote in their order.

    Attributes:
        regrets: What one vote for each class adds to the regret of each decision, (K, K).
    """

    X: Array
    y: Array
    weights: Array
    regrets: Array
    k: int = static()

    @property
    def classes(self) -> int:
        return self.regrets.shape[-1]

    @property
    def space(self) -> Space:
        return Space(self.X.shape[-1:])

    def is_batch(self) -> bool:
        return self.X.ndim > 2

    def _regrets(self, x: Tensor, observed: Tensor | None) -> Array:
        refuse_missing(self, observed)
        distances = linalg.square_norm(self.X - tx.pack(x)[None])
        nearest = jax.lax.top_k(jnp.where(self.weights > 0, -distances, -jnp.inf), min(self.k, len(self.X)))[1]
        weights = self.weights[nearest]
        votes = jnp.clip(self.k - (jnp.cumsum(weights) - weights), 0, weights)
        return tx.poison(dense.act(self.regrets[:, self.y[nearest]], votes), jnp.isfinite(distances).all())

    def decide(self, x: Tensor, observed: Tensor | None = None) -> Array:
        return least_regret(self._regrets(x, observed))

    def discriminant(self, x: Tensor, observed: Tensor | None = None) -> Array:
        return regret_score(self._regrets(x, observed))

    def scores(self, x: Tensor) -> None:
        return None
