"""Classifiers' probabilities, and their true log loss and Brier score, against SciPy and scikit-learn."""

import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from scipy import special, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

import jaxobc as obc
from jaxobc.compiler import shortcuts
from tests import oracle

STORED = Path(__file__).parents[1] / "stored"
X, Y = oracle.random_sample(20, 2, 2)
METRICS = {"log_loss": obc.metrics.log_loss(), "brier": obc.metrics.brier()}
LOSSES = None, [[0, 5], [1, 0]], [[0, 1], [1, 0], [0.2, 0.2]]
C = np.array([0.3, 0.7])
P = np.array([[0.6, 0.3, 0.1, 0], [0.05, 0.25, 0.7, 0]])


def prior(**options):
    return obc.gaussian_model(**{"nu": 2, "m": [[0, 0], [1, 1]], "kappa": 6, "S": 3} | options)


def fixed(classifier):
    return lambda key, X, y, weights, loss: classifier


def measured(truth, rule, trials=1, **options):
    """Both metrics, (metric, trial), and their standard errors."""
    study = obc.Study(**{"truth": truth, "rules": {"rule": rule}, "metrics": METRICS, "sizes": [8]} | options)
    found = obc.simulate(jax.random.key(0), study, trials)
    return found.metric[0, :, 0], found.metric_stderr[0, :, 0]


def by_sklearn(y, probabilities, weights=None):
    probabilities = np.asarray(probabilities, float)
    probabilities /= probabilities.sum(1, keepdims=True)
    return [score(y, probabilities, sample_weight=weights) for score in (log_loss, brier_score_loss)]


@pytest.mark.parametrize("loss", LOSSES)
def test_a_table_s_probabilities_do_not_depend_on_its_loss(loss):
    classifier = obc.bayes_classifier(obc.discrete_population(c=C, p=P), loss=loss)
    joint = (C[:, None] * P).T[:3]
    expected = [*joint / joint.sum(1, keepdims=True), [0.5, 0.5]]
    np.testing.assert_allclose(obc.predict_proba(classifier, [0, 1, 2, 3]), expected, rtol=1e-5)


def test_lda_has_the_probabilities_of_scikit_learn_s_and_so_has_that_rule():
    expected = LinearDiscriminantAnalysis().fit(X, Y).predict_proba(X)
    for rule in (obc.rules.lda(), obc.rules.sklearn(LinearDiscriminantAnalysis())):
        np.testing.assert_allclose(obc.predict_proba(rule(None, X, Y, loss=LOSSES[2]), X), expected, rtol=1e-4)


class Scored(obc.Classifier):
    slope: jax.Array
    classes = 2
    space = obc.Reals(2)

    def scores(self, x):
        return self.slope * x


class Logistic(Scored):
    log_probabilities = Scored.scores


def test_a_user_s_logits_are_normalised_in_logs():
    points = np.array([[0.5, 1.0], [0.0, 400.0]])
    expected = special.log_softmax(2 * points, 1)
    functions = lambda x: 2 * x, lambda x: 2 * (x[1] - x[0])
    for classifier in (Logistic(2.0), *map(obc.function_classifier, functions)):
        np.testing.assert_allclose(obc.predict_log_proba(classifier, points), expected, rtol=1e-6)


