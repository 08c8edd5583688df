"""A vote among the nearest training points."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.spaces import Space
from jaxobc.base.types import static
from jaxobc.classifiers.table import least_regret, regret_score, tied, votes_against_rest
from jaxobc.compiler.branching import anywhere
from jaxobc.numerics import linalg
from jaxobc.numerics.columns import inverse_unit
from jaxobc.numerics.linalg import dense
from jaxobc.protocols import Classifier
from jaxobc.protocols.classifier import AgainstRest, refuse_missing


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

    def _vote(self, distances: Array, count: int) -> tuple[Array, Array]:
        """The regrets from the votes of at most so many of the nearest rows, and the last row that has a vote."""
        nearest = jax.lax.top_k(jnp.where(self.weights > 0, -distances, -jnp.inf), min(count, len(self.X)))[1]
        weights = jnp.where(self.weights == 0, 0, self.weights)[nearest]  # those of 0 come last, and have no slope here
        votes = jnp.clip(self.k - (jnp.cumsum(weights) - weights), 0, weights)
        return dense.act(self.regrets[:, self.y[nearest]], votes), nearest[(votes > 0).sum() - 1]

    def _regrets(self, x: Array, observed: Array | None, sloped: bool = False) -> Array:
        refuse_missing(self, observed)
        used = self.weights != 0
        distances = linalg.square_norm((self.X - x[None]) * inverse_unit(self.X, used))
        has_light_rows = anywhere(used & (self.weights < 1))  # then k rows may not fill k votes
        regrets, last = jax.lax.cond(
            has_light_rows, lambda: self._vote(distances, len(self.X)), lambda: self._vote(distances, self.k)
        )
        if sloped:  # weight given to a nearer row of weight 0 would be taken from the last voter
            gained = jnp.where(~used & (distances < distances[last]), self.weights, 0)
            regrets += dense.act(self.regrets[:, self.y] - self.regrets[:, self.y[last], None], gained)
        return poison(regrets, (jnp.isfinite(distances) | ~used).all())

    def scores(self, x: Array) -> Array:
        return -tied(self._regrets(x, None))

    def decide(self, x: Array, observed: Array | None = None) -> Array:
        return least_regret(self._regrets(x, observed))

    def discriminant(self, x: Array, observed: Array | None = None) -> Array:
        return regret_score(self._regrets(x, observed, sloped=True))

    def against_rest(self, positive: int, x: Array) -> AgainstRest:
        return votes_against_rest(-self.scores(x), positive)

    def term_size(self, x: Array) -> Array:
        return jnp.ones((), self.dtype)

    def only_votes(self) -> bool:
        return True

    def is_batch(self) -> bool:
        return self.X.ndim > 2
