"""One fit of the core to a table, with x64 on. It holds NumPy arrays, which keep their float64 through pickle."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.compiler.threads import one_thread_if
from jaxobc.empirical.blend import blend_log_densities, learn_blend
from jaxobc.empirical.counts import LogCounts, are_counts, learn_log_counts
from jaxobc.empirical.default_prior import learn
from jaxobc.empirical.folds import DistinctRows, LeftOut, half_samples, left_out
from jaxobc.empirical.gaps import learn_with_gaps
from jaxobc.empirical.indicators import Indicators, learn_indicators, lone_indicators
from jaxobc.empirical.left_out_error import bayes_rule
from jaxobc.empirical.normalising import take_columns
from jaxobc.inference.model_check import ModelCheck
from jaxobc.models.gaussian.covariances import check_general_fits
from jaxobc.models.gaussian.model import Covariance
from jaxobc.models.mappings import marginal
from jaxobc.models.operations import effective, update
from jaxobc.populations.queries import at_points, log_posterior
from jaxobc.protocols import Model, Population
from jaxobc.sklearn._row_numbers import row_number_columns
from jaxobc.sklearn._tables import Table, highest, padded, padded_size

MOST_GENERAL = 512
"""The most features for which the default covariance is general, and not diagonal."""
MOST_SAMPLED = 128
"""The same where there are gaps. A general covariance then needs Gibbs sampling, and holds every draw."""


class Recipe(NamedTuple):
    """The estimator's checked parameters, and what it saw in its table.

    Attributes:
        blends: Whether it blends several models.
        counts: Whether the table holds counts, whose logs are modelled.
        ignored: The places of the columns that number the rows, if there are any.
        preselected: Whether a selector chose the columns on these rows.
        categorical: The places of the columns of categories, if there are any.
    """

    prior: Model | None
    c: np.ndarray | None
    sampling: Any
    covariance: str
    shared: bool
    select: int | None
    blends: bool = False
    counts: bool = False
    ignored: np.ndarray | None = None
    preselected: bool = False
    categorical: np.ndarray | None = None

    def covariance_on(self, table: Table) -> Covariance:
        """Of the prior that is learned from a table, before any selection."""
        return "general" if self.blends else self.covariance_for(self.select or table.X.shape[1], table.has_gaps)

    def covariance_for(self, features: int, has_gaps: bool) -> Covariance:
        if self.covariance != "auto":
            return "general" if self.covariance == "general" else "diagonal"
        most = MOST_SAMPLED if has_gaps else MOST_GENERAL
        return "general" if features <= most else "diagonal"


def column_kinds(table: Table, categorical: list[int], names: list[str]) -> dict[str, Any]:
    """The fields of a `Recipe` that say what a table's columns hold."""
    places = np.array(categorical, np.int32) if categorical else None
    numbers = table.without_zero_weights().with_zeros_in(places)
    found = row_number_columns(numbers.X, names)
    ignored = found if len(found) else None
    return {"categorical": places, "ignored": ignored, "counts": are_counts(numbers.with_zeros_in(ignored).X)}


def log_counts_of(table: Table, categorical: np.ndarray | None) -> LogCounts | None:
    return learn_log_counts(table.with_zeros_in(categorical).X, table.y, table.weights, table.classes)