def test_a_classifier_without_probabilities_says_so():
    bins = obc.discrete_population(c=C, p=P)
    released = pickle.loads((STORED / "0.1.0/everything.pickle").read_bytes())[4]
    assert obc.predict(released, [0, 1]).tolist() == [0, 1]
    refusals = [
        (obc.linear_classifier([1, 1], 0), X, "LinearClassifier has no class probabilities"),
        (Scored(1.0), X, r"Scored has no class probabilities.*define log_probabilities"),
        (obc.function_classifier(lambda x: x[0] > 0), X, "returns labels"),
        (obc.function_classifier(lambda x: jnp.ones(3), decisions=3, classes=2), X, "further decisions"),
        (obc.rules.knn()(None, X, Y), X, "only a few votes"),
        (obc.rules.sklearn(SVC())(None, X, Y), X, "SVC has no predict_proba"),
        (obc.neyman_pearson_classifier(bins, fpr=0.2), [0], "likelihood-ratio test"),
        (released, [0], "make the classifier again"),
    ]
    for classifier, points, message in refusals:
        with pytest.raises(ValueError, match=message):
            obc.predict_proba(classifier, points)
    for rule, message in ((obc.rules.imputed(obc.rules.knn()), "rules.knn"), (obc.rules.filtered(1, SVC()), "SVC")):
        with pytest.raises(ValueError, match=rf"metrics\['log_loss'\].*{message} has no"):
            obc.Study(truth=prior(), rules={"rule": rule}, metrics=METRICS, sizes=[8])


def test_a_stored_table_keeps_its_probabilities_and_its_further_decision():
    *metrics, table = pickle.loads((STORED / "0.3.0/probabilities.pickle").read_bytes())
    assert [*map(type, metrics)] == [*map(type, METRICS.values())]
    assert obc.predict(table, [0, 1]).tolist() == [0, 2]
    np.testing.assert_allclose(obc.predict_proba(table, [0, 1])[:, 1], [1 / 6, 9 / 14], rtol=1e-6)


def test_the_scores_of_bins_are_exact_sums():
    truth = obc.discrete_population(c=C, p=P)
    guess = obc.discrete_population(p=[[0.5, 0.3, 0.1, 0.1], [0.2, 0.2, 0.6, 0]])  # its 0 is in a bin that never occurs
    values, stderrs = measured(truth, fixed(obc.bayes_classifier(guess)))
    y, bins = np.indices((2, 3)).reshape(2, -1)
    expected = by_sklearn(y, (guess.p / guess.p.sum(0)[None]).T[bins], (C[:, None] * P)[y, bins])
    np.testing.assert_allclose(values[:, 0], expected, rtol=1e-5)
    assert not stderrs.any()


def test_a_sweep_scores_the_obc_s_own_probabilities_and_not_its_plane_s(key):
    """With no sample the effective classes are Cauchy, and their boundary is that of two Gaussians."""
    model = obc.gaussian_model(nu=1, m=[[-1], [1]], dof=1, S=1, shared=True)
    truth = obc.gaussian_population(mean=[[-1], [1]], cov=4)
    study = obc.Study(truth=truth, rules={"obc": obc.rules.optimal(model)}, metrics=METRICS, sizes=[(0, 0)])
    results = obc.sweep(key, study, 16, progress=False).squeeze()
    x = np.linspace(-20, 20, 4001)
    densities = stats.t.pdf(x[:, None], 1, [-1, 1], 2**0.5)
    expected = by_sklearn([0] * 4001 + [1] * 4001, [*densities] * 2, stats.norm.pdf(x, [[-1], [1]], 2).ravel())
    assert (abs(results["metric_mean"] - expected) < 4 * results["metric_stderr"]).all()
    assert (results["metric_stderr"] < 1e-3).all()


