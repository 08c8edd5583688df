"""What identifies a sweep that was joined from several, which must all be of one study.

Each sweep lists two sets of digests. Those of its study's *parts*, the rules and the other fields, know users' code by
its traced program. That changes with the sizes, estimators and metrics, so sweeps that differ in those are compared by
their *members*, which know users' code by its bytecode and the variables that it names. The same goes for users'
estimators and metrics in sweeps that share no rule.

These cannot be checked, and the last two can keep the joined sweep from being extended:

- that a field which changes over the grid follows one formula in all the sweeps;
- a file or other outside state that is read by code known by its bytecode;
- in a file of 0.1.0, any grid point but the first;
- in a file of 0.2.0 or before, single estimators, metrics or sizes at a point where their list is not as at the first.
"""

import json
from collections.abc import Callable, Hashable
from typing import Any

from jaxobc.storage.descriptions import CONTENTS, NAMED, RULE, digest, listed_parts
from jaxobc.studies.description import NO_MEMBERS, part_difference
from jaxobc.studies.members import SURVEYS
from jaxobc.studies.sweeps.places import Place, Whole
from jaxobc.studies.sweeps.tally import different_sweeps

_FIELDS = {"estimators": "estimator", "metrics": "metric", "sizes": "n"}  # and their dimensions
_BY_CONTENTS = (
    ". In parts that differ in sizes, estimators or metrics, or that share no rule, your own code is known by its "
    "bytecode and the variables that it names"
)

_Digests = dict[str, list[str | None]]


def _read(place: Place, attribute: str) -> Any:
    return json.loads(place.tally.definition.identity[attribute])


def _scope(place: Place, part: str = "") -> Hashable:
    """The labels that the digest of a part may depend on. A program depends on all but the other rules."""
    definition = place.tally.definition
    dimensions = [_FIELDS[part]] if part in _FIELDS else _FIELDS.values()
    skipped = frozenset(name for rule, name in definition.skipped if RULE + rule == part.removeprefix(CONTENTS))
    return skipped, tuple(tuple(definition.labels[each]) for each in dimensions)


def _joined(
    whole: Whole,
    attribute: str,
    difference: Callable[[str, str, str], str | None],
    scope: Callable[[Place, str], Hashable] = lambda place, name: None,
) -> _Digests:
    """Each digest at each grid point, or None where it is unknown.

    In one scope, it must be the same wherever it is known twice, and everywhere if it is constant over some grid.
    """
    found: dict[tuple[str, Hashable], list[str | None]] = {}
    constant = {}
    for place in whole.places:
        spans = all(len(own) > 1 or len(whole.grid[name]) == 1 for name, own in place.tally.definition.grid.items())
        for name, listed in _read(place, attribute).items():
            key = name, scope(place, name)
            known = found.setdefault(key, [None] * whole.points)
            if spans and len(place.points) > 1 and len(set(listed)) == 1:
                constant[key] = listed[0]
            for point, each in zip(place.points, listed * (len(place.points) // len(listed)), strict=True):
                if each and (earlier := known[point]) and (reason := difference(name, earlier, each)):
                    raise different_sweeps(reason)
                known[point] = each if known[point] is None else known[point]
    for key, each in constant.items():
        name = key[0]
        if any(difference(name, each or "none", other or "none") for other in set(found[key]) - {None, each}):
            part = name.removeprefix(CONTENTS)
            raise different_sweeps(f"the study differs, in {part}, which one's grid does not change")
    return {name: each for (name, _), each in found.items()}


def _check_surveys(whole: Whole) -> None:
    """A user's metric that goes through all of a trial's estimates must have had every estimator."""
    estimators = whole.labels["estimator"]
    for place in whole.places:
        names = [name.removeprefix(SURVEYS) for name in _read(place, "study_members") if name.startswith(SURVEYS)]
        if names and place.tally.definition.labels["estimator"] != estimators:
            raise ValueError(
                f"Your metric {names[0]!r} may depend on which estimators its study has, so its part must have them "
                f"all: {estimators}. A metric that only takes them by name, as trial.estimates[name], need not."
            )


def _members(whole: Whole, by_parts: bool) -> _Digests:
    """Where the parts identify the study, the members need only tell apart what no shared rule's program does."""
    if not all(_read(place, "study_members") for place in whole.places):
        if by_parts:
            return {}
        raise ValueError(f"These results cannot be joined: {NO_MEMBERS}.")
    shares_rule = set.intersection(*(set(place.along["rule"]) for place in whole.places))
    unchecked = () if shares_rule else (f"{CONTENTS}estimators.", f"{CONTENTS}metrics.")

    def difference(name: str, one: str, other: str) -> str | None:
        reason = None if by_parts and not name.startswith(unchecked) else part_difference(name, one, other)
        return reason + _BY_CONTENTS if reason and name.startswith(CONTENTS) else reason

    return _joined(whole, "study_members", difference)


def _description(whole: Whole, by_parts: bool) -> dict[str, Any]:
    """The description of the joined study at the first grid point."""
    firsts = [place for place in whole.places if 0 in place.points]
    studies = [_read(place, "study") for place in firsts]
    study = studies[0]
    for field in NAMED:
        named = {name: member for each in studies for name, member in each[field].items()}
        study[field] = {name: named[name] for name in whole.labels[field.removesuffix("s")] if name in named}
    sizes = {
        n: size
        for place, each in zip(firsts, studies, strict=True)
        for n, size in zip(place.tally.definition.labels["n"], each["sizes"], strict=True)
    }
    study["sizes"] = [sizes[n] for n in whole.labels["n"]]
    if not by_parts:
        study.pop("program", None)
    return study


def joined_identity(whole: Whole) -> dict[str, str]:
    """The joined sweep's identity. It lists parts only if all the tallies' are comparable, and else only members."""
    if len({_read(place, "study")["type"] for place in whole.places}) > 1:
        raise different_sweeps("the study differs, in its type")
    has_parts = all(_read(place, "study_parts") for place in whole.places)
    skips_alike = all(place.tally.definition.skipped <= whole.skipped for place in whole.places)
    by_parts = has_parts and skips_alike and len({*map(_scope, whole.places)}) == 1
    members = _members(whole, by_parts)
    parts = _joined(whole, "study_parts", part_difference, _scope)
    _check_surveys(whole)
    identities = [place.tally.definition.identity for place in whole.places]
    return identities[0] | {
        "study": json.dumps(_description(whole, by_parts)),
        "study_digest": digest([each["study_digest"] for each in identities]),
        "study_parts": listed_parts(parts if by_parts else {}),
        "study_members": listed_parts(members),
    }
