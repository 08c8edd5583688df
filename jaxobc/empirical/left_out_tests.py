"""The posteriors of a test's sensitivity, specificity, predictive values and AUC, and thresholds that follow."""

import bisect
from typing import Literal

import numpy as np
import scipy.special

from jaxobc.empirical import measures
from jaxobc.empirical.left_out_error import OutOfFoldScores
from jaxobc.empirical.posteriors import ErrorPosterior
from jaxobc.empirical.predictions import log_odds

_UNSEEN = np.array([0.1, 0.1])  # the weights of the two points that are unlike any seen


def posteriors(out_of_fold: OutOfFoldScores, called: np.ndarray, positive: int | None) -> dict[str, ErrorPosterior]:
    """Of the test that calls the entries these classes. Without a positive one, they are means over the classes."""
    logs = out_of_fold.log_probabilities
    places = measures.positives(positive, out_of_fold.left_out.y, logs.shape[1])
    tests = {place: (called == place, log_odds(logs, place)) for place in places}
    named = measures.of_a_test(tests, out_of_fold.class_ratios)
    found = dict(zip(named, out_of_fold.posteriors([*named.values()], _UNSEEN), strict=True))
    found["balanced_error"] = found.pop("balanced_accuracy").complement()
    return found


def threshold_for(
    out_of_fold: OutOfFoldScores,
    positive: int,
    rate: Literal["sensitivity", "specificity"],
    wanted: float,
    confidence: float | None,
) -> float | None:
    """The threshold that just reaches the wanted rate, in expectation or with this confidence."""
    probabilities = np.exp(out_of_fold.log_probabilities[:, positive])
    edges = np.unique(np.append(probabilities, [0, 1]))
    middles = scipy.special.logit(np.clip(edges, 1e-300, 1 - 1e-16))
    middles = scipy.special.expit((middles[1:] + middles[:-1]) / 2)
    middles[[0, -1]] = edges[1] / 2, (1 + edges[-2]) / 2
    middles = middles[::-1] if rate == "sensitivity" else middles

    def suffices(threshold: float) -> bool:
        test = {positive: (probabilities > threshold, probabilities)}
        (posterior,) = out_of_fold.posteriors([measures.of_a_test(test, out_of_fold.class_ratios)[rate]], _UNSEEN)
        return float(posterior.mean() if confidence is None else posterior.limit(1 - confidence)) >= wanted

    place = bisect.bisect_left(middles, True, key=suffices)
    return float(middles[place]) if place < len(middles) else None
