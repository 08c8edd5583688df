"""One trial of a study, run again part by part, with the message of whatever fails."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks, display
from jaxobc.base.samples import Sample
from jaxobc.base.things import name_of, unwrapped, wrapped
from jaxobc.base.types import Estimate, T
from jaxobc.compiler.calls import jit
from jaxobc.compiler.closures import users_code
from jaxobc.models.gaussian.drawn_statistics import points_with
from jaxobc.models.gaussian.statistics import Statistics
from jaxobc.models.training import SampleRequest
from jaxobc.numerics.random.noise import fill
from jaxobc.protocols import Classifier, Population
from jaxobc.studies.design import begun, class_counts, skipped, source, totals
from jaxobc.studies.kernel import epoch_seed
from jaxobc.studies.protocols import Estimator, Metric, Outcome, Part, PriorPart, Rule, Run, Setting
from jaxobc.studies.rules._sample import SampleRule
from jaxobc.studies.rules._transfer import PooledRule
from jaxobc.studies.simulation import MAX_TRIALS, expect_study
from jaxobc.studies.study import Drawn, KeptTraces, Study, drawn_for, scores_of_rule, with_rules
from jaxobc.studies.users import UserEstimator, UserMetric, plain_arguments


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """One trial at one size. Each dict is by the name of the rule, and then of the estimator or metric.

    Attributes:
        population: The truth that scored the classifiers; None for a `Dataset`.
        sample: What the rules saw. Its `X` and `y` are also this object's.
        classifiers: That of a rule which failed is NaN, or None if the rule raised.
        failures: Why each part failed: under a rule's name, or under that and an estimator's or a metric's.
    """

    population: Population | None
    sample: Sample
    classifiers: dict[str, Classifier | None]
    errors: dict[str, Estimate]
    estimates: dict[str, dict[str, Estimate]]
    metrics: dict[str, dict[str, Estimate]]
    failures: dict[str | tuple[str, str], str]

    @property
    def X(self) -> Array:
        """The points, with NaN in any gap."""
        return _with_nan_in_gaps(self.sample)

    @property
    def y(self) -> Array:
        return self.sample.y

    def _shown(self) -> dict[str, Any]:
        return {"errors": self.errors, "failures": self.failures}

    __repr__ = display.record


class _OneByOne(KeptTraces):
    """Compiles each stage by itself. Users' code is traced, as in a study, so a failure in it is NaN."""

    def group(self, function: Callable[..., T], *arguments: Any) -> T:
        if users_code(arguments):
            return jit()(lambda *given: function(Run(), *given))(*arguments)
        return function(self, *arguments)


def _with_nan_in_gaps(sample: Sample) -> Array:
    return sample.X if sample.observed is None else jnp.where(sample.observed, sample.X, np.nan)


def _arguments(outcome: Outcome) -> tuple[Array, ...]:
    """The X, y, weights and loss of a call outside a study."""
    sample: Any = outcome.sample
    return _with_nan_in_gaps(sample), *plain_arguments(sample, outcome.loss)[1:]


def _diagnose_posterior(part: PriorPart, key: Array, sample: Sample) -> None:
    if part.prior.space.shape == sample.space.shape:
        posterior = KeptTraces()(PriorPart.posterior, PriorPart(part.prior, part.sampling), key, sample)
        if checks.is_marked(posterior):
            part.prior.diagnose_sample(sample)
        posterior.diagnose()


def _diagnose(part: Part, key: Array, outcome: Outcome) -> None:
    """Raise what a part that failed would raise outside a study."""
    sample: Any = outcome.sample
    is_plain = sample.observed is None and sample.source is None
    if isinstance(part, PooledRule):
        _diagnose(part.rule, key, outcome._replace(sample=part.pooled(sample)))
    elif isinstance(part, SampleRule):
        raise ValueError(part.why_undefined(sample))
    elif isinstance(part, PriorPart) and (isinstance(part, Metric) or not is_plain):
        _diagnose_posterior(part, key, sample)
    elif isinstance(part, Rule):
        part(key, *_arguments(outcome))
    elif isinstance(part, UserEstimator):
        part.assess(key, outcome.rule, outcome.classifier, sample, outcome.loss)
    elif isinstance(part, UserMetric):
        part.measure(key, outcome)
    elif isinstance(part, Estimator) and callable(part):
        part(key, outcome.rule, outcome.classifier, *_arguments(outcome))


def _diagnose_error(key: Array, outcome: Outcome) -> None:
    """The fault is the truth's, the rule's or that of a classifier which is fitted only when it is used."""
    if outcome.population is not None and checks.is_marked(outcome.population):
        outcome.population.diagnose()
    if outcome.classifier is None or checks.is_marked(outcome.classifier):
        _diagnose(outcome.rule, key, outcome)
    checks.explained(outcome.error.value, *filter(None, [outcome.classifier]))


def _message_of(value: Array, diagnose: Callable[..., None], *arguments: Any) -> str:
    try:
        diagnose(*arguments)
    except ValueError as error:
        return str(error)
    return f"Its value is {float(value)}, and a sweep leaves out what is not finite."


def _setting(study: Study) -> Setting:
    return Setting(study.sampling, study.samples)


