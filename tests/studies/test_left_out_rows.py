"""Rows of weight 0 are left out whatever a rule does, a fraction of a row counts, and failed trials are told."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxobc as obc
from tests import oracle

X, Y = oracle.random_sample(12, 2, 3)
KEY, LINE = jax.random.key(0), obc.linear_classifier([1, 1, 1], 0)
TRUTH = obc.gaussian_population(mean=np.eye(2, 3), cov=1)


def ignoring(key, X, y, weights, loss):
    return obc.rules.nearest_mean()(key, X, y, None, loss)


def closing_over(key, X, y, weights, loss):
    return obc.function_classifier(lambda x: y[abs(X - x[None]).sum(1).argmin()])


class Unweighted(obc.Model):
    c: jax.Array
    mean: jax.Array
    space = obc.Reals(3)

    def update(self, sample, key):
        return Unweighted(self.c, self.mean + jax.nn.one_hot(sample.y, 2).T @ sample.X)

    def log_evidence(self, sample):
        return -(sample.X**2).sum()

    def effective(self):
        return obc.gaussian_population(mean=self.mean, cov=1)


MODEL = Unweighted(jnp.full(2, 0.5), jnp.zeros((2, 3)))
RULES = {
    "plain": ignoring,
    "jitted": jax.jit(lambda key, X, y, weights, loss: obc.linear_classifier(X[-1] - X[0], 0)),
    "closure": closing_over,
    "filtered": obc.rules.filtered(2, ignoring),
    "imputed": obc.rules.imputed(ignoring),
    "model": obc.rules.optimal(MODEL),
    "stack of models": obc.rules.optimal(obc.mixture_model(jax.tree.map(lambda leaf: jnp.stack([leaf] * 3), MODEL))),
}


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_that_ignores_weights_is_refused(rule):
    with pytest.raises(ValueError, match=r"ignores (its )?weights"):
        obc.estimators.cross_validation()(KEY, RULES[rule], LINE, X, Y)


@pytest.mark.parametrize(
    "parts",
    [
        {"estimators": {"own": obc.estimators.leave_one_out()}},
        {"estimators": {"own": obc.estimators.bootstrap632()}},
        {"metrics": {"own": obc.metrics.cross_validated_auc()}},
        {"truth": obc.with_gaps(TRUTH, 0.1), "rules": {"own": obc.rules.complete_rows(ignoring)}},
    ],
)
def test_so_it_is_by_all_that_leaves_rows_out(parts):
    with pytest.raises(ValueError, match="ignores weights"):
        obc.sweep(KEY, obc.Study(**{"truth": TRUTH, "rules": {"own": ignoring}, "sizes": [10]} | parts), 1)


def test_and_so_is_such_a_model_by_the_objective_that_leaves_one_out():
    with pytest.raises(ValueError, match=r"Unweighted\.update reads the sample and ignores its weights"):
        obc.objectives.leave_one_out(X, Y)(MODEL)


def test_complete_rows_leaves_rows_out_or_refuses_outside_a_study_too():
    rule, holed = obc.rules.complete_rows(ignoring), np.array([[0.0], [np.nan], [2.0]])
    assert rule(None, holed, [0, 0, 1]).population.mean.tolist() == [[0], [2]]
    with pytest.raises(ValueError, match="ignores weights"):
        jax.jit(lambda X: rule(None, X, [0, 0, 1], None, 1 - np.eye(2)))(holed)


def test_a_rule_that_reads_weights_in_vain_still_never_sees_the_row_left_out():
    def nearest(key, X, y, weights, loss):
        return obc.rules.knn(1)(key, X, y, jnp.ones_like(weights) + 0 * weights, loss)

    distances = np.linalg.norm(X[:, None] - X[None], axis=2) + np.diag(np.full(len(X), np.inf))
    expected = (Y[distances.argmin(1)] != Y).mean()
    for rule in (nearest, lambda *given: obc.rules.knn(1)(*given)):
        assert 0 < expected == pytest.approx(obc.estimators.leave_one_out()(KEY, rule, LINE, X, Y).value)


def test_neighbours_fill_their_votes_whatever_the_weights():
    points = np.random.default_rng(0).normal(size=(20, 3))
    quarters = np.array([np.full(12, 2), np.arange(12) % 7, np.full(12, 4)])

    def votes(quarters, point):
        rows = np.repeat(np.arange(12), quarters)
        nearest = rows[np.argsort(np.linalg.norm(X[rows] - point, axis=1), kind="stable")[:12]]
        return np.bincount(Y[nearest], minlength=2) / 4

    def scores(weights):
        return jax.vmap(obc.rules.knn(3)(None, X, Y, weights, 1 - np.eye(2)).scores)(points.astype(np.float32))

    expected = [[-votes(each, point)[::-1] for point in points] for each in quarters]
    np.testing.assert_array_equal(jax.jit(jax.vmap(scores))(quarters / 4), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        obc.rules.knn(3, c=[0.3, 0.7]),
        obc.rules.lda(shrinkage="auto", unbiased=True),
        obc.rules.qda(shrinkage=0.5),
        obc.rules.nearest_mean(c=None),
        obc.rules.filtered(1, obc.rules.knn(3)),
    ],
)
def test_two_halves_of_each_row_are_the_row(rule):
    whole, halves = rule(KEY, X, Y), rule(KEY, X.repeat(2, 0), Y.repeat(2), np.full(24, 0.5))
    np.testing.assert_allclose(obc.discriminant(halves, X + 0.3), obc.discriminant(whole, X + 0.3), 1e-4, 1e-5)


def test_a_sweep_tells_of_its_failed_trials():
    def fails_by_chance(key, X, y, weights, loss):
        return obc.linear_classifier([1, 1, 1], jnp.where(X[0, 2] > 0, 0, np.nan))

    rules = {"sound": lambda *_: LINE, "frail": fails_by_chance}
    study = obc.Study(truth=TRUTH, rules=rules, metrics={"log": lambda key, trial: jnp.log(trial.X[0, 2])}, sizes=[2])
    message = r"Trials failed: of 200, \d+ at rule='frail', n=2 .*; \d+ at rule='sound', metric='log', n=2"
    with pytest.warns(RuntimeWarning, match=message) as caught:
        results = obc.sweep(KEY, study, 200)
    failed = results["failed"].sel(rule="frail").item()
    assert stats.binomtest(failed, 200).pvalue > 1e-3
    assert f"{failed} at rule='frail'" in str(caught[0].message) and caught[0].filename == __file__
    with pytest.warns(RuntimeWarning, match=message):
        obc.merge(results)
