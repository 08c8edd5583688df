"""The results of a sweep that was run in parts, which differ in their trials, their rules or their grid points."""

import itertools
import json
import operator
import os
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxobc.storage.descriptions import CONTENTS, RULE, digest, listed_parts
from jaxobc.storage.saving import load
from jaxobc.studies.description import part_difference
from jaxobc.studies.kernel import Trials
from jaxobc.studies.sweeps import moments
from jaxobc.studies.sweeps.results import as_tally, labelled, warn_of_failures
from jaxobc.studies.sweeps.tally import SweepDefinition, Tally, joined, joined_provenance

if TYPE_CHECKING:
    import xarray

_REFUSAL = "These are results of different sweeps: {}."


class _Place(NamedTuple):
    """A tally, and the indices of its grid points and its rules among those of all."""

    tally: Tally
    points: np.ndarray
    rules: np.ndarray


def _union(name: str, lists: list[list[Any]]) -> list[Any]:
    """In order of appearance; but numbers that ascend in every list still ascend."""
    labels = list(dict.fromkeys(itertools.chain(*lists)))
    if len({isinstance(label, str) for label in labels}) > 1:
        raise ValueError(_REFUSAL.format(f"the grid's {name} has numbers in one and text in another"))
    ascends = not isinstance(labels[0], str) and all(each == sorted(each) for each in lists)
    return np.array(sorted(labels)).tolist() if ascends else labels


def _placed(tally: Tally, grid: dict[str, list[Any]], rules: list[str]) -> _Place:
    def indices(own: list[Any], everyone: list[Any]) -> np.ndarray:
        index = {label: place for place, label in enumerate(everyone)}
        return np.array([index[label] for label in own])

    points = np.zeros(1, int)
    for name, labels in grid.items():
        points = np.add.outer(points * len(labels), indices(tally.definition.grid[name], labels)).ravel()
    return _Place(tally, points, indices(tally.definition.labels["rule"], rules))


def _check_alike(first: Tally, other: Tally) -> None:
    one = first.definition
    two = other.definition
    same_key = all(one.identity[name] == two.identity[name] for name in ("key", "key_impl"))
    same_labels = all(one.labels[name] == two.labels[name] for name in one.labels if name != "rule")
    if not (same_key and same_labels and list(one.grid) == list(two.grid)):
        raise ValueError(_REFUSAL.format(one.difference(two)))
    if first.ranges != other.ranges:
        held = (", ".join(f"{each.start:,} to {each.stop - 1:,}" for each in t.ranges) for t in (first, other))
        raise ValueError(
            "Sweeps of different rules or grid points must hold the same trials, but these hold {} and {}. "
            "Extend the shorter one.".format(*held)
        )
    if len({joined(trials for trials, _ in each.kept) for each in (first, other)}) > 1:
        raise ValueError(
            "Sweeps of different rules or grid points must keep the same trials. To do without them, pass "
            "results.drop_dims('trial')."
        )


def _check_covered(places: list[_Place], grid: dict[str, list[Any]], rules: list[str]) -> None:
    missing = np.ones((np.prod([*map(len, grid.values())], dtype=int), len(rules)), bool)
    for place in places:
        missing[np.ix_(place.points, place.rules)] = False
    if missing.any():
        *at, rule = np.unravel_index(missing.argmax(), (*map(len, grid.values()), len(rules)))
        point = {name: labels[index] for (name, labels), index in zip(grid.items(), at, strict=True)}
        raise ValueError(f"No part has the rule {rules[rule]!r} at the grid point {point}. Sweep that too, and add it.")


