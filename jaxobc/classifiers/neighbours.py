"""A vote among the nearest training points."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.spaces import Space
from jaxobc.base.types import static
from jaxobc.classifiers.table import least_regret, regret_score, tied, votes_against_rest
from jaxobc.compiler import layout
from jaxobc.compiler.batching import chained, each_of, over_columns
from jaxobc.compiler.branching import anywhere
from jaxobc.compiler.fusion import stored
from jaxobc.numerics import linalg, neighbours
from jaxobc.numerics.columns import inverse_unit
from jaxobc.numerics.linalg import dense
from jaxobc.protocols import Classifier
from jaxobc.protocols.classifier import AgainstRest, refuse_missing

VOTES_ARE_NO_PROBABILITIES = (
    "rules.knn has no class probabilities, only a few votes. For their shares, use scikit-learn's KNeighborsClassifier."
)


class NeighboursClassifier(Classifier):
    """The nearest rows fill k votes, each with as many as its weight. Equally near rows vote in their order.

    Attributes:
        regrets: What one vote for each class adds to the regret of each decision, (M, K).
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
    def decisions(self) -> int:
        return self.regrets.shape[-2]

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
        if not layout.walks_neighbours(self.k):
            return least_regret(self._regrets(x, observed))
        refuse_missing(self, observed)
        return _decisions(jax.lax.stop_gradient(self), jax.lax.stop_gradient(x)[:, None])[0]

    def discriminant(self, x: Array, observed: Array | None = None) -> Array:
        return regret_score(self._regrets(x, observed, sloped=True)[:2])

    def against_rest(self, positive: int, x: Array) -> AgainstRest:
        return votes_against_rest(-self.scores(x)[: self.classes], positive)

    def log_probabilities(self, x: Array, observed: Array | None = None) -> Array:
        raise ValueError(VOTES_ARE_NO_PROBABILITIES)

    def term_size(self, x: Array) -> Array:
        return jnp.ones((), self.dtype)

    def only_votes(self) -> bool:
        return True

    def is_batch(self) -> bool:
        return self.X.ndim > 2


def decisions_from_votes(regrets: Array, votes: Array) -> Array:
    """The decisions of least regret, from regrets (M, K, ...) and votes (K, ...) whose last axes broadcast."""
    start = jnp.zeros_like(votes, shape=(len(regrets), *votes.shape[1:]))
    totals = chained(lambda total, own, count: total + own * count[None], start, regrets.swapaxes(0, 1), votes)
    return each_of(least_regret, stored(totals).reshape(len(totals), -1), axis=1).reshape(totals.shape[1:])


def _decisions_at(classifier: NeighboursClassifier, points: Array) -> Array:
    used = classifier.weights != 0
    distances = neighbours.square_distances(classifier.X, used, points, inverse_unit(classifier.X, used))
    is_finite = distances[used.argmax()] < jnp.inf  # in these units, a point that overflows one distance overflows all
    wanted = jnp.where(is_finite, classifier.k, 0).astype(distances.dtype)
    votes = neighbours.votes(distances, classifier.weights[None], classifier.y, classifier.classes, wanted[None])
    return decisions_from_votes(classifier.regrets[..., None], poison(votes[..., 0], is_finite[None]))


_decisions = over_columns(_decisions_at)
"""Shortcut: the decisions at points (D, point). The points of any enclosing ``vmap`` join them."""
