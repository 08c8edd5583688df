"""A sweep's tally as a labelled xarray Dataset, and back; and the warning that its means leave out failed trials."""

import itertools
import json
import math
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxobc.base.functions import callers_level
from jaxobc.storage.descriptions import digest, redacted_label, without_data
from jaxobc.storage.netcdf import stamped, verified
from jaxobc.storage.saving import COMPLETIONS
from jaxobc.studies.kernel import Trials
from jaxobc.studies.sweeps.measures import MEASURES, series_moments
from jaxobc.studies.sweeps.moments import TrialMoments, moments_in
from jaxobc.studies.sweeps.series import PAIRED, Labels, by_kind, dimensions_of, series_names, with_rivals
from jaxobc.studies.sweeps.tally import SweepDefinition, Tally, joined

if TYPE_CHECKING:
    import xarray

KIND = "sweep results"
_IDENTITY = ("study", "study_digest", "study_parts", "study_members", "key", "key_impl")
_PROVENANCE = ("sampling", "draw", "dtype", "device", "jaxobc_version", "jax_version", "numpy_version")
_MOST_FAILED = 0.01  # the share of a mean's trials that may fail without a warning
_LABELS = ("rule", "estimator", "metric", "n")
_RAW = ("moment", "rule", "series", "n")
_IN_RAW = 4  # the moments in the variable `moments`
_SKIPPED = "estimators_skipped"

# What merging needs beside `moments`, which has the form that every release writes.
_RESOLUTION = "error_resolution"  # absent where it is 0, as it is if nothing is sampled
_HIGHER_MOMENTS = {"cubes": "error_cubes", "quartics": "error_quartics"}  # as means over the trials
_FURTHER_SERIES = {
    "mse_difference": "estimate_mse_difference_moments",
    "metric_difference": "metric_difference_moments",
}

# For each kind of series that can fail: what its variables' names start with, and what a failed trial lacks.
_FAILURES = {
    "error": ("", "an error"),
    "estimate": ("estimate_", "an estimate and its error"),
    "metric": ("metric_", "the metric and their error"),
}

# For each field of `Trials`: its variable, and its dimension between rule and n.
KEPT = {
    "error": ("error", ()),
    "error_stderr": ("error_noise", ()),
    "estimate": ("estimate", ("estimator",)),
    "estimate_stderr": ("estimate_noise", ("estimator",)),
    "metric": ("metric_value", ("metric",)),
    "metric_stderr": ("metric_noise", ("metric",)),
}


def is_reserved(name: str) -> bool:
    """Whether results may use this name, now or later."""
    others = "versus", "versus_estimator", "trial", "moments", "failed", "first_failed", "estimator"
    return name in (*_RAW, *others) or name.partition("_")[0] in ("error", "estimate", "metric")


class _Variable(NamedTuple):
    """Its values have the grid point as their first axis, before these dimensions."""

    name: str
    dimensions: tuple[str, ...]
    values: np.ndarray
    meaning: str


def _summaries(tally: Tally) -> Iterator[_Variable]:
    kinds = series_moments(tally.table, tally.definition.labels)
    for measure in MEASURES.values():
        if (moments := getattr(kinds, measure.kind)).count.size:
            meaning = f"standard error of {measure.variable}"
            yield _Variable(measure.variable, measure.dimensions, measure.value(moments), measure.meaning)
            yield _Variable(measure.stderr_variable, measure.dimensions, measure.stderr(moments), meaning)
    for kind, (prefix, lack) in _FAILURES.items():
        moments = getattr(kinds, kind)
        has_run = ~tally.definition.is_skipped()[..., None] if kind == "estimate" else True
        failed = (tally.trials - moments.count.astype(np.int64)) * has_run
        first = np.where(failed > 0, moments.first_failed, -1)
        first = first if np.isnan(first).any() else first.astype(np.int64)
        yield _Variable(f"{prefix}failed", dimensions_of(kind), failed, f"trials without {lack}")
        yield _Variable(f"{prefix}first_failed", dimensions_of(kind), first, f"the first trial without {lack}, or -1")


def _series_in_raw(labels: Labels) -> slice:
    return slice(sum(kind not in _FURTHER_SERIES for kind, *_ in series_names(labels)))


