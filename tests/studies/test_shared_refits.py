"""Refits that share their work decide as those that do not: at ties, with outliers, and where they fail."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxobc as obc
from jaxobc.base.samples import Needs, Sample
from jaxobc.compiler import layout, shortcuts, target
from jaxobc.models.gaussian.reweighted import RowMoments
from jaxobc.numerics import extremes, orders, sums
from jaxobc.studies.estimators._refits import Refits, refit_losses, shared_refit_losses
from jaxobc.studies.estimators._shared_refits import can_share, shared_decisions
from jaxobc.studies.protocols import Setting

ROWS = 18
LOSS = np.array([[0, 1, 2], [1, 0, 1], [3, 1, 0]], np.float32)
rules = obc.rules
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def prior(classes, **options):
    return obc.gaussian_model(nu=1, m=np.zeros((classes, 3)), dof=4, S=2, **options)


def samples(classes, discarded=0):
    """Points and weights of one shape, by what is awkward about them. More features are noise."""
    rng = np.random.default_rng(classes)
    y = np.arange(ROWS, dtype=np.int32) % classes
    X = rng.normal(size=(ROWS, 3)) + y[:, None] / 2
    ones = np.ones(ROWS)
    first = np.arange(ROWS)[:, None] == 0
    cases = {
        "ordinary": (X, ones),
        "whole numbers": (rng.integers(3, size=X.shape), ones),
        "far from the origin": (X + 50, ones),
        "an outlier": (np.where(first, 1e6, X), ones),
        "an outlier that overflows": (np.where(first, 1e25, X), ones),
        "a feature that one row varies": (np.c_[X[:, :2], np.where(first, 0.7, 0.2)], ones),
        "collinear but for one row": (np.c_[X[:, :2], X[:, 0] + first[:, 0]], ones),
        "a class of two rows": (X, (y > 0) | (np.arange(ROWS) <= classes)),
        "an absent class": (X + 100, y > 0),
        "padding": (np.where(first, 1e30, X), ~first[:, 0]),
        "fractions": (X, rng.choice([0.25, 0.5, 1, 2.5], ROWS)),
        "a failed sample": (X, ones * np.nan),
    }
    noise = rng.normal(size=(ROWS, discarded))
    return {
        name: Sample(np.float32(np.c_[X, noise]), y, np.float32(weights), classes, None)
        for name, (X, weights) in cases.items()
    }


COPIES = np.vstack([1 - np.eye(ROWS), np.random.default_rng(0).multinomial(ROWS, [1 / ROWS] * ROWS, 60)]).astype("f4")


@pytest.mark.parametrize(
    ("rule", "classes", "loss"),
    [
        (rules.lda(), 2, None),
        (rules.knn(4), 3, LOSS),
        (rules.filtered(2, rules.nearest_mean()), 2, None),
        slow(rules.lda(shrinkage=0.2, c=[0.2, 0.3, 0.5]), 3, LOSS),
        slow(rules.qda(), 2, None),
        slow(rules.qda(diagonal=True), 3, None),
        slow(rules.nearest_mean(), 3, None),
        slow(rules.optimal(prior(2, alpha=1)), 2, LOSS[:2, :2]),
        slow(rules.optimal(prior(3, shared=True)), 3, None),
        slow(rules.optimal(prior(2, covariance="diagonal")), 2, None),
        slow(rules.plug_in(prior(2, covariance="spherical")), 2, None),
        slow(rules.knn(1), 2, None),
        slow(rules.knn(5, c=[0.3, 0.7]), 2, None),
        slow(rules.filtered(1, rules.knn(3), shared=False), 3, None),
        slow(rules.filtered(2, rules.lda()), 2, None),
        slow(rules.filtered(2), 2, None),
        slow(rules.filtered(1, shared=False), 3, LOSS),
    ],
)
def test_shared_refits_lose_as_plain_ones_do(key, rule, classes, loss):
    """Each refit tests the rows that it leaves out, and a few others."""
    rule = rule.within(Setting("random", 16))
    rows = np.argsort(COPIES, 1).astype(np.int32)[:, : (COPIES == 0).sum(1).max()]

    @jax.jit
    def both(sample, loss):
        weights = sample.weights[None] * COPIES
        refits = Refits(len(COPIES), lambda index: weights[index], lambda index: jnp.asarray(rows)[index])
        with shortcuts.turned_off("batch-last"):
            plain = refit_losses(key, rule, sample, loss, refits)
        _, doubts = shared_decisions(rule, jax.random.split(key, len(COPIES)), sample, weights, rows, loss)
        return shared_refit_losses(key, rule, sample, loss, [refits])[0], plain, doubts

    for name, sample in samples(classes, 4 if getattr(rule, "rule", rule) is None else 0).items():
        shared, plain, doubts = map(np.asarray, both(sample, loss))
        tested = np.take_along_axis((COPIES == 0) & (sample.weights != 0), rows, 1)
        np.testing.assert_allclose(shared[tested], plain[tested], 0, equal_nan=True, err_msg=name)
        if name in ("ordinary", "far from the origin", "padding"):
            assert (doubts & tested).any(1).mean() < 0.25, name


@pytest.mark.parametrize("discarded", [0, 17])
def test_the_statistics_of_all_refits(discarded):
    """A few features have one product for all their sums, and many have one for each kind."""
    sample, needs = samples(3, discarded)["ordinary"], Needs(matrix=True, by_class=True)

    def statistics(sample, weights):
        found = RowMoments.of(sample, needs).statistics(weights)
        return found.count, found.rows, found.mean, found.scatter_about_means(needs)

    found = jax.jit(jax.vmap(statistics, (None, 0)))(sample, COPIES[-3:])
    for refit, y in np.ndindex(3, 3):
        X, copies = sample.X[sample.y == y], COPIES[refit - 3, sample.y == y]
        scatter = np.cov(X.T, aweights=copies, ddof=0) * copies.sum()
        expected = copies.sum(), np.count_nonzero(copies), np.average(X, 0, copies), scatter
        for each, right in zip(found, expected, strict=True):
            np.testing.assert_allclose(each[refit, y], right, atol=3e-5)


@pytest.mark.slow
@pytest.mark.parametrize("largest", [14, pytest.param(260, marks=pytest.mark.exhaustive)])
def test_a_long_study_shares_the_refits_of_all_its_estimators(key, largest):
    """Past 256 rows each estimator's refits are a batch of their own."""
    truth = obc.gaussian_population(mean=[[0, 0], [1, 1]], cov=1)
    estimators = {
        "left out": obc.estimators.leave_one_out(),
        "counted": obc.estimators.resubstitution(),
        "folds": obc.estimators.cross_validation(3, 4, c=[0.4, 0.6]),
        "resampled": obc.estimators.bootstrap632(20),
    }
    parts = {"rules": {"lda": rules.lda(), "knn": rules.knn()}, "estimators": estimators}
    study = obc.Study(truth=truth, sizes=[5, largest], sampling="random", samples=16, **parts)
    with layout.for_trials(128):
        assert can_share(rules.lda(), samples(2)["ordinary"], 14 + 12 + 20)
    shared = obc.simulate(key, study, 64).estimate
    with shortcuts.turned_off("shared refits"):
        plain = obc.simulate(key, study, 64).estimate
    assert 0 < np.isnan(plain).mean() < 0.3
    np.testing.assert_allclose(shared, plain, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize("k", [1, 4, 9])
def test_neighbours_found_one_by_one_vote_as_sorted_ones_do(k):
    """Whole numbers tie often. The chains of rows and of features are longer than one kernel's."""
    rng = np.random.default_rng(k)
    X, y, x = rng.integers(2, size=(140, 130)), rng.integers(3, size=140), rng.integers(2, size=(5, 40, 130))
    classifier = rules.knn(k)(None, X, y, rng.choice([0, 0.5, 1, 3], 140))
    with shortcuts.turned_off("batch-last"):
        plain = obc.predict(classifier, x)
    with layout.repeats(layout.OFTEN):
        assert layout.walks_neighbours(k)
        np.testing.assert_array_equal(jax.jit(jax.vmap(jax.vmap(classifier.decide)))(np.float32(x)), plain)


@pytest.mark.parametrize("count", [7, 100, 300])
def test_ranks_and_tallies(count):
    first, second = np.random.default_rng(count).integers(4, size=(2, count), dtype=np.int32)
    with layout.repeats(layout.OFTEN):
        order = np.lexsort((second, first))
        np.testing.assert_array_equal(orders.order_and_ranks(first, second), (order, order.argsort()))
        values = np.r_[second[1:], count].astype(np.int32)
        np.testing.assert_array_equal(orders.occurrences(first, values), np.bincount(values)[first])


@pytest.mark.parametrize("axes", [(None, 0), (0, 0), (0, None)])
def test_tallies_under_many_weights(axes):
    rng = np.random.default_rng(0)
    indices, terms = rng.integers(7, size=(3, 300), dtype=np.int32), rng.random((3, 300), np.float32)
    indices, terms = (each if axis == 0 else each[0] for each, axis in zip((indices, terms), axes, strict=True))
    tally = jax.vmap(functools.partial(sums.add_by_index, jnp.ones(7)), axes)
    with layout.repeats(layout.OFTEN):
        assert ("dot_general" in jax.jit(tally).lower(indices, terms).as_text()) == (axes == (None, 0))
        found = jax.jit(tally)(indices, terms)
    expected = [1 + np.bincount(*own) for own in zip(*np.broadcast_arrays(indices, terms), strict=True)]
    np.testing.assert_allclose(found, expected, 1e-6)


@pytest.mark.parametrize("count", [10, 1001, 20_000])
def test_the_greatest_of_a_long_vector(count):
    values = np.random.default_rng(count).normal(size=count).astype(np.float32)
    best, places = extremes.greatest(values, 6)
    np.testing.assert_array_equal(places, np.argsort(-values)[:6])
    np.testing.assert_array_equal(best, values[places])


@pytest.mark.slow
def test_a_resampled_filter_runs_on_several_devices_in_the_layout_of_an_accelerator(key):
    truth = obc.gaussian_population(mean=[[0, 0, 0], [1, 0.5, 0]], cov=1)
    parts = {"rules": {"best": rules.filtered(2, rules.nearest_mean())}, "sizes": [16]}
    study = obc.Study(truth=truth, estimators={"left out": obc.estimators.leave_one_out()}, **parts)
    with target.planned_for("gpu"), layout.repeats(layout.OFTEN):
        shared = obc.sweep(key, study, 64, keep_trials=True, progress=False)["estimate"]
    np.testing.assert_allclose(shared, obc.simulate(key, study, 64).estimate, atol=1e-6)
