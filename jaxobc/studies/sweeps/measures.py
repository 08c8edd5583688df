"""What a sweep reports with a standard error. Tolerances, tables and plots know these by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxobc.base import checks
from jaxobc.studies.sweeps.moments import TrialMoments, moments_in
from jaxobc.studies.sweeps.series import Kinds, Labels, by_kind, dimensions_of, on_diagonal

Reading = Callable[[TrialMoments], np.ndarray]


class Measure(NamedTuple):
    """A summary of one kind of series.

    Attributes:
        name: What users call it. With "_stderr", the variable of the results that holds its standard error.
        variable: The variable that holds its value.
    """

    name: str
    variable: str
    kind: str
    value: Reading
    stderr: Reading
    meaning: str

    @property
    def dimensions(self) -> tuple[str, ...]:
        return dimensions_of(self.kind)

    @property
    def stderr_variable(self) -> str:
        return f"{self.name}_stderr"


_MEAN = TrialMoments.average, TrialMoments.stderr
_SD = TrialMoments.sd, TrialMoments.sd_stderr
_RMS = TrialMoments.rms, TrialMoments.rms_stderr

MEASURES = {
    variable.removesuffix("_mean"): Measure(variable.removesuffix("_mean"), variable, kind, *readings, meaning)
    for variable, kind, readings, meaning in [
        ("error_mean", "error", _MEAN, "mean true error"),
        ("error_sd", "error", _SD, "standard deviation of the true error"),
        ("error_difference", "error_difference", _MEAN, "mean true error of rule less that of versus, trial by trial"),
        ("estimate_mean", "estimate", _MEAN, "mean error estimate"),
        ("estimate_bias", "deviation", _MEAN, "mean of estimate less true error"),
        ("estimate_rms", "deviation", _RMS, "root mean square of estimate less true error"),
        (
            "estimate_mse_difference",
            "mse_difference",
            _MEAN,
            "mean square error of estimator less that of versus_estimator, trial by trial",
        ),
        ("metric_mean", "metric", _MEAN, "mean of the metric"),
        ("metric_sd", "metric", _SD, "standard deviation of the metric"),
        ("metric_difference", "metric_difference", _MEAN, "mean metric of rule less that of versus, trial by trial"),
    ]
}

_NEEDS = {
    "estimator": "estimators",
    "metric": "metrics",
    "versus": "several rules",
    "versus_estimator": "several of them",
}


def as_measure(argument: str, name: Any) -> Measure:
    """The measure of this name, or the one that has a variable of this name."""
    plain = name.removesuffix("_stderr").removesuffix("_mean") if isinstance(name, str) else name
    return MEASURES[checks.one_of(argument, plain, [*MEASURES])]


def needed_for(measure: Measure) -> str:
    """In words, the study that has this measure."""
    needs = " and ".join(_NEEDS[each] for each in measure.dimensions if each in _NEEDS)
    return f"a study with {needs}" if needs else "any study"


def _floors(resolution: np.ndarray, axis: int) -> np.ndarray:
    """The resolution of the differences along an axis."""
    floors = np.maximum(np.expand_dims(resolution, axis), np.expand_dims(resolution, axis + 1))
    return np.where(on_diagonal(floors.shape, axis), 0, floors)


def series_moments(table: np.ndarray, labels: Labels) -> Kinds[TrialMoments]:
    """Each kind's moments, as (grid point, rule, ..., n)."""
    kinds = Kinds(*map(moments_in, by_kind(table, labels)))
    floors = {
        "error_difference": _floors(kinds.error.resolution, 1),
        "mse_difference": _floors(kinds.deviation.resolution, 2) ** 2,
        "metric_difference": _floors(kinds.metric.resolution, 1),
    }
    return kinds._replace(**{kind: getattr(kinds, kind)._replace(resolution=each) for kind, each in floors.items()})
