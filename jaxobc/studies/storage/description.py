"""A study as JSON: readable in a results file, and the same only if the study is."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxobc.studies.blocks import inner_jaxprs
from jaxobc.studies.kernel import traced_trial
from jaxobc.studies.rules._host import Learner
from jaxobc.studies.study import Study, class_counts

_MOST_LISTED = 1024  # numbers of an array; a larger one is given by its digest


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _array(value: Any) -> Any:
    is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    array = np.asarray(jax.random.key_data(value) if is_key else value)
    if array.size <= _MOST_LISTED and array.dtype.kind in "biuf":
        return {"dtype": str(array.dtype), "values": array.tolist()}
    return {
        "dtype": str(array.dtype),
        "shape": list(array.shape),
        "sha256": hashlib.sha256(array.tobytes()).hexdigest(),
    }


def _program(jaxpr: Any) -> str:
    """A digest of what a traced function computes, and so of whatever it read from outside."""
    constants, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
    numbers: dict[Any, int] = {}

    def named(variables: Any) -> list[Any]:
        return [_array(v.val) if isinstance(v, Literal) else numbers.setdefault(v, len(numbers)) for v in variables]

    def settings(equation: Any) -> list[str]:
        values = jax.tree.leaves({name: value for name, value in equation.params.items() if name != "name"})
        return [str(value) for value in values if isinstance(value, int | float | np.dtype)]

    steps: list[Any] = [list(map(_array, constants)), named([*jaxpr.constvars, *jaxpr.invars])]
    for each in jaxpr.eqns:
        wiring = named([*each.invars, *each.outvars])
        steps.append([each.primitive.name, wiring, settings(each), list(map(_program, inner_jaxprs(each)))])
    return digest([steps, named(jaxpr.outvars)])


def describe(study: Study) -> Any:
    """Every field of a study. Users' functions go by their names, and by the digest of the trial that they trace to."""
    functions = []

    def of(value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, jax.Array | np.ndarray | np.generic):
            return _array(value)
        if isinstance(value, Learner):
            return str(value)
        if isinstance(value, Mapping):
            return {str(name): of(each) for name, each in value.items()}
        if isinstance(value, tuple | list):
            return [of(each) for each in value]
        if dataclasses.is_dataclass(value) and type(value).__module__.startswith("jaxobc."):
            fields = {field.name: of(getattr(value, field.name)) for field in dataclasses.fields(value)}
            return {"type": type(value).__name__} | fields
        functions.append(value)
        name = getattr(getattr(value, "func", value), "__name__", type(value).__name__)
        return {"function": name, "leaves": [of(leaf) for leaf in jax.tree.leaves(value) if leaf is not value]}

    description = of(study)
    return description | ({"program": _program(traced_trial(study, class_counts(study)))} if functions else {})


def first_difference(one: Any, other: Any) -> str | None:
    """The path of the first field in which two descriptions differ."""
    if json.dumps(one) == json.dumps(other):
        return None
    if not (isinstance(one, dict) and isinstance(other, dict)) or list(one) != list(other) or "dtype" in one:
        return ""
    name, rest = next((name, rest) for name in one if (rest := first_difference(one[name], other[name])) is not None)
    return "what its own functions compute" if name == "program" else f"{name}.{rest}".removesuffix(".")
