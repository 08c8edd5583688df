"""A sweep's quickest routes: lines, fewer points and tables are unbiased, state their noise, and beat a count's."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxobc as obc
from jaxobc.compiler.redoing import redone_if
from jaxobc.numerics.special.quadratic_form import parabola_probability
from jaxobc.risk import routes, tables
from jaxobc.risk.routes import Route
from tests import oracle

KEYS = 256
LOSS = np.array([[0.1, 3], [1, 0]], np.float32)
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def repeated(function, *arguments, method="quickest", samples=1024):
    keys = jax.random.split(jax.random.key(1), KEYS)
    mapped = jax.vmap(lambda key, *given: function(*given, key, Route(method, samples)), (0, *[None] * len(arguments)))
    return jax.tree.map(np.float64, jax.jit(mapped)(keys, *arguments))


def assert_honest(found, expected, slack=0.0):
    assert abs(found.value.mean() - expected) < 4 * np.hypot(found.value.std() / KEYS**0.5, slack) + 1e-6
    assert 0.65 < np.mean(found.noise**2) / found.value.var() < 1.5  # four standard errors, with light tails


def classes(side, spread, gap, family=obc.gaussian_population):
    scales = np.stack([np.eye(side) + 0.3, spread * np.diag(np.linspace(1, 1.5, side))])
    means = np.outer([0, gap], np.ones(side))
    if family is obc.gaussian_population:
        return family(c=[0.4, 0.6], mean=means, cov=scales)
    return family(c=[0.4, 0.6], mean=means, scale=scales, dof=[5, 9])


@pytest.mark.parametrize(
    ("side", "spread", "gap", "family", "loss"),
    [
        (3, 1.5, 1, obc.gaussian_population, None),
        slow(2, 9, 0, obc.gaussian_population, LOSS),
        slow(4, 1.2, 1, obc.student_population, LOSS),
        slow(8, 3, 0, obc.gaussian_population, None),
        slow(12, 1.2, 0.7, obc.gaussian_population, None),
    ],
)
def test_lines_give_a_quadrics_error(side, spread, gap, family, loss):
    """Classes with one mean are parted by a closed surface, which is counted unless it lies in a plane."""
    arguments = classes(side, spread, gap, family), obc.bayes_classifier(classes(side, spread, gap), loss=loss), loss
    found = repeated(routes.error, *arguments)
    assert_honest(found, obc.true_error(*arguments[:2], loss=loss, method="exact").value)
    assert found.value.var() < 1.5 * repeated(routes.error, *arguments, method="sampled").value.var()


def test_a_few_lines_give_a_nearly_flat_error():
    prior = obc.gaussian_model(nu=3, m=np.outer([0, 1], np.ones(3)), kappa=9, S=5, shared=True)
    posterior = obc.update(prior, *obc.draw_sample(jax.random.key(0), classes(3, 1, 1), (12, 16)))
    found = repeated(routes.least_error, obc.effective(posterior), None)
    assert_honest(found, obc.estimate_error(posterior).value)
    assert (
        found.value.std()
        < repeated(routes.least_error, obc.effective(posterior), None, method="auto").value.mean() / 30
    )


def test_a_parabolas_probability():
    a, b, c = np.meshgrid([-2, -1e-9, 0, 1e-9, 2], [-1, 0, 1e-3], [-3, -0.1, 0, 0.5], indexing="ij")
    z = stats.norm.ppf((np.arange(10**5) + 0.5) / 10**5)
    expected = (a[..., None] * z * z + 2 * b[..., None] * z + c[..., None] > 0).mean(-1)
    np.testing.assert_allclose(parabola_probability(*np.float32([a, b, c])), expected, atol=2e-5)
    assert np.isnan(parabola_probability(*np.float32(np.where(np.eye(3), np.nan, 1)))).all()


@pytest.mark.parametrize("count", [2, slow(3)])
def test_the_least_risk_on_fewer_points_is_no_noisier_than_a_count(count):
    prior = obc.gaussian_model(**oracle.random_prior("general", False, count, 3))
    population = obc.effective(obc.update(prior, *oracle.random_sample(7 * count + 1, count, 3)))
    found = repeated(routes.least_error, population, None)
    counted = repeated(routes.error, population, obc.bayes_classifier(population), None, method="auto")
    assert_honest(found, counted.value.mean(), counted.value.std() / KEYS**0.5)
    assert found.value.var() < counted.value.var()


def enumerated(logs, c, judge, loss):
    """The error on two features, from each class's log probabilities of their counts, (K, 2, count)."""
    joint, judged = (np.log(c)[:, None, None] + each[:, 0, :, None] + each[:, 1, None] for each in (logs, judge))
    decisions = np.tensordot(loss, np.exp(judged - judged.max(0)), 1).argmin(0)
    return (loss[decisions].transpose(2, 0, 1) * np.exp(joint)).sum()


