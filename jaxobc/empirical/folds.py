"""Folds that keep together the rows that are not independent: a row's copies, and a subject's repeated measures."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxobc.empirical.normalising import standardised
from jaxobc.empirical.replicates import coincide_by_chance, components, replicate_sets
from jaxobc.numerics.copies import copies_of

_FOLDS = 10
_PRIOR_GROUPS = 2.0  # Prior weight, in groups, on an intraclass correlation of 1.


def _first_appearances(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct key first appears, in rising order, and the place of every key among those."""
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(first), np.argsort(np.argsort(first))[place]


def numbered(names: Iterable[Hashable]) -> np.ndarray:
    """Numbers from 0 for the distinct names, in the order of their first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])


def row_keys(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    rows = np.where(np.isnan(X), np.inf, X + 0.0)  # -0.0 + 0.0 is 0.0
    return numbered((label, row.tobytes()) for label, row in zip(y, rows, strict=True))


def _linked(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Labels of the sets of rows that are joined by sharing either label."""
    return components(np.stack([first, first.max() + 1 + second]), first.max() + second.max() + 2)[first]


def fixed_order(X: np.ndarray, y: np.ndarray, weights: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """An order of the rows that depends on neither the given one nor the features' units: outwards from the mean."""
    used = np.flatnonzero(weights)
    z = standardised(X if weights.all() else X[used], weights[used])[0]
    radii = np.nansum(z * z, 1)
    ties = np.nan_to_num(z, copy=False, nan=np.pi) @ np.cos(np.arange(X.shape[1]))
    # Equal rows are told apart by the other rows of their class and of their group, and not by its name.
    marks = np.cos(radii + ties) * weights[used]
    group = np.zeros(len(used), int) if groups is None else groups[used]
    of_class = np.bincount(y[used], marks)[y[used]]
    of_group = np.bincount(group, np.cos(marks + of_class))[group]
    keys = group, y[used], of_group.round(7), of_class.round(7), weights[used], ties.round(7), radii.round(5)
    return np.append(used[np.lexsort(keys)], np.flatnonzero(weights == 0))


class DistinctRows(NamedTuple):
    """The distinct rows of a sample.

    Attributes:
        first: Where each first appears in the sample.
        place: Which of them each row of the sample is.
        y: Their labels.
        weights: The total weight of each one's copies.
        units: A label for each. Rows of one unit are left out together.
        observations: The independent observations that each stands for: 1, unless equal rows are mere coincidence.
    """

    first: np.ndarray
    place: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    units: np.ndarray
    observations: np.ndarray

    @property
    def has_replicates(self) -> bool:
        """Whether any unit has several distinct rows."""
        return len(np.unique(self.units)) < len(self.units)

    @property
    def spans_units(self) -> bool:
        """Whether at least two classes each have rows in several units."""
        labels = np.unique([self.y, self.units], axis=1)[0]
        return bool((np.bincount(labels) > 1).sum() >= 2)

    def ordered(self, order: np.ndarray) -> "DistinctRows":
        first, place, *rest = self
        return DistinctRows(first[order], np.argsort(order)[place], *(each[order] for each in rest))

    def only(self, kept: np.ndarray) -> "DistinctRows":
        """As if the sample were a mask of these rows, with no copies."""
        places = np.arange(np.count_nonzero(kept))
        return DistinctRows(places, places, self.y[kept], self.weights[kept], self.units[kept], self.observations[kept])

    def stratified_group_folds(self) -> Iterator[np.ndarray]:
        """The weight of each row that each fold holds. Units go to the folds in turn, class by class.

        In the `fixed_order` of the rows, neither the given order, the features' units nor the classes' names move a
        fold.
        """
        first_rows, unit = _first_appearances(self.units)
        order = np.argsort(_first_appearances(self.y[first_rows])[1], kind="stable")
        ends = np.cumsum(self.observations[first_rows][order])[np.argsort(order)][unit]
        for fold in range(_FOLDS):
            held = np.ceil((ends - fold) / _FOLDS) - np.ceil((ends - self.observations - fold) / _FOLDS)
            if held.any():
                yield self.weights * (held / self.observations)

    def design_effects(self, margins: np.ndarray, classes: int) -> np.ndarray:
        """For each class, its total weight over its effective sample size (Kish, 1965).

        Copies count once. Rows of a unit count as far as their left-out `margins` are uncorrelated.
        """
        w = self.weights
        totals = np.maximum(np.bincount(self.y, self.weights, classes), 1e-300)
        cells, cell = np.unique(self.units * classes + self.y, return_inverse=True)
        residuals = margins - (np.bincount(self.y, w * margins, classes) / totals)[self.y]
        pairs = np.bincount(cell, w) ** 2 - np.bincount(cell, w**2)
        products = np.bincount(cell, w * residuals) ** 2 - np.bincount(cell, (w * residuals) ** 2)
        scale = pairs.sum() * np.average(residuals**2, weights=w)
        several = (np.bincount(cell) > 1).sum()
        seen = np.clip(products.sum() / scale, 0, 1) if several and scale > 0 else 1
        correlation = (several * seen + _PRIOR_GROUPS) / (several + _PRIOR_GROUPS)
        own = np.bincount(self.y, w**2 / self.observations, classes)
        return np.maximum((own + correlation * np.bincount(cells % classes, pairs, classes)) / totals, 1)


def distinct_rows(X: np.ndarray, y: np.ndarray, weights: np.ndarray, groups: np.ndarray | None) -> DistinctRows:
    """Of rows with positive weights, and whole numbers that name their groups. Without those, replicates are sought."""
    keys = row_keys(X, y)
    repeats = keys.max() + 1 < len(y) or (weights >= 2).any()
    by_chance = repeats and coincide_by_chance(X[_first_appearances(keys)[0]])
    first, place = _first_appearances(keys if groups is None else keys * (groups.max() + 1) + groups)
    totals = np.bincount(place, weights)
    units = keys[first]
    if groups is not None:
        units = groups[first] if by_chance or not repeats else _linked(groups[first], units)
    elif not by_chance:
        units = replicate_sets(X[first], y[first])
    observations = copies_of(totals) if by_chance and groups is None else np.ones(len(first))
    return DistinctRows(first, place, y[first], totals, units, observations)


def half_samples(held: list[np.ndarray]) -> list[np.ndarray]:
    """What each cyclic run of half of the folds holds."""
    return [np.sum((held + held)[first : first + (len(held) + 1) // 2], 0) for first in range(len(held))]


class LeftOut(NamedTuple):
    """Each row's scores from a fit that left it out. A row that several folds hold has an entry for each.

    Attributes:
        log_densities: Up to a term common to the classes, (entries, K).
        y: The labels.
        weights: Each entry's effective number of independent observations.
        entries: For each row of the sample, an entry of its own.
        deflated: Whether the weights are less than the sample's, and so misstate the class probabilities.
    """

    log_densities: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    entries: np.ndarray
    deflated: bool

    def effects(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """From the sample's labels and weights: each class's weight for each independent observation."""
        classes = self.log_densities.shape[1]
        cases = np.bincount(self.y, self.weights, classes)
        return np.divide(np.bincount(y, weights, classes), cases, out=np.ones(classes), where=cases > 0)


def left_out(rows: DistinctRows, held: list[np.ndarray], log_densities: np.ndarray) -> LeftOut:
    """From the log densities of the rows that each fold held, one fold after another. Folds may overlap."""
    index = np.concatenate([np.flatnonzero(each) for each in held])
    weights = np.concatenate([w[w > 0] for w in held])
    weights = weights / round(weights.sum() / rows.weights.sum())
    y = rows.y[index]
    entries = np.unique(index, return_index=True)[1]
    own = np.eye(log_densities.shape[1], dtype=bool)[y]
    margins = np.arcsinh(np.clip(log_densities[own] - np.where(own, -np.inf, log_densities).max(1), -1e12, 1e12))
    effects = rows.design_effects(margins[entries], log_densities.shape[1])
    return LeftOut(log_densities, y, weights / effects[y], entries[rows.place], bool((effects > 1 + 1e-9).any()))
