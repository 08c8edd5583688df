"""The model check of a fit, and the warnings that tell a user to do something else."""

import reprlib
import warnings
from collections.abc import Callable, Iterable

import jax
import numpy as np

from jaxobc.empirical.default_prior import check_family
from jaxobc.empirical.folds import row_keys
from jaxobc.empirical.members import completed
from jaxobc.empirical.normalising import inverse_transform
from jaxobc.empirical.ranges import far_out
from jaxobc.empirical.replicates import coincide_by_chance
from jaxobc.inference.model_check import ModelCheck, check_model
from jaxobc.models.mappings import marginal
from jaxobc.sklearn._fits import Fit, Recipe, with_given_prior
from jaxobc.sklearn._tables import Table, evenly_spaced
from jaxobc.sklearn._text import doubt_about_levels

_ROWS = 256  # the most that a check reads
_FEATURES = 64  # the same
_DRAWS = 199  # the replicate samples that it draws
_SHARED = 0.05  # the share of new rows that may equal training rows unremarked


class ModelCheckWarning(UserWarning):
    """A warning that the data do not suit the estimator's model.

    The message says what to do.
    """


def of_given_prior(recipe: Recipe, table: Table, fit: Fit) -> ModelCheck | None:
    """The model check on the complete rows. None if they leave the posterior improper."""
    table = table.without_zero_weights().columns(fit.selected)
    width = len(fit.selected)
    whole = table.rows(~np.isnan(table.X).any(1))
    if table.has_gaps and len(whole.y):
        fit = with_given_prior(recipe._replace(prior=fit.prior, select=None), whole, np.arange(width))
    if not (len(whole.y) and fit.is_proper()):
        return None
    columns = evenly_spaced(np.arange(width), _FEATURES)
    part = fit.prior if len(columns) == width else marginal(fit.prior, columns)
    X, y, weights = jax.tree.leaves(whole.thinned(_ROWS).columns(columns).sample(pad_features=False))
    return jax.device_get(check_model(part, X, y, weights=weights, key=jax.random.key(0), draws=_DRAWS))


def of_learned_prior(recipe: Recipe, table: Table, fit: Fit) -> ModelCheck:
    """Whether the normalised classes could be Gaussian. Gaps are filled by one draw."""
    table = fit.as_modelled(table.without_zero_weights())
    covariance = recipe.covariance_on(table)
    columns = evenly_spaced(np.flatnonzero(fit.usable), _FEATURES) if fit.usable.any() else np.zeros(1, int)
    table = table.columns(fit.selected[columns]).thinned(_ROWS)
    if fit.usable.any():
        z = inverse_transform(jax.tree.map(lambda leaf: leaf[:, columns], fit.prior.bijector), table.X)
    else:
        z = np.zeros_like(table.X)
    z, y, weights = completed(z, table.y, table.weights, table.classes, once=True)
    sample = Table(z, y, weights, table.classes).sample()
    return jax.device_get(check_family(jax.random.key(0), sample, covariance, recipe.shared, _DRAWS))


def has_normalised_weights(table: Table) -> bool:
    """Whether the weights are so small that each class is worth about one row, as when they sum to 1."""
    return table.weights.sum() < min(1.5 * table.classes, np.count_nonzero(table.weights) / 2)


def small_weights(table: Table) -> str:
    return (
        f"sample_weight sums to {table.weights.sum():.3g} over {np.count_nonzero(table.weights)} rows. A weight is the "
        "number of times that a row counts, so the sample is worth only that many. If the weights are relative, divide "
        "them by their mean."
    )


def warn_of_row_numbers(names: list[str]) -> None:
    warnings.warn(
        f"Left out, since they number the rows and would predict the outcome in a file sorted by it: {names}. "
        "Drop such a column, or add 0.5 to it if it is a measurement.",
        ModelCheckWarning,
        stacklevel=4,
    )


def warn_of_far_rows(fit: Fit, X: np.ndarray, names: Callable[[], list[str]]) -> None:
    if fit.limits is None:  # stored by 0.2.0
        return
    rows, columns = far_out(fit.limits, fit.blocks(X))
    if len(rows):
        finding = f"{len(rows)} of {len(X)} rows lie far outside the range of the training rows, such as row {rows[0]}"
    elif len(columns):
        far = np.take(names(), fit.sources(X.shape[1])[fit.selected[columns]]).tolist()
        finding = f"{reprlib.repr(far)} lie far outside their range in training"
    elif fit.log_counts is not None and fit.log_counts.are_too_small(X):
        finding = "The fit was to raw counts, and these rows lie far outside their range"
    else:
        return
    warnings.warn(
        f"{finding}, so their predictions cannot be trusted. Give the features in the units of the fit: logs to a fit "
        "on logs, and counts to one on counts.",
        ModelCheckWarning,
        stacklevel=4,
    )


def warn_of_training_rows(training: Table, new: Table) -> None:
    """Warn if `new` repeats rows of the fit.

    Equal rows prove nothing if the columns have so few values that independent ones are often equal.
    """
    both = training._replace(groups=None).followed_by(new._replace(groups=None))
    keys = row_keys(both.X, both.y)
    seen = np.isin(keys[len(training.y) :], keys[: len(training.y)])
    if seen.mean() > _SHARED and not coincide_by_chance(both.X[np.unique(keys, return_index=True)[1]]):
        warnings.warn(
            f"{seen.sum()} of these {len(seen)} rows were in the fit, such as row {seen.argmax()}, so the figures are "
            "too good. Evaluate on new rows, or read diagnostics().",
            ModelCheckWarning,
            stacklevel=4,
        )


def advise(table: Table, fit: Fit, categories: dict[str, Iterable[str]], level: float) -> None:
    """Warn of a contradicted prior, small weights and doubtful `categories`, which has the levels of each column."""
    messages = []
    if fit.check is not None and fit.check.p_value <= level:
        aspect = max(fit.check.scores, key=lambda name: float(fit.check.scores[name]))  # type: ignore[union-attr]
        messages.append(
            f"The sample contradicts your prior (p = {fit.check.p_value:.3f}), most of all in its {aspect}. "
            "The probabilities rest on the prior, and so does error_ where it is the BEE. "
            "Check its units and its order of classes, widen it, or leave it out so that one is learned."
        )
    if table.weights.sum() < np.count_nonzero(table.weights) / 5 or has_normalised_weights(table):
        messages.append(small_weights(table))
    for name, levels in categories.items():
        if doubt := doubt_about_levels([*levels]):
            messages.append(f"{name} {doubt}")
    for message in messages:
        warnings.warn(message, ModelCheckWarning, stacklevel=4)
