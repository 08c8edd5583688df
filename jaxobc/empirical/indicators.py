"""Columns of categories as 0/1 indicators of their levels. A level is held as a whole number, and NaN marks a gap."""

from typing import NamedTuple

import numpy as np

from jaxobc.base import checks
from jaxobc.empirical.folds import DistinctRows

_FEWEST = 3, 5  # the subjects that a level needs: a tenth of the sample, held within these


class Indicators(NamedTuple):
    """The map from levels to indicators. A column's first stays in its place, and any others follow the table.

    Two common levels need one indicator. More get one each, so that none is singled out. Other levels count as gaps.

    Attributes:
        places: Of the columns of categories.
        common: For each, the levels that are not rare.
        fewest: The subjects that a common level has at least.
    """

    places: np.ndarray
    common: list[np.ndarray]
    fewest: int

    def _further(self) -> list[np.ndarray]:
        return [levels[1:] if len(levels) > 2 else levels[:0] for levels in self.common]

    def sources(self, width: int) -> np.ndarray:
        """For each column that it makes of a table, the column that it comes from."""
        return np.append(np.arange(width), np.repeat(self.places, [*map(len, self._further())]))

    def marks(self, made: int) -> np.ndarray:
        """Whether each of the columns that it made is an indicator."""
        columns = np.arange(made)
        return np.isin(columns, self.places) | (columns >= made - sum(map(len, self._further())))

    def levels(self, width: int) -> np.ndarray:
        """For each column that it makes, the level. -1 marks one of numbers, or of fewer than three levels."""
        first = np.full(width, -1)
        first[self.places] = [levels[0] if len(levels) > 2 else -1 for levels in self.common]
        return np.concatenate([first, *self._further()])

    def __call__(self, X: np.ndarray) -> np.ndarray:
        parts = [X.astype(float)]
        for place, levels in zip(self.places, self.common, strict=True):
            flags = X[:, place, None] == levels
            flags = np.where(flags.any(1, keepdims=True), flags, np.nan)
            parts[0][:, place] = flags[:, 0] if len(levels) > 1 else 0
            if len(levels) > 2:
                parts.append(flags[:, 1:])
        return np.hstack(parts)


def _subjects(cells: np.ndarray, rows: DistinctRows, size: int = 0) -> np.ndarray:
    """How many lie in each cell, from each distinct row's, which is NaN if it has none."""
    seen = np.flatnonzero(~np.isnan(cells))
    once = seen[np.unique([cells[seen], rows.units[seen]], axis=1, return_index=True)[1]]
    return np.bincount(cells[once].astype(int), rows.observations[once], size)


def lone_indicators(X: np.ndarray, indicators: Indicators, rows: DistinctRows, classes: int) -> np.ndarray:
    """The places of all the indicators of each column that sets one subject apart in its class.

    That class's own covariance would give back the subject's row. So it would if the subject alone has a gap, which
    is filled in, in a column with a level that the class lacks.
    """
    places = []
    for place, levels in zip(indicators.places, indicators.common, strict=True):
        values = X[rows.first, place]
        cells = np.where(np.isin(values, levels), np.searchsorted(levels, values), len(levels)) * classes + rows.y
        counts = _subjects(cells, rows, (len(levels) + 1) * classes).reshape(-1, classes)
        lacks_a_level = (counts[:-1] == 0).any(0)
        if (counts[:-1] == 1).any() or (lacks_a_level & (counts[-1] == 1)).any():
            places.append(place)
    return np.flatnonzero(np.isin(indicators.sources(X.shape[1]), places))


def learn_indicators(X: np.ndarray, places: np.ndarray, rows: DistinctRows) -> Indicators:
    """From the distinct `rows` of X. The labels play no part."""
    fewest = int(np.clip(_subjects(np.zeros(len(rows.y)), rows)[0] // 10, *_FEWEST))
    common = [np.flatnonzero(_subjects(X[rows.first, place], rows) >= fewest).astype(np.int32) for place in places]
    found = Indicators(places, common, fewest)
    width = len(found.sources(X.shape[1]))
    checks.fits("The indicators of the categories", (len(X), width), "Merge levels, or drop the column with most.")
    return found


def level_scores(levels: np.ndarray, class_weights: np.ndarray, common: np.ndarray) -> tuple[np.ndarray, int]:
    """A number for each common level, under which the most variance lies between the classes (Fisher, 1940).

    Also the place of the level that has the largest share of that variance. Its number is above the mean.
    """
    counts = class_weights @ (levels[:, None] == common)
    counts = counts[counts.any(1)]
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    axis = np.linalg.svd((counts - expected) / np.sqrt(expected), full_matrices=False)[2][0]
    largest = int(abs(axis).round(9).argmax())
    return axis * np.sign(axis[largest]) / np.sqrt(counts.sum(0)), largest
