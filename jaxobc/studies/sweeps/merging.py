"""The results of a sweep that was run in parts, which differ in their trials or along any of their dimensions."""

import operator
import os
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxobc.storage.saving import load
from jaxobc.studies.kernel import Trials
from jaxobc.studies.sweeps import moments
from jaxobc.studies.sweeps.joined_identity import joined_identity
from jaxobc.studies.sweeps.places import Whole
from jaxobc.studies.sweeps.results import KEPT, as_tally, labelled, warn_of_failures
from jaxobc.studies.sweeps.tally import SweepDefinition, Tally, different_sweeps, joined, joined_provenance

if TYPE_CHECKING:
    import xarray

_PARTS = "Sweeps of different rules, estimators, metrics, sizes or grid points"
_UNKEPT = "To do without them, pass results.drop_dims('trial')."


def _check_alike(first: Tally, other: Tally) -> None:
    one = first.definition
    two = other.definition
    same_key = all(one.identity[name] == two.identity[name] for name in ("key", "key_impl"))
    if not (same_key and list(one.grid) == list(two.grid)):
        raise different_sweeps(str(one.difference(two)))
    if first.ranges != other.ranges:
        held = (", ".join(f"{each.start:,} to {each.stop - 1:,}" for each in t.ranges) for t in (first, other))
        found = " and ".join(held)
        raise ValueError(f"{_PARTS} must hold the same trials, but these hold {found}. Extend the shorter one.")
    if len({joined(trials for trials, _ in each.kept) for each in (first, other)}) > 1:
        raise ValueError(f"{_PARTS} must keep the same trials. {_UNKEPT}")


def _check_paired(whole: Whole, givers: np.ndarray) -> None:
    """A kept estimate or metric must be of the same sample as the error beside it."""
    draws = [place.tally.provenance["draw"] for place in whole.places]
    kinds = np.array([index if ";" in draw else draws.index(draw) for index, draw in enumerate(draws)])[givers]
    if (unpaired := kinds != kinds[:, :, :1]).any():
        raise ValueError(
            f"The kept trials of {whole.first_cell(unpaired)} would stand beside the errors of other samples, since "
            f"some parts drew statistics and others points. {_UNKEPT} Or sweep all parts with draw='points'."
        )


def _kept(whole: Whole) -> tuple[tuple[range, Trials], ...]:
    def assembled(field: str, between: tuple[str, ...]) -> Any:
        shape = whole.shape(*(len(whole.labels[each]) for each in between))
        values = np.empty((edges[-1], *shape), whole.places[0].tally.kept[0][1].error.dtype)
        for place in reversed(whole.places):
            runs = sorted(place.tally.kept, key=lambda run: run[0].start)
            cells = place.cells(*(place.along[each] for each in between))
            values[:, *cells] = np.concatenate([getattr(run, field) for _, run in runs])
        return values

    if not (ranges := joined(trials for trials, _ in whole.places[0].tally.kept)):
        return ()
    edges = np.cumsum([*map(len, ranges)])
    kept = Trials(**{field: assembled(field, between) for field, (_, between) in KEPT.items()})
    return tuple(
        (trials, jax.tree.map(operator.itemgetter(slice(stop - len(trials), stop)), kept))
        for trials, stop in zip(ranges, edges, strict=True)
    )


def _table(whole: Whole, kept: tuple[tuple[range, Trials], ...]) -> np.ndarray:
    """The moments. Where several tallies hold a result, the first gives it."""
    trials = whole.places[0].tally.trials
    rules = len(whole.labels["rule"])
    own = len(whole.series)
    cells = np.zeros((*whole.shape(own + rules * (rules > 1)), len(moments.TrialMoments._fields)))
    table = np.moveaxis(cells, -1, 1)  # a view
    for place in reversed(whole.places):
        series = whole.series_of(place)
        cells[place.cells(series)] = np.moveaxis(place.tally.table[:, :, :, : len(series)], 1, -1)
    if rules > 1:
        is_all_kept = sum(len(each) for each, _ in kept) == trials
        errors = np.concatenate([run.error for _, run in kept]) if is_all_kept else None
        table[:, :, :, own:] = moments.differences(table[:, :, :, 0], trials, errors)
    for place in reversed(whole.places):
        if len(versus := place.along["rule"]) > 1:
            cells[place.cells(own + versus)] = np.moveaxis(place.tally.table[:, :, :, -len(versus) :], 1, -1)
    return table


def _join(tallies: list[Tally]) -> Tally:
    """The tally of all their labels at all their grid points, which they must cover between them."""
    first = tallies[0]
    for other in tallies[1:]:
        _check_alike(first, other)
    whole = Whole(tallies)
    givers = whole.givers()
    definition = SweepDefinition(whole.grid, whole.labels, joined_identity(whole))
    if first.kept:
        _check_paired(whole, givers)
    kept = _kept(whole)
    return Tally(definition, joined_provenance(*tallies), first.ranges, _table(whole, kept), kept)


def _is_list(value: Any) -> bool:
    """Whether it is a collection of parts, and not one path or Dataset."""
    return hasattr(value, "__iter__") and not (isinstance(value, str) or hasattr(value, "attrs"))


def merge(*parts: Any) -> "xarray.Dataset":
    """Join sweeps of one key that differ in their trials, rules, estimators, metrics, sizes or grid points.

    Overlapping trials and studies that differ in anything else are refused. Gaps are allowed: the `ranges` attribute
    says which trials the result holds. Sweeps that differ in more than their trials must hold the same trials, and
    between them have every estimator and metric for every rule, at every size and point. Two rules that never ran
    together have an `error_difference_stderr` of NaN, unless all trials were kept.

    Args:
        parts: Results of `sweep` or `merge`, or the paths of their files; or one list of those.

    Raises:
        ValueError: If trials overlap, the keys or studies differ, or no part holds some result.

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
        layout = tuple(map(tuple, (*tally.definition.labels.values(), *tally.definition.grid.values())))
        sweeps[layout] = sweeps[layout].plus(tally) if layout in sweeps else tally
    first, *others = sweeps.values()
    results = labelled(_join([first, *others]) if others else first)
    warn_of_failures(results)
    return results
