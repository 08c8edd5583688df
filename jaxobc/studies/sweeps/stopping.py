"""When a sweep with a tolerance stops.

A *look* is a test of the standard errors. Looks come at fixed numbers of trials, whatever the clock and the devices.
"""

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxobc.base import checks
from jaxobc.base.functions import callers_level
from jaxobc.studies.sweeps.measures import MEASURES, as_measure, needed_for, series_moments
from jaxobc.studies.sweeps.series import with_rivals
from jaxobc.studies.sweeps.tally import Tally

FIRST_LOOK = 256  # fewer trials could show a small spread by chance
_FEWEST_SUCCESSES = 32  # the same, for a rule that mostly fails


class ToleranceWarning(UserWarning):
    """Warns that a sweep ran out of trials before reaching its tolerance."""


class Goal(NamedTuple):
    """The standard error wanted of a measure: for one estimator or metric, or for all if that is None."""

    measure: str
    label: str | None
    stderr: float

    @property
    def dimension(self) -> str:
        """The dimension of the results in which its label is found."""
        return next((each for each in ("estimator", "metric") if each in MEASURES[self.measure].dimensions), "rule")

    def __str__(self) -> str:
        return MEASURES[self.measure].stderr_variable + ("" if self.label is None else f" of {self.label!r}")


Tolerance = tuple[Goal, ...]


def _as_stderr(given: Any) -> float:
    value = checks.shaped("tolerance", checks.numbers("tolerance", given), (), "one number")
    if checks.is_traced(value) or isinstance(given, bool | np.bool_) or not 0 < value < np.inf:
        raise ValueError(f"tolerance must be a positive standard error, such as 1e-4, not {given!r}.")
    return float(value)


def as_tolerance(tolerance: Any) -> Tolerance:
    """Empty if there is none."""
    if tolerance is None:
        return ()
    by_measure = tolerance if isinstance(tolerance, Mapping) else {"error": tolerance}
    goals = tuple(
        Goal(as_measure("A key of tolerance", name).name, label, _as_stderr(stderr))
        for name, given in by_measure.items()
        for label, stderr in (given if isinstance(given, Mapping) else {None: given}).items()
    )
    checks.require(bool(goals), "tolerance is empty. Give a standard error, or a dict such as {'estimate_rms': 1e-4}.")
    return goals


def check_reachable(tally: Tally, tolerance: Tolerance) -> None:
    """Refuse to wait for what the study does not have, or for what a resumed file does not know."""
    labels = with_rivals(tally.definition.labels)
    for goal in tolerance:
        measure = MEASURES[goal.measure]
        if not all(labels[each] for each in measure.dimensions):
            raise ValueError(f"tolerance waits for {goal}, which needs {needed_for(measure)}.")
        checks.one_of(f"A name in tolerance[{goal.measure!r}]", goal.label, [None, *labels[goal.dimension]])
        if tally.trials and math.isnan(_largest_stderr(tally, goal)):
            raise ValueError(
                f"tolerance waits for {goal}, which the file does not hold: it is from an earlier release, or joins "
                "parts that never ran together. The file is unchanged. Start a new one, or wait for something else."
            )


def next_look(trials: int) -> int:
    """The first look after so many trials. There are eight to each doubling: 256, 288, ..., 480, 512, 576, ..."""
    if trials < FIRST_LOOK:
        return FIRST_LOOK
    step = 2 ** (trials.bit_length() - 4)
    return (trials // step + 1) * step


def usual_trials(tolerance: Tolerance, most: int) -> int:
    """About how many trials will run, going by a spread of 0.1, before any trial has shown its own."""
    least = min((goal.stderr for goal in tolerance), default=0)
    return math.ceil(min((0.1 / max(least, 1e-20)) ** 2, most))


def usual_gap(tolerance: Tolerance, most: int) -> int:
    """About the mean number of trials between looks."""
    return math.ceil(usual_trials(tolerance, most) / 128)


def _largest_stderr(tally: Tally, goal: Goal) -> float:
    """NaN if it is unknown. A cell whose trials have all failed does not count, since more would not help it."""
    labels = tally.definition.labels
    measure = MEASURES[goal.measure]
    moments = getattr(series_moments(tally.table, labels), measure.kind)
    is_early = moments.count < max(min(_FEWEST_SUCCESSES, tally.trials), 2)
    stderrs = np.where(moments.count == 0, 0, np.where(is_early, np.inf, measure.stderr(moments)))
    if goal.label is not None:
        stderrs = stderrs.take(labels[goal.dimension].index(goal.label), 1 + measure.dimensions.index(goal.dimension))
    return float(stderrs.max())


def _furthest(tally: Tally, tolerance: Tolerance) -> tuple[float, Goal]:
    """The largest ratio of a standard error to the one wanted, and the goal that has it."""
    return max(((_largest_stderr(tally, goal) / goal.stderr, goal) for goal in tolerance), key=lambda each: each[0])


def is_reached(tally: Tally, tolerance: Tolerance) -> bool:
    is_look = tally.trials > 0 and next_look(tally.trials - 1) == tally.trials
    return bool(tolerance) and is_look and _furthest(tally, tolerance)[0] <= 1


def expected_trials(tally: Tally, tolerance: Tolerance) -> float:
    """The look at which the sweep will stop, if the spreads stay as they are."""
    ratio, _ = _furthest(tally, tolerance)
    needed = tally.trials * max(ratio * ratio, 1)
    return next_look(math.ceil(needed) - 1) if math.isfinite(needed) else math.inf


def warn_if_short(tally: Tally, tolerance: Tolerance) -> None:
    if not tolerance:
        return
    ratio, goal = _furthest(tally, tolerance)
    if ratio > 1:
        largest = ratio * goal.stderr
        remedy = (
            f"the largest is {largest:.2g}, which needs about {expected_trials(tally, tolerance):.2g} trials"
            if math.isfinite(ratio)
            else "some have too few trials that did not fail"
        )
        message = f"After all {tally.trials:,} trials, not every {goal} is within {goal.stderr:g}: {remedy}."
        warnings.warn(message, ToleranceWarning, stacklevel=callers_level())
