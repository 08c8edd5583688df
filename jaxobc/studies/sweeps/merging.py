"""The results of a sweep that was run in parts, which differ in their trials or along any of their dimensions."""

import operator
import os
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxobc.storage.saving import load
from jaxobc.studies.kernel import Integrals, Trials
from jaxobc.studies.sweeps import moments
from jaxobc.studies.sweeps.joined_identity import joined_identity
from jaxobc.studies.sweeps.places import Whole
from jaxobc.studies.sweeps.results import KEPT, as_tally, labelled, warn_of_failures
from jaxobc.studies.sweeps.series import PAIRED, Kinds, Labels, by_kind, on_diagonal
from jaxobc.studies.sweeps.tally import SweepDefinition, Tally, different_sweeps, joined, joined_provenance

if TYPE_CHECKING:
    import xarray

_PARTS = "Sweeps of different rules, estimators, metrics, sizes or grid points"
_KEPT_AT_ONCE = 1024  # trials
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
    is_own = np.array([kind not in PAIRED for kind, *_ in whole.series])[:, None] & (givers >= 0)
    if (unpaired := is_own & (kinds != kinds[:, :, :1])).any():
        raise ValueError(
            f"The kept trials of {whole.first_cell(unpaired)} would stand beside the errors of other samples, since "
            f"some parts drew statistics and others points. {_UNKEPT} Or sweep all parts with draw='points'."
        )


def _kept(whole: Whole, givers: np.ndarray) -> tuple[tuple[range, Trials], ...]:
    def assembled(field: str, between: tuple[str, ...]) -> Any:
        own = getattr(by_kind(givers, whole.labels), field.removesuffix("_stderr"))
        values = np.full((edges[-1], *own.shape), np.nan, whole.places[0].tally.kept[0][1].error.dtype)
        for index, place in enumerate(whole.places):
            runs = sorted(place.tally.kept, key=lambda run: run[0].start)
            cells: Any = place.cells(*(place.along[each] for each in between))
            given = np.concatenate([getattr(run, field) for _, run in runs])
            values[:, *cells] = np.where(own[cells] == index, given, values[:, *cells])
        return values

    if not (ranges := joined(trials for trials, _ in whole.places[0].tally.kept)):
        return ()
    edges = np.cumsum([*map(len, ranges)])
    kept = Trials(**{field: assembled(field, between) for field, (_, between) in KEPT.items()})
    return tuple(
        (trials, jax.tree.map(operator.itemgetter(slice(stop - len(trials), stop)), kept))
        for trials, stop in zip(ranges, edges, strict=True)
    )


def _from_kept(runs: list[Trials]) -> np.ndarray:
    """The moments of kept trials. Their standard errors stand for their noise, which a floor may make too large."""
    points = []
    for point in range(runs[0].error.shape[1]):
        pieces = (
            jax.tree.map(lambda x, at=(slice(start, start + _KEPT_AT_ONCE), point): np.moveaxis(x[at], 0, -1), run)
            for run in runs
            for start in range(0, len(run.error), _KEPT_AT_ONCE)
        )
        blocks = np.stack([moments.summarise(Integrals.of_trials(x), np.ones(x.error.shape[-1], bool)) for x in pieces])
        points.append(moments.from_blocks(blocks, np.zeros(len(blocks))))
    return np.stack(points)


def _pair_by_means(table: np.ndarray, labels: Labels, trials: int) -> None:
    """Give each pair the difference of its two means, if neither lacks a trial. Only a spread of 0 is known."""
    kinds = Kinds(*map(moments.moments_in, by_kind(table, labels)))
    mse = kinds.deviation._replace(mean=kinds.deviation.mean_square())
    for paired, own, axis in (
        (kinds.error_difference, kinds.error, 1),
        (kinds.mse_difference, mse, 2),
        (kinds.metric_difference, kinds.metric, 1),
    ):
        if paired.count.size:
            one, other = (moments.TrialMoments(*(np.expand_dims(x, at) for x in own)) for at in (axis + 1, axis))
            is_itself = on_diagonal(paired.count.shape, axis)
            paired.count[:] = np.where(is_itself, one.count, trials * (np.minimum(one.count, other.count) == trials))
            paired.mean[:] = np.nan_to_num(one.mean - other.mean)
            paired.squares[:] = np.where(is_itself | (paired.count == 0), 0, np.nan)


