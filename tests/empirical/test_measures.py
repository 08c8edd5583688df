"""Measures against scikit-learn's, and their influence functions against finite differences."""

import numpy as np
import pytest
from sklearn import metrics

from jaxobc.empirical import curves, measures
from jaxobc.empirical.predictions import Predictions

RNG = np.random.default_rng(0)
Y, WEIGHTS, TILT = np.arange(30) % 3, RNG.uniform(0.5, 2, 30), np.array([0.5, 1, 3])
SCORES, POSITIVE = (RNG.normal(size=30) + (Y == 1)).round(0), np.arange(3) == 1
MEASURES = measures.rates(SCORES > 0, POSITIVE, TILT) | {"auc": measures.auc(SCORES, POSITIVE, TILT)}
THEIRS = {
    "sensitivity": lambda **given: metrics.recall_score(Y == 1, SCORES > 0, **given),
    "specificity": lambda **given: metrics.recall_score(Y != 1, SCORES <= 0, **given),
    "ppv": lambda **given: metrics.precision_score(Y == 1, SCORES > 0, **given),
    "npv": lambda **given: metrics.precision_score(Y != 1, SCORES <= 0, **given),
    "auc": lambda **given: metrics.roc_auc_score(Y == 1, SCORES, **given),
}


@pytest.mark.parametrize("name", MEASURES)
def test_value_and_influence(name):
    measure, masses = MEASURES[name], RNG.uniform(size=(30, 3))
    assert measure(np.eye(3)[Y] * WEIGHTS[:, None])[0] == pytest.approx(THEIRS[name](sample_weight=WEIGHTS * TILT[Y]))
    steps = 1e-6 * np.eye(90).reshape(90, 30, 3)
    slopes = [(measure(masses + step)[0] - measure(masses - step)[0]) / 2e-6 for step in steps]
    np.testing.assert_allclose(measure(masses)[1].ravel(), slopes, atol=1e-8)


def test_the_roc_curve_is_scikit_learns():
    y = 1 * (Y == 1)
    ones = np.ones(30)
    predictions = Predictions(y, ones, np.c_[-SCORES, SCORES], False, y, y, 1 - np.eye(2), ones[:2], ones[:2], None)
    corners, _, band = curves.roc_curve(predictions, 1, 0.95)
    np.testing.assert_allclose(corners[:, :-1], metrics.roc_curve(y, SCORES, drop_intermediate=False)[:2])
    assert (band[0] <= band[1]).all()
