"""Studies that draw a source and a target."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, stats

import jaxobc as obc
from jaxobc.numerics.random.noise import fill

S = np.array([[4.0, 1], [1, 3]]), np.array([[1.0, -1], [-1, 5]])


def prior(S=4.0, side=1, **options):
    return obc.gaussian_model(nu=1, m=[[0] * side, [1] * side], kappa=5, S=S, **options)


@pytest.mark.parametrize("covariance", ["general", "diagonal"])
def test_the_precisions_have_the_joint_wishart_moments(covariance):
    truth = obc.two_domains(*(prior(each, 2, covariance=covariance) for each in S), source_size=2, relatedness=0.8)

    def covariances(seed):
        pair = truth.realised(fill(truth.noise(2, None, False), seed, truth.dtype))
        return jnp.stack([each.cov[0] for each in (pair.target, pair.source)])

    drawn = jax.jit(jax.vmap(covariances))(jax.random.bits(jax.random.key(0), (20_000, 2), jnp.uint32))
    roots = np.array([linalg.sqrtm(each if covariance == "general" else np.diag(np.diag(each))) for each in S])
    target, source = np.moveaxis(roots @ np.linalg.inv(drawn) @ roots - 5 * np.eye(2), 1, 0)
    expected = 5 * 0.8**2 * (np.eye(2) + (1 if covariance == "general" else np.eye(2)))
    for terms in (target, source, target * source - expected):
        assert (abs(terms.mean(0)) <= 4 * stats.sem(terms) + 1e-9).all()


@pytest.mark.slow
def test_transfer_beats_the_target_alone_and_pooling(key):
    model = prior()
    rule, truth = (
        obc.rules.transfer(model, model, relatedness=0.95),
        obc.two_domains(model, model, source_size=60, relatedness=0.95),
    )
    rules = {
        "transfer": rule,
        "alone": obc.rules.optimal(model),
        "pooled": obc.rules.pooled(obc.rules.optimal(model)),
        "power 1": obc.rules.power(model, weight=1),
        "power 0": obc.rules.power(model, weight=0),
    }
    study = obc.Study(truth=truth, rules=rules, sizes=[4], samples=128)
    errors = dict(
        zip(rules, np.asarray(obc.simulate(key, pickle.loads(pickle.dumps(study)), 3000).error)[:, 0], strict=True)
    )
    assert errors["power 1"] == pytest.approx(errors["pooled"], abs=1e-3)
    assert errors["power 0"] == pytest.approx(errors["alone"], abs=1e-3)
    for rival in ("alone", "pooled"):
        gain = errors[rival] - errors["transfer"]
        assert gain.mean() > 3 * stats.sem(gain)


@pytest.mark.slow
def test_a_sweep_of_general_transfer_has_an_unbiased_error_estimate(key, tmp_path):
    model = prior(S[0], 2)
    truth = obc.two_domains(model, model, source_size=(30, 20), relatedness=0.9)
    bee = obc.estimators.bayesian(obc.rules.transfer(model, model, draws=64).prior)
    study = obc.Study(truth=truth, rules={"mean": obc.rules.nearest_mean()}, estimators={"bee": bee}, sizes=[6])
    results = obc.sweep(key, study, 2000, out=tmp_path / "study.nc", progress=False)
    assert abs(results["estimate_bias"].item()) < 4 * results["estimate_bias_stderr"].item()


def test_a_source_that_does_not_fit_is_refused(key):
    with pytest.raises(ValueError, match="The source has 2 classes and 2 features, but the target has"):
        obc.two_domains(prior(), prior(side=2), source_size=10)
    population = obc.gaussian_population(mean=[[0.0], [1.0]], cov=1)
    with pytest.raises(ValueError, match="populations take none"):
        obc.two_domains(population, population, source_size=10, relatedness=0.5)
    for rule in (obc.rules.power(prior()), obc.rules.pooled(obc.rules.lda())):
        with pytest.raises(ValueError, match="reads a source"):
            obc.simulate(key, obc.Study(truth=population, rules={"rule": rule}, sizes=[4]), 2)
        with pytest.raises(ValueError, match="reads a source"):
            rule(key, [[0.0], [1.0]], [0, 1])


def test_a_prior_without_its_source_has_no_evidence_average_or_draws(key):
    for rule in (obc.rules.power(prior()), obc.rules.transfer(prior(), prior())):
        for call in (
            lambda model: obc.log_evidence(model, [[0.0], [1.0]], [0, 1]),
            lambda model: obc.draw_population(key, model),
            obc.effective,
        ):
            with pytest.raises(ValueError, match="reads a source"):
                call(rule.prior)