def _table(whole: Whole, givers: np.ndarray, kept: tuple[tuple[range, Trials], ...]) -> np.ndarray:
    """The moments. A pair that no tally holds is worked out from what they do hold."""
    trials = whole.places[0].tally.trials
    cells = np.zeros((*givers.shape, len(moments.TrialMoments._fields)))
    for index, place in enumerate(whole.places):
        own = place.cells(whole.series_of(place))
        cells[own] = np.where(givers[own][..., None] == index, np.moveaxis(place.tally.table, 1, -1), cells[own])
    table = np.moveaxis(cells, -1, 1)
    inferred = table.copy()
    _pair_by_means(inferred, whole.labels, trials)
    if sum(len(each) for each, _ in kept) == trials:
        by_means = moments.moments_in(inferred)
        with np.errstate(all="ignore"):
            inferred = _from_kept([run for _, run in kept])
        np.copyto(moments.moments_in(inferred).mean, by_means.mean, where=by_means.count == trials)
    return np.where(givers[:, None] < 0, inferred, table)


def _join(tallies: list[Tally]) -> Tally:
    """The tally of all their labels at all their grid points, which they must cover between them."""
    first = tallies[0]
    for other in tallies[1:]:
        _check_alike(first, other)
    whole = Whole(tallies)
    givers = whole.givers()
    definition = SweepDefinition(whole.grid, whole.labels, joined_identity(whole), whole.skipped)
    if first.kept:
        _check_paired(whole, givers)
    kept = _kept(whole, givers)
    return Tally(definition, joined_provenance(*tallies), first.ranges, _table(whole, givers, kept), kept)


def _is_list(value: Any) -> bool:
    """Whether it is a collection of parts, and not one path or Dataset."""
    return hasattr(value, "__iter__") and not (isinstance(value, str) or hasattr(value, "attrs"))


def merge(*parts: Any) -> "xarray.Dataset":
    """Join the results of a sweep that was run in parts.

    The parts must have one key, and may differ in their trials, rules, estimators, metrics, sizes or grid points.
    Overlapping trials, and studies that differ in anything else, are refused. Gaps are allowed: the `ranges` attribute
    says which trials the result holds.

    Parts that differ in more than their trials must hold and keep the same trials. Between them they must have every
    estimator and metric for every rule, at every size and point, but for what `estimate_on` leaves out. Where two hold
    a result, the first gives it. Labels come in order of appearance, but numbers ascend if they do in every part. Once
    saved, the result resumes and extends as a sweep of the whole study in that order does. Where the parts differ in
    sizes, estimators or metrics, your own code must have the same bytecode in all, and name equal variables.

    The difference of two rules or estimators that never ran together has a standard error of NaN, unless all trials
    were kept. An estimator's bias and RMS are against the errors of its own part. Two parts' errors agree only within
    their noise if one drew points and the other statistics, or if an estimator or metric that may read a classifier's
    scores turned one's exact errors into sampled ones. `estimate_bias` may then differ by chance from `estimate_mean`
    less `error_mean`.

    Args:
        parts: Results of `sweep` or `merge`, or the paths of their files; or one list of those.

    Raises:
        ValueError: If trials overlap, the keys or studies differ, or no part holds some result. If kept estimates or
            metrics of drawn points would stand beside errors of drawn statistics, or the reverse: pass
            ``results.drop_dims("trial")``, or sweep every part with ``draw="points"``. If your own metric looks at
            which estimates there are, and its part lacks some: take them by name. If a file of 0.2.0 or before has your
            own code, and another part has other sizes, estimators or metrics: resume the file with `sweep`, and merge
            what that returns.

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
        grid, labels, _, skipped = tally.definition
        layout = skipped, *map(tuple, (*labels.values(), *grid.values()))
        sweeps[layout] = sweeps[layout].plus(tally) if layout in sweeps else tally
    first, *others = sweeps.values()
    results = labelled(_join([first, *others]) if others else first)
    warn_of_failures(results)
    return results
