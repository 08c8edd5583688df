"""Saving and loading models, populations, classifiers and results."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from jaxobc.base import checks
from jaxobc.base.things import Thing
from jaxobc.storage import files, netcdf, structure
from jaxobc.storage.rows import given_away

COMPLETIONS: dict[str, Callable[[Any], Any]] = {}
"""For a format of Dataset, what adds the variables that an earlier release did not write."""


def _refuse_rows(value: Any, finding: str | None) -> None:
    if finding:
        raise ValueError(
            f"A file of this {type(value).__name__} would give away training rows, or one subject's values: {finding}. "
            "Pass rows=True to save it all the same, and share that file only as you would share the data."
        )


def save(path: files.PathLike, value: Any, rows: bool = False) -> None:
    """Write a model, population, classifier or sweep's results as netCDF, replacing the file whole or not at all.

    The file holds numbers and text, never code, so what holds a function of your own cannot be saved, and a class of
    your own needs `register`. What would not load equal is refused by name, and nothing is written.

    A fitted `OptimalBayesianClassifier` is saved with its report and without its table of training rows.

    Args:
        path: The file.
        value: What to save.
        rows: Whether to save what holds training rows, or gives back a row or one subject's values. A vote of
            neighbours does, and so does a covariance of too few rows. An estimator is judged by its rows' leverage.
            Anything else has no rows to judge by, and is refused for the traces that rows leave under a usual prior.

    Raises:
        ValueError: If the value holds code, would not load equal, or would give away rows without `rows=True`.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     obc.save(f"{folder}/prior.nc", obc.discrete_model(beta=[[1, 2], [3, 4]]))
        ...     obc.load(f"{folder}/prior.nc").beta.tolist()
        [[1.0, 2.0], [3.0, 4.0]]
    """
    target = files.as_path("path", path)
    format_ = getattr(value, "attrs", {}).get("format", "")
    rows = checks.one_of("rows", rows, (True, False))
    if isinstance(value, Thing) and not checks.is_traced(value):
        data = netcdf.verified(structure.to_dataset(value), structure.KIND)
        _refuse_rows(value, None if rows else given_away(value))
    elif hasattr(type(value), "_stored"):
        fields = value._stored()
        data = netcdf.verified(structure.to_dataset(fields), structure.ESTIMATOR)
        _refuse_rows(value, None if rows else fields["given away"])
    elif hasattr(value, "data_vars") and format_.startswith("jaxobc "):
        data = netcdf.verified(value, format_.removeprefix("jaxobc "))
    else:
        raise ValueError(
            f"value must be a concrete model, population, classifier or sweep result, not a {type(value).__name__}."
        )
    with files.locked(target):
        files.replace(target, data)


def load(path: files.PathLike, *, dtype: Literal["float32", "float64"] | None = None) -> Any:
    """What `save`, or a sweep's ``out=``, wrote. A damaged file is refused.

    A sweep's results from an earlier release have NaN for each measure that it did not record.

    Args:
        path: The file.
        dtype: The float type to cast a model, population or classifier to. By default it keeps its own.

    Raises:
        ValueError: If the file is damaged, is from a later jaxobc, or holds float64 while x64 is off.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     obc.save(f"{folder}/line.nc", obc.linear_classifier([1, 2], 3))
        ...     obc.load(f"{folder}/line.nc").a.tolist()
        [1.0, 2.0]
    """
    dtype = checks.one_of("dtype", dtype, (None, "float32", "float64"))
    source = Path(path).expanduser()
    dataset = netcdf.decoded(netcdf.contents(source), source)
    if dataset.attrs["format"] == f"jaxobc {structure.ESTIMATOR}":
        checks.require(dtype != "float32", "An estimator computes in float64, so it cannot be loaded as float32.")
        front = importlib.import_module("jaxobc.sklearn")  # it is imported only on use
        return front.OptimalBayesianClassifier._restored(structure.from_dataset(dataset, None, on_host=True))
    if dataset.attrs["format"] == f"jaxobc {structure.KIND}":
        return structure.from_dataset(dataset, dtype)
    complete = COMPLETIONS.get(dataset.attrs["format"])
    return complete(dataset) if complete else dataset
