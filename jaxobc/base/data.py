"""Training samples, query points and indices of features, from what users pass."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.frames import column_names, gaps_as_nan, require_same_columns, require_same_order
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Counts, Space
from jaxobc.base.types import Data


def _first_used(X: Any, used: Any, column: int) -> Any:
    return X[np.broadcast_to(used, X.shape)[:, column].argmax(), column]


def _keeps_spread(X: Any, used: Any, dtype: np.dtype) -> Any:
    """Require integer or float64 data to keep their spread through the cast to a shorter float."""
    if X.size == 0 or (X.dtype.kind == "f" and X.dtype.itemsize <= dtype.itemsize):
        return True
    lost, spread = checks.rounding(X, used, dtype)
    kept = lost <= spread / 100
    if X.dtype.kind == "f":  # or else constant, to rounding
        kept |= spread <= 64 * float(np.finfo(X.dtype).eps) * checks.namespace(X, used).where(used, abs(X), 0).max(0)
    return checks.require(
        kept,
        lambda column: (
            f"Column {column} of X spans only {spread[column]:.3g} around {_first_used(X, used, column):.9g}, which "
            f"{dtype} cannot resolve. Centre and rescale it"
            + (", or turn on x64 and build the model in float64." if dtype == np.float32 else ".")
        ),
    )


def _are_indices(name: str, values: Any, count: int, ignored: Any, what: str, remedy: str) -> Any:
    xp = checks.namespace(values)
    return checks.require(
        ignored | ((values >= 0) & (values < count) & (values == xp.floor(values))),
        lambda *at: f"{name} must hold {what} from 0 to {count - 1}, but {checks.entry(name, values, at)}. {remedy}",
    )


_ENCODE = "Encode the labels, for example with numpy.unique(y, return_inverse=True)[1]."


def as_labels(y: Data) -> Any:
    try:
        y = checks.numbers("y", y)
    except ValueError as error:
        raise ValueError(f"{error} {_ENCODE}") from None
    if y.ndim != 1:
        raise ValueError(f"y must have shape (n,), one label a row, but has shape {y.shape}.")
    return y


def count_classes(y: Data, weights: Data = None) -> int:
    """The number of classes that concrete labels imply."""
    if checks.is_traced(y, weights):
        raise ValueError("The number of classes cannot be read from traced labels. Pass c or a loss matrix.")
    y = as_labels(y)
    used = np.isfinite(y) & (checks.numbers("weights", weights) != 0 if np.shape(weights) == y.shape else True)
    classes = int(y[used].max(initial=1)) + 1
    if classes > max(len(y), 2):
        raise ValueError(f"y holds the label {classes - 1} but only {len(y)} rows. {_ENCODE}")
    return classes


def require_aligned(X: Data, observed: Data = None, name: str = "X", **by_row: Data) -> None:
    """Refuse a mask, labels, weights or exposures that are labelled as X is, but in another order."""
    if (axes := getattr(observed, "axes", None)) is not None and len(axes) == 1:  # a Series, with one entry a feature
        require_same_columns("observed", list(axes[0]), column_names(X), f"the columns of {name}")
        observed = None
    if observed is not None:
        require_same_columns("observed", column_names(observed), column_names(X), f"the columns of {name}")
    require_same_order(**{name: X}, **by_row, observed=observed)


def mask_array(observed: Data) -> Any:
    """A mask as an array. That takes two steps for a frame of nullable booleans, which NumPy reads as objects."""
    mask = checks.namespace(observed).asarray(gaps_as_nan(observed))
    return np.array(mask.tolist()) if mask.dtype.kind == "O" else mask


def _as_mask(observed: Data, space: Space, shape: tuple[int, ...]) -> Any:
    observed = mask_array(observed)
    if space.bins is not None or observed.dtype != bool or observed.shape not in (space.shape, shape):
        raise ValueError(
            f"observed must be a boolean mask of real features, with shape {space.shape} or {shape}, "
            f"but is {observed.dtype} with shape {observed.shape}."
        )
    return observed


def _hides_nothing(mask: Any, unused: Any) -> bool:
    """Whether a mask is known to be true throughout every row that counts."""
    return not checks.is_traced(mask) and (mask if checks.is_traced(unused) else mask[~unused]).all()


def _training_mask(observed: Data, space: Space, unused: Any) -> Any:
    """(n, D), or None if it is known to hide nothing that counts."""
    if observed is None:
        return None
    shape = (len(unused), *space.shape)
    observed = _as_mask(observed, space, shape)
    observed = checks.namespace(observed).broadcast_to(observed, shape)
    return None if _hides_nothing(observed, unused) else observed


def as_exposure(exposure: Data, shape: tuple[int, ...], dtype: np.dtype, unused: Any = np.False_) -> tuple[Array, Any]:
    """Size factors of this shape, with 1 in place of any bad one; and whether those that count are good."""
    given = checks.numbers("exposure", exposure)
    if given.ndim:
        checks.shaped("exposure", given, shape, "one for each row, unless it is a scalar")
    xp = checks.namespace(given, unused)
    given = xp.broadcast_to(given, shape)
    good = checks.is_finite_in(given, dtype) & (given >= float(np.finfo(dtype).tiny))
    ok = checks.require(
        good | unused,
        lambda *at: (
            f"A size factor must be positive and finite, but {checks.entry('exposure', given, at)}. A row with no "
            "reads says nothing, so drop it."
        ),
    )
    return checks.cast(xp.where(good, given, 1), dtype), ok


def _labelled_mask(labelled: Data, unused: Any) -> Any:
    """(n,), or None if it is known that every row which counts has a label."""
    if labelled is None:
        return None
    mask = mask_array(labelled)
    if mask.shape != unused.shape or (mask.size and mask.dtype != bool):
        raise ValueError(
            f"labelled must be a boolean mask with shape {unused.shape}, True for each row that has a label, but is "
            f"{mask.dtype} with shape {mask.shape}. From indices, use numpy.isin(numpy.arange(len(X)), indices)."
        )
    return None if _hides_nothing(mask, unused) or not mask.size else mask


def as_sample(
    X: Data,
    y: Data,
    weights: Data,
    classes: int,
    space: Space,
    dtype: np.dtype,
    observed: Data = None,
    exposure: Data = None,
    labelled: Data = None,
) -> Sample:
    """A checked sample. Rows of zero weight may hold anything; a bad traced sample gets NaN weights."""
    require_aligned(X, observed, y=y, weights=weights, exposure=exposure, labelled=labelled)
    X = checks.points("X", X)
    y = as_labels(y)
    if X.size == 0 == len(y):
        X = X.reshape((0, *space.shape))
    checks.shaped("X", X, (len(y), *space.shape), f"a row for each of the {len(y)} labels in y")
    weights = np.ones(len(y)) if weights is None else checks.numbers("weights", weights)
    checks.shaped("weights", weights, y.shape, "one for each row of X")
    ok = checks.non_negative("weights", weights, dtype)
    unused = weights == 0
    if (labelled := _labelled_mask(labelled, unused)) is not None:
        y = checks.namespace(y, labelled).where(labelled, y, 0)
    remedy = f"If some rows have no label, give update the mask labelled=. {_ENCODE}"
    ok &= _are_indices("y", y, classes, unused, "class labels", remedy)
    ignored = unused[:, None] if space.shape else unused
    if (observed := _training_mask(observed, space, unused)) is not None:
        X = checks.namespace(X, observed).where(observed, X, 0)
        ignored = ignored | ~observed
    X, valid = _clean("X", X, space, dtype, ignored)
    if space.bins is None:
        ok &= _keeps_spread(X, ~ignored, dtype)
    if exposure is not None:
        exposure, positive = as_exposure(exposure, y.shape, dtype, unused)
        ok &= positive
    xp = checks.namespace(y)
    labels = xp.where((y >= 0) & (y < classes), y, 0).astype(np.int32)
    weights = checks.cast(weights, dtype, ok & (valid is True or valid.all()))
    mask = None if observed is None else jnp.array(observed)
    sample = Sample(_stored(X, space, dtype), jnp.asarray(labels), weights, classes, space.bins, None, mask, exposure)
    return sample if labelled is None else dataclasses.replace(sample, labelled=jnp.array(labelled))


def _clean(name: str, x: Any, space: Space, dtype: np.dtype, ignored: Any) -> tuple[Any, Any]:
    """Points with 0 for each bad entry, and True or a traced mask of the entries that were good or ignored."""
    xp = checks.namespace(x, ignored)
    if isinstance(space, Counts):
        good = checks.is_finite_in(x, dtype) & (x >= 0) & (x == xp.floor(x))
        passed = checks.require(
            good | ignored, lambda *at: f"{name} must hold counts, whole and from 0, but {checks.entry(name, x, at)}."
        )
    elif space.bins is None:
        if xp is np and checks.is_finite_in(np.array([x.min(initial=0), x.max(initial=0)]), dtype).all():
            return x, True  # without a copy
        good = checks.is_finite_in(x, dtype)
        passed = checks.require(
            good | ignored,
            lambda *at: (
                f"{name} must be finite in {dtype}, but {checks.entry(name, x, at)}. Drop or impute NaN "
                "and infinite values, or mark missing ones with observed=~numpy.isnan(X)."
            ),
        )
    else:
        good = (x >= 0) & (x < space.bins) & (x == xp.floor(x))
        passed = _are_indices(name, x, space.bins, ignored, "bins", "Give the model more bins, or renumber them.")
    return xp.where(good, x, 0), True if passed is True else good | ignored


def _stored(x: Any, space: Space, dtype: np.dtype) -> Array:
    return checks.cast(x, dtype if space.bins is None else np.dtype(np.int32))


def as_points(x: Data, observed: Data, space: Space, dtype: np.dtype, name: str = "x") -> tuple[Array, Array | None]:
    """Checked query points, and their mask of observed features: (D,) or the shape of x.

    A bad traced point is left for the computation to turn into NaN: it is NaN, or bin -1.
    """
    require_aligned(x, observed, name)
    x = checks.points(name, x)
    if space.shape and x.shape[-1:] != space.shape:
        raise ValueError(
            f"{name} must have shape (..., {space.shape[0]}), with the features last, but has shape {x.shape}."
        )
    ignored: Any = np.False_
    if observed is not None:
        observed = _as_mask(observed, space, x.shape)
        ignored = ~observed[(None,) * (x.ndim - observed.ndim)]
        observed = jnp.array(observed)
    if checks.is_traced(x) and not space.is_discrete and observed is None:
        return checks.cast(x, dtype), None  # NaN and infinity spread by themselves, and this path is hot
    x, valid = _clean(name, x, space, dtype, ignored)
    if valid is not True:
        x = _stored(x, space, dtype)
        return checks.cast(x, dtype, valid) if space.bins is None else jnp.where(valid, x, -1), observed
    x = x.astype(dtype if space.bins is None else np.int32, copy=False)
    return (x if checks.is_traced(x) else jax.device_put(x)), observed  # jnp.asarray would copy it twice


def as_feature_sample(X: Data, y: Data, weights: Data, classes: int | None, dtype: Any = None) -> Sample:
    """A checked sample of real features, with no model to say how many there are."""
    require_aligned(X, y=y, weights=weights)
    dtype = dtype or checks.float_dtype(X)
    X = checks.points("X", X)
    if X.ndim != 2 or X.shape[1] == 0:
        raise ValueError(f"X must have shape (n, D), but has shape {X.shape}.")
    if classes is None and checks.is_traced(y, weights):
        raise ValueError("The number of classes cannot be read from traced labels. Pass classes=.")
    classes = count_classes(y, weights) if classes is None else checks.whole_number("classes", classes, 1, 2**24)
    return as_sample(X, y, weights, classes, Space(X.shape[1:]), dtype)


def as_feature_indices(name: str, features: Data, side: int) -> tuple[Array, Any]:
    """Distinct indices from indices or a concrete mask, and whether traced ones passed."""
    xp = checks.namespace(features)
    indices = xp.asarray(gaps_as_nan(features))
    if xp is np and indices.dtype == bool:
        indices = np.flatnonzero(checks.shaped("A mask of features", indices, (side,), "one entry a feature"))
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or not len(indices):
        raise ValueError(f"{name} must be a list of at least one integer index, or a concrete boolean mask.")
    ordered = xp.sort(indices)
    ok = checks.require(
        (ordered[0] >= 0) & (ordered[-1] < side) & (ordered[1:] > ordered[:-1]).all(),
        f"{name} must be distinct indices from 0 to {side - 1}.",
    )
    return jnp.array(indices, jnp.int32), jnp.asarray(ok)
