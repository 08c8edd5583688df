"""A loss with more decisions than classes, against quadrature, brute force and the square loss that it extends."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from scipy import stats
from sklearn.naive_bayes import GaussianNB

import jaxobc as obc
from jaxobc.compiler import shortcuts
from jaxobc.inference.label_gain import class_gains
from jaxobc.risk.routes import Route

REFER = np.array([[0, 1], [1, 0], [0.2, 0.2]])
GRADED = np.array([[0, 2], [1, 0], [0.45, 0.1], [3, 3], [0.1, 0.7]])  # the fourth is never the best
THREE = np.vstack([1 - np.eye(3), [0.3, 0.3, 0.35]])
C = np.array([0.4, 0.6])
GRID = np.linspace(-12, 12, 480_001)
P = np.array([[0.6, 0.3, 0.1], [0.05, 0.25, 0.7]])
BETA = np.array([[6, 3, 1], [1, 2.5, 6]])


def line():
    return obc.gaussian_population(c=C, mean=[[0], [1.5]], cov=[[[1]], [[1.2]]])


def plane(**options):
    return obc.gaussian_population(**{"c": C, "mean": [[0, 0], [1, 1.5]], "cov": 1} | options)


def prior(**options):
    return obc.gaussian_model(**{"nu": 2, "m": [[0, 0], [1, 1]], "kappa": 6, "S": 3} | options)


def by_quadrature(loss):
    """The confusion matrix of the Bayes rule of `line`."""
    densities = stats.norm.pdf(GRID, [[0], [1.5]], [[1], [1.2**0.5]])
    decided = (loss @ (C[:, None] * densities)).argmin(0)
    return (decided == np.arange(len(loss))[:, None]) @ densities.T * (GRID[1] - GRID[0])


def assert_within_noise(estimate, expected, slack=1e-5):
    assert (abs(np.asarray(estimate.value) - expected) <= 4 * np.asarray(estimate.stderr) + slack).all()


def drawn(truth, counts=(8, 8)):
    return map(np.asarray, obc.draw_sample(jax.random.key(1), truth, counts))


def test_the_exact_and_the_counted_confusion_are_those_of_quadrature(key):
    classifier = obc.bayes_classifier(line(), loss=GRADED)
    expected = by_quadrature(GRADED)
    assert (expected[[0, 1, 2, 4]].max(1) > 0.03).all()
    exact = obc.confusion_matrix(line(), classifier)
    np.testing.assert_allclose(exact.value, expected, atol=5e-5)
    assert not exact.stderr.any() and not exact.value[3].any()
    assert_within_noise(obc.confusion_matrix(line(), classifier, key=key, method="sampled"), expected)


def test_bins_are_decided_and_scored_as_by_brute_force():
    truth = obc.discrete_population(c=C, p=P)
    classifier = obc.bayes_classifier(truth, loss=REFER * [[1], [1], [1.5]])
    risks = REFER * [[1], [1], [1.5]] @ (C[:, None] * P)
    assert obc.predict(classifier, [0, 1, 2]).tolist() == risks.argmin(0).tolist() == [0, 2, 1]
    np.testing.assert_allclose(obc.confusion_matrix(truth, classifier).value, P.T[[0, 2, 1]], rtol=1e-6)
    assert obc.true_error(truth, classifier, loss=REFER).value == pytest.approx(C @ (REFER[[0, 2, 1]].T * P).sum(1))


def test_a_classifier_needs_a_row_for_each_of_its_decisions_and_no_more():
    cut = obc.linear_classifier([1.0], -0.7)
    chances = stats.norm.sf(0.7, [0, 1.5], [1, 1.2**0.5])
    expected = C @ ((1 - chances) * GRADED[0] + chances * GRADED[1])
    assert obc.true_error(line(), cut, loss=GRADED).value == pytest.approx(expected, rel=1e-5)
    classifier = obc.bayes_classifier(line(), loss=GRADED)
    with pytest.raises(ValueError, match="makes 5 decisions, but the default 0-1 loss has only 2 rows"):
        obc.true_error(line(), classifier)
    with pytest.raises(ValueError, match="makes 5 decisions, but loss has only 3 rows"):
        obc.estimators.resubstitution()(None, None, classifier, [[0.0]], [0], loss=REFER)
    for shape in [(1, 2), (2, 3), (3, 3), (3,)]:
        with pytest.raises(ValueError, match=r"loss must have shape \(2, 2\).*or more rows"):
            obc.bayes_classifier(line(), loss=np.ones(shape))
    with pytest.raises(ValueError, match="Use confusion_matrix"):
        obc.diagnostic_rates(line(), classifier)
    with pytest.raises(ValueError, match="needs 2 decisions"):
        obc.decision_boundary(classifier)


@pytest.mark.parametrize(("columns", "rows"), [([1, 0], ["refer", 1, 0]), (["a", "b"], ["refer", "b", "a"])])
def test_a_frame_s_further_rows_come_last(columns, rows):
    costs = {0: [0, 2], "a": [0, 2], 1: [1, 0], "b": [1, 0], "refer": [0.2, 0.3]}
    frame = pandas.DataFrame([costs[row] for row in rows], rows, sorted(columns))[columns]
    np.testing.assert_allclose(obc.bayes_classifier(line(), loss=frame).loss, [[0, 2], [1, 0], [0.2, 0.3]])


def test_a_referring_classifier_is_stored(tmp_path):
    classifier = obc.bayes_classifier(obc.discrete_population(c=C, p=P), loss=REFER)
    obc.save(tmp_path / "refers.nc", classifier)
    for copy in (obc.load(tmp_path / "refers.nc"), pickle.loads(pickle.dumps(classifier))):
        assert (copy.classes, copy.decisions) == (2, 3)
        assert obc.predict(copy, [0, 1, 2]).tolist() == [0, 2, 1]


class Referring(obc.Classifier):
    table: jax.Array
    classes = 2
    decisions = 3
    space = obc.Bins(3)

    def scores(self, x):
        return self.table[x]


class LookUp(obc.Classifier):
    decisions: jax.Array
    classes = 2
    space = obc.Bins(3)

    def scores(self, x):
        return jax.nn.one_hot(self.decisions[x], 2)


def test_users_classifiers_make_further_decisions():
    truth = obc.discrete_population(c=C, p=P)
    choices = jnp.array([0, 2, 1])
    expected = C @ (REFER[[0, 2, 1]].T * P).sum(1)
    scored = obc.function_classifier(lambda x: jnp.eye(3)[choices[x]], bins=3)
    for classifier in (Referring(np.eye(3)[choices]), obc.function_classifier(lambda x: choices[x]), scored):
        assert obc.true_error(truth, classifier, loss=REFER).value == pytest.approx(expected)
    stated = obc.function_classifier(lambda x: choices[x], decisions=3)
    np.testing.assert_allclose(obc.confusion_matrix(truth, stated).value, P.T[[0, 2, 1]], rtol=1e-6)
    assert obc.predict(LookUp([0, 1, 1]), [0, 1, 2]).tolist() == [0, 1, 1]
    with pytest.raises(ValueError, match="suits 3 decisions, not 4"):
        obc.function_classifier(lambda x: jnp.ones(3), decisions=4, bins=3)
    with pytest.raises(ValueError, match="decisions must be at least 3"):
        obc.function_classifier(lambda x: x, classes=3, decisions=2, bins=3)


def test_a_sweep_takes_no_plane_for_a_rule_that_refers(key):
    model = prior(m=[[0], [1]], covariance="known", Sigma=1, kappa=None, S=None)
    study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, loss=REFER, sizes=[6])
    results = obc.sweep(key, study, 256, progress=False).squeeze()
    later = stats.norm(1, (2 * (1 / 2 - 1 / 5)) ** 0.5).ppf((np.arange(20_000) + 0.5) / 20_000)
    distance = abs(later) / (1 + 1 / 5) ** 0.5  # of the effective classes, over the samples to come
    wrong, doubtful = stats.norm.cdf(-distance / 2 + np.array([[-1], [1]]) * np.log(4) / distance)
    assert abs(results["error_mean"] - (wrong + 0.2 * (doubtful - wrong)).mean()) < 4 * results["error_stderr"]


SOURCES = {
    "plane": plane,
    "quadric": lambda: plane(cov=[np.eye(2), [[2, 0.5], [0.5, 1]]]),
    "shared t": lambda: obc.effective(prior(shared=True, nu=[2, 5])),
    "t on a line": lambda: obc.effective(prior(m=[[0], [2]], kappa=[4, 9])),
    "affine": lambda: obc.transform(plane(), obc.affine([2, 3], 1)),
    "one class": lambda: plane(c=[0, 1]),
    "equal classes": lambda: plane(c=None, mean=np.zeros((2, 2))),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", SOURCES)
def test_intervals_of_the_ratio_are_the_plain_path_s_decisions(name, key):
    source = SOURCES[name]()
    truth = obc.gaussian_population(mean=np.outer([0.2, 1], np.ones(source.space.shape)), cov=1.5)
    rng = np.random.default_rng(0)
    tied = [[0, 4], [1, 0], [0.5, 0.5], [0.5, 0.5], [1, 0]]
    for loss in [GRADED, GRADED[::-1], tied, np.zeros((5, 2)), *rng.normal(size=(8, 5, 2))]:
        classifier = obc.bayes_classifier(source, loss=loss)
        exact = obc.confusion_matrix(truth, classifier, method="exact").value
        assert_within_noise(obc.confusion_matrix(truth, classifier, key=key, method="sampled"), exact, 5e-4)


@pytest.mark.exhaustive
def test_a_transformed_rule_is_exact_and_small_probabilities_keep_their_digits():
    truth = obc.gaussian_population(mean=[[0], [12]], cov=1)
    moved = [obc.transform(each, obc.affine(2, 1)) for each in (truth, obc.bayes_classifier(truth, loss=REFER))]
    low, high = stats.norm.sf(6 + np.array([1, -1]) * np.log(4) / 12)
    np.testing.assert_allclose(obc.confusion_matrix(*moved).value[:, 0], [1, low, high - low], rtol=1e-4)
    broken = jax.jit(lambda loss: obc.bayes_error(truth, loss=loss).value)(REFER * [[1], [1], [np.nan]])
    assert np.isnan(broken)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["three classes", "counts"])
def test_sampled_errors_are_those_of_drawn_points(name, key):
    truth = obc.poisson_population(c=C, rate=[[2, 5], [4, 3]])
    loss = REFER
    if name == "three classes":
        truth = obc.gaussian_population(mean=2 * np.eye(3, 2), cov=1)
        loss = THREE
    X, y = obc.draw_sample(key, truth, [100_000] * truth.classes)
    decided = (np.asarray(obc.predict_proba(truth, X)) @ loss.T).argmin(1)
    classifier = obc.bayes_classifier(truth, loss=loss)
    assert (obc.predict(classifier, X) == decided).mean() > 0.9999
    counted = pandas.crosstab(decided, np.asarray(y), normalize="columns").to_numpy()
    slack = 4 * 0.5 / 100_000**0.5
    by_class = (loss * counted).sum(0)
    assert_within_noise(obc.confusion_matrix(truth, classifier, key=key), counted, slack)
    assert_within_noise(obc.class_errors(truth, classifier, loss=loss, key=key), by_class, slack)
    assert_within_noise(obc.true_error(truth, classifier, loss=loss, key=key), by_class @ truth.c, slack)
    assert_within_noise(obc.bayes_error(truth, loss=loss, key=key), by_class @ truth.c, slack)


@pytest.mark.exhaustive
@pytest.mark.parametrize("moved", ["truth", "classifier", "loss"])
def test_sampled_and_exact_gradients_are_the_exact_error_s_slope(moved, x64, key):
    def error(t, **options):
        truth, believed = (plane(cov=1 + t * float(moved == each)) for each in ("truth", "classifier"))
        loss = jnp.asarray(REFER).at[2].add(t * float(moved == "loss"))
        return obc.true_error(truth, obc.bayes_classifier(believed, loss=loss), loss=loss, **options)

    slope = float(error(0.1 + 1e-5).value - error(0.1 - 1e-5).value) / 2e-5
    assert jax.grad(lambda t: error(t).value)(0.1) == pytest.approx(slope, rel=1e-6)
    sampled = jax.grad(lambda t, key: error(t, key=key, method="sampled").value)
    slopes = jax.jit(jax.vmap(sampled, (None, 0)))(0.1, jax.random.split(key, 32))
    assert abs(slopes.mean() - slope) < 4 * stats.sem(slopes) < abs(slope) / 2


@pytest.mark.exhaustive
def test_the_mse_and_the_plans_of_bins_are_those_of_drawn_populations(key):
    model = obc.discrete_model(c=C, beta=BETA)
    rng = np.random.default_rng(0)
    p = np.stack([rng.dirichlet(beta, 200_000) for beta in BETA], 1)
    risks = REFER @ (C[None, :, None] * p)
    errors = risks[:, risks.mean(0).argmin(0), range(3)].sum(1)
    regrets = errors - risks.min(1).sum(1)
    assert obc.estimate_mse(model, loss=REFER).value == pytest.approx(errors.var(), rel=0.02)
    assert_within_noise(obc.mocu(model, loss=REFER, key=key), regrets.mean(), 4 * stats.sem(regrets))
    interval = obc.error_interval(model, loss=REFER, key=key)
    assert abs(interval.high - np.quantile(errors, 0.975)) < 4 * interval.high_stderr

    def bee(beta):
        return (REFER @ (C[:, None] * beta / beta.sum(1, keepdims=True))).min(0).sum()

    chances = BETA / BETA.sum(1, keepdims=True)
    pairs = itertools.product(range(3), repeat=2)
    expected = sum(chances[0, i] * chances[1, j] * bee(BETA + np.eye(3)[[i, j]]) for i, j in pairs)
    assert obc.forecast(model, (1, 1), loss=REFER, key=key, draws=4).error.value == pytest.approx(expected, rel=1e-5)

    def gain(x):
        labels = C * chances[:, x] / (C @ chances[:, x])
        after = [BETA + np.outer(np.eye(2)[y], np.eye(3)[x]) for y in range(2)]
        joint = [labels[y] * REFER @ (C[:, None] * each / each.sum(1, keepdims=True)) for y, each in enumerate(after)]
        return sum(joint).min(0).sum() - sum(each.min(0).sum() for each in joint)

    gains = [*map(gain, range(3))]
    assert max(gains) > 1e-4
    np.testing.assert_allclose(obc.label_gain(model, [0, 1, 2], loss=REFER).value, gains, atol=1e-7)


@pytest.mark.exhaustive
def test_no_closed_form_of_two_decisions_is_taken_for_three(key):
    """Where referring is free it is always best, and nothing is uncertain or left to learn."""
    free = {"loss": [[0.1, 1], [1, 0.1], [0, 0]], "key": key, "draws": 8}
    known = prior(covariance="known", Sigma=1, kappa=None, S=None)
    for model in (known, prior(shared=True), obc.mixture_model([known, known])):
        values = obc.estimate_mse(model, **free), obc.mocu(model, **free), obc.forecast(model, 4, **free).error
        assert [float(each.value) for each in values] == [0, 0, 0]


@pytest.mark.exhaustive
def test_a_plane_is_scored_by_the_first_rows_everywhere(key):
    cut = obc.linear_classifier([1, 1], -1)
    X, y = drawn(plane())
    queries = [
        lambda loss: obc.estimate_mse(prior(), cut, loss=loss).value,
        lambda loss: obc.class_errors(prior(), cut, loss=loss).value,
        lambda loss: obc.best_linear_classifier(plane(), loss=loss).b,
        lambda loss: obc.estimators.bolstered()(key, None, cut, X, y, loss=loss).value,
    ]
    for query in queries:
        np.testing.assert_allclose(query(GRADED), query(GRADED[:2]), rtol=1e-6)


@pytest.mark.exhaustive
def test_scores_weigh_the_classes_alone(key):
    X, y = drawn(plane())
    for rule in (obc.rules.lda(), obc.rules.knn(5)):
        refers, names = (rule(None, X, y, loss=loss) for loss in (GRADED, GRADED[:2]))
        np.testing.assert_allclose(obc.discriminant(refers, X), obc.discriminant(names, X), rtol=1e-6)
        assert (obc.predict(obc.with_threshold(refers, 0), X) == obc.predict(names, X)).all()
        assert_within_noise(obc.auc(plane(), refers, key=key), obc.auc(plane(), names, key=key).value)
    truth = obc.gaussian_population(mean=2 * np.eye(3, 2), cov=1)
    areas = [obc.auc(truth, obc.bayes_classifier(truth, loss=loss), positive=2, key=key) for loss in (THREE, THREE[:3])]
    assert areas[0].value == areas[1].value


@pytest.mark.exhaustive
def test_searches_and_tuning_take_the_further_rows(key):
    truth = obc.with_bayes_error(plane(), 0.1, loss=REFER)
    assert obc.bayes_error(truth, loss=REFER, key=key, method="sampled").value == pytest.approx(0.1, abs=1e-3)
    model = obc.finite_model([obc.discrete_population(c=C, p=p) for p in (P, 0.9 * P + 0.1 / 3)])
    for robust in (obc.minimax_classifier, obc.model_constrained_classifier, obc.intrinsically_robust_classifier):
        assert obc.predict(robust(model, loss=REFER), [0, 1, 2]).tolist() == [0, 2, 1]
    shared = prior(shared=True)
    objective = obc.objectives.expected_error(shared, 6, loss=REFER, key=key, trials=64)
    study = obc.Study(truth=shared, rules={"obc": obc.rules.optimal(shared)}, loss=REFER, sizes=[6], samples=256)
    np.testing.assert_allclose(objective(shared), obc.simulate(key, study, 64).error.mean(), rtol=1e-5)
    bins = obc.discrete_model(c=C, beta=BETA)
    size = int(obc.sample_size(bins, error=0.147, loss=REFER, key=key, most=40, draws=4).value)
    before, after = (obc.forecast(bins, n, loss=REFER, key=key, draws=4).error.value for n in (size - 1, size))
    assert after <= 0.147 < before


RULES = {
    "obc": lambda: obc.rules.optimal(prior()),
    "plug-in": lambda: obc.rules.plug_in(prior()),
    "lda": obc.rules.lda,
    "qda": obc.rules.qda,
    "mean": obc.rules.nearest_mean,
    "knn": lambda: obc.rules.knn(5),
    "filtered": lambda: obc.rules.filtered(1, obc.rules.lda()),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", RULES)
def test_rules_refer_and_their_shared_refits_are_the_plain_ones(name, key):
    rule = RULES[name]()
    X, y = drawn(plane(), (12, 12))
    classifier = rule(None, X, y, loss=REFER)
    if name == "knn":
        ones = y[np.argsort(((X[:, None] - X[None]) ** 2).sum(-1), 1)[:, :5]].mean(1)
        probabilities = np.stack([1 - ones, ones], 1)
    else:
        probabilities = np.asarray(obc.predict_proba(rule(None, X, y), X))
    expected = (probabilities @ REFER.T).round(9).argmin(1)
    assert obc.predict(classifier, X).tolist() == expected.tolist() and 2 in expected
    rests = (np.arange(24) != np.arange(24)[:, None]).astype(float)
    decided = [int(obc.predict(rule(None, X, y, weights, REFER), x)) for weights, x in zip(rests, X, strict=True)]
    estimate = obc.estimators.leave_one_out()(key, rule, classifier, X, y, loss=REFER)
    assert estimate.value == pytest.approx(REFER[decided, y].mean(), rel=1e-5)
    bootstrap = obc.estimators.bootstrap632(200)
    shared = bootstrap(key, rule, classifier, X, y, loss=REFER).value
    with shortcuts.turned_off("shared refits"):
        np.testing.assert_allclose(shared, bootstrap(key, rule, classifier, X, y, loss=REFER).value, rtol=1e-5)


def test_the_histogram_refers_a_split_vote():
    classifier = obc.rules.histogram(bins=4)(None, [0, 0, 1, 1, 2, 2], [0, 0, 0, 1, 1, 1], loss=REFER)
    assert obc.predict(classifier, [0, 1, 2, 3]).tolist() == [0, 2, 1, 0]


def always_refers(key, X, y, weights, loss):
    return obc.function_classifier(lambda x: jnp.int32(2))


@pytest.mark.exhaustive
@pytest.mark.parametrize("truth", [prior(), obc.poisson_model(a=[[4, 8], [8, 4]], b=2)], ids=["gaussian", "counts"])
def test_a_sweep_of_every_kind_of_part_is_the_plain_path_s(truth, key):
    rules = {"obc": obc.rules.optimal(truth), "own": always_refers, "bayes": GaussianNB()}
    estimators = {"bee": obc.estimators.bayesian(truth), "cv": obc.estimators.cross_validation(3)}
    metrics = {"bayes": obc.metrics.bayes_error(), "auc": obc.metrics.auc()}
    study = obc.Study(truth=truth, rules=rules, estimators=estimators, metrics=metrics, loss=REFER, sizes=[12])
    results = obc.sweep(key, study, 64, keep_trials=True, progress=False).squeeze()
    trials = obc.simulate(key, study, 64)
    assert (abs(results["error"].values - trials.error[:, 0]) <= 6 * trials.error_stderr[:, 0] + 1e-6).all()
    np.testing.assert_allclose(results["estimate_mean"].sel(rule="own"), 0.2, rtol=1e-5)
    own = results.sel(rule="obc", estimator="bee", metric="bayes")
    assert abs(own["estimate_bias"]) < 4 * own["estimate_bias_stderr"]
    assert own["metric_mean"] < own["error_mean"] < results["error_mean"].drop_sel(rule="obc").min()


@pytest.mark.exhaustive
def test_policies_plan_for_the_further_rows(key):
    model = obc.discrete_model(c=C, beta=BETA / 2)
    policies = {name: getattr(obc.policies, name)() for name in ("best_class", "uncertainty", "label_gain", "random")}
    study = obc.SequentialStudy(truth=model, prior=model, policies=policies, steps=3, pool=4, loss=REFER)
    results = obc.sweep(key, study, 4096, progress=False)
    assert not results["failed"].any() and (results["error_mean"] < 0.2).all()
    assert (abs(results["estimate_bias"]) < 4 * results["estimate_bias_stderr"]).all()
    now, *after = (obc.forecast(model, n, loss=REFER, key=key, draws=4).error.value for n in [(0, 0), (1, 0), (0, 1)])
    gains = class_gains(model, jnp.asarray(REFER), key, Route(), 4)
    np.testing.assert_allclose(gains, now - np.array(after), atol=1e-6)
    assert gains.max() > 1e-3


@pytest.mark.exhaustive
def test_the_estimator_refers_by_number_or_by_the_frame_s_label(tmp_path):
    X, y = drawn(plane(), (40, 40))
    numbered = obc.sklearn.OptimalBayesianClassifier(loss=REFER, shared=True).fit(X, y)
    expected = (numbered.predict_proba(X) @ REFER.T).argmin(1)
    assert numbered.predict(X).tolist() == expected.tolist() and 2 in expected
    low, high = numbered.error_interval()
    assert low < obc.bayes_error(plane(c=None), loss=REFER).value < high
    names = np.array(["healthy", "ill", "refer to a specialist"])
    frame = pandas.DataFrame(REFER, names, names[:2]).iloc[::-1, ::-1]
    named = obc.sklearn.OptimalBayesianClassifier(loss=frame, shared=True, positive="ill").fit(X, names[y])
    obc.save(tmp_path / "named.nc", named)
    for copy in (named, obc.load(tmp_path / "named.nc"), pickle.loads(pickle.dumps(named))):
        assert copy.predict(X).tolist() == names[expected].tolist()
        assert "further decisions" in " ".join(str(copy.summary()).split())
    square = obc.sklearn.OptimalBayesianClassifier(shared=True).fit(X, y)
    assert numbered.diagnostics().sensitivity == square.diagnostics().sensitivity
    with pytest.raises(ValueError, match="needs a label for each further decision"):
        obc.sklearn.OptimalBayesianClassifier(loss=REFER).fit(X, names[y])
