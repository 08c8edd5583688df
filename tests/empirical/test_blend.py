"""The default estimator's blend: NumPy's fast path against the model in JAX, and both against SciPy."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxobc as obc
from jaxobc.empirical import members
from jaxobc.sklearn import OptimalBayesianClassifier
from tests import oracle

X, Y = oracle.random_sample(18, 3, 22)
POINTS = oracle.random_sample(6, 3, 22, seed=2)[0]
HOLED = np.where(np.random.default_rng(0).random(POINTS.shape) < 0.2, np.nan, POINTS)


def by_scipy(prior, weights, points, c):
    """Each member's effective Student densities, from the textbook update of its prior."""
    blend, bend = prior.base, prior.bijector
    Z, z = (bend.gamma + bend.delta * np.arcsinh((each - bend.xi) / bend.lam) for each in (X, points))
    proba, own_rows = 0, np.eye(3)[:, Y] * weights
    for member, columns, pooling, shares in zip(
        blend.members, blend.columns, blend.pooling, blend.weights, strict=True
    ):
        rows, counts, logs = Z[:, columns], own_rows.sum(1), np.empty((len(z), 3))
        nu = member.nu + counts
        m = own_rows @ rows / nu[:, None]
        scatters = np.einsum("kn,ni,nj->kij", own_rows, rows, rows) - np.einsum("k,ki,kj->kij", nu, m, m)
        for k in range(3):
            group = 0 if member.shared else k
            S = np.diag(np.atleast_2d(member.S)[group]) + np.tensordot(pooling[group], scatters, 1)
            dof = np.atleast_1d(member.kappa)[group] + pooling[group] @ counts - len(columns) + 1
            for place, point in enumerate(z[:, columns]):
                seen = ~np.isnan(point)
                scale = S[seen][:, seen] * (1 + 1 / nu[k]) / dof
                logs[place, k] = stats.multivariate_t(m[k, seen], scale, dof).logpdf(point[seen])
        for power, share in zip(blend.powers, shares, strict=True):
            proba += share * special.softmax(power * logs + np.log(blend.shares), 1)
    return special.softmax(np.log(proba / blend.shares * c), 1)


