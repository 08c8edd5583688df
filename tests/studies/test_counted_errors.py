"""Sampled errors in a sweep: their shortcuts, and their standard errors against known values."""

import numpy as np
import pytest
from scipy import stats

import jaxobc as obc
from jaxobc.compiler import shortcuts
from tests import programs


@pytest.mark.parametrize(
    ("covariance", "heavy"), [("general", False), pytest.param("spherical", True, marks=pytest.mark.slow)]
)
def test_a_quadric_has_costly_errors_as_its_densities_would_be(key, covariance, heavy):
    """Unequal counts and priors add up to equal degrees of freedom, and the loss moves the boundary."""
    m, step = [[0, 0], [1, 1]], 1 if covariance == "general" else 2
    prior = obc.gaussian_model(nu=[1, 3], m=m, dof=[5 + 2 * step, 5], S=2, c=[0.3, 0.7], covariance=covariance)
    truth = obc.student_population(mean=m, scale=[[1, 0.3], [0.3, 2]], dof=[1, 4]) if heavy else prior
    options = {"sizes": [(4, 6)], "loss": [[0.1, 1], [3, 0]], "samples": 256}
    study = obc.Study(truth=truth, rules={"obc": obc.rules.optimal(prior)}, **options)

    def errors():
        program = programs.text(study, 64)
        return program, obc.sweep(key, study, 64, keep_trials=True, progress=False)["error"].values

    with shortcuts.turned_off("lines"):
        program, fast = errors()
    with shortcuts.turned_off("planes"):
        other, plain = errors()
    assert program != other
    assert np.mean(abs(fast - plain) > 1e-6) < 0.05  # a point on the boundary may round either way
    np.testing.assert_allclose(fast, plain, atol=2.9 / 256)


@pytest.mark.slow
@pytest.mark.parametrize("side", [1, 2, 5])
def test_standard_errors_of_a_round_boundary_hold_in_many_runs_of_trials(key, side):
    """Every trial has one problem, so all its spread is integration noise, which trials must not share."""
    truth = obc.gaussian_population(mean=np.zeros((2, side)), cov=np.array([1, 4])[:, None, None] * np.eye(side))
    ball = obc.function_classifier(lambda x: (x * x).sum() - 2.0 * side)
    study = obc.Study(truth=truth, rules={"ball": lambda *_: ball}, sizes=[4], samples=256)
    known = (stats.chi2.sf(2 * side, side) + stats.chi2.cdf(side / 2, side)) / 2
    runs = obc.sweep(key, study, 12_800, keep_trials=True, progress=False)["error"].values.reshape(100, 128)
    scores = (runs.mean(1) - known) / stats.sem(runs, 1)
    assert np.sqrt(np.mean(np.square(scores))) < 1.2


@pytest.mark.slow
def test_many_small_classes_are_drawn_and_decided_as_in_scipy(key):
    rng = np.random.default_rng(0)
    mean, roots = 2 * rng.normal(size=(12, 2)), rng.normal(size=(12, 2, 2))
    cov, c = roots @ roots.mT + 0.2 * np.eye(2), rng.dirichlet(np.full(12, 5))
    truth, classes = obc.gaussian_population(c=c, mean=mean, cov=cov), [*map(stats.multivariate_normal, mean, cov)]
    x = np.concatenate([each.rvs(20_000, rng) for each in classes])
    decisions = np.argmax([each.logpdf(x) + np.log(share) for each, share in zip(classes, c, strict=True)], 0)
    classifier = obc.bayes_classifier(truth)
    assert np.mean(obc.predict(classifier, x[::100]) != decisions[::100]) < 1e-3
    counted = (decisions.reshape(12, -1) != np.arange(12)[:, None]).mean(1)
    errors = obc.class_errors(truth, classifier, key=key)
    assert (abs(errors.value - counted) < 4.5 * np.hypot(errors.stderr, 0.5 / 20_000**0.5)).all()