RATES = np.array([[2.0, 30], [5, 20], [9, 45]])
COUNTS = np.arange(1500)


@pytest.mark.parametrize("scale", [1, slow(12)])
def test_tables_give_the_error_of_counts(scale):
    """The first feature has a long tail."""
    c = [0.2, 0.5, 0.3]
    sizes = np.array([0.5, 40]) if scale == 1 else np.array([30, 400])
    loss = np.float32([[0, 1, 2], [1, 0, 1], [3, 1, 0]])
    rates = RATES * scale
    truth = obc.negative_binomial_population(c=c, rate=rates, size=sizes)
    classifier = obc.bayes_classifier(obc.poisson_population(c=c, rate=rates), loss=loss)
    assert jax.jit(lambda: tables._tables(truth, classifier.population)[-1])()
    logs = stats.nbinom.logpmf(COUNTS, sizes[:, None], (sizes / (sizes + rates))[..., None])
    judge = stats.poisson.logpmf(COUNTS, rates[..., None])
    assert_honest(repeated(routes.error, truth, classifier, loss, samples=256), enumerated(logs, c, judge, loss))
    assert_honest(repeated(routes.least_error, truth, loss, samples=256), enumerated(logs, c, logs, loss))


def posterior_counts(**options):
    return obc.effective(obc.negative_binomial_model(a=30 * RATES[:2], b=30, **options))


@pytest.mark.parametrize(
    "make",
    [
        posterior_counts,
        lambda: obc.negative_binomial_population(rate=[[0, 30], [500, 1e-3]], size=[0.5, 1e4]),
        lambda: obc.at_exposure(obc.negative_binomial_population(rate=RATES, size=2), 3.0),
    ],
)
def test_a_page_holds_the_densities_of_its_counts(make):
    population = make()
    for first in (0, 384):
        counts = np.float32(first + np.arange(128))[:, None].repeat(2, 1)
        expected = jax.jit(jax.vmap(population.feature_log_densities, out_axes=2))(counts)
        found = jax.jit(lambda own, first: own.log_page(first, 128))(population, first)
        np.testing.assert_allclose(np.exp(found), np.exp(expected), rtol=1e-4, atol=1e-12)
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        posterior_counts,
        lambda: obc.at_exposure(posterior_counts(size=[2, 8]), 0.5),
        lambda: obc.poisson_population(rate=np.outer([1, 1.1], np.linspace(1, 30, 70))),
        lambda: obc.poisson_population(rate=[[0, 1], [0.3, 2]]),
        lambda: obc.categorical_population(p=[[[0.9, 0.1], [0.3, 0.7]], [[0.5, 0, 0.5], [0.2, 0.3, 0.5]]]),
    ],
)
def test_tables_agree_with_drawn_counts(make):
    population = make()
    plain = repeated(routes.least_error, population, None, method="auto", samples=256)
    reference = plain.value.mean(), plain.value.std() / KEYS**0.5
    assert_honest(repeated(routes.least_error, population, None, samples=256), *reference)
    assert_honest(repeated(routes.error, population, obc.bayes_classifier(population), None, samples=256), *reference)


