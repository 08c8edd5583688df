"""The error that a larger sample would give, from the fall between half of a sample and the whole of it."""

from typing import Any, NamedTuple

import numpy as np

from jaxobc.empirical.posteriors import ErrorPosterior

_EXPONENT = 0.7  # log error falls as the size to minus this power
_TYPICAL_FALL = 0.25  # of the log error when the sample doubles
_OWN_SHARE = 0.7  # the weight of the sample's own fall, which is noisy and so is shrunk towards the typical one


class SampleForecast(NamedTuple):
    """What to expect of the estimator with a larger sample.

    Each field is an array if several sizes were given.

    Attributes:
        error: The error on new cases.
        error_rms: The RMS that its estimate will then have.
        auc: The AUC.
        auc_rms: The RMS that its estimate will then have.
    """

    error: Any
    error_rms: Any
    auc: Any
    auc_rms: Any


def extrapolated(whole: ErrorPosterior, half: ErrorPosterior, chance: float, growth: np.ndarray) -> tuple[Any, Any]:
    """An error and its estimate's RMS at `growth` times the sample. One no better than `chance` has no typical fall."""
    span = whole.most - whole.least
    if span == 0:
        return whole.least + 0 * growth, 0 * growth
    now, before, worst = np.clip((np.array([whole.mean(), half.mean(), chance]) - whole.least) / span, 1e-12, 1 - 1e-12)
    fall = _OWN_SHARE * np.log(before / now) + (1 - _OWN_SHARE) * _TYPICAL_FALL * max(1 - now / worst, 0)
    then = now * np.exp(-max(fall, 0) * (1 - growth**-_EXPONENT) / (2**_EXPONENT - 1))
    return whole.least + span * then, whole.sd() * np.sqrt(then * (1 - then) / (now * (1 - now)) / growth)
