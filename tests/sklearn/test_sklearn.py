"""The scikit-learn front."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import jaxobc as obc
from jaxobc.sklearn import BayesianFeatureSelector, ModelCheckWarning, OptimalBayesianClassifier, _fits
from tests import oracle

X, Y = oracle.random_sample(30, 3, 4)
POINTS = oracle.random_sample(50, 3, 4, seed=2)[0]


def quiet(*arguments, **options):
    return OptimalBayesianClassifier(*arguments, check_level=None, **options)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [OptimalBayesianClassifier(), pytest.param(quiet(shared=True), marks=pytest.mark.slow), BayesianFeatureSelector()],
    ids=["blend", "single model", "selector"],
)
def test_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert not {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}


def test_labels_frames_pipelines_and_pickle():
    frame, labels = pd.DataFrame(X, columns=list("abcd")), np.array(["1", "10", "2"])[Y]
    search = GridSearchCV(
        make_pipeline(BayesianFeatureSelector(), quiet()), {"bayesianfeatureselector__count": [1, 3]}, cv=2
    )
    assert set(search.fit(frame, labels).predict(frame)) == {"1", "10", "2"}
    fitted = quiet().fit(frame, labels)
    copy = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(copy.predict_proba(frame), quiet().fit(X, Y).predict_proba(X))
    assert copy.error_ == fitted.error_ and list(copy.feature_names_in_) == list("abcd")
    assert copy.predict_proba(frame).dtype == np.float64 and not jax.config.jax_enable_x64
    assert not hasattr(clone(copy), "error_")


@pytest.mark.parametrize("shared", ["auto", True])
def test_units_constant_columns_weights_and_batches_change_nothing(shared):
    plain = quiet(shared=shared).fit(X, Y)

    def moved(points, constant):
        return np.c_[points * [1e-150, -3, 1e150, 1] + [0, 7, 0, 1e6], np.full(len(points), constant)]

    other = quiet(shared=shared).fit(moved(X, 0.1), Y)
    np.testing.assert_allclose(other.predict_proba(moved(POINTS, 99)), plain.predict_proba(POINTS), atol=1e-7)
    assert other.features_.tolist() == [0, 1, 2, 3] and abs(other.error_ - plain.error_) < 1e-7
    copies, stepwise = np.arange(30) % 3, quiet(shared=shared)
    for rows in np.split(np.repeat(np.arange(30), copies), [1, 12]):
        stepwise.partial_fit(X[rows], Y[rows], classes=[2, 1, 0])
    weighted = quiet(shared=shared).fit(X, Y, sample_weight=copies)
    np.testing.assert_allclose(stepwise.predict_proba(POINTS), weighted.predict_proba(POINTS), atol=1e-9)


def test_a_single_model_is_the_obc_of_its_posterior():
    loss, c = np.array([[0, 5, 1], [1, 0, 1], [1, 2, 0]]), [0.2, 0.3, 0.5]
    fitted = quiet(loss=loss, c=c, shared=True).fit(X, Y)
    base, bend = jax.tree.map(np.asarray, (fitted.prior_.base, fitted.prior_.bijector))
    prior = {"nu": base.nu, "m": base.m, "kappa": base.kappa, "S": base.S, "shared": True, "c": np.array(c)}
    Z, z = (bend.gamma + bend.delta * np.arcsinh((points - bend.xi) / bend.lam) for points in (X, POINTS))
    expected = oracle.predict_proba(oracle.update(prior, Z, Y), z)
    np.testing.assert_allclose(fitted.predict_proba(POINTS), expected, rtol=1e-9)
    np.testing.assert_array_equal(fitted.predict(POINTS), (expected @ loss.T).argmin(1))
    gaps = np.where([True, False, True, True], POINTS, np.nan)
    expected = oracle.predict_proba(oracle.update(prior, Z, Y), z, [0, 2, 3])
    np.testing.assert_allclose(fitted.predict_proba(gaps), expected, rtol=1e-9)


def test_a_prior_of_ones_own_gives_the_bee_and_is_checked():
    prior = {"nu": 2, "m": [[0.0], [1.0]], "kappa": 5, "S": 3, "shared": True}
    points, y = oracle.random_sample(12, 2, 1)
    fitted, posterior = (
        OptimalBayesianClassifier(obc.gaussian_model(**prior)).fit(points, y),
        oracle.update(prior, points, y),
    )
    np.testing.assert_allclose(fitted.predict_proba(points), oracle.predict_proba(posterior, points), rtol=1e-9)
    expected = oracle.linear_error(posterior, np.ones(1), -posterior["m"].mean(), 1 - np.eye(2))
    low, high = fitted.error_interval(0.9)
    assert abs(fitted.error_ - expected) < 1e-7 and low < expected < high and 2.5 < (high - low) / fitted.error_rms_ < 4
    with pytest.warns(ModelCheckWarning, match="and so does error_"):
        fitted.fit(points + 100, y)
    stream = OptimalBayesianClassifier(obc.gaussian_model(**prior | {"nu": 0})).partial_fit(points[:1], y[:1], [0, 1])
    with pytest.raises(ValueError, match="improper"):
        stream.predict(points)
    assert stream.partial_fit(points[1:], y[1:]).posterior_.nu.sum() == 12


@pytest.mark.slow
def test_a_learned_priors_check_finds_unequal_variances_and_does_not_warn():
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    root = np.linalg.cholesky(oracle.random_matrix(rng, 10))
    fits = [OptimalBayesianClassifier().fit(rng.normal(size=(40, 10)) @ root.T + y[:, None], y) for _ in range(40)]
    assert stats.binomtest(sum(each.model_check_.p_value <= 0.05 for each in fits), 40, 0.05, "greater").pvalue > 0.01
    check = OptimalBayesianClassifier().fit(rng.normal(size=(40, 10)) * (1 + 3 * y[:, None]), y).model_check_
    assert check.p_value <= 0.01 and max(check.scores, key=check.scores.get) == "unequal variances"


@pytest.mark.parametrize("options", [{}, {"shared": True}, {"select": 2}])
def test_a_notebooks_view_fits_nothing(options, monkeypatch):
    fitted = OptimalBayesianClassifier(**options).fit(X, Y)
    monkeypatch.setattr(_fits, "fitted", None)
    with jax.no_tracing():
        assert "OptimalBayesianClassifier" in fitted._repr_html_() and "fit" in dir(fitted)
    assert not {"folds", "check"} & set(fitted._cache)


def test_new_rows_and_constant_columns_compile_nothing():
    points, y = load_wine(return_X_y=True)
    quiet(shared=True).fit(points[::6], y[::6]).predict(points)
    with jax.no_tracing():
        assert (
            quiet(shared=True)
            .fit(np.c_[points[::4], np.ones(45)], y[::4])
            .score(np.c_[points, np.ones(178)][1:], y[1:])
            > 0.9
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": np.eye(2)}, "loss must have shape"),
        ({"c": [0.5, 0.5, 0.5]}, "must sum to 1"),
        ({"covariance": "full"}, "covariance must be one of"),
        ({"shared": "yes"}, "shared must be one of"),
        ({"select": 0}, "select must be from 1"),
        ({"prior": "flat"}, "must be a model"),
        ({"check_level": 5}, "check_level must be"),
        ({"covariance": "general"}, "Use covariance='diagonal'"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        OptimalBayesianClassifier(**options).fit(np.tile(X, 12_500), Y)
