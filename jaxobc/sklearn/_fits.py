"""One fit of the core to a table, with x64 on. It holds NumPy arrays, which keep their float64 through pickle."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxobc.base import checks
from jaxobc.base.protocols import Model, Population
from jaxobc.base.types import Tensor
from jaxobc.empirical.default_prior import check_family, learn
from jaxobc.empirical.gaps import learn_with_gaps
from jaxobc.inference.model_check import ModelCheck, check_model
from jaxobc.models.gaussian.covariances import check_general_fits
from jaxobc.models.gaussian.model import Covariance
from jaxobc.models.mappings import marginal
from jaxobc.models.operations import effective, update
from jaxobc.numerics.copies import copies_of
from jaxobc.populations.densities import fill_empty_classes, relative_log_density
from jaxobc.populations.queries import at_points
from jaxobc.sklearn._tables import Table, evenly, highest, padded, room_for

MOST_GENERAL = 512
"""The most features for which the default covariance is general, and not diagonal."""
MOST_SAMPLED = 128
"""The same where there are gaps, so that a general covariance needs Gibbs sampling."""

_CHECKED = (256, 64)  # the most rows and features that a model check reads
_CHECK_DRAWS = 199
_FOLDS = 10


class Recipe(NamedTuple):
    """The estimator's checked parameters. One that `imputes` was pickled by 0.1.0, whose refits must match its fit."""

    prior: Model | None
    c: np.ndarray | None
    sampling: Any
    covariance: str
    shared: bool
    select: int | None
    imputes: bool = True

    @property
    def trusts_model(self) -> bool:
        """Whether nothing but the update saw the sample, so that the BEE applies."""
        return self.prior is not None and self.select is None

    def covariance_for(self, features: int, has_gaps: bool) -> Covariance:
        general = (
            features <= (MOST_SAMPLED if has_gaps else MOST_GENERAL)
            if self.covariance == "auto"
            else self.covariance == "general"
        )
        return "general" if general else "diagonal"


