"""One data set or many, of equal or unequal sizes, as a stack of checked samples."""

import operator
from typing import Any

import jax
import numpy as np

from jaxobc.base import checks
from jaxobc.base.data import as_labels, mask_array, require_aligned
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data
from jaxobc.models.operations import sample_for
from jaxobc.protocols import Model


def _as_array(name: str, given: Data) -> Any:
    """A copy, since an objective outlives the call."""
    array = mask_array(given) if name == "observed" else (checks.points if name == "X" else checks.numbers)(name, given)
    return array.copy() if isinstance(array, np.ndarray) else array


def _require_each_aligned(given: dict[str, Data]) -> None:
    require_aligned(**given)
    listed = {name: each for name, each in given.items() if isinstance(each, list | tuple)}
    if "X" in listed:
        for entries in zip(*listed.values(), strict=False):
            require_aligned(**dict(zip(listed, entries, strict=True)))


def _padded(name: str, arrays: list[Any], rows: list[int]) -> Any:
    arrays = [_as_array(name, array) for array in arrays]
    if [array.shape[:1] for array in arrays] != [(count,) for count in rows] or len({a.shape[1:] for a in arrays}) > 1:
        raise ValueError(f"{name} must hold a row for each label of each data set, with the same features in all.")
    checks.fits(f"The padded {name}", (len(rows), max(rows), *arrays[0].shape[1:]), "Use fewer data sets.")
    xp = checks.namespace(arrays)
    return xp.stack([xp.pad(a, [(0, max(rows) - len(a))] + [(0, 0)] * (a.ndim - 1)) for a in arrays])


def as_arrays(X: Data, y: Data, weights: Data, observed: Data = None, exposure: Data = None) -> tuple[Any, ...]:
    """These as arrays, or None. Data sets of unequal sizes are padded with rows of weight 0."""
    given = {"X": X, "y": y, "weights": weights, "observed": observed, "exposure": exposure}
    _require_each_aligned(given)
    if isinstance(y, list | tuple) and len({np.shape(labels) for labels in y}) > 1:
        rows = [len(as_labels(labels)) for labels in y]
        given["weights"] = [np.ones(count) for count in rows] if weights is None else weights
        return tuple(None if each is None else _padded(name, list(each), rows) for name, each in given.items())
    y = checks.numbers("y", y) if np.ndim(y) == 2 else as_labels(y)
    given |= {"y": y, "weights": np.ones(y.shape) if weights is None else weights}
    return tuple(None if each is None and name != "X" else _as_array(name, each) for name, each in given.items())


def _for_all_sets(wanted: tuple[str, tuple[int, ...]], array: Any) -> Any:
    name, shape = wanted
    if array is None:
        return None
    checks.shaped(name, array, shape[len(shape) - array.ndim :], "or that of all the data sets")
    return checks.namespace(array).broadcast_to(array, shape)


def as_stack(model: Model, X: Any, y: Any, weights: Any, observed: Any = None, exposure: Any = None) -> Sample:
    """Samples with a leading axis of data sets. All but X may be given once for all."""
    rank = 1 + len(model.space.shape)
    if X.ndim <= rank:
        return jax.tree.map(lambda leaf: leaf[None], sample_for(model, X, y, weights, observed, exposure))
    sets, rows = X.shape[:2]
    if sets == 0 or X.ndim > rank + 1 or not {y.shape, weights.shape} <= {(sets, rows), (rows,)}:
        raise ValueError(
            f"For data sets of {model.space}, X must have {rank + 1} axes, (sets, rows, ...), and y and weights shape "
            f"(sets, rows). Their shapes are {X.shape}, {y.shape} and {weights.shape}."
        )
    shapes = {"y": (sets, rows), "weights": (sets, rows), "observed": X.shape, "exposure": (sets, rows)}
    arrays = X, *map(_for_all_sets, shapes.items(), (y, weights, observed, exposure))
    try:
        joined = sample_for(model, *jax.tree.map(lambda each: each.reshape(sets * rows, *each.shape[2:]), arrays))
    except ValueError:
        for index in range(sets):
            try:
                sample_for(model, *jax.tree.map(operator.itemgetter(index), arrays))
            except ValueError as error:
                raise ValueError(f"In data set {index}: {error}") from None
        raise
    return jax.tree.map(lambda leaf: leaf.reshape(sets, rows, *leaf.shape[1:]), joined)
