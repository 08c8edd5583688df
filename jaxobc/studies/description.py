"""A study's description: JSON that identifies it. That may hold data, so a file gets only its `redacted` form."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxobc.base.contents import OPAQUE, joined_digest
from jaxobc.base.things import is_users_thing
from jaxobc.base.types import is_key
from jaxobc.compiler.closures import users_code
from jaxobc.compiler.programs import Fingerprint, array_digest, python_digest
from jaxobc.storage import things  # noqa: F401 (for its tags)
from jaxobc.storage.descriptions import CONTENTS, RULE, digest, parts_of_description
from jaxobc.storage.tags import BY_TYPE
from jaxobc.studies import tags  # noqa: F401
from jaxobc.studies.kernel import trial_summary
from jaxobc.studies.members import learner_digests, members_of_study
from jaxobc.studies.rules._host import SklearnLearner, probe_values
from jaxobc.studies.study import Study, with_rules

_MOST_LISTED = 1024  # numbers of an array; a larger one is given by its digest
# The first two follow from the other fields. A sweep stores `estimate_on` beside the description.
_UNDESCRIBED = ("_program", "_is_counts", "estimate_on")

NO_MEMBERS = (
    "an earlier release recorded your own code only together with its study's sizes, estimators and metrics. Resume "
    "that file with sweep(..., out=), and use the results that it returns"
)


class Digests(NamedTuple):
    """What identifies a study, by name.

    Attributes:
        parts: Of its rules and other fields, with the programs of users' code.
        members: Those that do not depend on its sizes, estimators and metrics, and one for each of these.
    """

    parts: dict[str, str]
    members: dict[str, str]


def _array(value: Any) -> Any:
    array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
    if array.size <= _MOST_LISTED and array.dtype.kind in "biuf":
        return {"dtype": str(array.dtype), "values": array.tolist()}
    return {
        "dtype": str(array.dtype),
        "shape": list(array.shape),
        "sha256": hashlib.sha256(array.tobytes()).hexdigest(),
    }


def _probed_callback(equation: Any) -> Any:
    """A trace cannot see into a pure callback, so it is known by what it gives for fixed arguments."""
    rng = np.random.default_rng(0)

    def probe(aval: Any) -> np.ndarray:
        values = probe_values(rng, aval.shape) if aval.dtype.kind == "f" else rng.integers(2, size=aval.shape)
        return values.astype(aval.dtype)

    arguments = [probe(variable.aval) for variable in equation.invars]
    try:
        with np.errstate(all="ignore"):
            return [array_digest(np.asarray(each, np.float32)) for each in equation.params["callback"](*arguments)]
    except Exception as error:
        return type(error).__name__


def _program(summary: Fingerprint) -> str:
    callbacks = [each for each in summary.callbacks if each.primitive.name == "pure_callback"]
    return digest([summary.digest, [*map(_probed_callback, callbacks)]])


def _code(study: Study) -> dict[str, str]:
    """Digests of the trial that users' code traces to, and of the Python objects that no trace sees into."""
    if users_code(study):
        summary = trial_summary(study)
        contents = python_digest(summary)  # before the callbacks are probed, which may change what they hold
        return {"program": _program(summary), "contents": contents}
    learners = learner_digests(study)
    return {"contents": joined_digest(learners)} if learners else {}


def describe(study: Study) -> Any:
    """Every field of a study. Users' functions and classes go by their leaves, and by the trial that they trace to."""

    def of(value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, jax.Array | np.ndarray | np.generic):
            return _array(value)
        if isinstance(value, SklearnLearner):
            return str(value)
        if isinstance(value, Mapping):
            return {str(name): of(each) for name, each in value.items()}
        if pinned := BY_TYPE.get(type(value)):
            fields = {name: of(each) for name, each in pinned.fields(value).items() if name not in _UNDESCRIBED}
            return list(fields.values()) if isinstance(value, tuple) else {"type": pinned.tag} | fields
        if is_users_thing(value):
            fields = {field.name: of(getattr(value, field.name)) for field in dataclasses.fields(value)}
            return {"type": type(value).__name__} | fields
        if isinstance(value, tuple | list):
            return [of(each) for each in value]
        return {"type": "function", "leaves": [of(leaf) for leaf in jax.tree.leaves(value) if leaf is not value]}

    return of(study) | _code(study)


def without_contents(description: Any) -> Any:
    """The fields that every release has described, and whose digests a checkpoint of any can be held to."""
    return {name: each for name, each in description.items() if name != "contents"}


def parts_of_study(study: Study, description: Any) -> Digests:
    """A study's digests. A rule's code is traced with no other rule, and the truth's with no rule at all."""
    alone = {RULE + name: with_rules(study, {name: rule}, _program=None) for name, rule in study.rules.items()}
    alone["truth"] = with_rules(study, {}, estimators={}, metrics={}, draw="points", _program=None)
    codes = {
        name: description if len(each.rules) == len(study.rules) else _code(each)
        for name, each in alone.items()
        if "contents" in description
    }
    programs = {name: code["program"] for name, code in codes.items() if "program" in code}
    contents = {CONTENTS + name: code["contents"] for name, code in codes.items() if "contents" in code}
    fields = without_contents(description)
    return Digests(parts_of_description(fields, programs) | contents, members_of_study(study, fields))


def have_same_fields(one: Mapping[str, list[Any]], other: Mapping[str, list[Any]]) -> bool:
    """Whether two sweeps' parts, but for their contents, are all known and equal."""
    ours, theirs = ({name: each[name] for name in each if not name.startswith(CONTENTS)} for each in (one, other))
    return ours == theirs and not any(None in each for each in ours.values())


def part_difference(name: str, one: str | None, other: str | None) -> str | None:
    """Why two digests of a part, either of which may be unknown, do not show it to be the same."""
    name = name.removeprefix(CONTENTS)
    for each in (one, other):
        if each and each.startswith(OPAQUE):
            return (
                f"{name} holds {each.removeprefix(OPAQUE)}, and what cannot be seen into equals nothing else. Start a "
                "new sweep. It can resume if that part holds only functions and values that can be pickled"
            )
    return f"the study differs, in {name}" if one and other and one != other else None


def contents_difference(one: Mapping[str, list[Any]], other: Mapping[str, list[Any]]) -> str | None:
    """Why the Python objects in two sweeps of one grid are not known to be the same."""
    for name in (each for each in {**one, **other} if each.startswith(CONTENTS)):
        ours, theirs = (each.get(name, [None]) for each in (one, other))
        for pair in np.broadcast(np.array(ours, object), np.array(theirs, object)):
            if difference := part_difference(name, *pair):
                return difference
    return None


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
