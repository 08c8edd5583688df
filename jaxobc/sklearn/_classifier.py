"""The optimal Bayesian classifier as a scikit-learn estimator."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxobc.base import checks
from jaxobc.base.data import as_class_probabilities, as_loss
from jaxobc.base.expect import expect
from jaxobc.base.frames import gaps_as_nan
from jaxobc.base.protocols import Model
from jaxobc.base.spaces import Space
from jaxobc.empirical.left_out_error import ErrorPosterior, error_posterior
from jaxobc.inference import trust
from jaxobc.inference.estimation import estimate_error
from jaxobc.models.base import learns_c
from jaxobc.models.monte_carlo import warn_of_poor_draws
from jaxobc.populations.queries import log_posterior
from jaxobc.sklearn._devices import OnDevice
from jaxobc.sklearn._fits import Recipe, fitted, left_out_scores
from jaxobc.sklearn._inputs import in_class_order, require_two_classes, training_rows
from jaxobc.sklearn._tables import Table

_FLOAT = np.dtype(np.float64)


class ModelCheckWarning(UserWarning):
    """The training sample contradicts the model."""


class OptimalBayesianClassifier(ClassifierMixin, OnDevice):
    """The classifier of least expected error under a Gaussian model, with an estimate of its error.

    By default the prior is learned from the sample, and does not depend on the features' units. NaN, NA or a mask
    marks a missing feature, which is integrated out, in training and at prediction.

    Args:
        prior: Your own model, whose classes are in the order of `classes_`. It takes the place of `c` and `covariance`.
        loss: (K, K), as loss[decision, true class] in the order of `classes_`. It guides `predict` and scores `error_`.
            A frame that is indexed by the labels is read by them.
        c: Known class probabilities: in that order, or a Series or dict by label.
            By default they are learned from the class counts.
        covariance: "general", "diagonal", or "auto" for general up to 512 features, or 128 if there are gaps.
        shared: Whether the classes share one covariance.
        select: The number of features to keep, by Bayesian filtering. The error estimate allows for the choice.
        sampling: "stratified" says that the class counts were chosen, and say nothing of the class probabilities.
        check_level: Warn with `ModelCheckWarning` if the model check's p-value is at most this. None skips the check.
        device: Where to compute, such as "gpu" or "gpu:1". By default the CPU, unless JAX_PLATFORMS leaves it out.

    Attributes:
        classes_: The labels, sorted.
        error_: The estimate of the error on new points. It is the BEE under your own prior. With a learned prior or
            after a selection, it rests on each point's score in ten refits, which are made when it is first read.
        error_rms_: How far the true error may be from `error_`: its posterior standard deviation.
        model_check_: The check's `p_value`, and its `scores` by aspect.
        features_: The indices of the columns that count: those selected, less any that were constant.
        prior_: The prior on those columns, as a jaxobc model.
        posterior_: Its posterior.

    Examples:
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> classifier = OptimalBayesianClassifier(check_level=None).fit(X[::5], y[::5])
        >>> low, high = classifier.error_interval()
        >>> low < 1 - classifier.score(X[1::5], y[1::5]) < high
        True
    """

    def __init__(
        self,
        prior: Model | None = None,
        *,
        loss: Any = None,
        c: Any = None,
        covariance: str = "auto",
        shared: bool = True,
        select: int | None = None,
        sampling: str = "random",
        check_level: float | None = 0.01,
        device: str | None = None,
    ) -> None:
        self.prior = prior
        self.loss = loss
        self.c = c
        self.covariance = covariance
        self.shared = shared
        self.select = select
        self.sampling = sampling
        self.check_level = check_level
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def _checked(self, labels: np.ndarray, features: int) -> Recipe:
        prior, classes, select = self.prior, len(labels), self.select
        c = None if self.c is None else in_class_order("c", self.c, labels)
        if prior is not None:
            checks.require(
                c is None and self.covariance == "auto", "A prior has its own c and covariance: give neither."
            )
            if (expect("prior", prior, Model).classes, prior.space) != (classes, Space((features,))):
                raise ValueError(
                    f"prior has {prior.classes} classes and {prior.space}, but the data have {classes} classes and "
                    f"{features} features of real numbers."
                )
            prior = jax.tree.map(lambda leaf: np.asarray(leaf, _FLOAT), prior)
        if self.check_level is not None:
            level = checks.numbers("check_level", self.check_level)
            checks.require(
                level.ndim == 0 and 0.005 <= level < 1, "check_level must be None, or from 0.005 to below 1."
            )
        select = None if select is None else checks.whole_number("select", select, 1, 2**63)
        return Recipe(
            prior,
            None if c is None else np.asarray(as_class_probabilities(c, classes, _FLOAT)),
            checks.one_of("sampling", self.sampling, ("random", "stratified")),
            checks.one_of("covariance", self.covariance, ("auto", "general", "diagonal")),
            checks.one_of("shared", self.shared, (True, False)),
            None if select is None or select >= features else select,
            imputes=False,
        )

    def _learn(self, table: Table, classes: np.ndarray, *, complete: bool) -> Self:
        if len(classes) < 2:
            raise ValueError("A classifier needs at least 2 classes, but the sample has 1 class.")
        table = table.rows(table.weights > 0)
        with self._computing():
            loss = None if self.loss is None else in_class_order("loss", self.loss, classes)
            recipe, loss = self._checked(classes, table.X.shape[1]), as_loss(loss, len(classes), _FLOAT)
            fit = fitted(recipe, table, self.check_level is not None)
            if complete and recipe.prior is not None:
                fit.expected_c()  # refuses a posterior that is improper, which more batches might have mended
        self._table, self._fit, self._loss = table, fit, 1 - np.eye(len(classes)) if loss is None else np.asarray(loss)
        self._recipe, self._cache = recipe, dict[str, ErrorPosterior]()
        if recipe.prior is None:  # the update of any other has warned
            warn_of_poor_draws(fit.posterior)
        self.classes_, self.features_, self.model_check_ = classes, fit.features, fit.check
        if fit.check is not None and fit.check.p_value <= (self.check_level or 0):
            warnings.warn(_complaint(fit.check, recipe.trusts_model), ModelCheckWarning, stacklevel=3)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a sample. A weight is the number of times that its row counts, so its scale matters."""
        self.__dict__.pop("_fit", None)
        X, y, weights = training_rows(self, X, y, sample_weight, ensure_all_finite="allow-nan", reset=True)
        classes, labels = np.unique(y, return_inverse=True)
        require_two_classes(labels, weights)
        return self._learn(Table(X, labels, weights, len(classes)), classes, complete=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows, with the same result as one `fit` on all so far. The first call needs all the `classes`."""
        first = not self.__sklearn_is_fitted__()
        if first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        known = np.unique(classes) if first else self.classes_
        if classes is not None and not np.array_equal(np.unique(classes), known):
            raise ValueError(f"classes is {classes}, which is not the same as on the first call, {known}.")
        X, y, weights = training_rows(self, X, y, sample_weight, ensure_all_finite="allow-nan", reset=first)
        places = {label: place for place, label in enumerate(known.tolist())}
        if strangers := set(y.tolist()) - set(places):
            raise ValueError(f"y holds the label {strangers.pop()!r}, which is not among the classes {known}.")
        arrays = X, np.array([places[label] for label in y.tolist()]), weights
        X, y, weights = arrays if first else map(np.concatenate, zip(self._table[:3], arrays, strict=True))
        return self._learn(Table(X, y, weights, len(known)), known, complete=False)

    def _at_rows(self, X: Any, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        check_is_fitted(self)
        floats = [np.float64, np.float32]  # either is taken as it is, and cast a chunk at a time
        X = validate_data(self, gaps_as_nan(X), dtype=floats, ensure_all_finite="allow-nan", reset=False)
        with self._computing():
            return self._fit.at_rows(X, log_posterior, function)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The log probability of each class."""
        return self._at_rows(X, np.asarray)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class."""
        return self._at_rows(X, np.exp)

    def predict(self, X: Any) -> np.ndarray:
        """The label of least expected loss."""
        places = self._at_rows(X, lambda logs: (np.exp(logs) @ (self._loss - self._loss.min(0)).T).argmin(1))
        return self.classes_[places]

    def _left_out_error(self) -> ErrorPosterior | None:
        check_is_fitted(self)
        if not (self._recipe.trusts_model or self._cache):
            with self._computing():
                left_out, c = left_out_scores(self._recipe, self._table), self._fit.expected_c()
            knows_c = self._recipe.sampling == "stratified" or not learns_c(self._fit.posterior)
            self._cache["error"] = error_posterior(*left_out, c, self._loss, knows_c)
        return self._cache.get("error")

    def _under_posterior(self, function: Any, **options: Any) -> Any:
        with self._computing():
            return jax.device_get(function(self._fit.posterior, loss=self._loss, key=jax.random.key(0), **options))

    @property
    def error_(self) -> float:
        belief = self._left_out_error()
        return float(self._under_posterior(estimate_error).value) if belief is None else belief.mean()

    @property
    def error_rms_(self) -> float:
        belief = self._left_out_error()
        return float(self._under_posterior(trust.estimate_rms).value) if belief is None else belief.sd()

    def error_interval(self, level: float = 0.95) -> tuple[float, float]:
        """An equal-tailed credible interval for the error on new points."""
        checks.require(0 < checks.numbers("level", level) < 1, "level must be between 0 and 1, such as 0.95.")
        if (belief := self._left_out_error()) is not None:
            return float(belief.quantile((1 - level) / 2)), float(belief.quantile((1 + level) / 2))
        interval = self._under_posterior(trust.error_interval, level=level)
        return float(interval.low), float(interval.high)

    @property
    def prior_(self) -> Model:
        check_is_fitted(self)
        with self._computing():
            return self._fit.unpadded(self._fit.prior)

    @property
    def posterior_(self) -> Model:
        check_is_fitted(self)
        with self._computing():
            return self._fit.unpadded(self._fit.posterior)


def _complaint(check: Any, is_bee: bool) -> str:
    aspect = max(check.scores, key=check.scores.get)
    return (
        f"The sample contradicts the model (p = {check.p_value:.3f}), most of all in its {aspect}. "
        f"The probabilities rest on the model, {'and so does error_' if is_bee else 'and error_ less so'}. "
        "Look for outliers, transform the features, or change the prior or its covariance."
    )
