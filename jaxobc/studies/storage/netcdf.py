"""xarray Datasets as netCDF 3, with a format version and a checksum. SciPy reads and writes it."""

import hashlib
import io
import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray

FORMAT_VERSION = 1
_MAX_BYTES = 2**31 - 8  # in one variable


def _plain(value: Any) -> Any:
    array = np.asarray(value)
    return (array.astype(float) if array.dtype.kind in "biuf" else array).ravel().tolist()


def _checksum(dataset: "xarray.Dataset") -> str:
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
            name, variable.dims, variable.shape, None if numeric else _plain(variable.values), attributes=variable.attrs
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


def encoded(dataset: "xarray.Dataset") -> bytes | memoryview:
    encoding = {}
    for name, variable in dataset.variables.items():
        if variable.nbytes > _MAX_BYTES:
            raise ValueError(f"{name} takes {variable.nbytes / 1e9:.1f} GB, but a netCDF 3 variable holds at most 2.1.")
        if variable.dtype.kind == "i" and (abs(variable.values) >= 2**31).any():
            encoding[name] = {"dtype": "float64"}  # netCDF 3 has no longer integer
    return dataset.drop_encoding().to_netcdf(engine="scipy", format="NETCDF3_64BIT", encoding=encoding)


def _refusal(path: Path, cause: str) -> ValueError:
    return ValueError(f"{path} is damaged, or is not as jaxobc wrote it: {cause}. It is unchanged.")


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
        version, intact = int(dataset.attrs["format_version"]), dataset.attrs["checksum"] == _checksum(dataset)
    except Exception as error:
        raise _refusal(path, f"it cannot be read ({type(error).__name__}: {str(error)[:80]})") from None
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}, from a later jaxobc. Upgrade to open it.")
    if not intact:
        raise _refusal(path, "its checksum does not match")
    return dataset
