"""The model check of a fit, and the warnings that tell a user to do something else."""

import reprlib
import warnings
from typing import Any

import jax
import numpy as np

from jaxobc.empirical.default_prior import check_family
from jaxobc.empirical.members import completed
from jaxobc.empirical.normalising import pulled
from jaxobc.inference.model_check import ModelCheck, check_model
from jaxobc.models.mappings import marginal
from jaxobc.sklearn._fits import Fit, Recipe, with_own_prior
from jaxobc.sklearn._tables import Table, evenly

_ROWS, _FEATURES, _DRAWS = 256, 64, 199  # the most that a check reads, and the samples that it draws
_COUNTED_FEATURES = 50  # fewer whole-numbered columns are as likely to be scores or ages


class ModelCheckWarning(UserWarning):
    """The training sample does not suit the model. The message says what to do."""


def of_own_prior(recipe: Recipe, table: Table, fit: Fit) -> ModelCheck | None:
    """On the complete rows. None if they leave the posterior improper."""
    table, side = table.counted().columns(fit.selected), len(fit.selected)
    whole = table.rows(~np.isnan(table.X).any(1))
    if table.has_gaps and len(whole.y):
        fit = with_own_prior(recipe._replace(prior=fit.prior, select=None), whole, np.arange(side))
    if not (len(whole.y) and fit.is_proper()):
        return None
    columns = evenly(np.arange(side), _FEATURES)
    part = fit.prior if len(columns) == side else marginal(fit.prior, columns)
    X, y, weights = jax.tree.leaves(whole.thinned(_ROWS).columns(columns).sample(pad_features=False))
    return jax.device_get(check_model(part, X, y, weights=weights, key=jax.random.key(0), draws=_DRAWS))


def of_learned_prior(recipe: Recipe, table: Table, fit: Fit) -> ModelCheck:
    """Whether the normalised classes could be Gaussian. Gaps are filled by one draw."""
    table = table.counted()
    covariance = recipe.covariance_on(table)
    columns = evenly(np.flatnonzero(fit.usable), _FEATURES) if fit.usable.any() else np.zeros(1, int)
    table = table.columns(fit.selected[columns]).thinned(_ROWS)
    z = (
        np.nan_to_num(table.X * 0)
        if not fit.usable.any()
        else pulled(jax.tree.map(lambda leaf: leaf[:, columns], fit.prior.bijector), table.X)
    )
    z, y, weights = completed(z, table.y, table.weights, table.classes, once=True)
    sample = Table(z, y, weights, table.classes).sample()
    return jax.device_get(check_family(jax.random.key(0), sample, covariance, recipe.shared, _DRAWS))


def _are_raw_counts(X: np.ndarray) -> bool:
    """Many columns of whole numbers from 0, with a long tail. An image's pixels have none."""
    if X.shape[1] < _COUNTED_FEATURES:
        return False
    values = X[:: len(X) // 256 + 1, :: X.shape[1] // 2048 + 1].ravel()
    values = values[~np.isnan(values)]
    if not values.any() or (values < 0).any() or (values % 1).any():
        return False
    return values.max() > 255 or 20 * np.median(values[values > 0]) <= values.max() < 255


def advise(recipe: Recipe, table: Table, fit: Fit, unordered: list[Any], level: float) -> None:
    messages = []
    if fit.check is not None and fit.check.p_value <= level:
        aspect = max(fit.check.scores, key=lambda name: float(fit.check.scores[name]))  # type: ignore[union-attr]
        is_bee = recipe.suits_bee(table)
        messages.append(
            f"The sample contradicts your prior (p = {fit.check.p_value:.3f}), most of all in its {aspect}. "
            f"The probabilities rest on the prior, {'and so does error_' if is_bee else 'and error_ less so'}. "
            "Check its units and its order of classes, widen it, or leave it out so that one is learned."
        )
    if recipe.prior is None and _are_raw_counts(table.X):
        messages.append(
            "The features look like raw counts, whose size reflects each sample's depth of sequencing. Fit and predict "
            "on log counts per million: np.log2(1 + 1e6 * X / X.sum(axis=1, keepdims=True)). If they are intensities, "
            "take their logs. check_level=None turns this off."
        )
    if unordered:
        messages.append(
            f"The columns {reprlib.repr(unordered)} are categories in no order, but were read as numbers. Encode them, "
            "as pandas.get_dummies does, or make them numbers if their order means something."
        )
    for message in messages:
        warnings.warn(message, ModelCheckWarning, stacklevel=4)
