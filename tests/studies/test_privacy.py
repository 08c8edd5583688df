"""A results file holds digests of data, and never the data."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import jaxobc as obc
from jaxobc.storage.descriptions import redacted
from jaxobc.studies.description import describe
from jaxobc.studies.sweeps import grid
from tests import everything

X, Y = 7770.0 + np.arange(24).reshape(12, 2), np.arange(12) % 2
OLD = Path(__file__).parent.parent / "stored" / "0.1.0" / "study-2.nc"
TRUTH = obc.gaussian_population(mean=np.eye(2), cov=1)


def shows_data(text):
    return any(f"{value:.0f}." in text for value in X.ravel())


def bound(held):
    return jax.tree_util.Partial(lambda held, *_: obc.linear_classifier([1, 1], 0), held)


class Nearest(obc.Classifier):
    points: jax.Array
    classes = 2
    space = obc.Reals(2)

    def scores(self, x):
        return -abs(self.points[:2] - x[None]).sum(1)


def minus(X, rows):
    return X - rows[0]


def after_one_row_a_class():
    return obc.update(obc.gaussian_model(nu=0, m=np.zeros((2, 2)), Sigma=1, covariance="known"), X[:2], Y[:2])


HOLDERS = {
    "a Dataset": lambda: {"truth": obc.Dataset(X, Y)},
    "a bound array": lambda: {"rules": {"own": bound(X)}},
    "bound lists": lambda: {"rules": {"own": bound({"type": X.tolist()})}},
    "a bound k-NN classifier": lambda: {"rules": {"own": bound(obc.rules.knn(1)(None, X, Y))}},
    "a class of one's own": lambda: {"rules": {"own": bound(Nearest(X))}},
    "a learner's parameter": lambda: {
        "rules": {"type": make_pipeline(FunctionTransformer(minus, kw_args={"rows": X}), KNeighborsClassifier(1))}
    },
    "a posterior as the truth": lambda: {"truth": after_one_row_a_class()},
    "a posterior as a prior": lambda: {"estimators": {"bee": obc.estimators.bayesian(after_one_row_a_class())}},
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_whatever_holds_data_is_stored_as_a_digest(holder):
    parts = {"truth": TRUTH, "rules": {"mean": obc.rules.nearest_mean()}, "sizes": [6], "samples": 16}
    whole = describe(obc.Study(**parts | HOLDERS[holder]()))
    whole.pop("contents", None)
    stored = redacted(whole)
    assert shows_data(json.dumps(whole)) and not shows_data(json.dumps(stored))
    assert stored["sizes"] == [6] and redacted(stored) == stored


def test_a_fitted_estimator_is_not_described():
    fitted = FrozenEstimator(KNeighborsClassifier(1).fit(X, Y))
    assert not shows_data(json.dumps(describe(obc.Study(truth=TRUTH, rules={"fitted": fitted}, sizes=[6]))))


def test_a_file_knows_its_data_sets_and_holds_none(key, tmp_path):
    def sweep(X, trials):
        def study(data):
            return obc.Study(truth=obc.Dataset(data, Y), rules={"lda": obc.rules.nearest_mean()}, sizes=[6])

        return obc.sweep(key, study, trials, grid={"data": [X, pd.DataFrame(X + 0.5)]}, out=tmp_path / "out.nc")

    sweep(X, 4)
    assert sweep(X, 8).attrs["trials"] == 8
    assert not shows_data((tmp_path / "out.nc").read_bytes().decode("latin-1"))
    with pytest.raises(ValueError, match="differs"):
        sweep(X + (X[5, 1] == X), 8)


def test_short_values_still_label_a_grid():
    values = [(10, 20), np.array([0.25, 0.75]), KNeighborsClassifier(3), "1,2,...,9"]
    assert grid._labels("grid", values) == [*map(str, values)]


def test_an_old_file_resumes_and_loses_its_data_wherever_it_is_written_again(key, tmp_path):
    study = list(everything.studies())[-1]
    row = json.dumps(np.asarray(study.truth.X)[1].tolist()).encode()
    assert row in OLD.read_bytes()
    rest = obc.sweep(key, study, 4, start=4)
    obc.save(tmp_path / "saved.nc", obc.load(OLD))
    obc.save(tmp_path / "merged.nc", obc.merge(OLD, rest))
    obc.sweep(key, study, 4, out=shutil.copy(OLD, tmp_path / "resumed.nc"))
    assert obc.load(tmp_path / "resumed.nc").equals(obc.load(OLD))
    for name in ("saved.nc", "merged.nc", "resumed.nc"):
        assert row not in (tmp_path / name).read_bytes()
        extended = obc.sweep(key, study, 12, out=tmp_path / name)
        np.testing.assert_allclose(extended["error_mean"], obc.sweep(key, study, 12)["error_mean"], rtol=1e-6)