@dataclasses.dataclass
class Fit:
    """A posterior on the `selected` features and any padding, of which only the `usable` ones are ever observed.

    Attributes:
        log_counts: What a table of counts passes through first.
        indicators: What a table with categories passes through next.
        limits: The `far_limits` of the selected features, as they are modelled.
    """

    prior: Any
    posterior: Any
    selected: np.ndarray
    usable: np.ndarray
    check: ModelCheck | None = None
    log_counts: LogCounts | None = None
    limits: np.ndarray | None = None
    indicators: Indicators | None = None

    @property
    def features(self) -> np.ndarray:
        """The indices of the modelled columns that count."""
        return self.selected[self.usable[: len(self.selected)]]

    def sources(self, width: int) -> np.ndarray:
        """For each modelled column, the place of the table's column that it comes from."""
        return np.arange(width) if self.indicators is None else self.indicators.sources(width)

    def columns(self, width: int) -> np.ndarray:
        """The indices of the table's columns that count."""
        return np.unique(self.sources(width)[self.features])

    def _modelled(self, X: np.ndarray) -> np.ndarray:
        X = X if self.log_counts is None else self.log_counts(X.astype(float, copy=False))
        return X if self.indicators is None else self.indicators(X)

    def as_modelled(self, table: Table) -> Table:
        return table._replace(X=self._modelled(table.X))

    def unpadded(self, model: Model) -> Model:
        checks.require(
            self.log_counts is None,
            "The fit is to the logs of your counts at a common depth, so it has no model of the counts themselves. "
            "For a model, take the logs yourself and fit to those.",
        )
        checks.require(
            self.indicators is None,
            "The fit is to indicators of your categories, so it has no model of the columns themselves. "
            "For a model, encode them yourself, as pandas.get_dummies does, and fit to those.",
        )
        checks.require(self.usable.any(), "Every column was constant in training, so there is no model of them.")
        return jax.tree.map(np.array, model) if self.usable.all() else jax.device_get(marginal(model, self.usable))

    def is_proper(self) -> bool:
        try:
            effective(self.posterior)
        except ValueError:
            return False
        return True

    def expected_c(self) -> np.ndarray:
        return np.asarray(effective(self.posterior).c)

    def blocks(self, X: np.ndarray) -> Iterator[np.ndarray]:
        """The selected features as they are modelled, a chunk of rows at a time."""
        step = self._chunk()
        if self.log_counts is not None or self.indicators is not None:
            step = min(step, 2**21 // len(self.sources(X.shape[1])) + 1)
        for first in range(0, len(X), step):
            yield take_columns(self._modelled(X[first : first + step]), self.selected)

    def at_rows(self, X: np.ndarray, function: Callable[[np.ndarray], np.ndarray], c: Any = None) -> np.ndarray:
        """A function of the log class probabilities. `c` replaces the fit's own."""
        example = function(np.zeros((0, self.posterior.classes)))
        result = np.zeros((len(X), *example.shape[1:]), example.dtype)
        logs_at = self._logs_at(c)
        first = 0
        for block in self.blocks(X):
            result[first : first + len(block)] = function(logs_at(block))
            first += len(block)
        return result

    def _chunk(self) -> int:
        return max(1, 2**21 // len(self.usable))

    def _logs_at(self, c: Any) -> Callable[[np.ndarray], np.ndarray]:
        """Blocks are cut to a few sizes, so seldom compile."""
        population = effective(self.posterior)
        width = len(self.usable)
        query: Any = log_posterior if c is None else _log_densities

        def logs_at(block: np.ndarray) -> np.ndarray:
            logs = np.empty((len(block), population.classes))
            gaps = np.isnan(block).any(1)  # rows with NaN go apart, since each needs a factorisation of its own
            complete_size = 256 if len(block) < 2**16 else 2**13
            for rows, masked in ((np.flatnonzero(~gaps), False), (np.flatnonzero(gaps), True)):
                size = min(16 if masked else complete_size, self._chunk())
                for start in range(0, len(rows), size):
                    own = rows[start : start + size]
                    x = np.pad(padded(block[own], len(own), width), ((0, size - len(own)), (0, 0)), mode="edge")
                    observed = self.usable & ~np.isnan(x) if masked else self.usable
                    logs[own] = np.asarray(at_points(query, population, x, observed))[: len(own)]
            return logs if c is None else bayes_rule(logs, c)

        return logs_at


class BlendFit(Fit):
    """A learned blend, which has no padding and answers in NumPy."""

    def expected_c(self) -> np.ndarray:
        first = self.posterior.base.members[0]
        return first.c if first.alpha is None else first.alpha / first.alpha.sum()

    def _chunk(self) -> int:
        return max(1, 2**21 // max(len(self.usable), self.posterior.base.weights.size * self.posterior.classes))

    def _logs_at(self, c: Any) -> Callable[[np.ndarray], np.ndarray]:
        c = self.expected_c() if c is None else c
        return lambda block: bayes_rule(blend_log_densities(self.posterior, block.astype(float, copy=False)), c)


def _log_densities(population: Population, x: Array, observed: Array) -> Array:
    return population.fill_empty_classes().relative_log_density(x, observed)


def with_given_prior(recipe: Recipe, table: Table, selected: np.ndarray) -> Fit:
    prior: Any = recipe.prior if recipe.select is None else marginal(recipe.prior, selected)  # type: ignore[arg-type]
    sample = table.sample(pad_features=False)
    gaps: Any = {"observed": sample.observed, "key": jax.random.key(0)} if table.has_gaps else {}
    posterior = update(prior, sample.X, sample.y, weights=sample.weights, sampling=recipe.sampling, **gaps)
    return Fit(jax.device_get(prior), jax.device_get(posterior), selected, np.ones(len(selected), bool))


def _with_learned_prior(recipe: Recipe, table: Table, selected: np.ndarray) -> Fit:
    covariance = recipe.covariance_for(len(selected), table.has_gaps)
    if covariance == "general":
        check_general_fits((1 if recipe.shared else table.classes, *(padded_size(len(selected), 16),) * 2), 8)
    sample = table.sample()
    class_prior = {"c": recipe.c, "alpha": np.ones(table.classes) if recipe.c is None else None}
    if not table.has_gaps:
        prior, varies = learn(sample, covariance, recipe.shared, class_prior)
        posterior = update(prior, sample.X, sample.y, weights=sample.weights, sampling=recipe.sampling)
        return Fit(prior, jax.device_get(posterior), selected, varies)
    if not (
        found := learn_with_gaps(sample, covariance, recipe.shared, recipe.sampling, class_prior)
    ):  # all are constant
        return _with_learned_prior(recipe, table._replace(X=np.zeros_like(table.X)), selected)
    (prior, varies), posterior = found
    return Fit(prior, posterior, selected[varies[: len(selected)]], np.ones(varies.sum(), bool))


def _blended(recipe: Recipe, table: Table, rows: DistinctRows, lone: np.ndarray) -> Fit | None:
    # Threads gain nothing on small matrices, and stall where the cores are shared.
    with one_thread_if(len(table.y) < 500):
        blend = learn_blend(table.X, rows, table.classes, recipe.c, recipe.sampling == "random", lone)
    return None if blend is None else BlendFit(*blend, np.ones(len(blend.columns), bool))


def _single(recipe: Recipe, table: Table) -> Fit:
    selected = np.arange(table.X.shape[1])
    if recipe.select is not None:
        selected = highest(table.log_bayes_factors(recipe.shared), recipe.select)
    fit_with = _with_learned_prior if recipe.prior is None else with_given_prior
    return fit_with(recipe, table.columns(selected), selected)


def fitted(recipe: Recipe, table: Table) -> Fit:
    table = table.without_zero_weights()
    log_counts = log_counts_of(table, recipe.categorical) if recipe.counts else None
    table = table.with_logs(log_counts)
    rows: Any = table.distinct() if recipe.blends or recipe.categorical is not None else None
    indicators = None if recipe.categorical is None else learn_indicators(table.X, recipe.categorical, rows)
    lone = np.zeros(0, int)
    if indicators is not None:
        lone = lone_indicators(table.X, indicators, rows, table.classes)
        table = table._replace(X=indicators(table.X))
    blend = _blended(recipe, table, rows, lone) if recipe.blends else None
    return dataclasses.replace(blend or _single(recipe, table), log_counts=log_counts, indicators=indicators)


def refit_scores(recipe: Recipe, table: Table, rows: DistinctRows, halves: bool) -> LeftOut:
    """From fits that selected and learned without a fold, or with `halves` without each run of half of the folds.

    A blend's own folds would not do. Its weights were chosen on them, so on wide noise their error is far too low.
    """
    table = table.without_zero_weights().rows(rows.first)
    folds = [*rows.stratified_group_folds()]
    held = half_samples(folds) if halves else folds
    even = np.ones(table.classes)

    def scores(out: np.ndarray) -> np.ndarray:
        rest = np.where(out < rows.weights * (1 - 1e-12), rows.weights - out, 0)
        if not rest.any():
            return np.zeros((len(out), table.classes))
        return fitted(recipe, table._replace(weights=rest)).at_rows(table.X[out > 0], np.asarray, even)

    return left_out(rows, held, np.concatenate([scores(out) for out in held]))
