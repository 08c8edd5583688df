"""Where the parts of a sweep lie in the whole, and which of them gives each result."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxobc.studies.sweeps.series import DIMENSIONS, PAIRED, Labels, series_names
from jaxobc.studies.sweeps.tally import Tally, different_sweeps

_OF_ESTIMATORS = ("estimate", "deviation", "mse_difference")


class Place(NamedTuple):
    """A tally, with the indices in the whole of its grid points, and of its labels along each dimension."""

    tally: Tally
    points: np.ndarray
    along: dict[str, np.ndarray]

    def cells(self, *between: np.ndarray) -> tuple[np.ndarray, ...]:
        """An index of (grid point, rule, *between, n)."""
        return np.ix_(self.points, self.along["rule"], *between, self.along["n"])


def _union(name: str, lists: list[list[Any]]) -> list[Any]:
    """In order of appearance; but numbers that ascend in every list still ascend."""
    labels = list(dict.fromkeys(itertools.chain(*lists)))
    is_text = {isinstance(label, str) for label in labels}
    if len(is_text) > 1:
        raise different_sweeps(f"the grid's {name} has numbers in one and text in another")
    ascends = not any(is_text) and all(each == sorted(each) for each in lists)
    return np.array(sorted(labels)).tolist() if ascends else labels


def _unions(groups: list[Labels]) -> Labels:
    return {name: _union(name, [each[name] for each in groups]) for name in groups[0]}


def _indices(own: Labels, everyone: Labels) -> dict[str, np.ndarray]:
    def along(name: str) -> np.ndarray:
        index = {label: place for place, label in enumerate(everyone[name])}
        return np.array([index[label] for label in own[name]], int)

    return {name: along(name) for name in everyone}


class Whole:
    """The grid and the labels that some tallies span, and the place of each."""

    def __init__(self, tallies: list[Tally]) -> None:
        self.grid = _unions([each.definition.grid for each in tallies])
        self.labels = _unions([each.definition.labels for each in tallies])
        self.points = math.prod(map(len, self.grid.values()))
        if self.points > sum(len(each.table) for each in tallies):
            raise ValueError(
                f"The parts' grids span {self.points:,} points, but do not hold them all. Sweep the rest too."
            )
        self.places = [*map(self._placed, tallies)]
        self.series = series_names(self.labels)
        self._indices = {name: index for index, name in enumerate(self.series)}

    def _placed(self, tally: Tally) -> Place:
        points = np.zeros(1, int)
        for name, indices in _indices(tally.definition.grid, self.grid).items():
            points = np.add.outer(points * len(self.grid[name]), indices).ravel()
        return Place(tally, points, _indices(tally.definition.labels, self.labels))

    def shape(self, *between: int) -> tuple[int, ...]:
        """The shape of (grid point, rule, *between, n)."""
        return self.points, len(self.labels["rule"]), *between, len(self.labels["n"])

    def series_of(self, place: Place) -> np.ndarray:
        """The indices of a tally's series."""
        return np.array([self._indices[name] for name in series_names(place.tally.definition.labels)])

    @functools.cached_property
    def skipped(self) -> frozenset[tuple[str, str]]:
        """Each rule and estimator that some tally keeps apart, and that none ran together."""
        definitions = [place.tally.definition for place in self.places]
        ran = (
            set(itertools.product(each.labels["rule"], each.labels["estimator"])) - each.skipped for each in definitions
        )
        return frozenset().union(*(each.skipped for each in definitions)).difference(*ran)

    def _lacks(self, skipped: frozenset[tuple[str, str]]) -> np.ndarray:
        """Which (rule, series, 1) would need one of these skipped pairs of a rule and an estimator."""
        estimators = [names if kind in _OF_ESTIMATORS else [] for kind, *names in self.series]
        lacks = [
            [any((rule, name) in skipped for name in names) for names in estimators] for rule in self.labels["rule"]
        ]
        return np.array(lacks)[..., None]

    def givers(self) -> np.ndarray:
        """The first tally that holds each (grid point, rule, series, n), or -1 for a pair or a skipped estimate."""
        givers = np.full(self.shape(len(self.series)), -1)
        for index, place in reversed([*enumerate(self.places)]):
            cells = place.cells(self.series_of(place))
            lacks = np.broadcast_to(self._lacks(place.tally.definition.skipped), givers.shape)
            givers[cells] = np.where(lacks[cells], givers[cells], index)
        is_paired = np.array([kind in PAIRED for kind, *_ in self.series])[:, None]
        if (missing := (givers < 0) & ~is_paired & ~self._lacks(self.skipped)).any():
            raise ValueError(f"No part has {self.first_cell(missing)}. Sweep that too, and add it.")
        return givers

    def first_cell(self, mask: np.ndarray) -> str:
        """In words, the first marked (grid point, rule, series, n)."""
        *at, rule, series, n = np.unravel_index(mask.argmax(), (*map(len, self.grid.values()), *mask.shape[1:]))
        kind, *names = self.series[series]
        point = {axis: labels[index] for (axis, labels), index in zip(self.grid.items(), at, strict=True)}
        what = f"the {getattr(DIMENSIONS, kind)[0]} {names[0]!r} for " if names else ""
        where = f"the grid point {point} and " if point else ""
        return f"{what}the rule {self.labels['rule'][rule]!r} at {where}n = {self.labels['n'][n]}"
