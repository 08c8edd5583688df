"""When a sweep with a tolerance stops. It looks at fixed numbers of trials, whatever the clock and the devices."""

import math
import warnings
from typing import Any

import numpy as np

from jaxobc.base import checks
from jaxobc.studies.sweeps.moments import TrialMoments
from jaxobc.studies.sweeps.tally import Tally

FIRST_LOOK = 256  # fewer trials could show a small spread by chance
_FEWEST_SUCCESSES = 32  # the same, for a rule that mostly fails


class ToleranceWarning(UserWarning):
    """A sweep ran all its trials, and did not reach its tolerance."""


def as_tolerance(tolerance: Any) -> float | None:
    if tolerance is None:
        return None
    value = checks.shaped("tolerance", checks.numbers("tolerance", tolerance), (), "one number")
    if checks.is_traced(value) or isinstance(tolerance, bool | np.bool_) or not 0 < value < np.inf:
        raise ValueError(f"tolerance must be a positive standard error, such as 1e-4, not {tolerance!r}.")
    return float(value)


def next_look(trials: int) -> int:
    """The first look after so many trials. There are eight to each doubling: 256, 288, ..., 480, 512, 576, ..."""
    if trials < FIRST_LOOK:
        return FIRST_LOOK
    step = 2 ** (trials.bit_length() - 4)
    return (trials // step + 1) * step


def usual_trials(tolerance: float | None, most: int) -> int:
    """About how many trials will run, going by a spread of 0.1, before any trial has shown its own."""
    return most if tolerance is None else math.ceil(min((0.1 / max(tolerance, 1e-20)) ** 2, most))


def usual_gap(tolerance: float, most: int) -> int:
    """About the mean number of trials between looks."""
    return math.ceil(usual_trials(tolerance, most) / 128)


def _largest_stderr(tally: Tally) -> float:
    """Over the errors that have a mean, since more trials do nothing for a rule that always fails."""
    errors = TrialMoments(*tally.table[:, :, :, 0].swapaxes(0, 1))
    stderrs = np.where(errors.count < min(_FEWEST_SUCCESSES, tally.trials), np.inf, errors.stderr())
    return float(np.nan_to_num(stderrs, nan=np.inf, posinf=np.inf).max(initial=0, where=errors.count > 0))


def is_reached(tally: Tally, tolerance: float | None) -> bool:
    is_look = tally.trials > 0 and next_look(tally.trials - 1) == tally.trials
    return tolerance is not None and is_look and _largest_stderr(tally) <= tolerance


def expected_trials(tally: Tally, tolerance: float) -> float:
    """The look at which the sweep will stop, if the spreads stay as they are."""
    ratio = _largest_stderr(tally) / tolerance
    needed = tally.trials * max(ratio * ratio, 1)
    return next_look(math.ceil(needed) - 1) if math.isfinite(needed) else math.inf


def warn_if_short(tally: Tally, tolerance: float | None) -> None:
    if tolerance is None:
        return
    largest = _largest_stderr(tally)
    if largest > tolerance:
        remedy = (
            f"the largest is {largest:.2g}, which needs about {expected_trials(tally, tolerance):.2g} trials"
            if math.isfinite(largest)
            else "some errors have too few trials that did not fail"
        )
        message = f"After all {tally.trials:,} trials, not every error_stderr is within {tolerance:g}: {remedy}."
        warnings.warn(message, ToleranceWarning, stacklevel=3)
