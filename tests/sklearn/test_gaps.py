"""The estimator on training data with gaps."""

import pickle

import jax
import numpy as np
import pytest
from sklearn.impute import SimpleImputer

import jaxobc as obc
from jaxobc.sklearn import OptimalBayesianClassifier
from tests import oracle

X, Y = oracle.random_sample(30, 2, 3)
HOLED = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X)
POINTS = oracle.random_sample(8, 2, 3, seed=2)[0]


def quiet(*arguments, **options):
    return OptimalBayesianClassifier(*arguments, check_level=None, **options)


@pytest.mark.parametrize("covariance", ["diagonal", pytest.param("general", marks=pytest.mark.slow)])
def test_the_posterior_is_that_of_the_prior_and_the_observed_entries(covariance, tmp_path):
    """Columns that are empty or constant, and units, change nothing."""
    wider = np.c_[HOLED * [1e9, 1, 1], np.full(30, np.nan), np.where(Y, 7, np.nan)]
    fitted = quiet(covariance=covariance).fit(wider, Y)
    assert fitted.features_.tolist() == [0, 1, 2]
    found = fitted.predict_proba(np.c_[POINTS * [1e9, 1, 1], POINTS[:, :2]])
    with jax.enable_x64():
        obc.save(tmp_path / "posterior.nc", fitted.posterior_, rows=covariance == "general")
        loaded = obc.load(tmp_path / "posterior.nc")
        np.testing.assert_allclose(obc.predict_proba(loaded, POINTS * [1e9, 1, 1]), found, rtol=1e-9)
        given = {"observed": ~np.isnan(HOLED), "sampling": "random", "key": jax.random.key(5)}
        given |= {"draws": 1024} if covariance == "general" else {}
        expected = obc.predict_proba(obc.update(fitted.prior_, wider[:, :3], Y, **given), POINTS * [1e9, 1, 1])
    np.testing.assert_allclose(found, expected, atol=1e-9 if covariance == "diagonal" else 0.01)
    plain = pickle.loads(pickle.dumps(quiet(covariance=covariance).fit(HOLED, Y)))
    np.testing.assert_allclose(plain.predict_proba(POINTS), found, atol=1e-6)


@pytest.mark.slow
def test_selection_weights_the_check_and_the_error():
    holed = np.c_[np.where(np.isnan(HOLED[:, 1]), np.nan, X[::-1, 0] - 0.7 * Y[::-1]), HOLED + 2 * Y[:, None]]
    fitted = OptimalBayesianClassifier(select=3).fit(holed, Y, sample_weight=np.linspace(0.5, 1.5, 30))
    assert fitted.features_.tolist() == [1, 2, 3] and fitted.model_check_.p_value > 0.01
    assert fitted.error_ < 0.15 and fitted.score(np.c_[X[:, 0], X + 2 * Y[:, None]], Y) > 0.9


@pytest.mark.slow
def test_a_prior_of_ones_own_and_constant_columns():
    with jax.enable_x64():
        prior = obc.gaussian_model(**oracle.random_prior("diagonal", True, 2, 3))
        expected = obc.predict_proba(obc.update(prior, HOLED, Y, observed=~np.isnan(HOLED)), POINTS)
    fitted = OptimalBayesianClassifier(prior, check_level=0.005).fit(HOLED, Y)
    np.testing.assert_allclose(fitted.predict_proba(POINTS), expected, rtol=1e-9)
    assert fitted.model_check_ is not None
    np.testing.assert_allclose(quiet(covariance="diagonal").fit(0 * HOLED, Y).predict_proba(POINTS), 0.5)


@pytest.mark.slow
def test_an_estimator_pickled_with_imputed_means_predicts_as_it_did_and_refits_with_its_gaps():
    imputed = quiet(covariance="diagonal").fit(SimpleImputer().fit_transform(HOLED[:, 1:]), Y)
    old = pickle.loads(pickle.dumps(imputed))
    old._table = old._table._replace(X=HOLED[:, 1:])
    old._recipe = type(old._recipe)(*old._recipe[:6])
    np.testing.assert_array_equal(old.predict_proba(POINTS[:, 1:]), imputed.predict_proba(POINTS[:, 1:]))
    fresh = quiet(covariance="diagonal").fit(HOLED[:, 1:], Y)
    del old._order, fresh._order  # a released pickle deals its rows to the folds as they were given
    assert old.error_ == pytest.approx(fresh.error_)
