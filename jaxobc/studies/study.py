"""The description of a simulation study."""

import collections
import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_loss
from jaxobc.base.protocols import Model, Needs, Population, expect, expect_match
from jaxobc.base.types import Data, Sampling, checked_pytree, static
from jaxobc.numerics.closures import as_pytree
from jaxobc.numerics.counts import apportion
from jaxobc.populations.sampling import Size, as_size, total_of
from jaxobc.risk.routes import as_route
from jaxobc.studies.dataset import Dataset
from jaxobc.studies.protocols import Estimator, Part, Rule, UserEstimator, UserRule
from jaxobc.studies.truths import Simulated, Truth

Draw = Literal["auto", "statistics", "points"]


def _named(name: str, given: Mapping[str, Any], kind: type, wrap: Callable[[Any], Part]) -> Any:
    """Parts by name. JAX sorts the keys of a plain dict, but keeps the order of an OrderedDict."""
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise ValueError(f"{name} must be a dict whose keys are names.")
    parts = collections.OrderedDict(given)
    for key, part in given.items():
        if isinstance(part, kind):
            continue
        if not callable(part) or isinstance(part, Part) or str(getattr(part, "__module__", "")).startswith("jaxobc."):
            example = "obc.rules.optimal(prior)" if kind is Rule else "obc.estimators.bayesian(prior)"
            raise ValueError(f"{name}[{key!r}] must be a function of your own, or made by a call such as {example}.")
        parts[key] = wrap(as_pytree(part))
    return parts


def _sizes(sizes: Any, classes: int, sampling: Sampling) -> tuple[Size, ...]:
    if not np.iterable(sizes) or not (sizes := tuple(as_size("sizes", size, classes) for size in sizes)):
        raise ValueError("sizes must be a list of at least one sample size, such as [10, 20, (14, 26)].")
    if len(set(map(total_of, sizes))) < len(sizes):
        raise ValueError(f"The totals of sizes label the results, so they must be distinct, but sizes is {sizes}.")
    if sampling == "random" and not all(isinstance(size, int) for size in sizes):
        raise ValueError("A count for each class in sizes needs sampling='stratified'.")
    return sizes


@checked_pytree
class Study:
    """A simulation study: in each trial, draw a truth and samples from it, then fit and score every rule.

    All rules of a trial see one sample, and all sizes one population. A study is a pytree: its numbers are leaves,
    so new hyperparameter values need no new compilation.

    Args:
        truth: A model, which gives a new population in each trial; a population; or a `Dataset`.
        rules: Rules by name: from `jaxobc.rules`, or any ``function(key, X, y, weights, loss)`` that returns a
            classifier and that JAX can trace.
        sizes: Sample sizes, each a total or a count for each class. Totals must be distinct.
        estimators: Error estimators by name: from `jaxobc.estimators`, or any
            ``function(key, rule, classifier, X, y, weights, loss)`` that returns an `Estimate`.
        sampling: "stratified" splits a total by the truth's expected class probabilities, largest remainder
            first; "random" draws the labels.
        loss: (K, K), as loss[decision, true class]. It scores the classifiers, and reaches rules and estimators.
        samples: Points a class for each error that has to be sampled.
        draw: "statistics" draws a Gaussian sample's means and scatter directly, at a cost that does not grow with
            its size; "points" draws the points; "auto" draws statistics if the truth and all parts allow it.

    Example:
        >>> prior = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], kappa=6, S=3, shared=True)
        >>> study = obc.Study(truth=prior, rules={"lda": obc.rules.lda()}, sizes=[10, (14, 26)])
        >>> obc.simulate(jax.random.key(0), study, trials=8).error.shape
        (1, 2, 8)
    """

    truth: Model | Population | Dataset
    rules: Mapping[str, Rule]
    estimators: Mapping[str, Estimator]
    loss: Array | None
    sizes: tuple[Size, ...] = static()
    sampling: Sampling = static()
    samples: int = static()
    draw: Draw = static()

    def __init__(
        self,
        *,
        truth: Model | Population | Dataset,
        rules: Mapping[str, Callable[..., Any]],
        sizes: Iterable[int | Sequence[int]],
        estimators: Mapping[str, Any] | None = None,
        sampling: Sampling = "stratified",
        loss: Data = None,
        samples: int = 1024,
        draw: Draw = "auto",
    ) -> None:
        if not isinstance(truth, Dataset):
            expect("truth, unless it is a Dataset,", truth, Model, Population)
        self.__dict__.update(
            truth=truth,
            rules=_named("rules", rules, Rule, UserRule),
            estimators=_named("estimators", estimators or {}, Estimator, UserEstimator),
            loss=as_loss(loss, truth.classes, truth.dtype),
            sampling=checks.one_of("sampling", sampling, ("stratified", "random")),
            sizes=_sizes(sizes, truth.classes, sampling),
            samples=as_route("auto", samples).samples,
            draw=checks.one_of("draw", draw, ("auto", "statistics", "points")),
        )
        _check(self)