@pytest.mark.exhaustive
def test_wrappers_gaps_and_exposures_reach_the_probabilities():
    posterior = obc.update(prior(), X, Y)
    classifier = obc.optimal_classifier(posterior, loss=LOSSES[2])
    expected = obc.predict_proba(posterior, X)
    np.testing.assert_allclose(obc.predict_proba(obc.with_threshold(classifier, 2), X), expected, rtol=1e-5)
    moved = obc.transform(classifier, obc.affine(2, 1))
    np.testing.assert_allclose(obc.predict_proba(moved, 2 * X + 1), expected, rtol=1e-4)
    options = {"observed": [True, False]}
    np.testing.assert_allclose(*(obc.predict_proba(each, X, **options) for each in (classifier, posterior)), rtol=1e-5)
    filtered = obc.rules.filtered(1, obc.rules.lda())(None, X, Y)
    column = X[:, obc.selected_features(filtered)]
    expected = LinearDiscriminantAnalysis().fit(column, Y).predict_proba(column)
    np.testing.assert_allclose(obc.predict_proba(filtered, X), expected, rtol=1e-4)
    counts = obc.bayes_classifier(obc.poisson_population(rate=[[1], [3]]))
    joint = stats.poisson.pmf([[4], [9]], np.outer([2, 5], [1, 3]))
    found = obc.predict_proba(counts, [[4], [9]], exposure=[2, 5])
    np.testing.assert_allclose(found, joint / joint.sum(1, keepdims=True), rtol=1e-5)
    votes = obc.rules.histogram(bins=2)(None, [0, 0, 0, 1], [0, 2, 2, 1])
    np.testing.assert_allclose(obc.predict_proba(votes, [0, 1]), [[1 / 3, 0, 2 / 3], [0, 1, 0]], rtol=1e-6)


@pytest.mark.exhaustive
@pytest.mark.parametrize("is_double", [False, True])
def test_scikit_learn_s_probabilities_keep_their_digits_and_skip_an_absent_class(is_double):
    with jax.enable_x64(is_double):
        points = np.array([[0.5, 0.5], [40, -60]])
        classifier = obc.rules.sklearn(GaussianNB())(None, X, 2 * Y)
        logs = jax.jit(obc.predict_log_proba)(classifier, points)
        expected = GaussianNB().fit(X, Y).predict_log_proba(points)
        assert expected.min() < -200 and np.isneginf(logs[:, 1]).all()
        np.testing.assert_allclose(logs[:, ::2], expected, rtol=1e-12 if is_double else 1e-5)
        with pytest.raises(NotImplementedError, match="computed in Python"):
            jax.grad(lambda x: obc.predict_proba(classifier, x)[0])(points[0])


