"""Metrics of each rule's class probabilities: their true log loss and Brier score."""

from typing import Any, ClassVar

from jax import Array

from jaxobc.base.types import pytree
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import Route
from jaxobc.risk.scoring_rules import scores_on_rows, true_scores
from jaxobc.studies.protocols import Metric, Outcome, Rule, Run, TruthMetric


@pytree
class ProbabilityMetric(TruthMetric):
    """One of the `ProbabilityScores`. All are one stage, so a sweep draws and asks the classifier once for them."""

    score: ClassVar[str]

    def check_rule(self, name: str, rule: Rule, truth: Any) -> None:
        try:
            rule.require_probabilities()
        except ValueError as error:
            raise ValueError(f"In {name}: {error}") from None

    def measure(self, key: Array, outcome: Outcome) -> Integral:
        return self.measure_in_stages(Run(), key, outcome)

    def measure_in_stages(self, run: Run, key: Array, outcome: Outcome) -> Integral:
        if outcome.left_out is not None:
            scores = run(scores_on_rows, outcome.classifier, outcome.left_out)
        else:
            scores = run(true_scores, outcome.population, outcome.classifier, key, Route(samples=self.samples))
        return getattr(scores, self.score)


@pytree
class LogLoss(ProbabilityMetric):
    score = "log_loss"


@pytree
class BrierScore(ProbabilityMetric):
    score = "brier"


def log_loss() -> Metric:
    """The true log loss of each rule's class probabilities.

    It is the mean of -log P(y | x) over new points, with natural logs, where P is the classifier's `predict_proba`.
    That mean is exact over bins, and over the rows that a `Dataset` leaves out. Otherwise it takes the study's
    `samples` points a class, which all rules share unless they select features.

    Nothing is clipped, so a probability of 0 for a class that occurs makes it infinite. `simulate` shows that. A sweep
    counts the trial as failed and leaves it out of the mean, which is then too low: compare such rules by `brier`.
    The library's own probabilities are kept as logs and never underflow to 0, but scikit-learn's may.

    Returns:
        A metric for `Study`, of one number for each rule, size and trial. The study raises a `ValueError` for a rule
        without probabilities, such as `rules.knn`, a linear or quadratic classifier, or a function that gives labels.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> metrics = {"log_loss": obc.metrics.log_loss()}
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, metrics=metrics, sizes=[10])
        >>> print(f"{obc.simulate(jax.random.key(0), study, 1000).metric.mean():.2f}")
        0.55
    """
    return LogLoss()


def brier() -> Metric:
    """The true Brier score of each rule's class probabilities.

    It is the mean square error of the classifier's `predict_proba` on new points, scaled as in scikit-learn. With two
    classes it is the mean of (P(1 | x) - y)**2, from 0 to 1. With more it is that of the sum over classes k of
    (P(k | x) - [k = y])**2, from 0 to 2. It is computed as `log_loss` is, but is never infinite.

    Returns:
        A metric for `Study`, of one number for each rule, size and trial. As with `log_loss`, the study raises a
        `ValueError` for a rule without probabilities.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> metrics = {"brier": obc.metrics.brier()}
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, metrics=metrics, sizes=[10])
        >>> print(f"{obc.simulate(jax.random.key(0), study, 1000).metric.mean():.2f}")
        0.18
    """
    return BrierScore()
