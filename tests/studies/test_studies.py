"""Studies: what they compute, and what their results may and may not depend on."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import jaxobc as obc
from jaxobc.base.samples import Needs
from jaxobc.compiler.unrolling import unrolled
from jaxobc.models.gaussian.drawn_statistics import draw_statistics, statistics_noise
from jaxobc.numerics.random.noise import fill
from tests import oracle


def model(**options):
    return obc.gaussian_model(**{"nu": 2, "m": [[0, 0], [1, 0.5]], "kappa": 6, "S": 3, "shared": True} | options)


def bayesian_study(prior, **options):
    parts = {"rules": {"obc": obc.rules.optimal(prior)}, "estimators": {"bee": obc.estimators.bayesian(prior)}}
    return obc.Study(**{"truth": prior} | parts | options)


@pytest.mark.parametrize(("covariance", "shared"), [oracle.STRUCTURES[i] for i in (0, 3, 5, 6)])
@pytest.mark.long
def test_mean_estimate_is_mean_true_error(key, covariance, shared):
    prior = obc.gaussian_model(**oracle.random_prior(covariance, shared))
    results = obc.sweep(key, bayesian_study(prior, sizes=[(1, 2), 12], samples=64), trials=20_000, progress=False)
    assert not results["estimate_failed"].any() and (results["estimate_bias_stderr"] < 0.0015).all()
    assert (abs(results["estimate_bias"]) < 4 * results["estimate_bias_stderr"]).all()


@pytest.mark.long
def test_statistics_and_points_agree_under_random_sampling_and_a_loss(key):
    arguments = oracle.random_prior("general", False, 3) | {"c": None, "alpha": [1, 2, 3]}
    options = {"sizes": [4, 90], "sampling": "random", "samples": 64, "loss": [[0, 1, 2], [1, 0, 1], [3, 1, 0]]}
    studies = [bayesian_study(obc.gaussian_model(**arguments), draw=draw, **options) for draw in ("auto", "points")]
    first, second = (obc.sweep(key, study, trials=20_000, progress=False) for study in studies)
    assert [first.attrs["draw"], second.attrs["draw"]] == ["statistics", "points"]
    gap = abs(first["error_mean"] - second["error_mean"])
    assert (gap < 4 * np.hypot(first["error_stderr"], second["error_stderr"])).all()
    for results in (first, second):
        assert (abs(results["estimate_bias"]) < 4 * results["estimate_bias_stderr"]).all()


@pytest.mark.parametrize("counts", [(2, 2), (5, 9)])
@pytest.mark.parametrize("is_unrolled", [True, False])
@pytest.mark.parametrize("form", ["separate", "shared", "spherical"])
def test_drawn_scatters_are_those_of_points(form, is_unrolled, counts):
    rng, trials = np.random.default_rng(0), 20_000
    cov = {"separate": np.array([oracle.random_matrix(rng, 3) for _ in range(2)]), "spherical": 2.0}
    cov = cov.get(form, oracle.random_matrix(rng, 3))
    truth = obc.gaussian_population(mean=np.zeros((2, 3)), cov=cov)

    @jax.jit
    def draw(counts):
        noise = fill(
            statistics_noise(truth, Needs(True, True)), jnp.array([1, 2], "u4"), "f4", jnp.arange(trials, dtype="u4")
        )
        trial = functools.partial(draw_statistics, truth, counts)
        return jax.vmap(unrolled(trial) if is_unrolled else trial, -1)(noise)

    drawn = draw(jnp.array(counts, float))
    np.testing.assert_allclose(drawn.scatter.sum(1), drawn.pooled[:, 0], atol=1e-3 * drawn.pooled.mean(0).max())
    scatters = []
    for matrix, count in zip(oracle.matrices(cov, 2, 3), counts, strict=True):
        X = rng.multivariate_normal(np.zeros(3), matrix, (trials, count))
        X -= X.mean(1, keepdims=True)
        scatters.append(X.mT @ X)
    for statistic in (
        lambda W: W[:, 0, 2, 2],
        lambda W: W[:, 1, 2, 0],
        lambda W: W[:, 0, 1, 2] * W[:, 1, 1, 2],
        lambda W: W[:, 0, 1, 1] / W[:, 1, 1, 1],
        lambda W: W[:, 1].sum((1, 2)),
    ):
        assert stats.ks_2samp(statistic(np.asarray(drawn.scatter)), statistic(np.stack(scatters, 1))).pvalue > 1e-4


@pytest.mark.long
def test_the_linear_sweep_has_its_known_mean_and_is_exact(key):
    prior = obc.gaussian_model(nu=5, m=[[0] * 5, [0.5] * 5], kappa=15, S=9, shared=True)
    results = obc.sweep(key, bayesian_study(prior, sizes=[40]), trials=10**6, progress=False)
    for name in ("error", "estimate"):
        assert abs(results[f"{name}_mean"].item() - 0.1995) < 4 * results[f"{name}_stderr"].item() + 5e-5


@pytest.mark.parametrize(
    ("options", "size", "loss", "shape"),
    [
        ({}, (4, 4), None, "Planar"),
        ({"nu": [1, 3], "c": [0.25, 0.75]}, (5, 3), [[0, 1], [3, 0]], "Planar"),
        ({"covariance": "known", "Sigma": 1, "kappa": None, "S": None, "c": [0.2, 0.8]}, (4, 4), None, "Planar"),
        ({}, (3, 5), None, ""),
        ({}, (4, 4), [[0, 2], [1, 0]], ""),
        ({"covariance": "diagonal"}, (4, 4), None, ""),
        ({"shared": False}, (4, 4), [[0, 2], [1, 0]], "Quadric"),
        ({"shared": False}, (3, 5), None, ""),
        ({"shared": False, "covariance": "diagonal"}, (4, 4), None, ""),
    ],
)
def test_a_plane_or_a_quadric_is_taken_only_where_it_is_the_obc(key, options, size, loss, shape):
    from jaxobc.base.data import as_sample

    prior, loss = model(**options), None if loss is None else np.array(loss, np.float32)
    rule = obc.rules.optimal(prior)
    shortcut = rule.specialised(np.array([size]), loss)
    assert type(shortcut).__name__ == f"{shape}OptimalRule"
    (X, _), y, (x, _) = oracle.random_sample(8), np.repeat([0, 1], size), oracle.random_sample(500, seed=3)
    if shape:
        sample = as_sample(X, y, None, 2, prior.space, prior.dtype)
        fitted = jax.jit(lambda sample: shortcut.fit(key, sample, loss))(sample)
        np.testing.assert_array_equal(obc.predict(fitted, x), obc.predict(rule(key, X, y, None, loss), x))


@pytest.mark.slow
@pytest.mark.parametrize("draw", ["statistics", "points"])
def test_a_trial_does_not_depend_on_the_other_rules_sizes_or_trials(key, draw):
    alone = obc.Study(truth=model(), rules={"lda": obc.rules.lda()}, sizes=[10], draw=draw)
    rules = {"z": obc.rules.optimal(model(shared=False)), "lda": obc.rules.lda()}
    among = dataclasses.replace(alone, rules=rules, sizes=[30, 10], samples=16)
    expected = obc.simulate(key, alone, trials=20).error[0, 0]
    np.testing.assert_allclose(obc.simulate(key, among, trials=50).error[1, 1, :20], expected, rtol=1e-3)


@pytest.mark.slow
def test_spreads_have_the_integration_noise_removed(key):
    truth = obc.gaussian_population(mean=[[0, 0], [1, 1]], cov=1)

    def noisy(key, rule, classifier, X, y, weights, loss):
        return obc.true_error(truth, classifier, key=key, samples=16, method="sampled")

    study = obc.Study(truth=truth, rules={"lda": obc.rules.lda()}, estimators={"noisy": noisy}, sizes=[10])
    results, trials = obc.sweep(key, study, trials=50_000, progress=False), obc.simulate(key, study, trials=50_000)
    squares = np.asarray(trials.estimate - trials.error[:, None]) ** 2
    assert squares.mean() > 0.003 and results["estimate_rms"].item() ** 2 < 4 * squares.std() / np.sqrt(50_000)


def test_a_users_estimator_sees_the_obcs_own_scores_in_a_sweep(key):
    def margin(key, rule, classifier, X, y, weights, loss):
        return obc.discriminant(classifier, X[0]) - obc.discriminant(rule_itself(key, X, y), X[0])

    rule_itself = obc.rules.optimal(model(m=[[0], [1]]))
    study = obc.Study(truth=rule_itself.prior, rules={"obc": rule_itself}, estimators={"m": margin}, sizes=[4])
    assert abs(obc.sweep(key, study, trials=8)["estimate_mean"].item()) < 1e-5


def test_users_rules_see_exact_samples_and_the_loss(key):
    def nearest_mean(key, X, y, weights, loss):
        assert len(X) in (5, 8) and loss.shape == (2, 2)
        means = [jnp.mean(X, 0, where=(y == label)[:, None]) for label in (0, 1)]
        return obc.linear_classifier(means[1] - means[0], (means[0] @ means[0] - means[1] @ means[1]) / 2)

    def share(key, rule, classifier, X, y, weights, loss):
        return loss[0, 1] * weights.sum(where=y == 1)

    truth = obc.gaussian_population(c=[0.3, 0.7], mean=[[0], [99]], cov=1)
    options = {"sizes": [5, (6, 2)], "loss": [[0, 10], [1, 0]], "estimators": {"share": share}}
    study = obc.Study(truth=truth, rules={"z $a_b$": nearest_mean, "1": obc.rules.lda()}, **options)
    results = obc.sweep(key, study, trials=5, progress=False)
    assert results["rule"].values.tolist() == ["z $a_b$", "1"] and (results["error_mean"] < 1e-6).all()
    assert results["estimate_mean"].sel(rule="1", estimator="share").values.tolist() == [30, 20]


@pytest.mark.filterwarnings("ignore:Trials failed")
@pytest.mark.slow
def test_a_sweep_on_wine_matches_a_scikit_learn_loop(key):
    X, y = load_wine(return_X_y=True)
    prior = obc.gaussian_model(nu=0.1, m=np.tile(X.mean(0), (3, 1)), dof=8, S_diag=3 * X.var(0), shared=True)
    rules = {"obc": obc.rules.optimal(prior), "lda": obc.rules.lda()}
    results = obc.sweep(key, obc.Study(truth=obc.Dataset(X, y), rules=rules, sizes=[12, (10, 10, 10)]), trials=2000)
    rng, errors = np.random.default_rng(0), []
    for _ in range(400):
        train = np.concatenate([rng.choice(np.flatnonzero(y == label), 10, replace=False) for label in range(3)])
        test = np.setdiff1d(np.arange(len(y)), train)
        errors.append(1 - LinearDiscriminantAnalysis().fit(X[train], y[train]).score(X[test], y[test]))
    lda = results.sel(rule="lda", n=30)
    assert abs(lda["error_mean"] - np.mean(errors)) < 4 * np.hypot(lda["error_stderr"], stats.sem(errors))
    assert results["failed"].values.tolist() == [[0, 0], [2000, 0]]  # 12 points cannot span 13 features
    assert results["error_mean"].sel(rule="obc", n=30) < lda["error_mean"]


@pytest.mark.parametrize("sampling", ["stratified", "random"])
def test_a_dataset_is_scored_on_the_rows_left_out(key, sampling):
    def always_zero(key, X, y, weights, loss):
        return obc.linear_classifier([0.0], -1.0)

    def rows(key, rule, classifier, X, y, weights, loss):
        return (2 ** X[:, 0]).sum()

    data = obc.Dataset(np.arange(8)[:, None], [1, 0, 1, 0, 0, 0, 1, 0])
    study = obc.Study(truth=data, rules={"0": always_zero}, estimators={"rows": rows}, sizes=[3], sampling=sampling)
    trials = obc.simulate(key, study, trials=500)
    taken = (np.round(np.asarray(trials.estimate)).astype(int).reshape(-1, 1) >> np.arange(8)) & 1
    assert (taken.sum(1) == 3).all() and taken.any(0).all()
    np.testing.assert_allclose(trials.error.ravel(), (1 - taken) @ np.asarray(data.y) / 5, rtol=1e-6)


@pytest.mark.parametrize(("first", "second"), [(10, 4e3), (4e4, 1e5)], ids=["pilot", "long"])
def test_new_values_and_trial_counts_do_not_recompile_and_progress_shows(key, capsys, compilations, first, second):
    def rule(key, X, y, weights, loss):
        return obc.linear_classifier(X[-1] - X[0], 0.0)

    obc.sweep(key, obc.Study(truth=model(), rules={"own": rule}, sizes=[2]), trials=first, progress=False)
    assert not capsys.readouterr().err
    before = len(compilations)
    obc.sweep(key, obc.Study(truth=model(kappa=9), rules={"own": rule}, sizes=[2]), trials=second, progress=True)
    assert 0 < before == len(compilations) and "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [10, (5, 5)]}, "must be distinct"),
        ({"sizes": []}, "at least one sample size"),
        ({"sizes": [2.5]}, "whole number"),
        ({"sizes": [(5, 5)], "sampling": "random"}, "needs sampling='stratified'"),
        ({"rules": {}}, "at least one rule"),
        ({"rules": {"lda": obc.rules.lda}}, "made by a call"),
        ({"rules": [print]}, "must be a dict"),
        ({"rules": {"own": print}, "draw": "statistics"}, "needs points"),
        ({"truth": np.eye(2)}, "must be a model"),
        ({"truth": lambda: model(nu=0)}, "improper"),
        ({"truth": lambda: model(m=np.eye(3))}, "has 2 classes and 2 features, but the truth has 3"),
        ({"truth": lambda: obc.Dataset(*oracle.random_sample(10))}, "leaves none"),
        ({"truth": lambda: obc.Dataset(*oracle.random_sample(10)), "sizes": [(6, 1)]}, "6 rows of class 0"),
        ({"truth": lambda: obc.Dataset(np.eye(3), [0, 2, 2])}, "no row of class 1"),
    ],
)
def test_bad_studies(options, message):
    with pytest.raises(ValueError, match=message):
        built = {"truth": options["truth"]()} if callable(options.get("truth")) else {}
        bayesian_study(model(), **{"sizes": [10]} | options | built)


@pytest.mark.parametrize("draw", ["statistics", "points"])
def test_random_labels_refuse_a_derivative_in_their_probabilities(key, draw):
    def error(c):
        truth = obc.gaussian_population(c=[c, 1 - c], mean=[[0], [1]], cov=1)
        study = obc.Study(truth=truth, rules={"lda": obc.rules.lda()}, sizes=[20], sampling="random", draw=draw)
        return obc.simulate(key, study, trials=2).error.mean()

    with pytest.raises(NotImplementedError, match="drawn from these probabilities"):
        jax.eval_shape(jax.grad(error), 0.5)


def test_bad_trial_counts(key):
    study = bayesian_study(model(), sizes=[10])
    with pytest.raises(ValueError, match="Use sweep"):
        obc.simulate(key, study, trials=10**10)
    with pytest.raises(ValueError, match="trials must be from 1"):
        obc.sweep(key, study, trials=0)


@pytest.mark.slow
def test_a_function_of_a_key_as_the_truth(key):
    def truth(key):
        gap = jax.random.uniform(key, minval=1, maxval=3)
        return obc.gaussian_population(c=[0.25, 0.75], mean=[[0], [gap]], cov=1)

    metrics = {"gap": lambda key, trial: trial.population.mean[1, 0], "ones": lambda key, trial: trial.y.sum()}
    metrics["bayes"] = obc.metrics.bayes_error()
    study = obc.Study(truth=truth, rules={"mean": obc.rules.nearest_mean()}, metrics=metrics, sizes=[8])
    gaps, ones, least = np.asarray(obc.simulate(key, study, trials=500).metric[0, :, 0], float)
    assert stats.kstest(gaps, stats.uniform(1, 2).cdf).pvalue > 1e-3 and (ones == 6).all()
    cut = gaps / 2 - np.log(3) / gaps
    np.testing.assert_allclose(least, stats.norm.sf(cut) / 4 + stats.norm.cdf(cut - gaps) * 0.75, rtol=1e-4)


@pytest.mark.slow
def test_metrics_of_the_posterior_match_the_realised_errors(key):
    prior = model(m=[[0], [1]])
    metrics = {"mse": obc.metrics.conditional_mse(prior), "covered": obc.metrics.interval_coverage(prior, level=0.8)}
    study = bayesian_study(prior, rules={"mean": obc.rules.nearest_mean()}, metrics=metrics, sizes=[6])
    trials = jax.device_get(obc.simulate(key, study, trials=5000))
    gaps, covered = (
        (trials.estimate - trials.error[:, None]).ravel() ** 2 - trials.metric[0, 0, 0],
        trials.metric[0, 1, 0],
    )
    assert abs(gaps.mean()) < 4 * stats.sem(gaps) and abs(covered.mean() - 0.8) < 4 * stats.sem(covered)


def test_means_move_to_a_chosen_bayes_error(key):
    """With known variance the gap between two means is normal, so the mean Bayes error is one integral."""
    prior = obc.gaussian_model(nu=8, m=[[1], [1.5]], covariance="known", Sigma=1, shared=True)
    low, high = np.ravel(obc.with_bayes_error(prior, 0.2, key=key).m).tolist()
    assert abs(low + high - 2.5) < 1e-5
    assert abs(stats.norm(high - low, 0.5).expect(lambda gap: stats.norm.sf(abs(gap) / 2)) - 0.2) < 1e-3
    with pytest.raises(ValueError, match=r"the nearest is 0\.42"):
        obc.with_bayes_error(prior, 0.49, key=key)


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[40], [30, 50]])
def test_a_dense_sweep_with_one_posterior_gives_the_trials_of_simulate(key, sizes):
    """The sweep keeps the batch last, takes the OBC for a plane and lends its posterior to the estimator."""
    prior = obc.gaussian_model(nu=3, m=[[0] * 11, [0.5] * 11], dof=9, mean_covariance=1, shared=True)
    other = obc.gaussian_model(nu=3, m=[[0] * 11, [0.3] * 11], dof=9, mean_covariance=1, shared=True)
    estimators = {"own": obc.estimators.bayesian(prior), "other": obc.estimators.bayesian(other)}
    study = obc.Study(truth=prior, rules={"obc": obc.rules.optimal(prior)}, estimators=estimators, sizes=sizes)
    kept, trials = obc.sweep(key, study, 8, keep_trials=True), obc.simulate(key, study, 8)
    np.testing.assert_allclose(kept["error"], trials.error, atol=2e-5)
    np.testing.assert_allclose(kept["estimate"], trials.estimate, atol=2e-5)
    assert abs(trials.estimate[0, 0] - trials.estimate[0, 1]).min() > 1e-4


def test_a_study_of_a_concrete_model_can_be_built_inside_jit(key):
    prior = obc.gaussian_model(nu=1, m=[[0], [1]], kappa=3, S=1)

    def errors(key):
        return obc.simulate(key, obc.Study(truth=prior, rules={"lda": obc.rules.lda()}, sizes=[10]), 2).error

    np.testing.assert_allclose(jax.jit(errors)(key), errors(key), rtol=1e-5)
