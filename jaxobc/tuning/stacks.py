"""One data set or many, of equal or unequal sizes, as a stack of checked samples."""

from typing import Any

import jax
import numpy as np

from jaxobc.base import checks
from jaxobc.base.data import as_labels
from jaxobc.base.protocols import Model
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data
from jaxobc.models.operations import sample_for


def _padded(name: str, arrays: list[Any], rows: list[int]) -> Any:
    arrays = [(checks.points if name == "X" else checks.numbers)(name, array) for array in arrays]
    if [array.shape[:1] for array in arrays] != [(count,) for count in rows] or len({a.shape[1:] for a in arrays}) > 1:
        raise ValueError(f"{name} must hold a row for each label of each data set, with the same features in all.")
    checks.fits(f"The padded {name}", (len(rows), max(rows), *arrays[0].shape[1:]), "Use fewer data sets.")
    xp = checks.namespace(arrays)
    return xp.stack([xp.pad(a, [(0, max(rows) - len(a))] + [(0, 0)] * (a.ndim - 1)) for a in arrays])


def as_arrays(X: Data, y: Data, weights: Data) -> tuple[Any, Any, Any]:
    """X, y and weights as arrays. Data sets of unequal sizes are padded with rows of weight 0."""
    if isinstance(y, list | tuple) and len({np.shape(labels) for labels in y}) > 1:
        rows = [len(as_labels(labels)) for labels in y]
        weights = [np.ones(count) for count in rows] if weights is None else weights
        return _padded("X", list(X), rows), _padded("y", list(y), rows), _padded("weights", list(weights), rows)
    y = checks.numbers("y", y) if np.ndim(y) == 2 else as_labels(y)
    return checks.points("X", X), y, np.ones(y.shape) if weights is None else checks.numbers("weights", weights)


def as_stack(model: Model, X: Any, y: Any, weights: Any) -> Sample:
    """Samples with a leading axis of data sets. Labels and weights may be given once for all."""
    rank = 1 + len(model.space.shape)
    if X.ndim <= rank:
        return jax.tree.map(lambda leaf: leaf[None], sample_for(model, X, y, weights))
    sets, rows = X.shape[:2]
    if sets == 0 or X.ndim > rank + 1 or not {y.shape, weights.shape} <= {(sets, rows), (rows,)}:
        raise ValueError(
            f"For data sets of {model.space}, X must have {rank + 1} axes, (sets, rows, ...), and y and weights shape "
            f"(sets, rows). Their shapes are {X.shape}, {y.shape} and {weights.shape}."
        )
    y, weights = (checks.namespace(each).broadcast_to(each, (sets, rows)) for each in (y, weights))
    try:
        joined = sample_for(model, X.reshape(sets * rows, *X.shape[2:]), y.ravel(), weights.ravel())
    except ValueError:
        for index in range(sets):
            try:
                sample_for(model, X[index], y[index], weights[index])
            except ValueError as error:
                raise ValueError(f"In data set {index}: {error}") from None
        raise
    return jax.tree.map(lambda leaf: leaf.reshape(sets, rows, *leaf.shape[1:]), joined)
