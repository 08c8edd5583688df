"""A simulation study: its checks, and what one trial does."""

import collections
import contextlib
import copy
import functools
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.by_class import as_loss
from jaxobc.base.contents import OPAQUE, joined_digest
from jaxobc.base.expect import expect, expect_match
from jaxobc.base.functions import as_pytree, is_users_function
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data, Sampling, T, checked_pytree, static
from jaxobc.compiler import layout, shortcuts
from jaxobc.compiler.cache import Cache
from jaxobc.compiler.calls import jit
from jaxobc.compiler.closures import users_code
from jaxobc.compiler.eager import is_jitted
from jaxobc.compiler.programs import python_digest
from jaxobc.models.training import SampleRequest, Training
from jaxobc.numerics.random.noise import Bits
from jaxobc.populations.sampling import Size, as_size, total_of
from jaxobc.protocols import Model, Population
from jaxobc.risk.routes import Route, as_route
from jaxobc.studies.dataset import Dataset
from jaxobc.studies.design import (
    Design,
    Draw,
    Scores,
    begun,
    class_counts,
    needs,
    parts,
    skipped,
    skipped_estimate,
    source,
    totals,
)
from jaxobc.studies.estimators._resampling import assessed
from jaxobc.studies.kernel import Integrals, traced_trial
from jaxobc.studies.protocols import Estimator, Metric, Outcome, Rule, Run, Setting
from jaxobc.studies.truths import Truth, as_source
from jaxobc.studies.users import as_part

_FOR_RULES = "Wrap it in obc.rules.imputed or obc.rules.complete_rows."
_FOR_OTHERS = (
    "Use one that updates a prior which can, such as obc.estimators.bayesian, or one that reads only the truth."
)
_ONLY_POINTS = "the truth must be Gaussian, with no gaps, label noise or source"
_TRACES = Cache(1024)  # these are only traced, and so hold no compiled code


def as_name(what: str, name: Any) -> str:
    """Text that a results file can hold."""
    if not isinstance(name, str) or "\0" in name or name != name.encode(errors="replace").decode():
        raise ValueError(f"{what} must be named by valid text without NUL, not by {name!r}.")
    return str(name)


def by_name(name: str, given: Mapping[str, Any] | None, checked: Callable[[str, Any], Any]) -> Any:
    """Parts by name. JAX sorts the keys of a plain dict, but keeps the order of an OrderedDict."""
    given = {} if given is None else given
    if not isinstance(given, Mapping):
        raise ValueError(f"{name} must be a dict whose keys are names.")
    return collections.OrderedDict(
        (as_name(name, key), checked(f"{name}[{key!r}]", part)) for key, part in given.items()
    )


def as_truth(truth: Any) -> Any:
    if is_users_function(truth):
        return as_pytree(truth)
    if isinstance(truth, Truth):
        return truth
    return expect("truth, unless it is a Dataset or a function of a key,", truth, Model, Population)


def _sizes(sizes: Any, classes: int, sampling: Sampling) -> tuple[Size, ...]:
    sizes = tuple(as_size("sizes", size, classes) for size in sizes) if np.iterable(sizes) else ()
    if not sizes:
        raise ValueError("sizes must be a list of at least one sample size, such as [10, 20, (14, 26)].")
    if len(set(map(total_of, sizes))) < len(sizes):
        is_one_size = len(sizes) == classes and all(isinstance(size, int) for size in sizes)
        hint = f" For one sample with these class counts, write sizes=[{sizes}]." if is_one_size else ""
        raise ValueError(
            f"The totals of sizes label the results, so they must be distinct, but sizes is {sizes}.{hint}"
        )
    if sampling == "random" and not all(isinstance(size, int) for size in sizes):
        raise ValueError("A count for each class in sizes needs sampling='stratified'.")
    return sizes


