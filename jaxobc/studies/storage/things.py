"""Models, populations and classifiers as a Dataset: their arrays as variables, and their structure as JSON."""

import dataclasses
import json
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxobc.base.protocols import Thing
from jaxobc.base.version import VERSION
from jaxobc.classifiers.bayes import BayesClassifier
from jaxobc.classifiers.neighbours import NeighboursClassifier
from jaxobc.classifiers.polynomial import LinearClassifier, QuadraticClassifier
from jaxobc.classifiers.selected import SelectedClassifier
from jaxobc.classifiers.table import TableClassifier
from jaxobc.classifiers.transformed import TransformedClassifier
from jaxobc.models.discrete import DiscreteModel
from jaxobc.models.finite import FiniteModel
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.transformed import TransformedModel
from jaxobc.numerics.factors import Factor
from jaxobc.populations.bijectors.affine import Affine
from jaxobc.populations.bijectors.johnson import Johnson
from jaxobc.populations.discrete import DiscretePopulation
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.mixture import MixturePopulation
from jaxobc.populations.student import IndependentStudentPopulation, StudentPopulation
from jaxobc.populations.transformed import TransformedPopulation

if TYPE_CHECKING:
    import xarray

KIND = "object"

# Only these types are ever built from a file. The tags and the field names are part of the format.
TYPES: dict[str, type] = {
    "gaussian model": GaussianModel,
    "discrete model": DiscreteModel,
    "finite model": FiniteModel,
    "transformed model": TransformedModel,
    "gaussian population": GaussianPopulation,
    "student population": StudentPopulation,
    "independent student population": IndependentStudentPopulation,
    "discrete population": DiscretePopulation,
    "mixture population": MixturePopulation,
    "transformed population": TransformedPopulation,
    "linear classifier": LinearClassifier,
    "quadratic classifier": QuadraticClassifier,
    "bayes classifier": BayesClassifier,
    "table classifier": TableClassifier,
    "neighbours classifier": NeighboursClassifier,
    "transformed classifier": TransformedClassifier,
    "selected classifier": SelectedClassifier,
    "factor": Factor,
    "affine": Affine,
    "johnson": Johnson,
}
_TAGS = {kind: tag for tag, kind in TYPES.items()}


def to_dataset(thing: Thing) -> "xarray.Dataset":
    import xarray

    variables = {}

    def of(value: Any, path: str) -> Any:
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, jax.Array | np.ndarray):
            variables[path] = [f"{path}_{axis}" for axis in range(value.ndim)], np.asarray(value)
            return {"variable": path}
        if type(value) not in _TAGS:
            raise ValueError(
                f"A {type(value).__name__} cannot be saved, since files hold numbers and never code. "
                "Save what it was made from, and make it again."
            )
        names = [field.name for field in dataclasses.fields(value)]
        fields = {name: of(getattr(value, name), f"{path}.{name}".removeprefix(".")) for name in names}
        return {"type": _TAGS[type(value)], "fields": fields}

    structure = json.dumps(of(thing, ""))
    return xarray.Dataset(
        variables, attrs={"structure": structure, "jaxobc_version": VERSION, "jax_version": jax.__version__}
    )


def from_dataset(dataset: "xarray.Dataset", dtype: str | None) -> Any:
    def of(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "variable" not in node:
            return TYPES[node["type"]](**{name: of(field) for name, field in node["fields"].items()})
        values = dataset[node["variable"]].values
        values = values.astype(dtype) if dtype and values.dtype.kind == "f" else values
        if jax.dtypes.canonicalize_dtype(values.dtype) != values.dtype:
            raise ValueError("JAX would round these float64 numbers. Turn on x64, or load with dtype='float32'.")
        return jnp.asarray(values)

    try:
        return of(json.loads(dataset.attrs["structure"]))
    except (KeyError, TypeError) as error:
        raise ValueError(f"The file holds something that this version of jaxobc does not know: {error}.") from None
