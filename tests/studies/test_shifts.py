"""Training samples that differ from the truth."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from scipy import stats

import jaxobc as obc
from jaxobc.compiler import shortcuts

LABELS = obc.discrete_population(p=np.eye(3))  # a point is its own true label
NORMAL = obc.gaussian_population(mean=[[0.0], [2.0]], cov=1)
PRIOR = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], kappa=6, S=3, shared=True)


def sample_of(key, truth, size=6000):
    trial = obc.replay(key, obc.Study(truth=truth, rules={"votes": obc.rules.histogram()}, sizes=[size]), 0)
    return np.asarray(trial.X), np.asarray(trial.y)


def test_labels_are_recorded_with_their_probabilities(key):
    recording = np.array([[0.7, 0.0, 0.5], [0.2, 1.0, 0.1], [0.1, 0.0, 0.4]])
    shuffled = pandas.DataFrame(recording).iloc[[2, 0, 1], [1, 2, 0]]
    for noise, expected in ((shuffled, recording), (0.3, 0.15 + 0.55 * np.eye(3))):
        true, recorded = sample_of(key, obc.with_label_noise(LABELS, noise))
        shares = pandas.crosstab(recorded, true).values / 2000
        assert (abs(shares - expected) <= 4 * np.sqrt(expected * (1 - expected) / 2000)).all()
    _, with_less = sample_of(key, obc.with_label_noise(LABELS, 0.1))
    assert (with_less != true).any() and (recorded != true)[with_less != true].all()
    np.testing.assert_array_equal(true, sample_of(key, LABELS)[0])


def test_the_truth_scores_what_was_learned_from_another_population(key):
    """With so many points LDA is the other population's Bayes classifier, whose cut is known."""
    rare = dataclasses.replace(NORMAL, c=jnp.array([0.9, 0.1]))
    study = obc.Study(truth=obc.with_training(NORMAL, rare), rules={"lda": obc.rules.lda()}, sizes=[10**6])
    results, cut = obc.sweep(key, study, 64), 1 + np.log(9) / 2
    expected = (stats.norm.sf(cut) + stats.norm.cdf(cut - 2)) / 2
    assert abs(results["error_mean"] - expected) < 4 * results["error_stderr"] < 1e-3
    assert results.attrs["draw"] == "statistics"


@pytest.mark.exhaustive
@pytest.mark.parametrize("sampling", ["stratified", "random"])
def test_no_shift_is_the_truth_itself(key, sampling):
    model = dataclasses.replace(PRIOR, c=None, alpha=jnp.array([2.0, 2.0]))

    def errors(truth):
        rules = {"obc": obc.rules.optimal(PRIOR)}
        return obc.simulate(key, obc.Study(truth=truth, rules=rules, sizes=[7], draw="points", sampling=sampling), 8)

    for truth in (obc.with_training(model, lambda key, population: population), obc.with_label_noise(model, 0)):
        np.testing.assert_allclose(errors(truth).error, errors(model).error, 1e-5)


@pytest.mark.exhaustive
def test_a_sweep_does_not_take_noisy_counts_for_those_that_it_asked_for(key):
    """Equal counts would make this OBC a plane."""
    study = obc.Study(truth=obc.with_label_noise(PRIOR, 0.3), rules={"obc": obc.rules.optimal(PRIOR)}, sizes=[6])
    swept = obc.sweep(key, study, 50, keep_trials=True)
    with shortcuts.turned_off("planes"):
        np.testing.assert_allclose(swept["error"], obc.sweep(key, study, 50, keep_trials=True)["error"], 1e-6)


def shifted(step, key, population):
    return obc.transform(population, obc.affine(np.eye(2), jnp.stack([step, 0])))


@pytest.mark.exhaustive
def test_shifts_combine_on_a_grid_that_resumes_and_merges(key, tmp_path):
    outliers = obc.student_population(mean=[[0, 0], [1, 1]], scale=9, dof=3)

    def study(step):
        def other(key, population):
            return obc.mixture_population([shifted(step, key, population), outliers], [0.9, 0.1])

        truth = obc.with_gaps(obc.with_label_noise(obc.with_training(PRIOR, other), 0.05), 0.1)
        rules, metrics = {"lda": obc.rules.imputed(obc.rules.lda())}, {"bayes": obc.metrics.bayes_error()}
        return obc.Study(truth=truth, rules=rules, metrics=metrics, sizes=[30, 60])

    grid, out = {"step": [0.0, 2.0]}, tmp_path / "shifted.nc"
    first = obc.sweep(key, study, 100, grid=grid, out=out)
    merged = obc.merge(first, obc.sweep(key, study, 100, grid=grid, start=100))
    results = obc.sweep(key, study, 200, grid=grid, out=out)
    np.testing.assert_allclose(results["error_mean"], merged["error_mean"], 1e-5)
    np.testing.assert_allclose(results["error_mean"][1], obc.simulate(key, study(2.0), 200).error.mean(-1), 1e-5)
    assert (results["error_mean"].diff("step") > 4 * results["error_stderr"][1]).all()
    np.testing.assert_allclose(*results["metric_mean"], 1e-6)


@pytest.mark.exhaustive
def test_a_data_set_is_scored_on_its_true_labels(key):
    truth = obc.with_label_noise(obc.Dataset([0, 1] * 20, [0, 1] * 20, bins=2), 1)
    assert (
        obc.simulate(key, obc.Study(truth=truth, rules={"votes": obc.rules.histogram()}, sizes=[8]), 4).error == 1
    ).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: obc.with_label_noise(NORMAL, 10), "from 0 to 1, but noise is 10"),
        (lambda: obc.with_label_noise(NORMAL, [0.1, 0.2]), r"shape \(2, 2\)"),
        (lambda: obc.with_label_noise(NORMAL, [[0.9, 0.1], [0.3, 0.7]]), "pass the transpose"),
        (lambda: obc.with_label_noise(obc.with_gaps(obc.with_label_noise(NORMAL, 0.1), 0.1), 0.1), "already has"),
        (lambda: obc.with_training(NORMAL, LABELS), "but other has 3 classes"),
        (
            lambda: obc.Study(
                truth=obc.with_label_noise(NORMAL, 0.1), rules={"lda": obc.rules.lda()}, sizes=[8], draw="statistics"
            ),
            "no gaps, label noise or source",
        ),
        (lambda: obc.with_training(PRIOR, PRIOR), "must be a population"),
        (lambda: obc.with_training(obc.with_gaps(NORMAL, 0.1), NORMAL), "to its result"),
        (lambda: sample_of(jax.random.key(0), obc.with_training(LABELS, lambda key, own: own.p)), "What other returns"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()