@pytest.mark.parametrize("points", [POINTS, HOLED], ids=["whole", "gaps"])
def test_the_estimator_is_the_blend_of_its_priors_updates_and_compiles_nothing(points):
    weights, c = np.linspace(0.5, 2, 18), np.array([0.2, 0.3, 0.5])
    with jax.no_tracing():
        fitted = OptimalBayesianClassifier().fit(X, Y, weights)
        found, _ = fitted.predict_proba(points, prevalence=c), fitted.summary()
    assert [len(own) for own in fitted.posterior_.base.columns] == [22, 10, 22, 10]
    np.testing.assert_allclose(found, by_scipy(fitted.prior_, weights, points, c), rtol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("c", [None, [0.2, 0.3, 0.5]])
def test_the_posterior_is_a_model_that_predicts_updates_and_saves(c, tmp_path):
    fitted = OptimalBayesianClassifier(c=c).fit(X, Y)
    with jax.enable_x64():
        obc.save(tmp_path / "prior.nc", fitted.prior_)
        obc.save(tmp_path / "posterior.nc", fitted.posterior_, rows=True)
        updated, loaded = (
            obc.update(obc.load(tmp_path / "prior.nc"), X, Y, sampling="random"),
            obc.load(tmp_path / "posterior.nc"),
        )
        for model in (updated, loaded):
            np.testing.assert_allclose(obc.predict_proba(model, POINTS), fitted.predict_proba(POINTS), rtol=1e-8)
        found = obc.predict_proba(loaded, np.nan_to_num(HOLED), observed=~np.isnan(HOLED))
        np.testing.assert_allclose(found, fitted.predict_proba(HOLED), rtol=1e-8)
        kept = np.arange(22) % 3 == 0
        found = obc.predict_proba(obc.marginal(loaded, kept), POINTS[:, kept])
    np.testing.assert_allclose(found, fitted.predict_proba(np.where(kept, POINTS, np.nan)), rtol=1e-8)


def test_the_order_of_the_rows_changes_nothing():
    order = np.random.default_rng(0).permutation(18)
    plain, shuffled = OptimalBayesianClassifier().fit(X, Y), OptimalBayesianClassifier().fit(X[order], Y[order])
    np.testing.assert_allclose(shuffled.predict_proba(POINTS), plain.predict_proba(POINTS), rtol=1e-8)


def test_a_few_genes_are_found_and_noise_gets_the_class_shares():
    rng, y, excesses = np.random.default_rng(0), np.arange(430) % 2, []
    for _ in range(40):
        noise = rng.normal(size=(430, 1000))
        proba = OptimalBayesianClassifier().fit(noise[:30], y[:30]).predict_proba(noise[30:])
        excesses.append(-np.log(proba[np.arange(400), y[30:]]).mean() - np.log(2))
    assert np.mean(excesses) < 0.05
    noise[:, :10] += 2 * y[:, None]
    assert OptimalBayesianClassifier().fit(noise[:30], y[:30]).score(noise[30:], y[30:]) > 0.97


def test_gaps_in_training_cost_little():
    rng, y = np.random.default_rng(0), np.arange(2060) % 2
    points = rng.normal(size=(2060, 6)) + rng.normal(size=(2060, 1)) + np.outer(y, [2, -1, 1, 0, 0, 0])
    holed = np.c_[np.where(rng.random((60, 6)) < 0.2, np.nan, points[:60]), np.full(60, np.nan)]
    whole, gappy = OptimalBayesianClassifier().fit(points[:60], y[:60]), OptimalBayesianClassifier().fit(holed, y[:60])
    assert gappy.features_.tolist() == list(range(6))
    assert gappy.score(np.c_[points, y][60:], y[60:]) > whole.score(points[60:], y[60:]) - 0.03


@pytest.mark.parametrize("y", [[0, 1], [0, 0, 1], [0, 1, 2, 2]])
def test_the_least_samples_give_a_report(y):
    fitted = OptimalBayesianClassifier().fit(X[: len(y)], y)
    assert np.isfinite([*fitted.diagnostics(), fitted.forecast(10)[:3]]).all() and fitted.error_interval()[1] > 0.5
    with pytest.warns(UserWarning, match="far outside"):
        assert "nan" not in fitted.summary() and np.isfinite(fitted.predict_proba([np.full(22, 1e300)])).all()


@pytest.mark.parametrize("pooling", [np.ones((1, 3)), 0.3 + np.eye(3)], ids=["shared", "own"])
def test_wide_rows_give_the_same_densities_in_their_span(pooling):
    (z, y), ridges = oracle.random_sample(16, 3, 90), np.array([2.0, 300])
    given = z[:12], y[:12], np.linspace(0.5, 2, 12), 3.0, pooling
    plain = members.log_densities(members.fitted_member(*given), z[12:], ridges)
    np.testing.assert_allclose(members.log_densities_after(*given, z[12:], ridges), plain, atol=1e-9)


def test_weights_learned_on_part_of_a_large_sample_predict_as_those_on_all(monkeypatch):
    points, y = oracle.random_sample(3000, 3, 4)
    whole = OptimalBayesianClassifier().fit(points, y).predict_proba(points)
    monkeypatch.setattr("jaxobc.empirical.blend._MOST_SCORES", 60_000)
    assert 0 < abs(OptimalBayesianClassifier().fit(points, y).predict_proba(points) - whole).mean() < 0.01


def test_many_features_do_not_set_the_odds_against_a_small_class():
    """Its recall has a standard error of 0.012, and is 0.68 if nu stays at 3."""
    rng, y, recalls = np.random.default_rng(0), 1 * (np.arange(432) % 4 == 0), []
    for _ in range(10):
        points = rng.normal(size=(432, 1000)) + 0.2 * y[:, None]
        called = OptimalBayesianClassifier(c=[0.5, 0.5]).fit(points[:32], y[:32]).predict(points[32:])
        recalls.append(called[y[32:] == 1].mean())
    assert np.mean(recalls) > 0.75


def test_a_weak_signal_does_not_fall_back_to_the_larger_class():
    """The peer knows the covariance and the class shares. The excess over its error has a standard error of 0.002."""
    rng, y, excesses = np.random.default_rng(0), 1 * (np.arange(930) % 3 == 0), []
    for _ in range(80):
        points = rng.normal(size=(930, 8)) + 0.5 * y[:, None]
        first, second = (points[:30][y[:30] == k].mean(0) for k in (0, 1))
        called = (points[30:] - (first + second) / 2) @ (second - first) > np.log(2)
        fitted = OptimalBayesianClassifier().fit(points[:30], y[:30])
        excesses.append((called == y[30:]).mean() - fitted.score(points[30:], y[30:]))
    assert np.mean(excesses) < 0.017
