"""MOCU, forecasts, sample sizes and the gain of a label, against published cases and brute force."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from scipy import special, stats

import jaxobc as obc
from jaxobc.compiler import shortcuts
from jaxobc.inference.label_gain import class_gains
from jaxobc.models.closed_forms import exact_forecast, exact_mocu
from jaxobc.risk.routes import Route
from tests import oracle
from tests.families import MEANS, Belief, Means
from tests.inference.test_roc import assert_within, mean_slope

BETA = np.array([[3, 2, 1], [1, 1.5, 2]])
slow = pytest.mark.slow


def bins(**options):
    return obc.discrete_model(**{"beta": BETA} | options)


def known(**options):
    return obc.gaussian_model(**{"nu": 2, "m": [[0, 0], [1, 1]], "Sigma": 1, "covariance": "known"} | options)


def on_a_line():
    return obc.gaussian_model(nu=[2, 6], m=[[0], [2]], kappa=[5, 9], S=[[[4]], [[8]]])


def two_members(weights=(0.7, 0.3)):
    chances = np.array([[0.9, 0.3], [0.45, 0.2]])
    members = [
        obc.discrete_population(c=[1 - p.mean(), p.mean()], p=[(1 - p) / (1 - p).sum(), p / p.sum()]) for p in chances
    ]
    return obc.finite_model(members, weights)


def test_the_checked_case_of_bins(x64, key):
    assert obc.mocu(bins()).value == pytest.approx(0.0739227233, abs=1e-10)
    assert_within(obc.mocu(bins(), key=key, method="sampled"), 0.0739227233)
    future = obc.forecast(bins(), (4, 4), key=key)
    assert (future.error.value, future.error.stderr) == pytest.approx((0.3209705327, 0), abs=1e-10)
    assert_within(future.rms, 0.0953122377)
    gains = class_gains(bins(), None, key, Route(), 1)
    np.testing.assert_allclose(0.3611111111 - gains, [0.3452380952, 0.3409090909], atol=1e-9)


@pytest.mark.parametrize("beta", [0.05 * BETA, 3000 * BETA / BETA.sum(1, keepdims=True) ** 0.9, [[0, 2, 1], [1, 0, 0]]])
def test_the_mocu_of_weak_and_firm_beliefs_about_bins(beta):
    beta, worth = np.asarray(beta), np.array([0.6 * 1.5, 0.4 * 3.4])
    p = np.stack(
        [np.random.default_rng(y).beta(beta[y] + 1e-300, beta[y].sum() - beta[y] + 1e-300, (10**6, 3)) for y in (0, 1)]
    )
    joint, decided = worth[:, None, None] * p, (worth[:, None] * beta / beta.sum(1, keepdims=True)).argmax(0)
    regrets = (joint.max(0) - np.where(decided[None], joint[1], joint[0])).sum(1)
    found = obc.mocu(bins(beta=beta, c=[0.6, 0.4]), loss=[[0.5, 3.4], [2, 0]]).value
    assert found == pytest.approx(regrets.mean(), abs=4 * regrets.std() / 1000 + 1e-12)


@slow
def test_the_checked_case_of_a_known_covariance(x64, key):
    few = {"key": key, "draws": 4}
    assert obc.mocu(known(), **few).value == pytest.approx(0.2818514308 - 0.2022507154, abs=1e-9)
    assert obc.forecast(known(), (10, 10), **few).error.value == pytest.approx(0.2169141217, abs=1e-10)
    assert obc.forecast(known(), (10, 3), **few).error.stderr > 0
    assert obc.mocu(known(Sigma=[np.eye(2), 2 * np.eye(2)]), **few).stderr > 0


@slow
def test_a_tiny_mocu_keeps_its_digits(key):
    def error(square):
        return stats.norm.cdf(-np.sqrt(square) / 2)

    limit = stats.ncx2(2, 2 / 2e-4, scale=2e-4).expect(error, lb=1.5, ub=2.5)
    assert obc.mocu(known(nu=1e4), key=key, draws=4).value == pytest.approx(error(2 / 1.0001) - limit, rel=1e-4)


@slow
@pytest.mark.parametrize("plain", [False, True])
def test_the_checked_case_of_one_feature(key, plain):
    with shortcuts.turned_off(*["drawn statistics", "rank-one updates"] * plain):
        assert_within(obc.forecast(on_a_line(), (1, 0), key=key, draws=4096).error, 0.18513578)
        assert_within(obc.label_gain(on_a_line(), [[1.0]], key=key, samples=2**14), 0.0018311918)
        gains = jax.lax.map(lambda key: class_gains(on_a_line(), None, key, Route(), 256), jax.random.split(key, 32))
    found = obc.Estimate(gains.mean(0), gains.std(0) / 31**0.5)
    assert_within(found, 0.1885182685 - np.array([0.18513578, 0.18784995]))


def test_soft_gains_go_on_where_plain_ones_stall(x64):
    assert obc.mocu(two_members()).value == pytest.approx(0.015)
    assert obc.label_gain(two_members(), [0, 1]).value.tolist() == [0, 0]
    soft = obc.label_gain(two_members(), [0, 1], sharpness=10)
    np.testing.assert_allclose((soft.value, soft.stderr), [[0.0018620627, 0.0000220144], [0, 0]], atol=1e-10)


def test_the_gain_of_a_label_of_bins_by_its_definition(x64):
    rng = np.random.default_rng(2)
    beta, alpha, loss = rng.uniform(0.1, 1, (3, 4)), rng.uniform(0.3, 1, 3), rng.uniform(1, 2, (3, 3)) * (1 - np.eye(3))

    def joint(beta, alpha):
        return (alpha / alpha.sum() / beta.sum(1))[:, None] * beta

    def gain(x):
        chances = joint(beta, alpha)[:, x] / joint(beta, alpha)[:, x].sum()
        after = [joint(beta + np.outer(label, np.arange(4) == x), alpha + label) for label in np.eye(3)]
        risks = chances[:, None, None] * (loss @ np.array(after))
        return (risks.sum(0).min(0) - risks.min(1).sum(0)).sum()

    model, expected = obc.discrete_model(beta=beta, alpha=alpha), [*map(gain, range(4))]
    np.testing.assert_allclose(obc.label_gain(model, pandas.Series(range(4)), loss=loss).value, expected, atol=1e-14)
    sharp = obc.label_gain(model, np.arange(4), loss=loss, sharpness=1e6).value
    np.testing.assert_allclose(sharp, expected, atol=1e-6)
    assert min(expected) > 0


@pytest.mark.parametrize(
    ("covariance", "shared"),
    [
        each if each == ("general", True) else pytest.param(*each, marks=slow if each[1] else pytest.mark.exhaustive)
        for each in [*oracle.STRUCTURES, ("wide", True)]
    ],
)
def test_rank_one_updates_are_plain_ones(x64, key, covariance, shared):
    arguments = oracle.random_prior(covariance.replace("wide", "general"), shared, 3, 4) | {"c": None, "alpha": 2}
    model = obc.gaussian_model(**arguments | ({"S": obc.diagonal([1, 2, 3, 4])} if covariance == "wide" else {}))
    pool, options = np.random.default_rng(0).normal(size=(5, 4)), {"key": key, "samples": 64, "sharpness": 20}
    quick = obc.label_gain(model, pool, **options).value
    with shortcuts.turned_off("rank-one updates"):
        np.testing.assert_allclose(quick, obc.label_gain(model, pool, **options).value, rtol=1e-9)
    assert quick.min() > 0


@pytest.mark.exhaustive
def test_a_users_family_gives_what_the_librarys_does(key):
    own, same = Means(**MEANS), obc.gaussian_model(**MEANS, Sigma=1, covariance="known")

    def everything(model):
        future = obc.forecast(model, (3, 6), key=key)
        return (
            obc.mocu(model, key=key),
            future.error,
            future.rms,
            obc.label_gain(model, [[0.3, 1]], key=key, samples=2**14),
        )

    for found, expected in zip(everything(own), everything(same), strict=True):
        assert_within(obc.Estimate(found.value, jnp.hypot(found.stderr, expected.stderr)), expected.value)


class Coins(obc.Population):
    """It can be drawn from, and has no density."""

    c: jax.Array
    heads: jax.Array

    @property
    def space(self):
        return obc.Bins(2)

    def sample(self, key, y):
        return jax.random.bernoulli(key, self.heads[y]).astype(jnp.int32)


class KnownCoins(obc.Model):
    c: jax.Array
    heads: jax.Array

    @property
    def space(self):
        return obc.Bins(2)

    def update(self, sample, key):
        return self

    def effective(self):
        return obc.discrete_population(c=self.c, p=jnp.stack([1 - self.heads, self.heads], 1))

    def sample(self, key):
        return Coins(self.c, self.heads)


@slow
def test_a_forecast_needs_no_density_of_the_drawn_populations(key):
    future = obc.forecast(KnownCoins([0.5, 0.5], [0.2, 0.7]), 2, key=key, samples=16, draws=4)
    assert future.error.value == pytest.approx(0.25)


@slow
def test_random_labels_teach_the_class_probabilities(key):
    prior, total = bins(alpha=[1, 1.5]), 0.0
    for cells in itertools.product(range(6), repeat=2):
        y, X = np.divmod(cells, 3)
        chance = np.exp(obc.log_evidence(prior, X, y, sampling="random"))
        total += chance * obc.estimate_error(obc.update(prior, X, y, sampling="random")).value
    assert_within(obc.forecast(prior, 2, key=key, sampling="random", draws=8192).error, total)


@slow
def test_the_gradients_of_a_forecast_by_the_score_function():
    def model(t):
        tables = jnp.array([[[t[0], 1 - t[0]], [0.5, 0.5]], [[0.1, 0.9], [0.6, 0.4]]])
        return obc.finite_model([obc.discrete_population(p=p) for p in tables], jnp.array([t[1], 1 - t[1]]))

    def enumerated(t):
        after = [obc.estimate_error(obc.update(model(t), [x], [0])).value for x in (0, 1)]
        return obc.effective(model(t)).shares[:, 0] @ model(t).members.p[:, 0] @ jnp.array(after)

    slope = mean_slope(lambda t, key: obc.forecast(model(t), (1, 0), key=key, draws=512).error.value, [0.8, 0.4], 32)
    assert_within(slope, exact := jax.jit(jax.grad(enumerated))(jnp.array([0.8, 0.4])))
    assert (slope.stderr < 0.1 * abs(exact)).all()


@pytest.mark.exhaustive
def test_the_gradients_of_users_families(key):
    def plans(model, key):
        options = {"key": key, "draws": 256, "samples": 128}
        return obc.forecast(model, (4, 4), **options).error.value + obc.mocu(model, **options).value

    def arguments(t):
        return {"c": jnp.full(2, 0.5), "m": jnp.array([[0, 0], [1, t[0]]]), "nu": jnp.full(2, t[1])}

    exact = jax.grad(lambda t: plans(known(**arguments(t)), key))(jnp.array([1.0, 2.0]))
    assert_within(mean_slope(lambda t, key: plans(Means(**arguments(t)), key), [1.0, 2.0], 16), exact)
    assert np.isnan(
        jax.grad(lambda t: obc.forecast(Means(**arguments(t)), 2, key=key, draws=4).rms.value)(jnp.ones(2))
    ).all()

    def enumerated(a):
        x = np.arange(80)
        after = stats.nbinom(a + x[:, None], 2 / 3).pmf(x[None])
        return stats.nbinom(a, 1 / 2).pmf(x) @ np.minimum(after, stats.nbinom(6, 1 / 2).pmf(x)[None]).sum(1) / 2

    def error(a, key):
        counts = Belief(c=jnp.full(2, 0.5), a=jnp.array([[a], [6.0]]), b=jnp.ones((2, 1)))
        return obc.forecast(counts, (1, 0), key=key, draws=256, samples=128).error.value

    assert_within(mean_slope(error, 2.5, 16), (enumerated(2.501) - enumerated(2.499)) / 0.002)


@pytest.mark.slow
def test_a_sample_size_is_where_the_forecast_first_meets_its_target(key):
    options = {"key": key, "draws": 256}
    size = obc.sample_size(bins(), error=0.31, most=40, **options)
    before, after = (obc.forecast(bins(), n, **options).error.value for n in (size.value - 1, size.value))
    assert before > 0.31 >= after and size.stderr == 0
    assert obc.sample_size(bins(), error=0.4, most=40, **options).value == 0
    with pytest.raises(ValueError, match=r"No sample reaches error=0\.28\. .* is 0\.28718"):
        obc.sample_size(bins(), error=0.28, most=40, **options)
    with pytest.raises(ValueError, match=r"needs more than 40 further points, which would leave 0\.29.*0\.28718"):
        obc.sample_size(bins(), error=0.288, most=40, **options)


@pytest.mark.long
def test_a_sample_sizes_standard_error_is_its_spread_over_keys(key):
    search = jax.jit(jax.vmap(lambda key, rms: obc.sample_size(on_a_line(), rms=rms, key=key, most=500, draws=512)))
    sizes = jax.device_get(search(jax.random.split(key, 41), jnp.full(41, 0.04).at[0].set(1e-3)))
    assert np.isnan(sizes.value[0]) and sizes.value[1:].std() == pytest.approx(sizes.stderr[1:].mean(), rel=0.45)


@pytest.mark.long
def test_a_forecast_against_collecting_the_points(key):
    prior = obc.gaussian_model(nu=3, m=[[0, 0], [1, 1]], dof=6, mean_covariance=1)
    parts = {"rules": {"obc": obc.rules.optimal(prior)}, "estimators": {"bee": obc.estimators.bayesian(prior)}}
    collected = obc.sweep(key, obc.Study(truth=prior, sizes=[(12, 8)], draw="points", **parts), 200_000).squeeze()
    future = obc.forecast(prior, (12, 8), key=key, draws=8192)
    assert_within(future.error, collected.error_mean.item(), 4.5)
    assert_within(future.rms, collected.estimate_rms.item(), 4.5)


IMPROPER = obc.discrete_model(beta=[[0, 0], [1, 1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k: obc.mocu(IMPROPER), "improper in class 0"),
        (lambda k: obc.forecast(IMPROPER, 2, key=k, draws=4), "improper in class 0"),
        (lambda k: obc.sample_size(IMPROPER, rms=0.1, key=k, draws=4, most=2), "improper in class 0"),
        (lambda k: obc.label_gain(IMPROPER, [0]), "improper in class 0"),
        (lambda k: obc.mocu(bins(alpha=1)), "needs sampling, and so a key"),
        (lambda k: obc.forecast(bins(), (1, 2, 3), key=k), "3 class counts"),
        (lambda k: obc.forecast(bins(), -1, key=k), "size must be from 0"),
        (lambda k: obc.forecast(bins(), (1, 2), key=k, sampling="random"), "needs sampling='stratified'"),
        (lambda k: obc.sample_size(bins(), key=k), "one target"),
        (
            lambda k: obc.sample_size(bins(), rms=0, key=k),
            "No sample reaches rms=0. The limit, with unlimited data, is 0",
        ),
        (lambda k: obc.label_gain(known(), [], key=k), "pool is empty"),
        (lambda k: obc.label_gain(known(), [1, 2], key=k), r"pool must have shape \(2, 2\)"),
        (lambda k: obc.label_gain(known(), [[1, np.nan]], key=k), r"pool\[0, 1\] is nan"),
        (lambda k: obc.label_gain(known(m=np.eye(2, 40)), np.eye(40), key=k, samples=2**24), "Use fewer samples"),
        (lambda k: obc.label_gain(bins(), [0], sharpness=0), "sharpness must be positive"),
        (lambda k: obc.label_gain(bins(beta=[[0, 1], [0, 1]]), [0]), "Bin 0 has probability 0"),
    ],
)
def test_bad_input_names_its_cause(key, call, message):
    with pytest.raises(ValueError, match=message):
        call(key)


@pytest.mark.parametrize(("gap", "nu"), [(1, 2), (0.01, 1e-3), (12, 1e4)])
def test_the_closed_forms_and_their_slopes_in_float32_are_those_in_float64(x64, gap, nu):
    def both(t):
        model, loss = known(m=jnp.array([[0, 0], [0, 1]], t.dtype) * t[0], nu=t[1]), 1 - jnp.eye(2, dtype=t.dtype)
        later = exact_forecast(model, jnp.full(2, 5, t.dtype), (5, 5), loss)
        return jnp.array([exact_mocu(model, loss).value, later.value])

    def with_slopes(t):
        return jnp.hstack([both(t)[:, None], jax.jacrev(both)(t) * t[None]])

    single, double = (np.asarray(jax.jit(with_slopes)(np.array([gap, nu], dtype))) for dtype in ("f4", "f8"))
    assert (abs(single - double) <= 1e-4 * abs(double).max(1, keepdims=True)).all()


def gain_of_a_point_between(side):
    """Means of -1 and 1 along one axis, nu = 1 and Sigma = I; the point is 0 on that axis and 1.4 on the others."""
    m = np.outer([-1, 1], np.eye(side)[0])
    x = np.append(0, np.full(side - 1, 1.4))
    plane = np.array([[-1, 0], [1, 0]]) / 2 + [0, np.linalg.norm(x) / 2]
    z = np.random.default_rng(0).normal(size=(10**6, 2))
    rest = np.random.default_rng(1).chisquare(side - 2, len(z))
    which = np.arange(len(z)) % 4
    centres, variances = np.array([plane[0], [1, 0], [-1, 0], plane[1]]), np.array([1.5, 2, 2, 1.5])
    z, rest = centres[which] + z * variances[which, None] ** 0.5, rest * variances[which]
    squares = ((z[:, None] - centres[None]) ** 2).sum(2) + rest[:, None]
    joint = special.softmax(-squares / (2 * variances) - side / 2 * np.log(variances), 1).reshape(-1, 2, 2)
    return known(nu=1, m=m), x, (joint.sum(1).min(1) - joint.min(2).sum(1)).mean()


@pytest.mark.parametrize("side", [200, pytest.param(40, marks=slow)])
def test_a_label_that_moves_a_mean_clear_of_the_present_densities(key, side):
    model, x, expected = gain_of_a_point_between(side)
    found = obc.label_gain(model, [x], key=key, samples=2**13)
    assert_within(obc.Estimate(found.value, jnp.hypot(found.stderr, 2e-4)), expected)
    assert found.stderr < 0.01


@slow
def test_a_point_that_revives_an_unlikely_member(key):
    make = lambda centre, gap: obc.gaussian_population(mean=[[centre - gap], [centre + gap]], cov=1)  # noqa: E731
    model = obc.finite_model([make(0, 1), make(30, 1), make(30, -1)], [1, 1e-9, 1e-9])
    right = special.expit(2 * 0.8)
    expected = 0.5 - (right * stats.norm.cdf(-1) + (1 - right) * stats.norm.cdf(1))
    assert_within(obc.label_gain(model, [[30.8]], key=key, samples=2**12), expected)


@pytest.mark.exhaustive
def test_the_gain_of_a_class_in_many_dimensions(key):
    model = known(nu=[1, 4], m=np.outer([0, 1], np.eye(60)[0]))
    gains = jax.lax.map(lambda key: class_gains(model, None, key, Route(samples=512), 16), jax.random.split(key, 16))
    future = obc.forecast(model, (1, 0), key=key, draws=256).error
    now = obc.estimate_error(model, key=key)
    noise = np.linalg.norm([gains[:, 0].std() / 15**0.5, future.stderr, now.stderr])
    assert_within(obc.Estimate(gains[:, 0].mean(), noise), now.value - future.value)