def _known_parts(place: _Place) -> dict[str, list[str | None]]:
    """Each part's digest at each of a tally's points, or None where it is unknown."""
    listed = json.loads(place.tally.definition.identity["study_parts"])
    return {name: each * (len(place.points) // len(each)) for name, each in listed.items()}


def _joined_parts(places: list[_Place], grid: dict[str, list[Any]], points: int) -> dict[str, list[str | None]]:
    """A part must be the same wherever it is known twice, and everywhere if it is constant over some sweep's grid."""
    parts: dict[str, list[str | None]] = {}
    constant: dict[str, str | None] = {}
    for place in places:
        spans = all(len(own) > 1 or len(grid[name]) == 1 for name, own in place.tally.definition.grid.items())
        for name, digests in _known_parts(place).items():
            known = parts.setdefault(name, [None] * points)
            if spans and len(digests) > 1 and len(set(digests)) == 1:
                constant[name] = digests[0]
            for point, each in zip(place.points, digests, strict=True):
                difference = part_difference(name, known[point], each) if each and known[point] else None
                if difference:
                    raise ValueError(_REFUSAL.format(difference))
                known[point] = each if known[point] is None else known[point]
    for name, each in constant.items():
        if set(parts[name]) - {None, each}:
            part = name.removeprefix(CONTENTS)
            raise ValueError(_REFUSAL.format(f"the study differs, in {part}, which one's grid does not change"))
    return parts


def _identity(places: list[_Place], grid: dict[str, list[Any]], rules: list[str], points: int) -> dict[str, str]:
    identities = [place.tally.definition.identity for place in places]
    firsts = [json.loads(each["study"]) for each, place in zip(identities, places, strict=True) if place.points[0] == 0]
    described = {name: rule for each in firsts for name, rule in each["rules"].items()}
    study = (firsts or [json.loads(identities[0]["study"])])[0] | {"rules": {r: described.get(r) for r in rules}}
    parts = _joined_parts(places, grid, points)
    ordered = {name: each for name, each in parts.items() if not name.startswith(RULE)}
    return identities[0] | {
        "study": json.dumps(study),
        "study_digest": digest([each["study_digest"] for each in identities]),
        "study_parts": listed_parts(ordered | {RULE + rule: parts[RULE + rule] for rule in rules}),
    }


def _kept(places: list[_Place], shape: tuple[int, int]) -> tuple[tuple[range, Trials], ...]:
    def assembled(*fields: np.ndarray) -> np.ndarray:
        whole = np.empty((len(fields[0]), *shape, *fields[0].shape[3:]), fields[0].dtype)
        for place, field in reversed(list(zip(places, fields, strict=True))):
            whole[:, place.points[:, None], place.rules] = field
        return whole

    def in_order(tally: Tally) -> Trials:
        runs = (run for _, run in sorted(tally.kept, key=lambda run: run[0].start))
        return jax.tree.map(lambda *values: np.concatenate(values), *runs)

    if not (ranges := joined(trials for trials, _ in places[0].tally.kept)):
        return ()
    whole = jax.tree.map(assembled, *(in_order(place.tally) for place in places))
    edges = np.cumsum([*map(len, ranges)])
    return tuple(
        (trials, jax.tree.map(operator.itemgetter(slice(stop - len(trials), stop)), whole))
        for trials, stop in zip(ranges, edges, strict=True)
    )


def _table(places: list[_Place], shape: tuple[int, int], kept: tuple[tuple[range, Trials], ...]) -> np.ndarray:
    """The moments. Where several tallies hold a result, the first gives it."""
    first = places[0].tally
    points, rules = shape
    own = 1 + 2 * len(first.definition.labels["estimator"]) + len(first.definition.labels["metric"])
    table = np.zeros(
        (points, len(moments.TrialMoments._fields), rules, own + rules * (rules > 1), first.table.shape[-1])
    )
    cells = table.transpose(0, 2, 3, 1, 4)  # a view, with the axes to index first
    for tally, at, among in reversed(places):
        cells[np.ix_(at, among, range(own))] = tally.table.transpose(0, 2, 3, 1, 4)[:, :, :own]
    if rules > 1:
        whole = kept and sum(len(trials) for trials, _ in kept) == first.trials
        errors = np.concatenate([run.error for _, run in kept]) if whole else None
        table[:, :, :, own:] = moments.differences(table[:, :, :, 0], first.trials, errors)
    for tally, at, among in reversed(places):
        if len(among) > 1:
            cells[np.ix_(at, among, own + among)] = tally.table.transpose(0, 2, 3, 1, 4)[:, :, own:]
    return table


def _join(tallies: list[Tally]) -> Tally:
    """The tally of all their rules at all their grid points, which they must cover between them."""
    first = tallies[0]
    for other in tallies[1:]:
        _check_alike(first, other)
    grid = {name: _union(name, [each.definition.grid[name] for each in tallies]) for name in first.definition.grid}
    rules = _union("rule", [each.definition.labels["rule"] for each in tallies])
    points = int(np.prod([*map(len, grid.values())], dtype=float))
    if points > sum(len(each.table) for each in tallies):
        raise ValueError(f"The parts' grids span {points:,} points, but do not hold them all. Sweep the rest too.")
    places = [_placed(each, grid, rules) for each in tallies]
    shape = points, len(rules)
    _check_covered(places, grid, rules)
    definition = SweepDefinition(
        grid, first.definition.labels | {"rule": rules}, _identity(places, grid, rules, points)
    )
    kept = _kept(places, shape)
    return Tally(definition, joined_provenance(*tallies), first.ranges, _table(places, shape, kept), kept)


def _is_list(value: Any) -> bool:
    """Whether it is a collection of parts, and not one path or Dataset."""
    return hasattr(value, "__iter__") and not (isinstance(value, str) or hasattr(value, "attrs"))


def merge(*parts: Any) -> "xarray.Dataset":
    """Join sweeps of one key: over different trials, as in a job array, or of different rules or grid points.

    Overlapping trials and studies that differ in anything else are refused. Gaps are allowed: the `ranges` attribute
    says which trials the result holds. Sweeps of different rules or points must hold the same trials, and between them
    have every rule at every point. Two rules that never ran together have an `error_difference_stderr` of NaN, unless
    all trials were kept.

    Args:
        parts: Results of `sweep` or `merge`, or the paths of their files; or one list of those.

    Raises:
        ValueError: If trials overlap, or the keys or studies differ.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, sizes=[4, 8])
        >>> parts = [obc.sweep(jax.random.key(0), study, 100, progress=False, start=start) for start in (0, 100)]
        >>> int(obc.merge(parts).attrs["trials"])
        200
    """
    if len(parts) == 1 and _is_list(parts[0]):
        parts = tuple(parts[0])
    if not parts:
        raise ValueError("merge needs at least one sweep's results.")
    tallies = (
        as_tally(str(part), load(part)) if isinstance(part, str | os.PathLike) else as_tally(f"Part {place}", part)
        for place, part in enumerate(parts)
    )
    sweeps: dict[Any, Tally] = {}
    for tally in tallies:
        layout = tuple(map(tuple, (tally.definition.labels["rule"], *tally.definition.grid.values())))
        sweeps[layout] = sweeps[layout].plus(tally) if layout in sweeps else tally
    first, *others = sweeps.values()
    results = labelled(_join([first, *others]) if others else first)
    warn_of_failures(results)
    return results
