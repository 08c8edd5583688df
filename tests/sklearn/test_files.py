"""A fitted classifier as a file without code or rows."""

import numpy as np
import pandas as pd
import pytest
import xarray
from sklearn.base import clone

import jaxobc as obc
from jaxobc.sklearn import OptimalBayesianClassifier
from tests import oracle

X, Y = oracle.random_sample(37, 2, 3)
FRAME, slow = pd.DataFrame(X, columns=["âge", "b", "c"]), pytest.mark.slow


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, np.array(["ill", "wéll"], object)),
        ({"c": {False: 0.9, True: 0.1}, "loss": [[0, 5], [1, 0]]}, np.array([False, True])),
        pytest.param({"select": np.int64(2), "covariance": "diagonal"}, np.array([3, 2**40]), marks=slow),
        pytest.param(
            {"prior": obc.gaussian_model(nu=1, m=np.zeros((2, 3)), dof=3, S=2)}, np.array(["1", "2"]), marks=slow
        ),
    ],
)
def test_it_predicts_and_reports_as_it_did_and_holds_no_row(options, labels, tmp_path):
    fitted, path = OptimalBayesianClassifier(**options).fit(FRAME, labels[Y]), tmp_path / "classifier.nc"
    obc.save(path, fitted)
    for variable in xarray.load_dataset(path).variables.values():
        assert len(X) not in variable.shape and not np.isin(variable.values, X).any()
    obc.save(path, obc.load(path))
    loaded = obc.load(path)
    for read in (
        lambda each: (each.predict(FRAME), each.predict(FRAME).dtype, each.predict_proba(FRAME, prevalence=0.1)),
        lambda each: (each.error_, each.error_rms_, each.error_interval(0.8), each.summary(), each.features_),
        lambda each: (each.summary(labels[0]), each.diagnostics(), each.diagnostics(labels[0], prevalence=0.1)),
    ):
        np.testing.assert_equal(read(loaded), read(fitted))
    np.testing.assert_allclose(clone(loaded).fit(FRAME, labels[Y]).predict_proba(FRAME), fitted.predict_proba(FRAME))
    assert "OptimalBayesianClassifier" in loaded._repr_html_()
    for needs_rows in (lambda: loaded.threshold(0.8), lambda: loaded.partial_fit(FRAME, labels[Y])):
        with pytest.raises(ValueError, match="needs the training rows"):
            needs_rows()


def test_a_wide_model_says_what_it_gives_away(tmp_path):
    with pytest.warns(UserWarning, match="only as you would share the data") as caught:
        obc.save(tmp_path / "wide.nc", OptimalBayesianClassifier().fit(*oracle.random_sample(12, 2, 40)))
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match="not fitted"):
        obc.save(tmp_path / "none.nc", OptimalBayesianClassifier())
