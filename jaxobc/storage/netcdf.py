"""xarray Datasets as netCDF 3, with a format version and a checksum. SciPy reads and writes it."""

import hashlib
import io
import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxobc.storage.descriptions import without_data
from jaxobc.storage.tags import FORMAT_VERSION, check_version

if TYPE_CHECKING:
    import xarray

_MAX_BYTES = 2**31 - 8  # in one variable


def _plain(value: Any, time_unit: str = "ns") -> Any:
    array = np.asarray(value)
    array = array.astype(f"{array.dtype.kind}8[{time_unit}]") if array.dtype.kind in "Mm" else array
    return (array.astype(float) if array.dtype.kind in "biuf" else array).ravel().tolist()


def _checksum(dataset: "xarray.Dataset", time_unit: str = "ns") -> str:
    """Of names, attributes and values, in a form that does not depend on how netCDF stores them."""
    total = hashlib.sha256()

    def add(*words: Any, attributes: dict[Any, Any]) -> None:
        listed = {name: _plain(value) for name, value in attributes.items() if name != "checksum"}
        total.update(json.dumps([words, listed], sort_keys=True, default=str).encode())

    add(attributes=dataset.attrs)
    for name in sorted(dataset.variables, key=str):
        variable = dataset.variables[name]
        numeric = variable.dtype.kind in "biuf"
        add(
            name,
            variable.dims,
            variable.shape,
            None if numeric else _plain(variable.values, time_unit),
            attributes=variable.attrs,
        )
        flat = variable.values.ravel() if numeric else np.zeros(0)
        for start in range(0, len(flat), 2**20):
            piece = flat[start : start + 2**20].astype("<f8")
            total.update(np.where(np.isnan(piece), np.nan, piece).tobytes())
    return total.hexdigest()


def stamped(dataset: "xarray.Dataset", kind: str) -> "xarray.Dataset":
    """The dataset, marked with what it is, the format version and its checksum."""
    dataset = dataset.assign_attrs(format=f"jaxobc {kind}", format_version=FORMAT_VERSION)
    return dataset.assign_attrs(checksum=_checksum(dataset))


def encoded(dataset: "xarray.Dataset") -> bytes:
    encoding = {}
    for name, variable in dataset.variables.items():
        if variable.nbytes > _MAX_BYTES:
            raise ValueError(f"{name} takes {variable.nbytes / 1e9:.1f} GB, but a netCDF 3 variable holds at most 2.1.")
        if variable.dtype.kind in "Mm" or (variable.dtype.kind in "iu" and (abs(variable.values) >= 2**31).any()):
            encoding[name] = {"dtype": "float64"}  # netCDF 3 has no longer integer
    # A copy, since Python 3.13 complains if it collects a view with its buffer, as after a failed save.
    return bytes(dataset.drop_encoding().to_netcdf(engine="scipy", format="NETCDF3_64BIT", encoding=encoding))


def _round_trip(dataset: "xarray.Dataset") -> bytes:
    with warnings.catch_warnings(action="ignore"):
        data = encoded(dataset)
    back = decoded(data, Path("the file"))
    for name, variable in dataset.variables.items():
        # The checksum has compared the rest, but takes all numbers for float64.
        is_huge = variable.dtype.kind in "iu" and (abs(variable.values) > 2**53).any()
        if is_huge and variable.values.tolist() != back[name].values.tolist():
            raise ValueError("it has integers that float64 would round")
        if (name in dataset.coords) != (name in back.coords) or not variable.equals(back.variables[name]):
            raise ValueError("it would load as something else")
    return data


def verified(dataset: "xarray.Dataset", kind: str) -> bytes:
    """A file's bytes, if they load as the dataset that they came from. Otherwise it names what stands in the way."""
    import xarray

    if "study_digest" in dataset.attrs and "study" in dataset.attrs:
        dataset = without_data(dataset)

    def attempt(part: "xarray.Dataset", what: str) -> bytes:
        try:
            return _round_trip(stamped(part, kind))
        except Exception as error:
            cause = "it would not load as it was" if "the file is damaged" in str(error) else str(error)[:200]
            raise ValueError(
                f"{what} cannot be saved in netCDF 3: {cause}. Rename or drop it, or use plain numbers or text."
            ) from None

    try:
        return attempt(dataset, f"The combination of {', '.join(map(repr, dataset.variables))}")
    except ValueError:
        for name, value in dataset.attrs.items():
            attempt(xarray.Dataset(attrs={name: value}), f"The attribute {name!r}")
        for name in (*dataset.coords, *dataset.data_vars):
            attempt(xarray.Dataset({name: dataset.variables[name].to_base_variable()}), repr(name))
        raise


def _refusal(path: Path, cause: str) -> ValueError:
    return ValueError(f"{path} is damaged, or is not as jaxobc wrote it: {cause}. The file is unchanged.")


def contents(path: Path) -> bytes:
    """A file's bytes, unless its first few show that it is something else."""
    with open(path, "rb") as handle:
        if handle.read(3) != b"CDF":
            raise _refusal(path, "it is not a netCDF 3 file")
        handle.seek(0)
        return handle.read()


def decoded(data: bytes, path: Path) -> "xarray.Dataset":
    """The checked dataset in a file's bytes."""
    import xarray

    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = xarray.load_dataset(io.BytesIO(data), engine="scipy")
        version = int(dataset.attrs["format_version"])
        # Dates load in nanoseconds, and release 0.1.0 took their checksum in the unit that they were given in.
        intact = any(dataset.attrs["checksum"] == _checksum(dataset, unit) for unit in ("ns", "us"))
    except Exception as error:
        raise _refusal(path, f"it cannot be read ({type(error).__name__}: {str(error)[:80]})") from None
    check_version(path, version)
    if not intact:
        raise _refusal(path, "its checksum does not match")
    return dataset
