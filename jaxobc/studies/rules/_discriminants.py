"""Rules that plug a sample's means and covariances into the Gaussian Bayes classifier."""

from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.samples import Needs, Sample
from jaxobc.base.spaces import Space
from jaxobc.base.types import Data, pytree, static
from jaxobc.classifiers.bayes import BayesClassifier
from jaxobc.models.gaussian.covariances import DiagonalStructure, GeneralStructure
from jaxobc.models.gaussian.statistics import Statistics, statistics_of
from jaxobc.models.training import Training
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import sum_leading
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.shrinkage import ledoit_wolf
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.studies.protocols import Rule
from jaxobc.studies.rules._sample import SampleRule, as_known_c


def _classifier(statistics: Statistics, c: Array, factor: Factor, usable: Array, loss: Array | None) -> Any:
    """The Bayes classifier; NaN unless every class that can occur has points and a usable covariance."""
    ok = ((usable & (statistics.rows > 0)) | (c <= 0)).all()
    return BayesClassifier(GaussianPopulation(poison(c, ok), poison(statistics.mean, ok), factor), loss)


@pytree
class DiscriminantRule(SampleRule):
    """LDA or QDA.

    Attributes:
        shrinkage: A fixed weight on the mean variance times I, or None.
        automatic: Whether each class's covariance is shrunk by Ledoit and Wolf's formula.
    """

    shrinkage: Array | None
    shared: bool = static()
    diagonal: bool = static()
    automatic: bool = static()
    unbiased: bool = static()

    @property
    def needs(self) -> Needs | None:
        return None if self.automatic else Needs(matrix=not self.diagonal, by_class=not self.shared)

    @property
    def has_costly_errors(self) -> bool:
        return not self.shared

    def space_of(self, X: Any) -> Space:
        space = super().space_of(X)
        checks.fits("The covariance", space.shape * (2 - self.diagonal), "Use diagonal=True.")
        return space

    def requirements(self, sample: Sample) -> str:
        side = sample.X.shape[1]
        where = "in all" if self.shared else "in each class"
        rank = 1 if self.diagonal or self.automatic or self.shrinkage is not None else side
        rows = rank + (sample.classes if self.shared else 1)
        features = "no constant or collinear features, and units whose squares are in range"
        return f"a point in every class that can occur, {rows} points {where}, {features}"

    def _pooled(self, by_class: Array) -> Array:
        return sum_leading(by_class) if self.shared else by_class

    def _scatter(self, sample: Any, statistics: Statistics) -> Array:
        if self.automatic:
            offsets = sample.X - statistics.mean[sample.y]
            return self._pooled(ledoit_wolf(offsets, sample.y, sample.weights, sample.classes))
        scatter = statistics.scatter_about_means(Needs(not self.diagonal, not self.shared))
        if self.shrinkage is None:
            return scatter
        weight = self.shrinkage.astype(scatter.dtype)
        variances = scatter if self.diagonal else linalg.diagonal(scatter)
        target = jnp.broadcast_to(variances.sum(-1, keepdims=True) * (weight / variances.shape[-1]), variances.shape)
        return scatter * (1 - weight) + (target if self.diagonal else linalg.diagonal_matrix(target))

    def fit(self, key: Array | None, sample: Training, loss: Array | None) -> BayesClassifier:
        statistics = statistics_of(sample, self.needs or Needs())
        side = statistics.centre.shape[-1]
        means = self._pooled(jnp.where(statistics.rows > 0, 1.0, 0.0))
        rank: Array | int = 1 if self.diagonal or self.automatic else side
        if self.shrinkage is not None:
            rank = jnp.where(self.shrinkage > 0, 1, rank).astype(self.shrinkage.dtype)
        count = self._pooled(statistics.count) - means if self.unbiased else self._pooled(statistics.count)
        usable = (self._pooled(statistics.rows) - means >= rank) & (count > 0)
        scatter = self._scatter(sample, statistics)
        covariance = scatter / jnp.where(usable, count, 1.0)[(..., *(None,) * (scatter.ndim - 1))]
        factor, definite = (DiagonalStructure if self.diagonal else GeneralStructure)(side).root(covariance, usable)
        return _classifier(statistics, self.probabilities(statistics.count), factor, usable & definite, loss)


