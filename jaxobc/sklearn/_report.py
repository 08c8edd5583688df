"""What a fitted classifier can say of how it will do on new cases."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxobc.base import checks
from jaxobc.empirical import diagnostics
from jaxobc.empirical.diagnostics import Diagnostics, IntervalEstimate, around, interval_estimate
from jaxobc.empirical.learning_curve import SampleForecast, extrapolated
from jaxobc.empirical.left_out_error import OutOfFoldScores, decisions
from jaxobc.empirical.posteriors import ErrorPosterior
from jaxobc.inference import trust
from jaxobc.inference.estimation import estimate_error
from jaxobc.sklearn._files import restored, stored
from jaxobc.sklearn._folds import Refitting
from jaxobc.sklearn._inputs import feature_names, positive_place, required_place
from jaxobc.sklearn._summary import Figures, Summary, ranked_features, summary_of


class Reporting(Refitting):
    """The figures of a fitted classifier."""

    positive: Any
    _further: Sequence[Any] = ()  # the labels of the decisions that are no class

    def _error_posterior(self) -> ErrorPosterior | None:
        """None where the BEE applies."""
        return None if self._bee_applies() else self._cached("error", lambda: self._out_of_fold().error(self._loss))

    def _under_posterior(self, function: Any, **options: Any) -> Any:
        with self._computing():
            return jax.device_get(function(self._fit.posterior, loss=self._loss, key=jax.random.key(0), **options))

    @property
    def error_(self) -> float:
        posterior = self._error_posterior()
        return float(self._under_posterior(estimate_error).value) if posterior is None else posterior.mean()

    @property
    def error_rms_(self) -> float:
        posterior = self._error_posterior()
        return float(self._under_posterior(trust.estimate_rms).value) if posterior is None else posterior.sd()

    def error_interval(self, level: float = 0.95) -> tuple[float, float]:
        """An interval that holds the error on new points with at least this probability."""
        level = checks.share("level", level)
        if (posterior := self._error_posterior()) is not None:
            return interval_estimate(posterior, level)[1:]
        interval = self._under_posterior(trust.error_interval, level=level)
        return around(self.error_, interval.low, interval.high)[1:]

    @property
    def out_of_fold_proba_(self) -> np.ndarray:
        out_of_fold = self._out_of_fold()
        counted = self._rows().weights > 0
        proba = np.empty((len(counted), len(self.classes_)))
        proba[counted] = np.exp(out_of_fold.log_probabilities[out_of_fold.left_out.entries])
        if not counted.all():  # the fit itself never saw these
            with self._computing():
                proba[~counted] = self._fit.at_rows(self._rows().X[~counted], np.exp)
        return proba

    def _named(self, positive: Any) -> Any:
        check_is_fitted(self)
        return self.positive if positive is None else positive

    def _place(self, positive: Any) -> int:
        """Of the positive class, which must be known."""
        return required_place(self._named(positive), self.classes_)

    def _scope(self) -> dict[str, Any]:
        """The number of folds and each class's prevalence. A file of 0.2.0 has neither."""
        return self._cached(
            "scope", lambda: {"prevalences": self._out_of_fold().prevalences, "folds": self._fold_count()}
        )

    def _posteriors(
        self, out_of_fold: OutOfFoldScores, place: int | None = None, threshold: float | None = None
    ) -> dict[str, ErrorPosterior]:
        """Without a place, of the second of two classes, or the mean over more."""
        logs = out_of_fold.log_probabilities
        if threshold is not None and place is not None:
            return diagnostics.posteriors(out_of_fold, {place: np.exp(logs[:, place]) > threshold})
        if place is not None:
            places = [place]
        elif len(self.classes_) == 2:
            places = [1]
        else:
            places = np.unique(out_of_fold.left_out.y).tolist()
        decided = decisions(logs, self._loss[: len(self.classes_)])
        return diagnostics.posteriors(out_of_fold, {each: decided == each for each in places})

    def diagnostics(
        self,
        positive: Any = None,
        *,
        level: float = 0.95,
        prevalence: float | None = None,
        threshold: float | None = None,
    ) -> Diagnostics:
        """Sensitivity, specificity, predictive values, balanced error and AUC on new cases, each with an interval.

        Args:
            positive: The label that counts as positive, against all others. By default it is the estimator's. If
                that has none and there are three classes or more, each figure is the mean over the classes.
            level: The intervals' level.
            prevalence: The probability of the positive class at which to give the predictive values. The test itself,
                and so every other figure, stays as it is.
            threshold: Call a case positive if its probability of that exceeds this, and not as `predict` does.

        Examples:
            >>> from sklearn.datasets import load_breast_cancer
            >>> X, y = load_breast_cancer(return_X_y=True)
            >>> classifier = obc.sklearn.OptimalBayesianClassifier().fit(X[::10], y[::10])
            >>> sensitivity = classifier.diagnostics(positive=0).sensitivity
            >>> bool(sensitivity.low < (classifier.predict(X[y == 0]) == 0).mean() < sensitivity.high)
            True
        """
        level = checks.share("level", level)
        is_mean = self._named(positive) is None and prevalence is None and threshold is None and len(self.classes_) > 2
        return self._diagnostics(None if is_mean else self._place(positive), level, prevalence, threshold)

    def _diagnostics(
        self, place: int | None, level: float = 0.95, prevalence: float | None = None, threshold: float | None = None
    ) -> Diagnostics:
        if threshold is None:  # a saved classifier keeps these
            name = None if place == 1 and len(self.classes_) == 2 else place
            posteriors = self._cached(f"diagnostics {name}", lambda: self._posteriors(self._out_of_fold(), place))
        else:
            posteriors = self._posteriors(self._out_of_fold(), place, checks.share("threshold", threshold))
        figures = {name: interval_estimate(posterior, level) for name, posterior in posteriors.items()}
        if prevalence is not None:
            prevalence = checks.share("prevalence", prevalence)
            figures |= diagnostics.predictive_values(
                posteriors["sensitivity"], posteriors["specificity"], prevalence, level
            )
        found = Diagnostics(**figures)
        scope = self._scope()
        found.folds = scope.get("folds")
        if place is not None:
            found.positive = self.classes_.tolist()[place]
            found.prevalence = prevalence or (float(scope["prevalences"][place]) if scope else None)
        return found

    def threshold(self, specificity: float, positive: Any = None, *, confidence: float | None = None) -> float:
        """The threshold with a wanted specificity: call a case positive if its `predict_proba` of that exceeds it.

        Args:
            specificity: The expected specificity, on new cases.
            positive: The label that counts as positive: by default the estimator's.
            confidence: Instead ask that the specificity be at least that with this probability.
        """
        place = self._place(positive)
        specificity = checks.share("specificity", specificity)
        confidence = None if confidence is None else checks.share("confidence", confidence)
        found = diagnostics.threshold_for(self._out_of_fold(), place, specificity, confidence)
        if found is None:
            how_surely = "" if confidence is None else f" with confidence {confidence:g}"
            raise ValueError(
                f"The sample has too few negative cases to show a specificity of {specificity:g}{how_surely}. "
                "Ask for less, or collect more."
            )
        return found

    def forecast(self, size: Any) -> SampleForecast:
        """The error and AUC to expect with further rows like these, and how precise their estimates will be.

        It extends the trend from fits to half of the sample, which takes ten refits. It has been tested to four
        times the sample, and warns past ten times.

        Args:
            size: A number of further rows, or a list of such numbers. With groups, they are new subjects' rows.
        """
        further = checks.numbers("size", size)
        checks.require(
            further.ndim <= 1 and np.isfinite(further).all() and (further >= 0).all(),
            "size must be a number of further rows, or a list of them.",
        )
        growth = 1 + further / np.count_nonzero(self._rows().weights)
        whole = self._out_of_fold()
        half = self._out_of_fold(halves=True)
        if (growth > 10).any():
            warnings.warn(
                "A forecast past ten times the sample is a guess. Collect part of it, and fit again.", stacklevel=2
            )
        error = extrapolated(whole.error(self._loss), half.error(self._loss), (self._loss @ whole.c).min(), growth)
        now, before = (self._posteriors(each)["auc"].complement() for each in (whole, half))
        missed, rms = extrapolated(now, before, 0.5, growth)
        return SampleForecast(*(each if further.ndim else float(each) for each in (*error, 1 - missed, rms)))

    def summary(self, positive: Any = None) -> Summary:
        """A report to print: the sample, the method, the figures with 95% intervals, and the features that matter.

        Args:
            positive: The label that counts as positive: by default the estimator's. If that has none, each class is
                reported by name.
        """
        return self._summary(positive_place(self._named(positive), self.classes_))

    def _summary(self, place: int | None) -> Summary:
        def made() -> str:
            labels = self.classes_.tolist()
            error = IntervalEstimate(self.error_, *self.error_interval())
            tests = [self._diagnostics(each) for each in (range(len(labels)) if place is None else [place])]
            overall = self._diagnostics(None) if len(tests) > 2 else tests[0]
            figures = Figures(error, self._bee_applies(), self._loss, overall, tests)
            table = self._fit.as_modelled(self._rows().without_zero_weights())
            names = feature_names(self)
            features = self._cached("features", lambda: ranked_features(table, self._fit.features, labels, names))
            return summary_of(self._recipe, table, self._distinct(), self._fit, labels, names, features, figures)

        return Summary(self._cached(f"summary {place}", made))

    def _stored(self) -> dict[str, Any]:
        """What `jaxobc.save` writes."""
        if self._refusal() is None:
            for place in (None, *range(len(self.classes_))):
                self._summary(place)
        return stored(self)

    @classmethod
    def _restored(cls, fields: dict[str, Any]) -> Self:
        return restored(cls, fields)
