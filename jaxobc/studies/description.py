"""A study as JSON: readable in a results file, and the same only if the study is."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxobc.base.types import is_key
from jaxobc.compiler.closures import is_users_thing, users_code
from jaxobc.compiler.programs import array_digest
from jaxobc.storage import things  # noqa: F401 (for its tags)
from jaxobc.storage.tags import BY_TYPE
from jaxobc.studies import tags  # noqa: F401
from jaxobc.studies.kernel import trial_summary
from jaxobc.studies.rules._host import Learner, probe_values
from jaxobc.studies.study import Study, with_rules

RULE = "rules."
"""What the name of a rule follows, among a study's parts."""

_MOST_LISTED = 1024  # numbers of an array; a larger one is given by its digest
_DERIVED = ("_program", "_is_counts")  # fields that follow from the others


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _array(value: Any) -> Any:
    array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
    if array.size <= _MOST_LISTED and array.dtype.kind in "biuf":
        return {"dtype": str(array.dtype), "values": array.tolist()}
    return {
        "dtype": str(array.dtype),
        "shape": list(array.shape),
        "sha256": hashlib.sha256(array.tobytes()).hexdigest(),
    }


def _answers(equation: Any) -> Any:
    """A trace cannot see into a pure callback, so it is known by what it gives for fixed arguments."""
    rng, types = np.random.default_rng(0), [variable.aval for variable in equation.invars]
    arguments = [
        (probe_values(rng, each.shape) if each.dtype.kind == "f" else rng.integers(2, size=each.shape)).astype(
            each.dtype
        )
        for each in types
    ]
    try:
        with np.errstate(all="ignore"):
            return [array_digest(np.asarray(each, np.float32)) for each in equation.params["callback"](*arguments)]
    except Exception as error:
        return type(error).__name__


def _program(study: Study) -> str:
    summary = trial_summary(study)
    return digest(
        [summary.digest, [_answers(each) for each in summary.callbacks if each.primitive.name == "pure_callback"]]
    )


def describe(study: Study) -> Any:
    """Every field of a study. Users' functions and classes go by their leaves, and by the trial that they trace to."""

    def of(value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, jax.Array | np.ndarray | np.generic):
            return _array(value)
        if isinstance(value, Learner):
            return str(value)
        if isinstance(value, Mapping):
            return {str(name): of(each) for name, each in value.items()}
        if pinned := BY_TYPE.get(type(value)):
            fields = {name: of(each) for name, each in pinned.fields(value).items() if name not in _DERIVED}
            return list(fields.values()) if isinstance(value, tuple) else {"type": pinned.tag} | fields
        if is_users_thing(value):
            return {"type": type(value).__name__} | {
                f.name: of(getattr(value, f.name)) for f in dataclasses.fields(value)
            }
        if isinstance(value, tuple | list):
            return [of(each) for each in value]
        return {"type": "function", "leaves": [of(leaf) for leaf in jax.tree.leaves(value) if leaf is not value]}

    description = of(study)
    return description | ({"program": _program(study)} if users_code(study) else {})


def parts_of_description(description: Any, programs: Mapping[str, str] | None = None) -> dict[str, str]:
    """A digest of each rule and of each other field, with the program of any that holds users' code."""
    parts = {name: each for name, each in description.items() if name not in ("type", "rules", "program")}
    parts |= {RULE + name: each for name, each in description["rules"].items()}
    if programs is None:  # only the whole trial's is known
        programs = dict.fromkeys(parts, description["program"]) if "program" in description else {}
    return {name: digest([each, programs.get(name)])[:16] for name, each in parts.items()}


def parts_of_study(study: Study, description: Any) -> dict[str, str]:
    """A rule's program is that of the study with no other rule, and the truth's that of drawing a sample."""
    alone = {RULE + name: with_rules(study, {name: rule}, _program=None) for name, rule in study.rules.items()}
    alone["truth"] = with_rules(study, {}, estimators={}, metrics={}, draw="points", _program=None)
    traced = {name: each for name, each in alone.items() if "program" in description and users_code(each)}
    programs = {
        name: description["program"] if len(each.rules) == len(study.rules) else _program(each)
        for name, each in traced.items()
    }
    return parts_of_description(description, programs)


def listed_parts(parts: Mapping[str, list[Any]]) -> str:
    """Each part's digest at each grid point, or once if it is the same at all, as JSON."""
    return json.dumps({name: each if len(set(each)) > 1 else each[:1] for name, each in parts.items()})


def has_unknown_parts(listed: str) -> bool:
    return any(None in each for each in json.loads(listed).values())


def first_difference(one: Any, other: Any) -> str | None:
    """The path of the first field in which two descriptions differ."""
    if json.dumps(one) == json.dumps(other):
        return None
    if not (isinstance(one, dict) and isinstance(other, dict)) or list(one) != list(other) or "dtype" in one:
        return ""
    name, rest = next((name, rest) for name in one if (rest := first_difference(one[name], other[name])) is not None)
    if name == "program":
        return "what its own functions compute, or the versions of JAX and jaxobc that they were traced with"
    return f"{name}.{rest}".removesuffix(".")
