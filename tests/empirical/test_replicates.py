"""Near replicates against the subjects that were simulated."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from jaxobc.empirical.replicates import replicate_sets


@pytest.mark.parametrize(
    ("repeats", "side", "noise", "gaps"),
    [([3] * 30, 20, 0.3, 0), ([2] * 30, 1000, 1, 0), ([20] * 8, 30, 0.2, 0), ([1, 1, 1, 2, 5] * 8, 40, 0.2, 0.2)],
)
def test_subjects_are_found_in_any_order_and_units(repeats, side, noise, gaps):
    rng = np.random.default_rng(0)
    subjects = rng.permutation(np.repeat(np.arange(len(repeats)), repeats))
    X = rng.normal(size=(len(repeats), side))[subjects] + noise * rng.normal(size=(len(subjects), side))
    X = np.where(rng.random(X.shape) < gaps, np.nan, np.exp(X) * rng.lognormal(0, 5, side))
    assert adjusted_rand_score(subjects, replicate_sets(X, subjects % 2)) > 0.95


ROWS = np.arange(60)
INDEPENDENT = {
    "wide": lambda rng: rng.normal(size=(60, 500)),
    "flags": lambda rng: np.c_[rng.random((60, 3)) < 0.5, rng.normal(size=(60, 3))],
    "subtypes": lambda rng: rng.normal(size=(60, 20)) + 3 * rng.normal(size=(4, 20))[ROWS % 4],
    "a tight class": lambda rng: rng.normal(size=(60, 20)) * (1 + 4 * (ROWS % 2))[:, None],
}


@pytest.mark.parametrize("kind", INDEPENDENT)
def test_independent_rows_stay_apart(kind):
    rng = np.random.default_rng(0)
    assert np.mean([len(set(replicate_sets(INDEPENDENT[kind](rng), ROWS % 2))) for _ in range(20)]) > 59
