"""Scores keep their order and their ties, and thresholds keep their bounds."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score

import jaxobc as obc
from jaxobc.classifiers.selected import SelectedClassifier
from jaxobc.numerics.ranks import Ranked
from jaxobc.risk.scores import score_and_rounding
from tests.inference.test_roc import assert_within

MEANS = np.array([[0, 0], [1, 0], [0, 1.0]])
COSTS = np.array([[0, 1, 4], [2, 0, 1], [3, 0.5, 0]])
slow = pytest.mark.slow


def area_of(negative, positive, scores):
    labels = np.repeat([0, 1], len(scores))
    return roc_auc_score(labels, np.tile(scores, 2), sample_weight=np.concatenate([negative, positive]))


@pytest.mark.parametrize("loss", [1 - np.eye(3), COSTS])
def test_a_sure_classifier_with_a_loss_keeps_its_order(key, loss):
    truth = obc.gaussian_population(mean=MEANS, cov=1)
    rule = obc.bayes_classifier(obc.gaussian_population(mean=MEANS, cov=0.002), loss=loss)
    y = np.arange(300_000) % 3
    X = MEANS[y] + np.random.default_rng(0).normal(size=(len(y), 2))
    logs = -((X[:, None] - MEANS[None]) ** 2).sum(2) / 0.004
    odds = np.log(loss[:2, 2].mean()) + logs[:, 2] - special.logsumexp(logs[:, :2], 1, b=loss[2, :2])
    found = obc.auc(truth, rule, positive=2, key=key)
    assert found.value == pytest.approx(roc_auc_score(y == 2, odds), abs=4 * np.hypot(float(found.stderr), 1e-3))
    risks = special.softmax(logs, 1) @ (loss[:2] - loss[:2].min(0)).T
    expected = np.where(odds > 200, 2, risks.argmin(1))
    assert (obc.predict(obc.with_threshold(rule, 200, positive=2), X) == expected).mean() > 0.9999


@pytest.mark.parametrize("slope", [0.02, 1.0])
def test_near_ties_of_smooth_bins_do_not_chain(slope):
    x = np.linspace(-1, 1, 2**16)
    p = special.softmax([0 * x, slope * x], 1)
    truth = obc.discrete_population(p=p)
    assert obc.auc(truth).value == pytest.approx(area_of(*p, x), abs=2e-6)
    called = np.asarray(obc.predict(obc.neyman_pearson_classifier(truth, fpr=0.05), np.arange(2**16)))
    assert p[0] @ called == pytest.approx(0.05, abs=1e-4)


@pytest.mark.parametrize("c", [[0.5, 0.5, 1e-9], [1e-9, 1e-9, 1], [1, 1e-30]])
def test_a_rare_class_of_bins_keeps_its_order(c):
    p = np.random.default_rng(0).dirichlet(np.ones(40), len(c))
    rest = np.average(p[:-1], 0, c[:-1])
    found = obc.auc(obc.discrete_population(c=c, p=p), positive=len(c) - 1)
    assert found.value == pytest.approx(area_of(rest, p[-1], p[-1] / rest), abs=1e-6)


def test_three_classes_of_bins_tie_whatever_the_rounding():
    bins = obc.discrete_model(beta=[[1, 3, 7, 89], [2, 6, 14, 78], [3, 9, 21, 4]])
    for fpr, called in [(0.16, [0, 0, 0, 0]), (0.17, [1, 1, 1, 0])]:
        rule = obc.neyman_pearson_classifier(bins, fpr=fpr, positive=2)
        assert (obc.predict(rule, np.arange(4)) == 2).tolist() == called


@pytest.mark.parametrize(
    "make",
    [
        lambda: obc.bayes_classifier(obc.poisson_population(rate=[[1.3] * 3, [2.9] * 3])),
        lambda: obc.bayes_classifier(obc.poisson_population(rate=[[7] * 3, [11] * 3, [9] * 3]), loss=COSTS),
        lambda: obc.with_threshold(obc.linear_classifier([0.1] * 3, -0.7), 0.3),
    ],
)
def test_counts_of_one_total_tie(make):
    points = np.array([*itertools.product(range(20), repeat=3)], np.float32)
    totals = points.sum(1).astype(int)
    rule = make()

    @jax.jit
    def through(points):
        scores, rounding = jax.vmap(lambda x: score_and_rounding(rule, 1, x))(points)
        return Ranked.of(scores, jnp.ones((2, len(points))), rounding).through[0]

    np.testing.assert_array_equal(np.unique(through(points)), np.bincount(totals)[::-1].cumsum())


@slow
def test_tied_counts_count_as_half_under_another_truth(key):
    rule = obc.bayes_classifier(obc.poisson_population(rate=[[1.3, 1.3], [2.9, 2.9]]))
    truth = obc.poisson_population(rate=[[3, 0.01], [1.5, 1.51]])  # one law of the total
    assert_within(obc.auc(truth, rule, key=key), 0.5)
    curve = obc.roc(truth, rule, fpr=[0.1, 0.3, 0.5, 0.7], key=key)
    assert_within(obc.Estimate(curve.tpr, curve.tpr_stderr), curve.fpr)


def test_labels_of_many_classes_have_one_corner():
    p = np.random.default_rng(0).dirichlet(np.ones(12), 12)
    found = obc.auc(obc.discrete_population(p=p), obc.function_classifier(lambda x: x), positive=5)
    assert found.value == pytest.approx(area_of(np.delete(p, 5, 0).mean(0), p[5], np.arange(12) == 5), abs=1e-6)


@pytest.mark.parametrize(("classes", "positive"), [(2, 0), (2, 1), (3, 0), (3, 2)])
def test_an_infinite_score_does_not_exceed_an_infinite_threshold(classes, positive):
    p = np.tile([0.2, 0.3, 0.5], (classes, 1))
    p[positive] = [0.6, 0.3, 0.1]
    believed = np.where(np.arange(classes)[:, None] == positive, p, [0, 0.5, 0.5])
    rule = obc.bayes_classifier(obc.discrete_population(p=believed))
    for fpr, called in [(0.05, [0, 0, 0]), (0.25, [1, 0, 0])]:
        level = obc.threshold(obc.discrete_population(p=p), rule, fpr=fpr, positive=positive)
        decided = obc.predict(obc.with_threshold(rule, level, positive=positive), np.arange(3))
        assert (decided == positive).tolist() == called


@pytest.mark.parametrize("score", [0.0, 2.0])
def test_a_score_at_the_threshold_is_not_called(score):
    rule = obc.with_threshold(obc.linear_classifier([0], -score), score, positive=0)
    assert obc.predict(rule, [[1.0]]).tolist() == [1]
    assert obc.class_errors(obc.gaussian_population(mean=[[0], [1]], cov=1), rule).value.tolist() == [1, 0]


def test_a_threshold_reads_the_features_of_its_base():
    selected = SelectedClassifier(obc.linear_classifier([1], 0), jnp.array([2]), 3)
    assert obc.selected_features(obc.with_threshold(selected, 1)).tolist() == [2]


def test_members_that_differ_in_c_keep_the_expected_rate():
    means, weights = np.array([[0, 2], [1.5, 2.5]]), np.array([0.4, 0.6])
    pairs = zip([[0.95, 0.05], [0.1, 0.9]], means, strict=True)
    members = [obc.gaussian_population(c=c, mean=mean[:, None], cov=1) for c, mean in pairs]
    model = obc.finite_model(members, weights)
    score = obc.linear_classifier([1], 0)
    level = float(obc.threshold(model, score, fpr=0.05).value)
    called = stats.norm.sf(level - means)
    fpr, tpr = weights @ called
    assert fpr == pytest.approx(0.05, rel=1e-5)
    assert obc.roc(model, score, fpr=0.05).tpr == pytest.approx(tpr, rel=1e-5)
    rule = obc.with_threshold(score, level)
    np.testing.assert_allclose(obc.confusion_matrix(model, rule).value[1], [fpr, tpr], rtol=1e-5)
    rates = obc.diagnostic_rates(model, rule)
    joint = weights @ (np.array(model.members.c) * called)
    found = rates.sensitivity.value, rates.specificity.value, rates.ppv.value
    np.testing.assert_allclose(found, [tpr, 0.95, joint[1] / joint.sum()], rtol=1e-5)


def test_the_most_sensitive_classifier_of_three_classes_whose_members_differ_in_c():
    rng = np.random.default_rng(1)
    c, p = rng.dirichlet(np.full(3, 0.5), 4), rng.dirichlet(np.ones(30), (4, 3))
    models = [obc.discrete_model(beta=10 * beta, c=own) for own, beta in zip(c, p, strict=True)]
    model = obc.mixture_model([obc.mixture_model(models[:2]), obc.mixture_model(models[2:])])
    negative = np.mean([np.average(beta[1:], 0, own[1:]) for own, beta in zip(c, p, strict=True)], 0)
    order = np.argsort(-p[:, 0].mean(0) / negative)
    decided = obc.predict(obc.neyman_pearson_classifier(model, fpr=0.3, positive=0), order)
    np.testing.assert_array_equal(decided == 0, negative[order].cumsum() <= 0.3)