def _outcome(study: Study, name: str, drawn: Drawn, points: Sample) -> tuple[Outcome, dict[str, Any]]:
    """A rule's part in the trial, and its metrics."""
    run = _OneByOne()
    rule = study.rules[name].within(_setting(study))
    error, estimates, metrics = run.group(scores_of_rule, with_rules(study, {name: study.rules[name]}), drawn)
    classifier: Any = None
    with contextlib.suppress(ValueError):
        classifier = rule.fit_in_stages(run, drawn.keys["rule"], drawn.sample, study.loss)
    estimates = dict(zip(study.estimators, estimates, strict=True))
    outcome = Outcome(drawn.truth.population, drawn.left_out, points, rule, classifier, study.loss, error, estimates)
    return outcome, dict(zip(study.metrics, metrics, strict=True))


def _failures(study: Study, name: str, keys: Any, outcome: Outcome, metrics: dict[str, Any]) -> dict[Any, str]:
    """Those of a rule; or else of its estimators and metrics, which would all fail with it."""
    if not np.isfinite(outcome.error.value):
        return {name: _message_of(outcome.error.value, _diagnose_error, keys["rule"], outcome)}
    estimates = {label: each for label, each in outcome.estimates.items() if (name, label) not in skipped(study)}
    kinds = (estimates, study.estimators, keys["estimator"]), (metrics, study.metrics, keys["metric"])
    return {
        (name, label): _message_of(each.value, _diagnose, parts[label].within(_setting(study)), key, outcome)
        for values, parts, key in kinds
        for label, each in values.items()
        if not np.isfinite(each.value)
    }


@jit(0, 1, 2)
def _noise(requests: tuple[Any, ...], structure: Any, dtype: np.dtype, seed: Array, lane: Any) -> Any:
    return fill(structure.unflatten(requests), seed, dtype, lane)


def _drawn(key: Array, study: Study, trial: int, place: int) -> Drawn:
    truth = source(study)
    epoch, lane = map(np.uint32, divmod(trial, 2**32))
    requests, structure = jax.tree.flatten(study.trial_noise())
    noise = _noise(tuple(requests), structure, truth.dtype, epoch_seed(key, epoch), lane)
    size = totals(study)[place]
    counts = None if study.sampling == "random" else jnp.asarray(class_counts(study)[place])
    run = KeptTraces()
    return drawn_for(
        study, run, *run(begun, truth, noise), noise, SampleRequest(jnp.asarray(size, truth.dtype), counts, size)
    )


def _place(study: Study, n: Any) -> int:
    sizes = totals(study)
    n = np.asarray(n).tolist()
    if n is None and len(sizes) == 1:
        return 0
    if n not in sizes:
        raise ValueError(f"n must be the total of one of the study's sizes, {sizes}, not {n!r}.")
    return sizes.index(n)


def replay(key: Array, study: Study, trial: int, *, n: int | None = None) -> Replay:
    """Run one trial of a study again, to see why it failed.

    Any trial will do, failed or not. Its values are those of `simulate`, so a sweep's agree to within their noise. A
    study that draws statistics has no points, and the sample is then made to have exactly the trial's statistics.

    Args:
        key: The key that was given to `sweep` or `simulate`.
        study: The study. For a grid, make the one at that point.
        trial: The trial's index, from 0, such as one value of ``results["first_failed"]``.
        n: The total of one of the study's sizes. It may be left out if there is only one.

    Returns:
        A record of the trial. `population` is its truth, or None for a `Dataset`. `X`, (n, D) or (n,), and `y`, (n,),
        are the sample as the rules saw it. ``classifiers[rule]`` is a classifier, and ``errors[rule]``,
        ``estimates[rule][estimator]`` and ``metrics[rule][metric]`` are each an `Estimate`. ``failures[rule]``, or
        ``failures[rule, name]`` for an estimator or a metric, is the message that a part which failed would raise
        outside a study.

    Raises:
        ValueError: If the study has no such size or is sequential, `trial` is negative, or an argument is traced.

    Examples:
        >>> truth = obc.gaussian_population(mean=[[0, 0], [1, 1]], cov=1)
        >>> study = obc.Study(truth=truth, rules={"lda": obc.rules.lda(), "qda": obc.rules.qda()}, sizes=[4, 20])
        >>> list(obc.replay(jax.random.key(0), study, 7, n=4).failures)
        ['qda']
    """
    if callable(study):
        raise ValueError("study is a function. Call it with the grid point's values, and pass the Study that it makes.")
    if type(expect_study(study)) is not Study:
        raise ValueError(f"A {name_of(study)} has a sample for each policy, and cannot be replayed. Use simulate.")
    if checks.is_traced(key, study, trial):
        raise ValueError("replay runs on the host and cannot be traced. Under jit, vmap or grad, use simulate.")
    if np.ndim(trial) == 0 and trial == -1:
        raise ValueError("trial is -1, which in first_failed says that no trial failed there.")
    trial = checks.whole_number("trial", np.asarray(trial).tolist(), 0, MAX_TRIALS)
    study = wrapped(study)
    drawn = _drawn(checks.random_key(key), study, trial, _place(study, n))
    points = points_with(drawn.sample, trial) if isinstance(drawn.sample, Statistics) else drawn.sample
    result = Replay(unwrapped(drawn.truth.population), points, {}, {}, {}, {}, {})
    for name in study.rules:
        outcome, metrics = _outcome(study, name, drawn, points)
        result.classifiers[name] = unwrapped(outcome.classifier)
        result.errors[name] = outcome.error.estimate()
        result.estimates[name] = {label: each.estimate() for label, each in outcome.estimates.items()}
        result.metrics[name] = {label: each.estimate() for label, each in metrics.items()}
        result.failures.update(_failures(study, name, drawn.keys, outcome, metrics))
    return result