def as_estimate_on(given: Any, rules: list[str], estimators: list[str]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Checked pairs of an estimator and its rules. `dataclasses.replace` passes them back in that form."""
    is_pairs = isinstance(given, tuple) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in given)
    if not (is_pairs or isinstance(given, Mapping | None)):
        raise ValueError("estimate_on must be a dict from estimators to lists of rules, such as {'bee': ['obc']}.")

    def names(argument: str, chosen: Any, known: list[str]) -> tuple[str, ...]:
        chosen = [chosen] if isinstance(chosen, str) or not np.iterable(chosen) else [*chosen]
        if unknown := [name for name in chosen if name not in known]:
            raise ValueError(f"estimate_on names {unknown[0]!r}, which is not among the {argument}: {known}.")
        return tuple(name for name in known if name in chosen)

    chosen = dict(given or {})
    return tuple((name, names("rules", chosen[name], rules)) for name in names("estimators", chosen, estimators))


@checked_pytree
class Study(Design):
    """A simulation that compares classification rules on samples from a truth.

    Each trial draws a population and samples from it, then fits and scores every rule. All rules of a trial see one
    sample, and all sizes one population. A study is a pytree: its numbers are leaves, so new hyperparameter values need
    no new compilation. Wrap a function of your own in ``jax.tree_util.Partial`` to make its numbers leaves too. Such a
    function gets exactly n rows, so each size compiles separately.

    Args:
        truth: A model or a ``function(key)``, which gives a new population in each trial; a population; a `Dataset`;
            or the result of `with_gaps`, `with_label_noise`, `with_training` or `two_domains`.
        rules: Rules by name: from `jaxobc.rules`, a scikit-learn classifier, or any
            ``function(key, X, y, weights, loss)`` that returns a classifier and that JAX can trace. It must count
            each row as many times as its weight. Resampling refuses a rule, or a model's `update`, that reads the rows
            and not the weights. It also overwrites each row of weight 0 with a kept row, so a step that overlooks the
            weights cannot see what is left out, though it counts some kept rows twice.
        sizes: Sample sizes, each a total or a count for each class. Totals must be distinct.
        estimators: Error estimators by name: from `jaxobc.estimators`, or any
            ``function(key, rule, classifier, X, y, weights, loss)`` that returns an `Estimate` or a number. One
            that refits the rule by weights has neither of the guards above.
        metrics: Further values of each trial by name: from `jaxobc.metrics`, or any ``function(key, trial)``, where
            `trial` has `population`, `X`, `y`, `weights`, `loss`, `classifier`, `error` and `estimates`.
        sampling: "stratified" splits a total by the truth's expected class probabilities, largest remainder
            first; "random" draws the labels. A function's expected probabilities are its mean over 4,096 fixed keys.
        loss: (M, K), as loss[decision, true class]. It scores the classifiers, and reaches rules and estimators.
        samples: Points a class for each error that has to be sampled. A sweep may reach that accuracy more quickly.
        draw: "statistics" draws a Gaussian sample's means and scatter directly, at a cost that does not grow with
            its size; "points" draws the points; "auto" draws statistics if the truth and all parts allow it. The
            rules `nearest_mean`, `lda` and `qda` allow it, unless they have ``shrinkage="auto"``, and so do `optimal`
            and `plug_in` if their prior needs no more.
        estimate_on: The names of the rules that an estimator runs on, by the estimator's name, as in
            ``{"bee": ["obc"]}``. An estimator that is not listed runs on every rule. The estimates that are left out
            are NaN, and do not count as failed.

    Raises:
        ValueError: If a rule, an estimator or a metric does not suit the truth or the sizes, two sizes have one total,
            or `estimate_on` has a name that the study lacks.

    Examples:
        >>> prior = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], kappa=6, S=3, shared=True)
        >>> study = obc.Study(truth=prior, rules={"lda": obc.rules.lda()}, sizes=[10, (14, 26)])
        >>> obc.simulate(jax.random.key(0), study, trials=8).error.shape
        (1, 2, 8)
    """

    _program: str | None = static(init=False, repr=False, default=None)

    def __init__(
        self,
        *,
        truth: Model | Population | Dataset | Truth | Callable[[Array], Population],
        rules: Mapping[str, Any],
        sizes: Iterable[int | Sequence[int]],
        estimators: Mapping[str, Any] | None = None,
        metrics: Mapping[str, Any] | None = None,
        sampling: Sampling = "stratified",
        loss: Data = None,
        samples: int = 1024,
        draw: Draw = "auto",
        estimate_on: Mapping[str, Iterable[str]] | None = None,
    ) -> None:
        truth = as_truth(truth)
        origin = as_source(truth)
        sampling = checks.one_of("sampling", sampling, ("stratified", "random"))
        self.__dict__.update(
            truth=truth,
            rules=by_name("rules", rules, functools.partial(as_part, kind=Rule)),
            estimators=by_name("estimators", estimators, functools.partial(as_part, kind=Estimator)),
            metrics=by_name("metrics", metrics, functools.partial(as_part, kind=Metric)),
            loss=as_loss(loss, origin.classes, origin.dtype),
            sampling=sampling,
            sizes=_sizes(sizes, origin.classes, sampling),
            samples=as_route("auto", samples).samples,
            draw=checks.one_of("draw", draw, ("auto", "statistics", "points")),
        )
        self.__dict__.update(estimate_on=as_estimate_on(estimate_on, [*self.rules], [*self.estimators]))
        check_and_identify(self)

    def trial_noise(self, rows: int = 0) -> Any:
        keys = {purpose: Bits((2,)) for purpose in ("rule", "score", "estimator", "metric")}
        return {"keys": keys} | source(self).noise(max(rows, *totals(self)), needs(self), self.sampling == "random")

    def run_trial(self, counts: Array | None, noise: Any) -> Integrals:
        run = KeptTraces() if users_code(self) else Run()
        truth, keys = run(begun, source(self), noise)
        sizes = totals(self)
        total = jnp.array(sizes, truth.dtype) if counts is None else counts.sum(1)  # so other sizes reuse a program

        def at_size(request: SampleRequest) -> Integrals:
            return Integrals.of(self._scores(run, truth, keys, noise, request, request.rows), truth.dtype)

        if len(sizes) > 1 and all(part.takes_padding for _, part in parts(self)) and shortcuts.is_on("padding"):
            padded = jax.lax.map(at_size, SampleRequest(total, counts, max(sizes)))
            return jax.tree.map(lambda values: jnp.moveaxis(values, 0, -1), padded)
        requests = (SampleRequest(total[i], None if counts is None else counts[i], n) for i, n in enumerate(sizes))
        return jax.tree.map(lambda *values: jnp.stack(values, -1), *map(at_size, requests))

    def run_stages(self, run: Run, requests: list[SampleRequest], noise: Any) -> list[Scores]:
        truth, keys = run(begun, source(self), noise)
        return [self._scores(run, truth, keys, noise, *each) for each in zip(requests, totals(self), strict=True)]

    def _scores(self, run: Run, truth: Truth, keys: Any, noise: Any, request: SampleRequest, size: int) -> Scores:
        """Draw one sample; then fit, score and assess every rule on it."""
        drawn = drawn_for(self, run, truth, keys, noise, request)
        run = run.on_sample(drawn.sample, size, max(totals(self)))
        alone = (with_rules(self, {name: rule}) for name, rule in self.rules.items())
        outcomes = [run.group(scores_of_rule, each, drawn) for each in alone]
        return Scores(*([outcome[kind] for outcome in outcomes] for kind in range(3)))


class Drawn(NamedTuple):
    """What all the rules of a trial share at one size."""

    truth: Truth
    keys: dict[str, Array]
    noise: Any
    request: SampleRequest
    sample: Training
    left_out: Sample | None


def drawn_for(study: Study, run: Run, truth: Truth, keys: Any, noise: Any, request: SampleRequest) -> Drawn:
    sample = run(type(truth).sample, truth, request, noise)
    left_out = run(type(truth).left_out, truth, request, noise) if study.metrics else None
    return Drawn(truth, keys, noise, request, sample, left_out)


def scores_of_rule(run: Run, study: Study, drawn: Drawn) -> tuple[Any, ...]:
    """The error, the estimates and the metrics of a study's only rule."""
    truth, keys, noise, request, sample, left_out = drawn
    setting = Setting(study.sampling, study.samples, study.method)
    ((name, given),) = study.rules.items()
    rule = given.within(setting)
    classifier = rule.fit_in_stages(run, keys["rule"], sample, study.loss)
    expect_match(f"The classifier of rules[{name!r}]", classifier, "the truth", truth)
    error = truth.score(run, request, noise, classifier, study.loss, keys["score"], Route(study.method, study.samples))
    unwanted = {label for _, label in skipped(study)}
    estimators = {label: each.within(setting) for label, each in study.estimators.items() if label not in unwanted}
    found = assessed(run, estimators, keys["estimator"], rule, classifier, sample, study.loss)
    absent = skipped_estimate(run, truth.dtype) if unwanted else None
    estimates: Any = {label: found.get(label, absent) for label in study.estimators}
    outcome = Outcome(truth.population, left_out, sample, rule, classifier, study.loss, error, estimates)
    metrics = [each.within(setting).measure_in_stages(run, keys["metric"], outcome) for each in study.metrics.values()]
    return error, [*estimates.values()], metrics


