"""What a fitted classifier can say of how it will do on new cases."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxobc.base import checks
from jaxobc.empirical import counted, left_out_tests
from jaxobc.empirical.diagnostics import Diagnostics, IntervalEstimate, Request, around, interval_estimate
from jaxobc.empirical.learning_curve import SampleForecast, extrapolated
from jaxobc.empirical.left_out_error import OutOfFoldScores, decisions
from jaxobc.empirical.posteriors import ErrorPosterior
from jaxobc.empirical.predictions import called_at
from jaxobc.inference import trust
from jaxobc.inference.estimation import estimate_error
from jaxobc.sklearn._features import feature_names
from jaxobc.sklearn._files import restored, stored
from jaxobc.sklearn._folds import Refitting
from jaxobc.sklearn._inputs import as_request, positive_place, required_place
from jaxobc.sklearn._summary import Described, Summary, ranked_features, summary_of


class Reporting(Refitting):
    """The figures of a fitted classifier."""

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
        """An interval for the error on new cases.

        It holds that error with a probability of at least `level`.
        """
        level = checks.share("level", level)
        if (posterior := self._error_posterior()) is not None:
            return interval_estimate(posterior, level)[1:]
        interval = self._under_posterior(trust.error_interval, level=level)
        return around(self.error_, interval.low, interval.high)[1:]

    @property
    def out_of_fold_proba_(self) -> np.ndarray:
        return np.exp(self._out_of_fold_logs())

    def _named(self, positive: Any) -> Any:
        check_is_fitted(self)
        return self.positive if positive is None else positive

    def _scope(self) -> dict[str, Any]:
        """The number of folds and each class's prevalence. A file of 0.2.0 has neither."""
        return self._cached(
            "scope", lambda: {"prevalences": self._predictions().prevalences, "folds": self._fold_count()}
        )

    def _posteriors(self, out_of_fold: OutOfFoldScores, place: int | None = None) -> dict[str, ErrorPosterior]:
        called = decisions(out_of_fold.log_probabilities, self._loss[: len(self.classes_)])
        return left_out_tests.posteriors(out_of_fold, called, place)

    def diagnostics(
        self,
        positive: Any = None,
        *,
        level: float = 0.95,
        prevalence: float | None = None,
        threshold: float | None = None,
    ) -> Diagnostics:
        """How the classifier will do on new cases, with intervals.

        It gives the error, sensitivity, specificity, predictive values, AUC and calibration. They rest on the
        out-of-fold predictions, whose counted 2 x 2 table is given too. The Brier score and the calibration are counted
        from `out_of_fold_proba_`, while the error, the rates and the AUC also draw on a model of those probabilities.

        There are ten folds, or fewer with fewer than ten subjects. A row more or less deals them anew, and the
        intervals allow for that.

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
        positive = self._named(positive)
        return self._diagnostics(as_request(self.classes_, positive, level, prevalence, threshold))

    def _diagnostics(self, request: Request) -> Diagnostics:
        place = request.place
        if place is not None and request.threshold is not None:
            out_of_fold = self._out_of_fold()
            called = called_at(out_of_fold.log_probabilities, self._loss, place, request.threshold)
            figures = left_out_tests.posteriors(out_of_fold, called, place)
            error = interval_estimate(out_of_fold.error(self._loss, called), request.level)
            predictions = request.applied(self._predictions())
            tally = counted.tally(predictions, place)
            return request.answered(figures, error, tally, self._loss, self._scope(), predictions)
        name = None if place == 1 and len(self.classes_) == 2 else place  # as files store the second of two classes
        figures = self._cached(f"diagnostics {name}", lambda: self._posteriors(self._out_of_fold(), place))
        level = request.level
        error = IntervalEstimate(*self._cached(f"error at {level}", lambda: (self.error_, *self.error_interval(level))))
        rows = None if self._table is None else self._predictions()
        tally = self._cached(f"tally {place}", lambda: {} if rows is None else counted.tally(rows, place))
        return request.answered(figures, error, tally, self._loss, self._scope(), rows)

    def evaluate(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        positive: Any = None,
        level: float = 0.95,
        prevalence: float | None = None,
        threshold: float | None = None,
    ) -> Diagnostics:
        """The figures of `diagnostics`, counted on new rows.

        The error and the predictive values hold at these rows' own prevalence. On independent rows, the interval of a
        rate is that of Clopper and Pearson. A loaded classifier can do this too.

        Args:
            X: The new rows.
            y: Their labels.
            groups: Each row's subject, as in `fit`. Repeated measures widen the intervals.
            positive: As in `diagnostics`, and so are the other options.

        Examples:
            >>> from sklearn.datasets import load_breast_cancer
            >>> X, y = load_breast_cancer(return_X_y=True)
            >>> classifier = obc.sklearn.OptimalBayesianClassifier(positive=0).fit(X[::10], y[::10])
            >>> sum(classifier.evaluate(X[1::10], y[1::10]).counts)
            57
        """
        positive = self._named(positive)
        request = as_request(self.classes_, positive, level, prevalence, threshold)
        return request.counted_from(self._on_new_rows(X, self._new_rows(X), y, groups))

    def threshold(
        self,
        specificity: float | None = None,
        positive: Any = None,
        *,
        sensitivity: float | None = None,
        confidence: float | None = None,
    ) -> float:
        """The probability threshold that gives a wanted sensitivity or specificity.

        Call a case positive if its `predict_proba` of the positive class exceeds the threshold.

        Args:
            specificity: The expected specificity, on new cases.
            positive: The label that counts as positive: by default the estimator's.
            sensitivity: The expected sensitivity, in place of a specificity.
            confidence: Instead ask that the rate be at least that with this probability.
        """
        place = required_place(self._named(positive), self.classes_)
        checks.require((specificity is None) != (sensitivity is None), "Give either a sensitivity or a specificity.")
        rate: Any = "specificity" if sensitivity is None else "sensitivity"
        wanted = checks.share(rate, specificity if sensitivity is None else sensitivity)
        confidence = None if confidence is None else checks.share("confidence", confidence)
        found = left_out_tests.threshold_for(self._out_of_fold(), place, rate, wanted, confidence)
        if found is None:
            cases = "negative" if sensitivity is None else "positive"
            how_surely = "" if confidence is None else f" with confidence {confidence:g}"
            raise ValueError(
                f"The sample has too few {cases} cases to show a {rate} of {wanted:g}{how_surely}. "
                "Ask for less, or collect more."
            )
        return found

    def forecast(self, size: Any) -> SampleForecast:
        """The error and AUC to expect after collecting further rows.

        It also says how precise their estimates will then be. It extends the trend from fits to half of the sample,
        which takes ten refits. It has been tested to four times the sample, and warns past ten times.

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

    def summary(self, positive: Any = None, *, threshold: float | None = None) -> Summary:
        """A report on the fit, to print.

        It gives the sample, the method, the figures with 95% intervals, and the features that matter most.

        Args:
            positive: The label that counts as positive: by default the estimator's. If that has none, each class is
                reported by name.
            threshold: As in `diagnostics`.
        """
        positive = self._named(positive)
        if threshold is None:
            return self._summary(positive_place(positive, self.classes_))
        return Summary(self._summary_of([self.diagnostics(positive, threshold=threshold)]))

    def _summary(self, place: int | None) -> Summary:
        def made() -> str:
            places = range(len(self.classes_)) if place is None else [place]
            return self._summary_of([self._diagnostics(Request(self.classes_, each)) for each in places])

        return Summary(self._cached(f"summary {place}", made))

    def _summary_of(self, tests: list[Diagnostics]) -> str:
        overall = self._diagnostics(Request(self.classes_, None)) if len(tests) > 2 else tests[0]
        table = self._rows().without_zero_weights()
        labels = self.classes_.tolist()
        sample = Described(table, self._distinct(), labels, feature_names(self), self._levels, self._recipe, self._fit)
        features = self._cached("features", lambda: ranked_features(sample))
        is_bee = self._bee_applies() and overall.threshold is None
        return summary_of(sample, overall, tests, is_bee, len(self._loss) > len(labels), features)

    def _stored(self) -> dict[str, Any]:
        """What `jaxobc.save` writes."""
        if self._refusal() is None:
            for place in (None, *range(len(self.classes_))):
                self._summary(place)
        return stored(self)

    @classmethod
    def _restored(cls, fields: dict[str, Any]) -> Self:
        return restored(cls, fields)