def _for_merging(tally: Tally) -> Iterator[_Variable]:
    labels = tally.definition.labels
    raw = tally.table[..., _series_in_raw(labels), :]
    meaning = "count, mean, squared deviations and integration variance, for merging"
    yield _Variable("moments", _RAW, raw[:, :_IN_RAW], meaning)
    for kind, name in _FURTHER_SERIES.items():
        values = getattr(by_kind(tally.table[:, :_IN_RAW], labels), kind)
        yield _Variable(name, ("moment", *dimensions_of(kind)), values, meaning)
    is_own = np.array([kind not in PAIRED for kind, *_ in series_names(labels)[_series_in_raw(labels)]])
    held = moments_in(raw)
    if held.resolution.any():
        meaning = "the least standard error of one trial's value, for merging"
        yield _Variable(_RESOLUTION, _RAW[1:], held.resolution, meaning)
    for moment, name in _HIGHER_MOMENTS.items():
        means = np.where(is_own[:, None], getattr(held, moment) / np.maximum(held.count, 1), 0)
        yield _Variable(name, _RAW[1:], means, f"mean {moment} of the deviations, for merging")


def _labels_digest(*groups: dict[str, list[Any]]) -> str:
    """A digest of the labels. It takes numbers as floats, which is how a file holds large ones."""
    named = {name: values for group in groups for name, values in group.items()}
    return digest({name: [each if isinstance(each, str) else float(each) for each in named[name]] for name in named})


def _coordinates(labels: dict[str, Any]) -> dict[str, np.ndarray]:
    return {
        name: np.array(values, object if isinstance(values[0], str) else None)
        for name, values in labels.items()
        if len(values)
    }


def check_savable(definition: SweepDefinition) -> None:
    """Refuse names and labels that a file could not give back."""
    import xarray

    verified(xarray.Dataset(coords=_coordinates(definition.grid | definition.labels)), KIND)


def labelled(tally: Tally) -> "xarray.Dataset":
    import xarray  # slow to import

    grid, labels, identity, skipped = tally.definition
    coordinates: dict[str, Any] = grid | with_rivals(labels)
    variables = {}

    def add(name: str, dimensions: tuple[str, ...], values: np.ndarray, meaning: str) -> None:
        if values.size:
            values = values.reshape(*map(len, grid.values()), *values.shape[1:])
            variables[name] = (*grid, *dimensions), values, {"long_name": meaning}

    for variable in (*_summaries(tally), *_for_merging(tally)):
        add(*variable)
    if tally.kept:
        ranges, runs = zip(*sorted(tally.kept, key=lambda run: run[0].start), strict=True)
        coordinates["trial"] = np.concatenate([np.arange(each.start, each.stop) for each in ranges])
        for field, (name, between) in KEPT.items():
            values = np.moveaxis(np.concatenate([getattr(run, field) for run in runs]), 0, -1)
            add(name, ("rule", *between, "n", "trial"), values, f"each trial's {field}")
    attributes = {
        "trials": tally.trials if tally.trials < 2**31 else float(tally.trials),  # netCDF 3 has no longer integer
        "ranges": json.dumps([[each.start, each.stop] for each in tally.ranges]),
        "labels_digest": _labels_digest(grid, labels),
    }
    if skipped:
        attributes[_SKIPPED] = json.dumps(sorted(skipped))
    return stamped(xarray.Dataset(variables, _coordinates(coordinates), attributes | tally.provenance | identity), KIND)


def relabelled_as(results: "xarray.Dataset", tally: Tally) -> "xarray.Dataset":
    """Results with a tally's grid labels and attributes, which hold no data. What a user added to them is kept."""
    grid = _coordinates(tally.definition.grid)
    return stamped(results.assign_coords(grid).assign_attrs(labelled(tally).attrs), KIND)


def _kept(results: Any, points: int) -> tuple[tuple[range, Trials], ...]:
    indices = results["trial"].values.astype(np.int64)
    grid = results["moments"].dims[: -len(_RAW)]
    sizes = [results.sizes[name] for name in ("rule", "n")]
    fields = {}
    for field, (name, between) in KEPT.items():
        if name in results.data_vars or not between:
            values = results[name].transpose("trial", *grid, "rule", *between, "n").values
            fields[field] = values.reshape(len(indices), points, *values.shape[1 + len(grid) :])
        else:
            fields[field] = np.zeros((len(indices), points, sizes[0], 0, sizes[1]), results["error"].dtype)
    edges = [0, *(np.flatnonzero(np.diff(indices) != 1) + 1), len(indices)]
    return tuple(
        (range(indices[a], indices[b - 1] + 1), Trials(**{field: values[a:b] for field, values in fields.items()}))
        for a, b in itertools.pairwise(edges)
    )


def skipped_in(results: Any) -> frozenset[tuple[str, str]]:
    """Each rule and estimator that `estimate_on` kept apart."""
    return frozenset(map(tuple, json.loads(results.attrs.get(_SKIPPED, "[]"))))


