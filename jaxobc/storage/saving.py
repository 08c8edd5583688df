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
    """Write a model, population, classifier or sweep's results to a file.

    The file is netCDF 3, and is replaced whole or not at all. It holds numbers and text, never code, so what holds a
    function of your own cannot be saved, and a class of your own needs `register`. You may add coordinates, variables
    and attributes to results. What would not load equal is refused by name, and nothing is written.

    A fitted `OptimalBayesianClassifier` is saved with its report and without its table of training rows. It is refused
    if one subject has a leverage over 0.99 on a covariance that the file holds, or if within a class:

    - all but one subject have the same value of a feature, or one has 99% of the weight;
    - in a blend, one subject alone has a gap in a feature in which all the others agree;
    - there are only one or two subjects, or only so many have a value of a feature.

    So is one that would name a level with only one or two distinct rows. A subject is a row with its copies and near
    replicates, or a group. A single general model holds the moments of the rows with gaps apart, so the same tests
    apply among those.

    These are refused too, and so is whatever holds one of them. An effective population or an optimal classifier is
    refused with its Gaussian, Poisson or discrete posterior.

    - a classifier from `rules.knn`, and a posterior with an `S_factor`, whose columns are the rows less their mean;
    - a negative binomial posterior after rows with exposures, though not its `optimal_classifier`;
    - a general Gaussian posterior after a few rows with gaps, and a mixture of posteriors whose labels were drawn;
    - a `transfer_prior` or a blend whose covariances rest on too few rows;
    - a Gaussian posterior with a class of one or two rows, fewer rows than features, or a 0/1 flag that one row alone
      has or lacks;
    - a posterior of counts or categories with a class of one row;
    - a table of 16 or more bins, in which most rows have a bin to themselves.

    Args:
        path: The file.
        value: What to save.
        rows: Whether to save what holds training rows, or gives back a row or one subject's values. Only an estimator
            is judged by its rows. The last three tests above look for the traces that rows leave under a usual prior,
            so they can miss, and can refuse a stated prior.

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
    """Read back what `save` or a sweep wrote to a file.

    A damaged file is refused. A sweep's results from an earlier release have NaN for each measure that it did not
    record. An estimator comes back without its rows, so it keeps the figures that it was saved with.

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
