"""A sweep's tally as a labelled xarray Dataset, and back; and the warning that its means leave out failed trials."""

import itertools
import json
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxobc.base.functions import callers_level
from jaxobc.storage.descriptions import digest, redacted_label, without_data
from jaxobc.storage.netcdf import stamped, verified
from jaxobc.studies.kernel import Trials
from jaxobc.studies.sweeps.moments import TrialMoments, series
from jaxobc.studies.sweeps.tally import SweepDefinition, Tally, joined

if TYPE_CHECKING:
    import xarray

KIND = "sweep results"
_IDENTITY = ("study", "study_digest", "study_parts", "study_members", "key", "key_impl")
_PROVENANCE = ("sampling", "draw", "dtype", "device", "jaxobc_version", "jax_version", "numpy_version")
_MOST_FAILED = 0.01  # the share of a mean's trials that may fail without a warning
_LABELS = ("rule", "estimator", "metric", "n")
_RAW = ("moment", "rule", "series", "n")
_RESOLUTION = "error_resolution"  # absent where it is 0, as it is if nothing is sampled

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
    return name in (*_RAW, "versus", "trial", "moments", "failed", "estimator") or name.partition("_")[0] in (
        "error",
        "estimate",
        "metric",
    )


def _summaries(tally: Tally) -> dict[tuple[str, ...], dict[str, tuple[np.ndarray, str]]]:
    """Values and meanings by name, under their dimension between rule and n."""
    labels = tally.definition.labels
    error, estimate, deviation, metric, difference = series(
        tally.table, len(labels["estimator"]), len(labels["metric"])
    )

    def failed(moments: TrialMoments) -> np.ndarray:
        return tally.trials - moments.count.astype(np.int64)

    return {
        (): {
            "error_mean": (error.average(), "mean true error"),
            "error_sd": (error.sd(), "standard deviation of the true error"),
            "error_stderr": (error.stderr(), "standard error of error_mean"),
            "failed": (failed(error), "trials left out because they failed"),
        },
        ("versus",): {
            "error_difference": (difference.average(), "mean true error of rule less that of versus, trial by trial"),
            "error_difference_stderr": (difference.stderr(), "standard error of error_difference"),
        },
        ("estimator",): {
            "estimate_mean": (estimate.average(), "mean error estimate"),
            "estimate_stderr": (estimate.stderr(), "standard error of estimate_mean"),
            "estimate_bias": (deviation.average(), "mean of estimate less true error"),
            "estimate_bias_stderr": (deviation.stderr(), "standard error of estimate_bias"),
            "estimate_rms": (deviation.rms(), "root mean square of estimate less true error"),
            "estimate_failed": (failed(estimate), "trials without an estimate and its error"),
        },
        ("metric",): {
            "metric_mean": (metric.average(), "mean of the metric"),
            "metric_sd": (metric.sd(), "standard deviation of the metric"),
            "metric_stderr": (metric.stderr(), "standard error of metric_mean"),
            "metric_failed": (failed(metric), "trials without the metric and their error"),
        },
    }


def _labels_digest(*groups: dict[str, list[Any]]) -> str:
    """Of numbers as floats, which is how a file holds large ones."""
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

    grid, labels, identity = tally.definition
    coordinates: dict[str, Any] = grid | labels | {"versus": labels["rule"] if len(labels["rule"]) > 1 else []}
    variables = {}

    def add(name: str, dimensions: tuple[str, ...], values: np.ndarray, meaning: str) -> None:
        if values.size:
            values = values.reshape(*map(len, grid.values()), *values.shape[1:])
            variables[name] = (*grid, *dimensions), values, {"long_name": meaning}

    for between, group in _summaries(tally).items():
        for name, (values, meaning) in group.items():
            add(name, ("rule", *between, "n"), values, meaning)
    add("moments", _RAW, tally.table[:, :-1], "count, mean, squared deviations and integration variance, for merging")
    if tally.table[:, -1].any():
        add(_RESOLUTION, _RAW[1:], tally.table[:, -1], "the least standard error of one trial's value, for merging")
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
    return stamped(xarray.Dataset(variables, _coordinates(coordinates), attributes | tally.provenance | identity), KIND)


def as_written_now(results: "xarray.Dataset", tally: Tally) -> "xarray.Dataset":
    """Results with the labels and the description that their tally has, and with all that a user added to them."""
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
        definition = SweepDefinition(shown, labels, {each: attributes[each] for each in _IDENTITY})
        table = raw.values.reshape(-1, *raw.shape[-len(_RAW) :])
        resolution = results[_RESOLUTION].values if _RESOLUTION in results else np.zeros_like(table[:, 0])
        table = np.concatenate([table, resolution.reshape(table[:, :1].shape)], 1)
        if attributes["labels_digest"] != _labels_digest(grid, labels):
            raise KeyError
        ranges = joined(range(*each) for each in json.loads(attributes["ranges"]))
        kept = _kept(results, len(table)) if "trial" in results.dims else ()
    except (KeyError, AttributeError, TypeError, IndexError):
        raise ValueError(f"{name} is not the whole of a sweep's results, as sweep or merge returned them.") from None
    return Tally(
        definition, {each: attributes[each] for each in _PROVENANCE if each in attributes}, ranges, table, kept
    )


def warn_of_failures(results: "xarray.Dataset") -> None:
    """Name the worst cell of the errors, of the estimates and of the metrics."""
    trials = int(results.attrs["trials"])
    found = []
    for name in ("failed", "estimate_failed", "metric_failed"):
        if name not in results:
            continue
        counts = results[name]
        own = counts if name == "failed" else counts - results["failed"]  # a rule's failure is theirs too
        if own.max() > _MOST_FAILED * trials:
            worst = counts.isel(own.argmax(...))
            where = ", ".join(f"{dimension}={worst[dimension].item()!r}" for dimension in counts.dims)
            found.append(f"{int(worst):,} at {where} (see results[{name!r}])")
    if found:
        warnings.warn(
            f"Trials failed: of {trials:,}, {'; '.join(found)}. The means are over the other trials alone, and may be "
            "biased. For the cause, call that rule or estimator on a sample of that size.",
            RuntimeWarning,
            stacklevel=callers_level(),
        )