def source(study: Study) -> Truth:
    return study.truth if isinstance(study.truth, Truth) else Simulated(study.truth)


def parts(study: Study) -> list[tuple[str, Part]]:
    rules: list[tuple[str, Part]] = [(f"rules[{name!r}]", rule) for name, rule in study.rules.items()]
    return rules + [(f"estimators[{name!r}]", estimator) for name, estimator in study.estimators.items()]


def totals(study: Study) -> list[int]:
    return [total_of(size) for size in study.sizes]


def needs(study: Study) -> Needs | None:
    """The statistics that the study draws, or None if it draws points."""
    wanted = [part.needs for _, part in parts(study)]
    known = [each for each in wanted if each is not None]
    if study.draw == "points" or len(known) < len(wanted) or not source(study).is_gaussian:
        return None
    return Needs(*map(any, zip(*known, strict=True)))


def class_counts(study: Study) -> Array | None:
    """The (size, class) counts of a stratified study."""
    return None if study.sampling == "random" else _class_counts(source(study), study.sizes)


@jax.jit(static_argnums=1)
def _class_counts(truth: Truth, sizes: tuple[Size, ...]) -> Array:
    c = truth.expected_c()
    split = jax.vmap(apportion, (0, None))(jnp.array([total_of(size) for size in sizes], c.dtype), c)
    given = np.array([(-1,) * len(c) if isinstance(size, int) else size for size in sizes], c.dtype)
    return jnp.where(given < 0, split, given)


def with_rules(study: Study, rules: Mapping[str, Rule]) -> Study:
    """The study with equivalent rules in place of its own."""
    changed = copy.copy(study)
    changed.__dict__.update(rules=collections.OrderedDict(rules))
    return changed


def _check(study: Study) -> None:
    """Refuse a study whose pieces do not fit together."""
    truth = source(study)
    if not study.rules:
        raise ValueError("rules must name at least one rule.")
    for name, part in parts(study):
        if part.model is not None:
            expect_match(f"The prior of {name}", part.model, "the truth", truth)
            if part.model.dtype != truth.dtype:
                raise ValueError(f"The prior of {name} is {part.model.dtype}, but the truth is {truth.dtype}.")
        elif part.needs is not None and truth.space.bins is not None:
            raise ValueError(f"{name} needs real features, but the truth has {truth.space}.")
    drawn = needs(study)
    if drawn is None and study.draw == "statistics":
        blockers = [f"{name} needs points" for name, part in parts(study) if part.needs is None]
        raise ValueError(f"draw='statistics' is not possible: {'; '.join(blockers) or 'the truth is not Gaussian'}.")
    if drawn is None:
        checks.fits("One sample", (max(totals(study)), *truth.space.shape), "Use smaller sizes.")
    if any(part.needs and part.needs.matrix for _, part in parts(study)):
        checks.fits("One scatter", (truth.classes, *truth.space.shape * 2), "Use rules with diagonal covariance.")
    if not checks.is_traced(truth):
        truth.check_sizes(totals(study), class_counts(study))