@dataclasses.dataclass
class Fit:
    """A posterior on the `selected` features and any padding, of which only the `usable` ones are ever observed."""

    prior: Any
    posterior: Any
    selected: np.ndarray
    usable: np.ndarray
    check: ModelCheck | None = None

    @property
    def features(self) -> np.ndarray:
        """The indices of the columns that count."""
        return self.selected[self.usable[: len(self.selected)]]

    def unpadded(self, model: Model) -> Model:
        checks.require(self.usable.any(), "Every column was constant in training, so there is no model of them.")
        return model if self.usable.all() else jax.device_get(marginal(model, self.usable))

    def is_proper(self) -> bool:
        try:
            effective(self.posterior)
        except ValueError:
            return False
        return True

    def expected_c(self) -> np.ndarray:
        return np.asarray(effective(self.posterior).c)

    def at_rows(self, X: np.ndarray, query: Any, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A function of a query's values, a chunk of rows at a time. Chunks have few sizes, so seldom compile."""
        population, side = effective(self.posterior), len(self.usable)
        example = function(np.zeros((0, population.classes)))
        result, step = np.zeros((len(X), *example.shape[1:]), example.dtype), max(1, 2**21 // side)
        for first in range(0, len(X), step):
            block, out = X[first : first + step, self.selected], result[first : first + step]
            gaps = np.isnan(block).any(1)  # rows with NaN go apart, since each needs a factorisation of its own
            for rows, masked in ((np.flatnonzero(~gaps), False), (np.flatnonzero(gaps), True)):
                size = min(16 if masked else 256 if len(X) < 2**16 else 2**13, step)
                for start in range(0, len(rows), size):
                    own = rows[start : start + size]
                    x = np.pad(padded(block[own], len(own), side), ((0, size - len(own)), (0, 0)), mode="edge")
                    observed = self.usable & ~np.isnan(x) if masked else self.usable
                    out[own] = function(np.asarray(at_points(query, population, x, observed))[: len(own)])
        return result


def _is_proper_after(prior: Model, table: Table, recipe: Recipe) -> bool:
    own = recipe._replace(prior=prior, select=None)
    return _with_own_prior(own, table, np.arange(table.X.shape[1]), False).is_proper()


def _with_own_prior(recipe: Recipe, table: Table, selected: np.ndarray, checked: bool) -> Fit:
    prior: Any = recipe.prior if recipe.select is None else marginal(recipe.prior, selected)  # type: ignore[arg-type]
    sample = table.sample(pad_features=False)
    gaps: Any = {"observed": sample.observed, "key": jax.random.key(0)} if table.has_gaps else {}
    posterior = update(prior, sample.X, sample.y, weights=sample.weights, sampling=recipe.sampling, **gaps)
    fit = Fit(jax.device_get(prior), jax.device_get(posterior), selected, np.ones(len(selected), bool))
    table = table.rows(~np.isnan(table.X).any(1))
    if checked and len(table.y) and (_is_proper_after(prior, table, recipe) if gaps else fit.is_proper()):
        columns = evenly(np.arange(len(selected)), _CHECKED[1])
        part = prior if len(columns) == len(selected) else marginal(prior, columns)
        X, y, weights = jax.tree.leaves(table.thinned(_CHECKED[0]).columns(columns).sample(pad_features=False))
        fit.check = check_model(part, X, y, weights=weights, key=jax.random.key(0), draws=_CHECK_DRAWS)
    return fit


def _with_default_prior(recipe: Recipe, table: Table, selected: np.ndarray, checked: bool) -> Fit:
    rows, covariance = len(table.y), recipe.covariance_for(len(selected), table.has_gaps)
    if covariance == "general":
        check_general_fits((1 if recipe.shared else table.classes, *(room_for(len(selected), 16),) * 2), 8)
    sample = table.sample()
    held = {"c": recipe.c, "alpha": np.ones(table.classes) if recipe.c is None else None}
    if not table.has_gaps:
        prior, varies, z = jax.device_get(learn(sample, covariance, recipe.shared))
        prior = dataclasses.replace(prior, base=dataclasses.replace(prior.base, **held))
        posterior = update(prior, sample.X, sample.y, weights=sample.weights, sampling=recipe.sampling)
        fit = Fit(prior, jax.device_get(posterior), selected, varies)
    elif found := learn_with_gaps(sample, covariance, recipe.shared, recipe.sampling, held):
        (prior, varies, z), posterior = jax.device_get(found)
        fit = Fit(prior, posterior, selected[varies[: len(selected)]], np.ones(varies.sum(), bool))
    else:  # every column is constant
        return _with_default_prior(recipe, table._replace(X=np.zeros_like(table.X)), selected, checked)
    if checked:
        columns = evenly(
            np.argsort(~varies, kind="stable")[: max(varies.sum(), min(len(selected), _CHECKED[1]))], _CHECKED[1]
        )
        part = table._replace(X=z[:rows]).thinned(_CHECKED[0]).columns(columns).sample()
        fit.check = check_family(jax.random.key(0), part, covariance, recipe.shared, _CHECK_DRAWS)
    return fit


def fitted(recipe: Recipe, table: Table, checked: bool) -> Fit:
    table, selected = table.imputed() if recipe.imputes else table, np.arange(table.X.shape[1])
    if recipe.select is not None:
        selected = highest(table.log_bayes_factors(recipe.shared), recipe.select)
    fitter = _with_default_prior if recipe.prior is None else _with_own_prior
    fit = fitter(recipe, table.columns(selected), selected, checked)
    return dataclasses.replace(fit, check=jax.device_get(fit.check))


def _log_densities(population: Population, x: Tensor, observed: Tensor) -> Tensor:
    return relative_log_density(fill_empty_classes(population), x, observed)


def left_out_scores(recipe: Recipe, table: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Log densities, up to a common term, from fits that selected and learned without a fold; and labels and weights.

    The copies that the rows stand for are dealt out to the folds in turn, class by class.
    """
    copies, order = copies_of(table.weights), np.argsort(table.y, kind="stable")
    ends, worth, parts = np.cumsum(copies[order])[np.argsort(order)], table.weights / copies, []
    for fold in range(_FOLDS):
        out = np.ceil((ends - fold) / _FOLDS) - np.ceil((ends - copies - fold) / _FOLDS)
        if (held := out > 0).any():
            refit = fitted(recipe, table._replace(weights=(copies - out) * worth), checked=False)
            parts.append((refit.at_rows(table.X[held], _log_densities, np.asarray), table.y[held], (out * worth)[held]))
    scores, y, weights = map(np.concatenate, zip(*parts, strict=True))
    return scores, y, weights
