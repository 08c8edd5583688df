"""Rules that count training points: nearest neighbours and the histogram."""

from typing import Any

from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.base.types import Data, pytree, static
from jaxobc.classifiers.neighbours import VOTES_ARE_NO_PROBABILITIES, NeighboursClassifier
from jaxobc.classifiers.table import least_risk_table, regrets_of
from jaxobc.numerics.copies import bin_counts
from jaxobc.protocols import Classifier
from jaxobc.studies.protocols import Rule
from jaxobc.studies.rules._sample import SampleRule, as_known_c, check_known_c, weight_per_point


@pytree
class NeighboursRule(SampleRule):
    k: int = static()
    least_size = 1

    def require_probabilities(self) -> None:
        raise ValueError(VOTES_ARE_NO_PROBABILITIES)

    def requirements(self, sample: Sample) -> str:
        return f"at least {self.k} points, and one in every class that is known to occur"

    def fit(self, key: Array | None, sample: Sample, loss: Array | None) -> NeighboursClassifier:
        votes = poison(weight_per_point(self.c, sample.class_weights().sum(1)), sample.weights.sum() >= self.k)
        regrets = regrets_of(loss, votes) * votes[None]
        return NeighboursClassifier(sample.X, sample.y, sample.weights, regrets, self.k)


@pytree
class HistogramRule(SampleRule):
    bins: int | None = static()

    def check_truth(self, name: str, truth: Any) -> None:
        if truth.space.bins is None or self.bins not in (None, truth.space.bins):
            raise ValueError(f"{name} needs {self.bins or 'discrete points in'} bins, but the truth has {truth.space}.")
        check_known_c(name, self.c, truth.classes)

    def space_of(self, X: Any) -> Space:
        if self.bins is None:
            raise ValueError("Outside a study the histogram rule needs the number of bins: pass bins=.")
        return Space((), self.bins)

    def requirements(self, sample: Sample) -> str:
        return "a point in every class that is known to occur"

    def fit(self, key: Array | None, sample: Sample, loss: Array | None) -> Classifier:
        counts = bin_counts(sample)
        return least_risk_table(weight_per_point(self.c, counts.sum(1)), counts, loss)


def knn(k: int = 3, *, c: Data = None) -> Rule:
    """The vote of the k nearest training points, in Euclidean distance.

    A tied vote goes to the lowest class. It has no class probabilities.

    Args:
        k: The number of neighbours. A row of weight 2 is two of them, and one of weight 0.5 is half of one.
        c: Known class probabilities, which weight each vote by c[y] / n[y].

    Examples:
        >>> X, y = [[0.0], [1.0], [3.0], [4.0]], [0, 0, 1, 1]
        >>> obc.predict(obc.rules.knn(1)(None, X, y), [[1.5], [2.5]]).tolist()
        [0, 1]
    """
    return NeighboursRule(as_known_c(c), checks.whole_number("k", k, 1, 2**24))


def histogram(*, bins: int | None = None, c: Data = None) -> Rule:
    """The vote of the training points in each bin.

    A tie or an empty bin goes to the lowest class. Its probabilities are the shares of the votes, and are equal in an
    empty bin.

    Args:
        bins: The number of bins. In a study it defaults to the truth's.
        c: Known class probabilities, which weight each vote by c[y] / n[y].

    Examples:
        >>> obc.predict(obc.rules.histogram(bins=3)(None, [0, 1, 1], [0, 1, 1]), [0, 1, 2]).tolist()
        [0, 1, 0]
    """
    return HistogramRule(as_known_c(c), None if bins is None else checks.whole_number("bins", bins, 1, 2**24))
