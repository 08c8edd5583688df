"""What a results file says of its study: its settings, and digests of whatever may be data."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jaxobc.base.contents import OPAQUE
from jaxobc.storage.tags import BY_TAG

if TYPE_CHECKING:
    import xarray

RULE = "rules."
"""What the name of a rule follows, among a study's parts."""

CONTENTS = "contents."
"""What the name of a part follows, for the digest of the Python objects in it. Files of 0.2.0 and before have none."""

NAMED = ("rules", "estimators", "metrics")
"""The fields of a study that hold things by name."""

# The arrays that a file lists. None has an axis over rows or features: a mean or a scatter may be a posterior's, and
# give back a row.
_OF_CLASSES = ("c", "alpha", "nu", "kappa", "dof", "missing_rank", "loss", "source_counts")
_OPTIONS = ("shrinkage", "level", "features", "relatedness", "weight", "drift", "rms", "sharpness")
_OF_TYPES = (
    ("DiscreteModel", "beta"),
    ("DiscretePopulation", "p"),
    ("WithGaps", "rate"),
    ("WithLabelNoise", "recording"),
)

_LISTS = ("estimators", "metrics", "sizes")  # parts that hold several members

_MOST_IN_LABEL = 16  # numbers
_CUT_SHORT = re.compile(r"object>|\.\.\.|FrozenEstimator")  # marks of a learner whose text leaves out its numbers


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _hidden(node: Any) -> Any:
    """The digest of a node, unless it is one."""
    if node is None or (isinstance(node, dict) and "sha256" in node and set(node) <= {"dtype", "shape", "sha256"}):
        return node
    return {"sha256": digest(node)}


def redacted(node: Any) -> Any:
    """A description with digests in place of arrays, learners and the fields of users' functions and classes."""
    if isinstance(node, list):
        return [*map(redacted, node)]
    if not isinstance(node, dict):
        return node
    tag = node.get("type")
    if not isinstance(tag, str):
        return _hidden(node)
    is_ours = tag in BY_TAG and set(node) <= {"type", "program", *BY_TAG[tag].attributes}

    def field(name: str, value: Any) -> Any:
        if not is_ours or name == "learner":
            return value if (name, value) == ("type", tag) else _hidden(value)
        if name in NAMED:
            return {label: redacted(part) for label, part in value.items()}
        return value if name in _OF_CLASSES + _OPTIONS or (tag, name) in _OF_TYPES else redacted(value)

    return {name: field(name, value) for name, value in node.items()}


def redacted_label(label: Any) -> Any:
    """A grid's label; or its digest, if it is the text of a table or a long array."""
    if not isinstance(label, str) or not re.search(r"[\[(\n]", label):
        return label
    numbers = len(re.findall(r"(?<![\w.])\d+\.?\d*(?:e[+-]?\d+)?", label))
    return digest(label)[:16] if numbers > _MOST_IN_LABEL or (numbers and "..." in label) else label


def parts_of_description(description: Any, programs: Mapping[str, str] | None = None) -> dict[str, str]:
    """A digest of each rule and of each other field, with the program of any that holds users' code."""
    parts = {name: each for name, each in description.items() if name not in ("type", "rules", "program")}
    parts |= {RULE + name: each for name, each in description["rules"].items()}
    if programs is None:  # only the whole trial's is known
        programs = dict.fromkeys(parts, description["program"]) if "program" in description else {}
    return {name: digest([each, programs.get(name)])[:16] for name, each in parts.items()}


def _members_of_list(description: Any, part: str) -> dict[str, str]:
    """Digests of what a file shows, so that they can be found for a file that lists none."""
    if part == "sizes":
        members = {sum(size) if isinstance(size, list) else size: size for size in description[part]}
    else:
        members = description[part]
    return {f"{part}.{name}": digest(redacted(each))[:16] for name, each in members.items()}


def members_of_description(description: Any) -> dict[str, str]:
    """The parts with no programs, and with a digest of each estimator, metric and size in place of their lists'."""
    members = {name: each for name, each in parts_of_description(description, {}).items() if name not in _LISTS}
    for part in _LISTS:
        members |= _members_of_list(description, part)
    return members


def _members_of_parts(description: Any, parts: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    """Those of a file that lists none. A list's are known at the grid points where it is as at the first."""
    if "program" in description:
        return {}
    members = {name: each for name, each in parts.items() if name not in _LISTS}
    for part in _LISTS:
        for name, member in _members_of_list(description, part).items():
            members[name] = [member if each and each == parts[part][0] else None for each in parts[part]]
    return members


def listed_parts(parts: Mapping[str, list[Any]]) -> str:
    """Each part's digest at each grid point, or once if it is the same at all, as JSON."""
    return json.dumps({name: each if len(set(each)) > 1 else each[:1] for name, each in parts.items()})


def without_data(results: "xarray.Dataset") -> "xarray.Dataset":
    """Results with their study redacted. Files of 0.2.0 and before hold it whole, and are known by its digests."""
    description = json.loads(results.attrs["study"])
    if "study_parts" in results.attrs:
        parts = json.loads(results.attrs["study_parts"])
    else:  # a file of 0.1.0 describes only its first grid point
        points = math.prod(results["moments"].shape[:-4]) if "moments" in results else 1
        parts = {name: [each, *[None] * (points - 1)] for name, each in parts_of_description(description).items()}
    for name, rule in description["rules"].items():
        if any(map(_CUT_SHORT.search, re.findall(r'"learner": "((?:\\.|[^"\\])*)"', json.dumps(rule)))):
            parts[CONTENTS + RULE + name] = [f"{OPAQUE}an object whose numbers an earlier release did not record"]
    return results.assign_attrs(
        study=json.dumps(redacted(description)),
        study_parts=listed_parts(parts),
        study_members=results.attrs.get("study_members") or listed_parts(_members_of_parts(description, parts)),
    )
