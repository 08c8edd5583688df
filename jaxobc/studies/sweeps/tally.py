"""What a sweep has gathered: the moments of some ranges of trials, and any trials that it keeps."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxobc.studies.description import NO_MEMBERS, contents_difference, first_difference, have_same_fields
from jaxobc.studies.kernel import Trials
from jaxobc.studies.sweeps import moments
from jaxobc.studies.tags import BIASED_POLICIES


def different_sweeps(reason: str) -> ValueError:
    return ValueError(f"These are results of different sweeps: {reason}.")


def joined(ranges: Iterable[range]) -> tuple[range, ...]:
    """Sorted ranges with neighbours made one. They must not overlap."""
    result: list[range] = []
    for each in sorted(filter(None, ranges), key=lambda each: each.start):
        if result and each.start < result[-1].stop:
            last = min(each.stop, result[-1].stop) - 1
            raise ValueError(f"The results overlap: trials {each.start:,} to {last:,} would be counted twice.")
        is_adjacent = result and result[-1].stop == each.start
        start = result.pop().start if is_adjacent else each.start
        result.append(range(start, each.stop))
    return tuple(result)


def gaps(wanted: range, held: Iterable[range]) -> Iterator[range]:
    """The parts of a range that sorted ranges leave out."""
    edges = [wanted.start, *itertools.chain.from_iterable((each.start, each.stop) for each in held), wanted.stop]
    spans = zip(edges[::2], edges[1::2], strict=True)
    return filter(None, (range(max(start, wanted.start), min(stop, wanted.stop)) for start, stop in spans))


def _has_biased_estimates(study: Any) -> bool:
    text = json.dumps(study)
    return any(f'"type": "{tag}"' in text for tag in BIASED_POLICIES)


class SweepDefinition(NamedTuple):
    """What two tallies must share to be added.

    Attributes:
        grid: The grid's labels, by dimension.
        labels: Those of rule, estimator, metric and n.
        identity: The key, the first study without its data, a digest of all, and their `Digests`, as text.
        skipped: Each rule and estimator that `estimate_on` keeps apart.
    """

    grid: dict[str, list[Any]]
    labels: dict[str, list[Any]]
    identity: dict[str, str]
    skipped: frozenset[tuple[str, str]]

    def is_skipped(self) -> np.ndarray:
        """(rule, estimator)."""
        names = self.labels["rule"], self.labels["estimator"]
        return np.array([pair in self.skipped for pair in itertools.product(*names)], bool).reshape(*map(len, names))

    def difference(self, other: "SweepDefinition") -> str | None:
        if any(self.identity[name] != other.identity[name] for name in ("key", "key_impl")):
            return f"the key differs ({self.identity['key']} against {other.identity['key']})"
        if list(self.grid.items()) != list(other.grid.items()):
            return "the grid differs"
        if self.labels == other.labels and self.skipped != other.skipped:
            return "the study differs, in estimate_on"

        def both(name: str) -> list[Any]:
            return [json.loads(each.identity[name]) for each in (self, other)]

        digests = both("study_parts")  # these identify a joined sweep, or else its members do
        digests = digests if all(digests) else both("study_members")
        if not all(digests):
            return NO_MEMBERS
        same_digest = self.identity["study_digest"] == other.identity["study_digest"]
        if self.labels == other.labels and (same_digest or have_same_fields(*digests)):
            return contents_difference(*digests)
        studies = both("study")
        if _has_biased_estimates(studies[0]) != _has_biased_estimates(studies[1]):
            return (
                "the study differs, in that an earlier release left the pools out of a policy's error estimate, which "
                "made it too high. Start a new sweep"
            )
        if not all("program" in each for each in studies):
            studies = [each | {"program": None} for each in studies]
        where = first_difference(*studies)
        return f"the study differs, in {where or 'its labels or at a later point of the grid'}"


@dataclasses.dataclass(frozen=True)
class Tally:
    """The results so far.

    Attributes:
        ranges: The trials counted.
        table: Their moments, (grid point, moment, rule, series, n); None if there are no trials.
        kept: Runs of kept trials, whose arrays are (trial, grid point, ...).
        provenance: Text about the runs, by attribute name. Differing values are joined by "; ".
    """

    definition: SweepDefinition
    provenance: dict[str, str]
    ranges: tuple[range, ...] = ()
    table: Any = None
    kept: tuple[tuple[range, Trials], ...] = ()

    @property
    def trials(self) -> int:
        return sum(map(len, self.ranges))

    def plus(self, other: "Tally") -> "Tally":
        difference = None if other.definition is self.definition else self.definition.difference(other.definition)
        if difference:
            raise different_sweeps(difference)
        ranges = joined(self.ranges + other.ranges)
        tables = [t.table for t in (self, other) if t.ranges]
        table = moments.merge(np.stack(tables).swapaxes(1, 2)).swapaxes(0, 1)
        return Tally(self.definition, joined_provenance(self, other), ranges, table, self.kept + other.kept)


def joined_provenance(*tallies: Tally) -> dict[str, str]:
    texts: dict[str, list[str]] = {}
    for tally in tallies:
        for name, text in tally.provenance.items():
            texts.setdefault(name, []).extend(text.split("; "))
    return {name: "; ".join(dict.fromkeys(each)) for name, each in texts.items()}
