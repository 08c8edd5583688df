"""The series of a sweep: the values of a trial that it averages, for each rule and size."""

import itertools
from typing import Any, Generic, NamedTuple

import numpy as np

from jaxobc.base.types import T

Labels = dict[str, list[Any]]


class Kinds(NamedTuple, Generic[T]):
    """Something for each kind of series, in the order of a table of moments.

    Attributes:
        deviation: An estimate less the true error.
        error_difference: The rule's error less that of another. `metric_difference` is alike.
        mse_difference: One estimator's squared deviation less another's, each without its integration noise.
    """

    error: T
    estimate: T
    deviation: T
    metric: T
    error_difference: T
    mse_difference: T
    metric_difference: T


DIMENSIONS = Kinds[tuple[str, ...]](
    (),
    ("estimator",),
    ("estimator",),
    ("metric",),
    ("versus",),
    ("estimator", "versus_estimator"),
    ("versus", "metric"),
)
"""The dimensions that each kind has between rule and n."""

PAIRED = ("error_difference", "mse_difference", "metric_difference")


def dimensions_of(kind: str) -> tuple[str, ...]:
    return "rule", *getattr(DIMENSIONS, kind), "n"


def with_rivals(labels: Labels) -> Labels:
    """With what each rule and estimator is compared to: all of them, if there are several."""
    rivals = {"versus": labels["rule"], "versus_estimator": labels["estimator"]}
    return labels | {name: each if len(each) > 1 else [] for name, each in rivals.items()}


def series_names(labels: Labels) -> list[tuple[str, ...]]:
    """The kind and the labels of each series."""
    labels = with_rivals(labels)
    return [
        (kind, *names)
        for kind, dimensions in DIMENSIONS._asdict().items()
        for names in itertools.product(*map(labels.__getitem__, dimensions))
    ]


def on_diagonal(shape: tuple[int, ...], axis: int) -> np.ndarray:
    """Where a rule or an estimator along this axis is paired with itself along the next."""
    places = np.indices(shape, sparse=True)
    return places[axis] == places[axis + 1]


def by_kind(table: np.ndarray, labels: Labels) -> Kinds[np.ndarray]:
    """Views of a table of (..., series, n), each with its own dimensions in place of the series."""
    labels = with_rivals(labels)
    shapes = [[len(labels[name]) for name in dimensions] for dimensions in DIMENSIONS]
    pieces = np.split(table, np.cumsum([np.prod(shape, dtype=int) for shape in shapes[:-1]]), axis=-2)
    pairs = zip(pieces, shapes, strict=True)
    return Kinds(*(piece.reshape(*table.shape[:-2], *shape, table.shape[-1]) for piece, shape in pairs))