def _table(results: Any, labels: Labels, trials: int) -> np.ndarray:
    """The moments, with NaN for those that an earlier release did not keep."""
    raw = results["moments"]
    grid = raw.dims[: -len(_RAW)]
    points = math.prod(raw.shape[: len(grid)])
    shape = points, len(TrialMoments._fields), len(labels["rule"]), len(series_names(labels)), len(labels["n"])
    table = np.full(shape, np.nan)
    moments_in(table).resolution[:] = 0

    def read(view: np.ndarray, name: str, dimensions: tuple[str, ...]) -> None:
        if name in results:
            view[:] = results[name].transpose(*grid, *dimensions).values.reshape(view.shape)

    in_raw = table[..., _series_in_raw(labels), :]
    read(in_raw[:, :_IN_RAW], "moments", _RAW)
    held = moments_in(in_raw)
    read(held.resolution, _RESOLUTION, _RAW[1:])
    for moment, name in _HIGHER_MOMENTS.items():
        read(getattr(held, moment), name, _RAW[1:])
        getattr(held, moment)[:] *= held.count
    kinds = by_kind(table, labels)
    for kind, name in _FURTHER_SERIES.items():
        read(getattr(kinds, kind)[:, :_IN_RAW], name, ("moment", *dimensions_of(kind)))
    for kind, (prefix, _) in _FAILURES.items():
        own = moments_in(getattr(kinds, kind))
        read(own.first_failed, f"{prefix}first_failed", dimensions_of(kind))
        own.first_failed[own.count == trials] = np.inf
    return table


def as_tally(name: str, results: Any) -> Tally:
    """The tally behind a sweep's whole results."""
    try:
        raw = results["moments"]
        attributes = without_data(results).attrs
        if attributes["format"] != f"jaxobc {KIND}" or raw.dims[-len(_RAW) :] != _RAW:
            raise KeyError
        labels: dict[str, list[Any]] = {
            each: results[each].values.tolist() if each in results.dims else [] for each in _LABELS
        }
        grid = {each: results[each].values.tolist() for each in raw.dims[: -len(_RAW)]}
        shown = {dimension: [*map(redacted_label, values)] for dimension, values in grid.items()}
        definition = SweepDefinition(shown, labels, {each: attributes[each] for each in _IDENTITY}, skipped_in(results))
        if attributes["labels_digest"] != _labels_digest(grid, labels):
            raise KeyError
        ranges = joined(range(*each) for each in json.loads(attributes["ranges"]))
        table = _table(results, labels, sum(map(len, ranges)))
        kept = _kept(results, len(table)) if "trial" in results.dims else ()
    except (KeyError, AttributeError, TypeError, IndexError):
        raise ValueError(f"{name} is not the whole of a sweep's results, as sweep or merge returned them.") from None
    return Tally(
        definition, {each: attributes[each] for each in _PROVENANCE if each in attributes}, ranges, table, kept
    )


def _completed(results: "xarray.Dataset") -> "xarray.Dataset":
    """Whole results of an earlier release, with the variables that they lack. Any others are left as they are."""
    if {"error_sd_stderr", *_HIGHER_MOMENTS.values()} & set(results.data_vars):
        return results
    try:
        whole = labelled(as_tally("results", results))
    except ValueError:
        return results
    lacking = {name: each for name, each in whole.variables.items() if name not in results.variables}
    return stamped(results.assign(lacking), KIND)


COMPLETIONS[f"jaxobc {KIND}"] = _completed


def warn_of_failures(results: "xarray.Dataset") -> None:
    """Name the worst cell of the errors, of the estimates and of the metrics."""
    trials = int(results.attrs["trials"])
    found = []
    firsts = []
    for prefix, _ in _FAILURES.values():
        if (name := f"{prefix}failed") not in results:
            continue
        counts = results[name]
        own = counts - results["failed"] if prefix else counts  # a rule's failure is theirs too
        if own.max() > _MOST_FAILED * trials:
            worst = counts.isel(own.argmax(...))
            where = ", ".join(f"{dimension}={worst[dimension].item()!r}" for dimension in counts.dims)
            found.append(f"{int(worst):,} at {where} (see results[{name!r}])")
            firsts.append(f"{prefix}first_failed")
    if found:
        warnings.warn(
            f"Trials failed: of {trials:,}, {'; '.join(found)}. The means are over the other trials alone, and may be "
            f"biased. For the cause, give obc.replay a trial from results[{firsts[0]!r}].",
            RuntimeWarning,
            stacklevel=callers_level(),
        )
