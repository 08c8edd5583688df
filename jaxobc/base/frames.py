"""What masked arrays, Series and frames say beyond their values: their gaps, and their labels."""

import sys

import numpy as np

from jaxobc.base.types import Data


def gaps_as_nan(value: Data) -> Data:
    """Masked entries and pandas's NA as NaN. A frame keeps its names, and what has no gaps is left as it is."""
    if isinstance(value, list | tuple) and any(isinstance(each, list | tuple | np.ma.MaskedArray) for each in value):
        return [*map(gaps_as_nan, value)]
    if np.ma.is_masked(value):
        return np.where(value.mask, np.nan, value.data if value.dtype.kind in "biuf" else value.data.astype(object))
    if (pandas := sys.modules.get("pandas")) is None:
        return value
    if isinstance(value, list | tuple):
        return [np.nan if each is pandas.NA else each for each in value]
    if isinstance(value, pandas.DataFrame | pandas.Series):
        plain = all(isinstance(each, np.dtype) and each != object for each in np.atleast_1d(value.dtypes))  # noqa: E721
        has_na = not plain and value.isna().to_numpy().any()
        return value.astype(object).where(value.notna(), np.nan) if has_na else value
    if isinstance(value, np.ndarray | pandas.api.extensions.ExtensionArray) and value.dtype.kind == "O":
        return np.where(pandas.isna(value), np.nan, value)
    return np.nan if value is pandas.NA else value


def in_label_order(value: Data, axes: int = 1) -> Data:
    """A Series or frame whose first `axes` are labelled 0, 1, ... in some order, sorted by those labels."""
    for axis, labels in enumerate(getattr(value, "axes", ())[:axes]):
        if set(labels) == set(range(len(labels))):
            value = value.take(np.argsort(list(labels)), axis=axis)
    return value