class KeptTraces(Run):
    """A study with users' code is traced at every use. Keeping the traces of the library's stages makes that quick."""

    def __call__(self, function: Callable[..., T], *arguments: Any) -> T:
        static = [place for place, each in enumerate(arguments) if isinstance(each, Route | int)]
        return (function if users_code(arguments) else jit(*static, cache=_TRACES)(function))(*arguments)


def check_and_identify(study: Study) -> None:
    """Check a new study, and give it a digest of what its users' functions compute."""
    _check(study)
    if users_code(study):  # a user's own jit would otherwise take it for an earlier study of the same functions
        # A function that cannot be traced raises when the study is run.
        with contextlib.suppress(Exception), layout.repeats(1):
            summary = traced_trial(study).summary
            program = joined_digest([summary.digest, python_digest(summary)])
            study.__dict__.update(_program=uuid.uuid4().hex if program.startswith(OPAQUE) else program)


def with_rules(study: Study, rules: Mapping[str, Rule], **fields: Any) -> Study:
    """The study with these rules, and any other fields, in place of its own. Nothing is checked."""
    changed = copy.copy(study)
    changed.__dict__.update(rules=collections.OrderedDict(rules), **fields)
    return changed


def _check(study: Study) -> None:
    """Refuse a study whose pieces do not fit together."""
    truth = source(study)
    if not study.rules:
        raise ValueError("rules must name at least one rule.")
    not_run = {(rule, f"estimators[{label!r}]") for rule, label in skipped(study)}
    for name, part in parts(study):
        part.check_truth(name, truth)
        if truth.has_gaps and not part.takes_gaps:
            raise ValueError(
                f"{name} cannot read a sample with gaps. {_FOR_RULES if isinstance(part, Rule) else _FOR_OTHERS}"
            )
        for label, rule in study.rules.items():
            if (label, name) not in not_run:
                part.check_rule(f"{name} on rules[{label!r}]", rule, truth)
        if min(totals(study)) < part.least_size:
            raise ValueError(f"{name} needs sizes of at least {part.least_size}.")
    drawn = needs(study)
    if drawn is None and study.draw == "statistics":
        blockers = [f"{name} needs points" for name, part in parts(study) if part.needs is None]
        raise ValueError(f"draw='statistics' is not possible: {'; '.join(blockers) or _ONLY_POINTS}. Use 'auto'.")
    if drawn is None:
        checks.fits("One sample", (max(totals(study)), *truth.space.shape), "Use smaller sizes.")
    if any(part.needs and part.needs.matrix for _, part in parts(study)):
        checks.fits("One scatter", (truth.classes, *truth.space.shape * 2), "Use rules with diagonal covariance.")
    if not (checks.is_traced(truth) or is_jitted()):  # inside jit, what follows from a concrete truth is traced too
        truth.check_sizes(totals(study), class_counts(study))
