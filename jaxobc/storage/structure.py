"""Models, populations and classifiers as a Dataset: their arrays as variables, and their structure as JSON."""

import dataclasses
import json
import re
from typing import TYPE_CHECKING, Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.functions import is_library_type
from jaxobc.base.things import Thing, is_users_thing
from jaxobc.base.version import VERSION
from jaxobc.storage import migrations  # noqa: F401 (for its tags)
from jaxobc.storage.tags import RETIRED, Pinned
from jaxobc.storage.things import SAVED, SAVED_TYPES

if TYPE_CHECKING:
    import xarray

KIND = "object"
ESTIMATOR = "estimator"

K = TypeVar("K", bound=type)

_SEQUENCES = {"tuple": tuple, "list": list}


def register(kind: K, tag: str) -> K:
    """Let `save` and `load` handle a class of your own.

    It takes a class of population, model or classifier, and returns it. A file holds the tag and the fields, never
    code, so register the class before loading too. A field that was added since the file was written takes its default.

    Args:
        kind: The class.
        tag: Its name in files, with a prefix of your own, such as "mylab.belief". The class itself may be renamed.

    Raises:
        ValueError: If the tag belongs to another class.

    Examples:
        >>> class Cut(obc.Classifier):
        ...     at: jax.Array
        >>> obc.register(Cut, "mylab.cut") is Cut
        True
    """
    if not (isinstance(kind, type) and issubclass(kind, Thing)) or is_library_type(kind):
        raise ValueError(f"register takes your own subclass of Population, Model or Classifier, not {kind!r}.")
    if not (isinstance(tag, str) and re.fullmatch(r"[\w-]+(\.[\w-]+)+", tag)):
        raise ValueError(f"tag must be a prefix of your own and a name, such as 'mylab.belief', not {tag!r}.")
    if tag in SAVED and SAVED[tag].kind.__qualname__ != kind.__qualname__:  # a notebook may define a class again
        raise ValueError(f"The tag {tag!r} already belongs to {SAVED[tag].kind.__qualname__}. Choose another.")
    names = [each.name for each in dataclasses.fields(kind)]  # type: ignore[arg-type]
    SAVED[tag] = Pinned(tag, kind, dict(zip(names, names, strict=True)))
    SAVED_TYPES[kind] = SAVED[tag]
    return kind


def _unsaved(value: Any) -> ValueError:
    name = type(value).__name__
    if is_users_thing(value):
        return ValueError(f"A {name} can be saved once it has a tag: call obc.register({name}, 'mylab.name').")
    return ValueError(
        f"A {name} cannot be saved, since files hold numbers and never code. "
        "Save what it was made from, and make it again."
    )


def to_dataset(thing: Any) -> "xarray.Dataset":
    import xarray

    variables: dict[str, Any] = {}

    def of(value: Any, path: str) -> Any:
        if value is None or type(value) in (str, int, float, bool):
            return value
        if isinstance(value, jax.Array | np.ndarray | np.generic) and isinstance(value.dtype, np.dtype):
            if not value.size:  # netCDF 3 reads a length of 0 as unlimited
                return {"empty": [value.shape, value.dtype.name]}
            name = path if re.fullmatch(r"[\w.]+", path, re.ASCII) and path not in variables else f"{len(variables)}th"
            variables[name] = [f"{name}_{axis}" for axis in range(value.ndim)], np.asarray(value)
            return {"uint32" if value.dtype == np.uint32 else "variable": name}  # netCDF 3 has no unsigned type
        if type(value) in _SEQUENCES.values():
            return {type(value).__name__: [of(each, f"{path}.{place}") for place, each in enumerate(value)]}
        if type(value) is dict and all(type(name) is str for name in value):
            return {"dict": {name: of(each, f"{path}.{name}") for name, each in value.items()}}
        if (pinned := SAVED_TYPES.get(type(value))) is None:
            raise _unsaved(value)
        fields = {name: of(each, f"{path}.{name}".removeprefix(".")) for name, each in pinned.fields(value).items()}
        return {"type": pinned.tag, "fields": fields}

    structure = json.dumps(of(thing, ""))
    return xarray.Dataset(
        variables, attrs={"structure": structure, "jaxobc_version": VERSION, "jax_version": jax.__version__}
    )


def _built(tag: str, fields: dict[str, Any]) -> Any:
    if tag in RETIRED:
        return RETIRED[tag](**fields)
    if tag not in SAVED and "." in tag:
        raise ValueError(f"The file holds a {tag!r}. Import its class, and call obc.register(the class, {tag!r}).")
    pinned = SAVED[tag]
    required = {name for name, attribute in pinned.attributes.items() if not hasattr(pinned.kind, attribute)}
    if not required <= set(fields) <= set(pinned.attributes):
        raise ValueError(
            f"The file's {tag!r} has the fields {list(fields)}, but {pinned.kind.__name__} has {[*pinned.attributes]}."
        )
    return pinned.built(fields)


def from_dataset(dataset: "xarray.Dataset", dtype: str | None, on_host: bool = False) -> Any:
    def array(values: np.ndarray) -> Array | np.ndarray:
        if on_host:
            return values
        values = values.astype(dtype) if dtype and values.dtype.kind == "f" else values
        if jax.dtypes.canonicalize_dtype(values.dtype) != values.dtype:
            raise ValueError(
                f"JAX would round these {values.dtype} numbers. Turn on x64, or load with dtype='float32'."
            )
        return jnp.asarray(values)

    def of(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "type" in node:
            return _built(node["type"], of({"dict": node["fields"]}))
        ((kind, held),) = node.items()
        if kind == "dict":
            return {name: of(each) for name, each in held.items()}
        if kind == "uint32":
            return array(dataset[held].values.astype(np.uint32))
        if kind == "empty":
            return array(np.zeros(0, held[1]).reshape(held[0]))
        return array(dataset[held].values) if kind == "variable" else _SEQUENCES[kind](map(of, held))

    try:
        return of(json.loads(dataset.attrs["structure"]))
    except (KeyError, TypeError) as error:
        raise ValueError(f"The file holds something that this version of jaxobc does not know: {error}.") from None