@pytree
class NearestMeanRule(SampleRule):
    """The Bayes classifier of spherical Gaussians with one variance, which matters only if the stakes differ."""

    equal: bool = static()

    @property
    def needs(self) -> Needs:
        return Needs()

    def requirements(self, sample: Sample) -> str:
        return "a point in every class that can occur, and units whose squares are in range"

    def fit(self, key: Array | None, sample: Training, loss: Array | None) -> BayesClassifier:
        statistics = statistics_of(sample, self.needs)
        count = statistics.count
        scatter = statistics.scatter_about_means(self.needs)
        variance = scatter.sum(-1, keepdims=True) / (count.sum() * scatter.shape[-1])
        # Without a spread the means alone set the units. Squares that underflow would make every class as near.
        gaps = abs(statistics.mean - statistics.mean[:1]).max()
        least = linalg.least_square(variance.dtype)
        in_range = jnp.isfinite(variance).all() & ((variance > least).all() | (gaps * gaps > least) | (gaps == 0))
        factor = Factor(jnp.sqrt(jnp.where(variance > 0, variance, 1.0)), full=False)
        c = jnp.full_like(count, 1 / len(count))
        return _classifier(statistics, c if self.equal else self.probabilities(count), factor, in_range, loss)


def _discriminant(c: Data, shared: bool, diagonal: bool, shrinkage: Any, unbiased: bool) -> Rule:
    diagonal = checks.one_of("diagonal", diagonal, (True, False))
    unbiased = checks.one_of("unbiased", unbiased, (True, False))
    automatic = isinstance(shrinkage, str)
    weight = None
    if automatic:
        checks.one_of("shrinkage, unless it is a number,", shrinkage, ("auto",))
        checks.require(not diagonal, "shrinkage='auto' shrinks correlations, which diagonal=True has already dropped.")
    elif shrinkage is not None:
        value = checks.shaped("shrinkage", checks.numbers("shrinkage", shrinkage), (), "a scalar")
        ok = checks.require((value >= 0) & (value <= 1), "shrinkage must be from 0 to 1, or 'auto'.")
        weight = checks.cast(value, checks.float_dtype(shrinkage), ok)
    return DiscriminantRule(as_known_c(c), weight, shared, diagonal, automatic, unbiased)


def lda(*, c: Data = None, diagonal: bool = False, shrinkage: Data = None, unbiased: bool = False) -> Rule:
    """Linear discriminant analysis, with optional shrinkage or independent features.

    It fails on a singular covariance, and a study then counts the trial as failed.

    Args:
        c: Known class probabilities. By default the sample's class proportions.
        diagonal: Whether to take the features as independent.
        shrinkage: A weight from 0 to 1 that moves the covariance towards its mean variance times I. "auto" is
            Ledoit and Wolf's weight for each class's standardised features, as in scikit-learn.
        unbiased: Whether to divide the pooled scatter by n - K, and not by n as scikit-learn does.

    Examples:
        >>> X, y = [[0.0], [1.0], [3.0], [4.0]], [0, 0, 1, 1]
        >>> obc.predict(obc.rules.lda()(None, X, y), [[1.5], [2.5]]).tolist()
        [0, 1]
    """
    return _discriminant(c, True, diagonal, shrinkage, unbiased)


def qda(*, c: Data = None, diagonal: bool = False, shrinkage: Data = None, unbiased: bool = False) -> Rule:
    """Quadratic discriminant analysis, with a covariance for each class.

    Arguments are as in `lda`. With ``diagonal=True`` it is Gaussian naive Bayes.

    Examples:
        >>> X, y = [[0.0], [1.0], [3.0], [4.0]], [0, 0, 1, 1]
        >>> obc.predict(obc.rules.qda()(None, X, y), [[1.5], [2.5]]).tolist()
        [0, 1]
    """
    return _discriminant(c, False, diagonal, shrinkage, unbiased)


def nearest_mean(*, c: Data | Literal["equal"] = "equal") -> Rule:
    """The rule that picks the class whose sample mean is nearest.

    Its probabilities are those of spherical Gaussians with the pooled variance, or with variance 1 if that is 0.

    Args:
        c: Known class probabilities, or None for the sample's proportions. Unequal ones, or a loss, move the
            boundary as for those Gaussians.

    Examples:
        >>> X, y = [[0.0], [1.0], [3.0], [4.0]], [0, 0, 1, 1]
        >>> obc.predict(obc.rules.nearest_mean()(None, X, y), [[1.5], [2.5]]).tolist()
        [0, 1]
    """
    equal = isinstance(c, str) and bool(checks.one_of("c, unless it is numbers or None,", c, ("equal",)))
    return NearestMeanRule(None if equal else as_known_c(c), equal)