TRUTHS = {
    "three classes": lambda: obc.gaussian_population(c=[0.2, 0.3, 0.5], mean=2 * np.eye(3, 2), cov=1),
    "student": lambda: obc.student_population(c=C, mean=np.eye(2), scale=1, dof=6),
    "counts": lambda: obc.poisson_population(c=C, rate=[[2, 5], [4, 3]]),
    "far": lambda: obc.gaussian_population(mean=30 * np.eye(2)[::-1], cov=1),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", TRUTHS)
def test_sampled_scores_are_those_of_drawn_points(name, key):
    truth = TRUTHS[name]()
    guess = obc.gaussian_population(mean=5 * np.eye(truth.classes, 2), cov=1 if name == "far" else 9)
    points, y = map(np.asarray, obc.draw_sample(key, truth, 400_000))
    logs = special.log_softmax(np.asarray(obc.log_density(guess, points), float), 1)
    misses = np.exp(logs) - np.eye(truth.classes)[y]
    each = np.stack([-logs[np.arange(len(y)), y], (misses**2).sum(1) / (1 + (truth.classes == 2))])
    values, stderrs = measured(truth, fixed(obc.bayes_classifier(guess)), 64)
    assert (abs(values.mean(1) - each.mean(1)) <= 4 * np.hypot(stats.sem(values, 1), stats.sem(each, 1)) + 1e-6).all()
    if name != "far":
        np.testing.assert_allclose(each.mean(1), by_sklearn(y, np.exp(logs)), rtol=1e-6)
        np.testing.assert_allclose(values.std(1), (stderrs**2).mean(1) ** 0.5, rtol=0.35)


@pytest.mark.exhaustive
def test_a_dataset_is_scored_on_the_rows_left_out(key):
    def of_rest(key, trial):
        is_left = ~(jnp.asarray(X, trial.X.dtype)[:, None] == trial.X[None]).all(-1).any(1)
        logs = obc.predict_log_proba(trial.classifier, X)[np.arange(len(Y)), Y]
        return -logs.mean(where=is_left)

    rules = {"lda": obc.rules.lda(), "logistic": LogisticRegression()}
    study = obc.Study(truth=obc.Dataset(X, Y), rules=rules, metrics=METRICS | {"own": of_rest}, sizes=[8, 12])
    results = obc.sweep(key, study, 8, keep_trials=True, progress=False)["metric_value"]
    np.testing.assert_allclose(results.sel(metric="log_loss"), results.sel(metric="own"), rtol=1e-5)


@pytest.mark.exhaustive
def test_a_probability_of_0_gives_an_infinite_log_loss_that_a_sweep_reports(key):
    truth = obc.discrete_population(c=C, p=P)
    exact, _ = measured(truth, obc.rules.histogram(), 64, sizes=[60])
    with shortcuts.turned_off("exact routes"):
        sampled, stderrs = measured(truth, obc.rules.histogram(), 64, sizes=[60])
    is_infinite = np.isposinf(exact)
    assert 0 < is_infinite[0].sum() < 64 and not is_infinite[1].any() and (np.isposinf(sampled) == is_infinite).all()
    assert (abs(sampled - exact) < 6 * stderrs + 1e-3)[~is_infinite].all()
    study = obc.Study(truth=truth, rules={"votes": obc.rules.histogram()}, metrics=METRICS, sizes=[60])
    with pytest.warns(RuntimeWarning, match="Trials failed"):
        results = obc.sweep(key, study, 64, progress=False)
    assert results["metric_failed"].values.ravel().tolist() == is_infinite.sum(1).tolist()


@pytest.mark.exhaustive
def test_the_obc_has_the_least_of_both_in_a_sweep_that_resumes_and_merges(key, tmp_path):
    def study(kappa):
        model = prior(shared=True, kappa=kappa)
        rules = {"obc": obc.rules.optimal(model), "lda": obc.rules.lda(), "logistic": LogisticRegression()}
        return obc.Study(truth=model, rules=rules, metrics=METRICS, sizes=[8, 12], samples=128)

    options = {"grid": {"kappa": [4, 8]}, "progress": False}
    first = obc.sweep(key, study, 64, out=tmp_path / "sweep.nc", **options)
    merged = obc.merge(first, obc.sweep(key, study, 64, start=64, **options))["metric_mean"]
    means = obc.sweep(key, study, 128, out=tmp_path / "sweep.nc", **options)["metric_mean"]
    xarray.testing.assert_allclose(merged, means, rtol=1e-5)
    assert (means.idxmin("rule") == "obc").all()
    plain = obc.simulate(key, study(4), 128).metric.mean(-1)
    np.testing.assert_allclose(means.sel(kappa=4), plain, rtol=1e-4)


@pytest.mark.exhaustive
def test_a_sample_with_gaps_is_scored_on_whole_points():
    whole, _ = measured(prior(), obc.rules.nearest_mean(), 4, draw="points")
    holed, _ = measured(obc.with_gaps(prior(), 0), obc.rules.imputed(obc.rules.nearest_mean()), 4)
    np.testing.assert_allclose(holed, whole, rtol=1e-4)


@pytest.mark.exhaustive
def test_a_network_s_scores_differentiate_unless_it_jumps(x64):
    def scores(t, activation, moves_truth=False):
        truth = obc.gaussian_population(mean=jnp.eye(2) * (t if moves_truth else 1), cov=1)
        weight = 1.0 if moves_truth else t
        return measured(truth, fixed(obc.function_classifier(lambda x: activation(weight * x - 0.3))))[0].sum()

    for moves_truth in (False, True):
        slope = float(scores(1 + 1e-6, jax.nn.relu, moves_truth) - scores(1 - 1e-6, jax.nn.relu, moves_truth)) / 2e-6
        assert jax.grad(scores)(1.0, jax.nn.relu, moves_truth) == pytest.approx(slope, rel=1e-4)
        with pytest.raises(NotImplementedError, match="would miss the jump"):
            jax.grad(scores)(1.0, lambda z: z + jnp.sign(z), moves_truth)
