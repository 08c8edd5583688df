"""Each rule against scikit-learn's on the same data, and each estimator against a loop of refits."""

import jax
import numpy as np
import pytest
from scipy import spatial, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import ExtraTreeClassifier

import jaxobc as obc
from jaxobc.base.data import as_sample
from jaxobc.base.spaces import Space
from jaxobc.studies.estimators._resampling import bootstrap_copies, partitions
from tests import oracle

C = [0.2, 0.5, 0.3]
(X, Y), (POINTS, _) = oracle.random_sample(24, 3), oracle.random_sample(500, 3, seed=5)
X = X * [1, 3]
COPIES = np.where(Y == 0, 2, 1) * (np.arange(24) % 7 > 0)
PAIRS = {
    "lda": (obc.rules.lda, {}, LinearDiscriminantAnalysis(solver="lsqr")),
    "shrunk lda": (obc.rules.lda, {"shrinkage": 0.3}, LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3)),
    "auto lda": (obc.rules.lda, {"shrinkage": "auto"}, LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")),
    "qda": (obc.rules.qda, {"c": C}, QuadraticDiscriminantAnalysis(priors=C)),
    "diagonal qda": (obc.rules.qda, {"diagonal": True}, GaussianNB(var_smoothing=0)),
    "nearest mean": (obc.rules.nearest_mean, {}, NearestCentroid()),
    "knn": (obc.rules.knn, {"k": 4}, KNeighborsClassifier(4)),
    "svm": (
        obc.rules.sklearn,
        {"estimator": make_pipeline(StandardScaler(), SVC())},
        make_pipeline(StandardScaler(), SVC()),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_rule_on_weighted_rows_is_scikit_learns_on_repeated_ones(x64, name):
    make, options, theirs = PAIRS[name]
    theirs.fit(np.repeat(X, COPIES, 0), np.repeat(Y, COPIES))
    classifier = make(**options)(None, np.where(COPIES[:, None] > 0, X, np.nan), Y, COPIES)
    np.testing.assert_array_equal(obc.predict(classifier, POINTS), theirs.predict(POINTS))
    if "da" in name:
        np.testing.assert_allclose(obc.predict_proba(classifier.population, POINTS), theirs.predict_proba(POINTS), 1e-8)


def test_diagonal_lda_and_the_unbiased_covariance(x64):
    classifier = obc.rules.lda(c=C, diagonal=True, unbiased=True)(None, X, Y)
    np.testing.assert_array_equal(obc.predict(classifier, POINTS), NearestCentroid(priors=C).fit(X, Y).predict(POINTS))
    pooled = np.mean([X[label == Y].var(0, ddof=1) for label in range(3)], 0)
    np.testing.assert_allclose(classifier.population.cov[0], np.diag(pooled), rtol=1e-12)


def test_votes_with_known_probabilities_and_a_loss(x64):
    loss, bins = np.array([[0, 1, 2.1], [1.3, 0, 1], [3, 1.7, 0]]), np.random.default_rng(0).integers(0, 5, 24)
    for c in (None, C):
        theirs = CategoricalNB(alpha=1e-12, class_prior=c).fit(bins[:, None], Y).predict_proba(np.arange(5)[:, None])
        ours = obc.predict(obc.rules.histogram(bins=6, c=c)(None, bins, Y, None, loss), np.arange(6))
        assert ours.tolist() == [*(theirs @ loss.T).argmin(1), 0]
    votes = KNeighborsClassifier(5).fit(X[:20], Y[:20]).predict_proba(POINTS) * C / np.bincount(Y[:20])
    ours = obc.predict(obc.rules.knn(5, c=C)(None, X[:20], Y[:20], None, loss), POINTS)
    np.testing.assert_array_equal(ours, (votes @ loss.T).argmin(1))


@pytest.mark.parametrize(("covariance", "shared"), [("general", False), ("spherical", True), ("diagonal", False)])
def test_the_plug_in_has_the_posterior_means(x64, covariance, shared):
    prior = oracle.random_prior(covariance, shared, 3)
    posterior, ours = oracle.update(prior, X, Y), obc.rules.plug_in(obc.gaussian_model(**prior))(None, X, Y).population
    pairs = zip(oracle.effective(posterior), posterior["nu"], strict=True)
    np.testing.assert_allclose(ours.cov, [scale * k / (k - 2) * nu / (nu + 1) for (_, scale, k), nu in pairs], 1e-10)
    np.testing.assert_allclose(ours.mean, posterior["m"])


@pytest.mark.slow
def test_resampling_estimators_are_loops_of_refits(x64, key):
    loss, weights = np.array([[0, 1, 2], [1, 0, 1], [3, 1, 0]]), 1.0 * (np.arange(24) > 1)
    sample, rows, rule = as_sample(X, Y, weights, 3, Space((2,)), np.dtype(float)), np.arange(2, 24), obc.rules.lda()

    def losses(train, test):
        risks = LinearDiscriminantAnalysis(solver="lsqr").fit(X[train], Y[train]).predict_proba(X[test]) @ loss.T
        return loss[risks.argmin(1), Y[test]]

    folds = [*np.asarray(partitions(key, sample, 3).ranks)[:, 2:] % 4]
    assert all(np.ptp(np.bincount(each[Y[2:] == label])) <= 1 for each in folds for label in range(3))
    assert (folds[0] != folds[1]).any()
    copies = np.array([bootstrap_copies(key, np.uint32(draw), sample) for draw in range(20)])
    assert (
        (copies[:, 2:].sum(1) == 22).all() and not copies[:, :2].any() and stats.chisquare(copies.sum(0)[2:])[1] > 1e-3
    )
    left_out = np.concatenate([losses(np.setdiff1d(rows, row), [row]) for row in rows])
    zero = np.concatenate([losses(np.repeat(rows, each), rows[each == 0]) for each in copies[:, 2:]]).mean()
    expected = {
        obc.estimators.resubstitution(): losses(rows, rows).mean(),
        obc.estimators.leave_one_out(c=C): np.dot(C, [left_out[Y[2:] == label].mean() for label in range(3)]),
        obc.estimators.cross_validation(4, 3): np.concatenate(
            [losses(rows[each != fold], rows[each == fold]) for each in folds for fold in range(4)]
        ).mean(),
        obc.estimators.bootstrap(20): zero,
        obc.estimators.bootstrap632(20): 0.632 * zero + 0.368 * losses(rows, rows).mean(),
    }
    for estimator, value in expected.items():
        estimate = estimator(key, rule, rule(key, X, Y, weights, loss), X, Y, weights, loss)
        np.testing.assert_allclose(estimate.value, value, rtol=1e-12)


def test_bolstering_exact_and_sampled(key):
    (points, y), a = oracle.random_sample(12), np.array([1.0, 0.5])
    nearest = [spatial.KDTree(points[y == label]).query(points[y == label], 2)[0][:, 1].mean() for label in (0, 1)]
    widths = np.array(nearest)[y] / stats.chi.median(2)
    expected = stats.norm.cdf((1 - 2 * y) * (points @ a - 0.4) / np.linalg.norm(a) / widths).mean()
    estimator = obc.estimators.bolstered(samples=2000)
    np.testing.assert_allclose(estimator(key, None, obc.linear_classifier(a, -0.4), points, y).value, expected, 1e-5)
    sampled = estimator(key, None, obc.function_classifier(lambda x: x @ a > 0.4), points, y)
    assert abs(sampled.value - expected) < 4 * sampled.stderr < 0.01


@pytest.mark.filterwarnings("ignore:Trials failed")
@pytest.mark.slow
def test_a_host_rule_matches_its_jax_twin_in_every_trial(key):
    """A study of one size has no padding, so this also shows that padding changes no estimate."""
    truth = obc.gaussian_population(mean=[[0, 0], [1, 1]], cov=1)
    rules = {"host": KNeighborsClassifier(3), "ours": obc.rules.knn(3)}
    estimators = {"cv": obc.estimators.cross_validation(3), "zero": obc.estimators.bootstrap(3)}

    def results(rules, sizes):
        study = obc.Study(truth=truth, rules=rules, estimators=estimators, sizes=sizes, samples=16)
        return obc.sweep(key, study, trials=20, keep_trials=True, progress=False)

    padded, alone = results(rules, [2, 9, 14]), results({"ours": rules["ours"]}, [9])
    assert padded["failed"].values.tolist() == [[20, 0, 0]] * 2
    for name in ("error", "estimate"):
        np.testing.assert_allclose(*padded[name].sel(n=[9, 14]).transpose("rule", ...), atol=1e-6)
        np.testing.assert_allclose(padded[name].sel(rule=["ours"], n=[9]), alone[name], atol=1e-6)


def test_a_random_host_classifier_is_one_classifier(key):
    classifier = obc.rules.sklearn(ExtraTreeClassifier())(key, X, Y)
    other = obc.rules.sklearn(ExtraTreeClassifier())(jax.random.key(1), X, Y)
    first, again, different = (np.asarray(obc.predict(each, POINTS)) for each in (classifier, classifier, other))
    assert (first == again).all() and (first != different).any()


BAD = {
    "no constant or collinear": lambda: obc.rules.lda()(None, X[:, [0, 0]], Y),
    "3 points in each class": lambda: obc.rules.qda()(None, X[:4], [0, 0, 1, 1]),
    "at least 30 points": lambda: obc.rules.knn(30)(None, X, Y),
    "shrinkage must be from 0 to 1": lambda: obc.rules.lda(shrinkage=2),
    "pass bins=": lambda: obc.rules.histogram()(None, Y, Y),
    "needs dof > 2": lambda: obc.rules.plug_in(obc.gaussian_model(nu=1, m=[[0], [1]], kappa=1, S=1))(None, [[0]], [0]),
    "must be a scikit-learn classifier": lambda: obc.rules.sklearn(StandardScaler()),
    "'C' parameter": lambda: obc.rules.sklearn(SVC(C=-1)),
    "number of classes has to be greater": lambda: obc.predict(obc.rules.sklearn(SVC())(None, X, 0 * Y), X),
    "folds must be from 2": lambda: obc.estimators.cross_validation(1),
    "needs a key": lambda: obc.estimators.bootstrap()(
        None, obc.rules.lda(), obc.linear_classifier([1, 1], 0), X, Y > 0
    ),
    "fails with rows left out": lambda: obc.estimators.leave_one_out()(
        None, obc.rules.knn(3), obc.linear_classifier([1, 1], 0), X[:3], [0, 1, 1]
    ),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_requests(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()
