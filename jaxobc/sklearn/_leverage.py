"""Whether the moments in a fit give back one subject's values.

A row's leverage is the largest share that it has in the sum of squares of any affine function of the features. At 1,
some such function is 0 in every other row, and the second moments times that function are the row. A subject's is
the same share for all its rows together: the largest eigenvalue of their block of the hat matrix.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxobc.empirical.folds import DistinctRows
from jaxobc.models.blend import BlendModel
from jaxobc.models.gaussian.gaps.known import KnownCovarianceModel
from jaxobc.models.gaussian.gaps.monotone import MonotoneGaussianModel
from jaxobc.models.gaussian.gaps.uneven import UnevenGaussianModel
from jaxobc.models.gaussian.low_rank import LowRankGaussianModel
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.mixture import MixtureModel
from jaxobc.models.monte_carlo import DrawnModels
from jaxobc.models.transformed import TransformedModel
from jaxobc.populations.members import member_of
from jaxobc.sklearn._fits import Fit
from jaxobc.sklearn._tables import Table, padded
from jaxobc.storage.rows import members_of

_MOST_LEVERAGE = 0.99  # past which a row comes back to within a tenth of a standard deviation
_MOST_IN_A_COLUMN = 1 - 1e-6  # among many columns of a small class, some come near 1 by chance, and none shows it


class Subjects(NamedTuple):
    """Distinct rows, with NaN for gaps.

    Attributes:
        units: The subject of each, as a number.
        observations: The subjects that each stands for: 1, unless equal rows are mere coincidence.
        places: Where each is in the caller's X.
        names: The columns' names.
        are_levels: Whether each column is the indicator of a level.
    """

    Z: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    units: np.ndarray
    observations: np.ndarray
    places: np.ndarray
    names: np.ndarray
    are_levels: np.ndarray

    def rows(self, index: np.ndarray) -> "Subjects":
        return Subjects(*(each[index] for each in self[:-2]), self.names, self.are_levels)  # type: ignore[call-arg]

    def columns(self, index: Any) -> "Subjects":
        return self._replace(Z=self.Z[:, index], names=self.names[index], are_levels=self.are_levels[index])

    def by_class(self) -> list["Subjects"]:
        return [self.rows(self.y == label) for label in np.unique(self.y)]

    def deviations(self) -> tuple[np.ndarray, np.ndarray]:
        """Of one class: each entry's share of its column's weight, and its deviation. Both are 0 in a gap."""
        seen = ~np.isnan(self.Z)
        shares = seen * self.weights[:, None]
        shares /= np.maximum(shares.sum(0), 1e-300)
        offsets = np.where(seen, self.Z - np.fmin.reduce(self.Z, 0), 0)
        return shares, np.where(seen, offsets - (shares * offsets).sum(0), 0)


def _unit_length(columns: np.ndarray) -> np.ndarray:
    columns = columns / np.maximum(abs(columns).max(0), 1e-300)
    return columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)


def _in_a_column(own: Subjects, shared: bool) -> str | None:
    """What one class's mean and variance of each feature give back. A level's mean alone only counts its subjects."""
    own = own.rows(np.argsort(own.units, kind="stable"))
    starts = np.unique(own.units, return_index=True)[1]
    shares, deviations = own.deviations()
    intercept = np.sqrt(shares)
    slope = _unit_length(intercept * deviations)
    # A subject's leverage in a column is the larger eigenvalue of [[a, b], [b, c]], its block of these two's products.
    a, b, c = (np.add.reduceat(each, starts) for each in (intercept * intercept, intercept * slope, slope * slope))
    observations = own.observations[starts, None]
    subjects = ((a > 0) * observations).sum(0)
    few = (subjects > 0) & (subjects < 3)
    if few.any():
        where = "" if few.all() else f" with a value of {own.names[few.argmax()]}"
        return f"the class of row {own.places[0]} has only one or two subjects{where}"
    leverage = (a + c) / 2 + np.hypot((a - c) / 2, b)
    is_lone = (leverage / observations > _MOST_IN_A_COLUMN) & ~(shared & own.are_levels)
    found = np.argwhere(is_lone | (a / observations > _MOST_LEVERAGE))
    if not len(found):
        return None
    subject, column = found[0]
    return f"in its class, the subject of row {own.places[starts[subject]]} alone accounts for {own.names[column]}"


def _in_a_filled_gap(own: Subjects) -> str | None:
    """If a feature is otherwise constant in a class, its covariances there are a multiple of the filled-in row."""
    is_constant = np.fmin.reduce(own.Z, 0) == np.fmax.reduce(own.Z, 0)
    for column in np.flatnonzero(is_constant & np.isnan(own.Z).any(0)):
        lacking = np.isnan(own.Z[:, column])
        if np.ptp(own.units[lacking]) == 0 and own.observations[lacking].max() == 1:
            return (
                f"in its class, the subject of row {own.places[lacking][0]} alone has a gap or a rare level in "
                f"{own.names[column]}, which is filled in where the others all agree"
            )
    return None


def _in_a_covariance(rows: Subjects) -> str | None:
    """What the classes' means and their pooled scatter give back. A gap counts as its class's mean."""
    design = np.zeros(rows.Z.shape)
    labels = np.unique(rows.y)
    for label in labels:
        design[rows.y == label] = rows.rows(rows.y == label).deviations()[1]
    root = np.sqrt(rows.weights)[:, None]
    vectors, values, _ = np.linalg.svd(_unit_length(root * design), full_matrices=False)
    means = _unit_length(root * (rows.y[:, None] == labels))
    basis = np.hstack([means, vectors[:, values > 1e-7 * values[0]]]) / np.sqrt(rows.observations)[:, None]
    totals = np.bincount(rows.units, (basis * basis).sum(1))  # no eigenvalue of a block exceeds its trace
    for unit in np.flatnonzero(totals > _MOST_LEVERAGE):
        own = rows.units == unit
        leverage = np.linalg.norm(basis[own], 2) ** 2
        if leverage > _MOST_LEVERAGE:
            return (
                f"the subject of row {rows.places[own][0]} has a leverage of {leverage:.3f}, so the means and "
                "covariances give back its values. That is so of a class with hardly more rows than features, and of a "
                "category that one subject alone has"
            )
    return None


def _in_moments(rows: Subjects, is_general: bool, shared: bool) -> Iterator[str | None]:
    if not len(rows.y):
        return
    classes = rows.by_class()
    yield from (_in_a_column(own, shared) for own in classes)
    if is_general:
        yield from map(_in_a_covariance, [rows] if shared else classes)


def _findings(model: Any, rows: Subjects) -> Iterator[str | None]:
    """For each set of moments that a posterior holds, or that differences within it give."""
    gaps = np.isnan(rows.Z)
    if isinstance(model, TransformedModel):
        Z = jax.vmap(model.bijector.inverse)(jnp.asarray(rows.Z), jnp.asarray(rows.y))
        yield from _findings(model.base, rows._replace(Z=np.asarray(Z)))
    elif isinstance(model, BlendModel):
        for member, columns in zip(model.members, model.columns, strict=True):
            yield from _in_moments(rows.columns(columns), True, member.shared)
            if not member.shared:
                yield from map(_in_a_filled_gap, rows.columns(columns).by_class())
    elif isinstance(model, LowRankGaussianModel):
        yield "the columns of its posterior's S_factor are the rows, less their mean"
    elif isinstance(model, GaussianModel):
        yield from _in_moments(rows, model.covariance == "general", model.shared)
    elif isinstance(model, UnevenGaussianModel | KnownCovarianceModel):
        yield from _in_moments(rows, is_general=False, shared=False)
    elif isinstance(model, MonotoneGaussianModel):  # stages differ by the rows that stop between them
        for count in np.unique(gaps.sum(1)):
            yield from _with_gaps(_in_moments(rows.rows(gaps.sum(1) == count), True, model.shared), count > 0)
    elif type(model) is DrawnModels:  # Gibbs draws differ along the rows that lack a feature
        member = member_of(model.members, 0)
        yield from _findings(member, rows)
        for lacking in gaps.T:
            yield from _with_gaps(_findings(member, rows.rows(lacking)), True)
    elif type(model) is MixtureModel:
        for member in members_of(model.members):
            yield from _findings(member, rows)
    else:
        yield from _in_moments(rows, True, False)


def _with_gaps(findings: Iterator[str | None], have_gaps: bool) -> Iterator[str | None]:
    which = "rows with the same gap" if have_gaps else "complete rows"
    return (f"the posterior holds the moments of {which} apart, and among those {each}" for each in findings if each)


def disclosed_subject(
    table: Table, distinct: DistinctRows, places: np.ndarray, fit: Fit, names: list[str]
) -> str | None:
    """How the fit to this modelled table gives back a subject's values, if it does.

    `distinct` is of the rows that have a weight, and `places` says where each row is in the caller's X.
    """
    first = np.flatnonzero(table.weights > 0)[distinct.first]
    width = fit.posterior.space.shape[0]
    are_levels = np.zeros(len(names), bool) if fit.indicators is None else fit.indicators.marks(len(names))
    rows = Subjects(
        padded(table.X[np.ix_(first, fit.selected)], len(first), width),
        distinct.y,
        distinct.weights,
        distinct.units,
        distinct.observations,
        places[first],
        padded(np.array(names, object)[fit.selected], width),
        padded(are_levels[fit.selected], width),
    )
    return next(filter(None, _findings(fit.posterior, rows)), None)