@pytest.mark.slow
def test_counts_past_the_tables_take_the_plain_route_member_by_member(key):
    rates = np.float32([3, 1e6, 5000, np.nan, 40])[:, None, None]

    def error(method, rate):
        population = obc.poisson_population(rate=rate + jnp.sqrt(rate) * np.float32([[0], [1]]))
        return routes.error(population, obc.bayes_classifier(population), None, key, Route(method, 1024)).value

    quick, plain = (np.array(jax.jit(jax.vmap(functools.partial(error, each)))(rates)) for each in ("quickest", "auto"))
    np.testing.assert_allclose(quick[1:4], plain[1:4], rtol=1e-6, equal_nan=True)
    np.testing.assert_allclose(quick[::4], plain[::4], atol=0.005)
    assert np.isnan(quick[3])


@pytest.mark.parametrize("count", [1, 5, 100])
def test_only_the_members_that_want_it_are_redone(count):
    values = np.arange(count, dtype=np.float32)

    def one(value, common):
        return redone_if(value % 3 < 2, lambda: {"new": value * common}, {"new": -value})

    expected = np.where(values % 3 < 2, values * 7, -values)
    np.testing.assert_array_equal(jax.vmap(one, (0, None))(values, 7.0)["new"], expected)
    np.testing.assert_array_equal(jax.jit(one)(values[-1], 7.0)["new"], expected[-1])


def separate(**options):
    return obc.gaussian_model(**{"nu": 3, "m": np.outer([0, 1], np.ones(3)), "kappa": 9, "S": 5} | options)


@pytest.mark.slow
def test_a_studys_bee_of_its_own_obc_averages_the_least_risk(key):
    """Whether the priors are equal goes by their numbers, and not by whether they are one object."""
    estimators = {"own": obc.estimators.bayesian(separate()), "other": obc.estimators.bayesian(separate(nu=3.001))}
    study = obc.Study(
        truth=separate(), rules={"obc": obc.rules.optimal(separate())}, estimators=estimators, sizes=[(6, 9)]
    )
    trials = obc.simulate(key, study, 128)
    own, counted = np.asarray(trials.estimate[0, :, 0])
    noises = np.mean(np.square(trials.estimate_stderr[0, :, 0]), 1)
    assert 4 * noises[0] < noises[1]
    assert abs(np.mean(own - counted)) < 4 * (noises.sum() / 128) ** 0.5
    swept = obc.sweep(key, study, 128, keep_trials=True, progress=False).sel(estimator="own").squeeze()
    assert noises[0] < np.mean(swept["estimate_noise"] ** 2) < noises[1]
    assert abs(np.mean(swept["estimate"] - own)) < 4 * (noises.sum() / 128) ** 0.5


@pytest.mark.slow
def test_a_metric_that_reads_the_error_keeps_it_exact(key):
    parts = {"truth": separate(), "rules": {"qda": obc.rules.qda()}, "sizes": [20], "draw": "points"}
    exact = obc.simulate(key, obc.Study(**parts), 64).error
    quick = obc.sweep(key, obc.Study(**parts), 64, keep_trials=True, progress=False)
    assert (quick["error_noise"] > 0).all()
    np.testing.assert_allclose(quick["error"], exact, atol=0.03)
    study = obc.Study(**parts, metrics={"square": lambda key, trial: trial.error.value**2})
    np.testing.assert_allclose(obc.sweep(key, study, 64, keep_trials=True, progress=False)["error"], exact, atol=1e-6)


@pytest.mark.slow
def test_a_flat_boundary_under_heavy_tails_is_as_accurate_as_a_count(key):
    """The BEE's lines must also sample the radius of a Student class. A mean square of 512 trials is good to 10%."""
    prior = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], dof=4, mean_covariance=1, shared=True, c=[0.6, 0.4])
    parts = {"rules": {"obc": obc.rules.optimal(prior)}, "estimators": {"bee": obc.estimators.bayesian(prior)}}
    study = obc.Study(truth=prior, sizes=[(3, 3)], **parts)
    exact = np.ravel(obc.simulate(key, study, 512).estimate)
    quick = np.ravel(obc.sweep(key, study, 512, keep_trials=True, progress=False)["estimate"])
    assert 0 < np.mean((quick - exact) ** 2) < 0.0033**2  # the variance of a count on quasi-random points
