"""A user's marginal, plug-in form and declared noise give what the built-in Gaussian family or SciPy does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxobc as obc
from tests import oracle
from tests.families import MEANS, Belief, FullMeans, FullNormal, Means, Normal, Waits

C = np.array([0.4, 0.6])
MEAN = np.array([[0.0, 0.0, 0.0], [0.2, 0.5, 2.0]])
VARIANCE = np.ones(2)
X, Y = oracle.random_sample(8)
TWIN = obc.gaussian_model(**MEANS, covariance="known", Sigma=1)
LINE = obc.linear_classifier([0.2, 0.5, 2.0], -1.5)


def gaussian(mean=MEAN):
    return obc.gaussian_population(c=C, mean=mean, cov=1)


def test_a_marginal_is_that_of_the_twin():
    ours = obc.marginal(FullNormal(C, MEAN, VARIANCE), [2, 0])
    assert type(ours) is FullNormal
    np.testing.assert_allclose(obc.log_density(ours, X), obc.log_density(obc.marginal(gaussian(), [2, 0]), X), 1e-5)
    ours = obc.marginal(FullMeans(**MEANS), [1])
    assert type(ours) is FullMeans
    np.testing.assert_allclose(*(obc.predict_proba(each, X[:, 1:]) for each in (ours, obc.marginal(TWIN, [1]))), 1e-5)


def test_a_marginal_passes_through_mixtures_and_maps():
    own = FullNormal(C, MEAN, VARIANCE)
    found = obc.marginal(obc.transform(obc.mixture_population([own, gaussian(-MEAN)]), obc.log_scale()), [2])
    assert type(found.base.members[0]) is FullNormal
    expected = (
        stats.lognorm.pdf(3, 1, scale=np.exp(MEAN[:, 2])) + stats.lognorm.pdf(3, 1, scale=np.exp(-MEAN[:, 2]))
    ) / 2
    np.testing.assert_allclose(obc.log_density(found, [3.0]), np.log(expected), 1e-5)


def test_the_error_of_a_filtered_rule_draws_only_the_selected_features(key):
    sizes = set()

    class Watched(FullNormal):
        def sample_from(self, y, noise):
            sizes.add(noise.shape)
            return super().sample_from(y, noise)

    rows = np.repeat(MEAN, 4, 0) + 0.1 * np.random.default_rng(0).normal(size=(8, 3))
    classifier = obc.rules.filtered(1, obc.rules.nearest_mean())(None, rows, np.repeat([0, 1], 4))
    found = obc.true_error(Watched(C, MEAN, VARIANCE), classifier, key=key)
    assert sizes == {(1,)}
    assert abs(found.value - obc.true_error(gaussian(), classifier).value) < 4 * found.stderr < 0.005


def test_the_plug_in_rule_is_that_of_the_twin_and_of_scipy():
    ours = obc.rules.plug_in(FullMeans(**MEANS))(None, X, Y)
    theirs = obc.rules.plug_in(TWIN)(None, X, Y)
    assert type(ours.population) is FullNormal
    np.testing.assert_allclose(obc.discriminant(ours, X), obc.discriminant(theirs, X), atol=1e-5)
    counts = obc.rules.plug_in(Belief(C, [[4], [9]], [[1], [1]]))(None, [[2], [5]], [0, 1])
    expected = np.diff(np.log(C) + stats.poisson.logpmf(4, [3, 7]))
    np.testing.assert_allclose(obc.discriminant(counts, [[4]]), expected, 1e-4)


def test_declared_noise_gives_the_exact_error_with_a_smaller_standard_error(key):
    exact = obc.true_error(gaussian(), LINE).value
    by_noise = obc.true_error(FullNormal(C, MEAN, VARIANCE), LINE, key=key)
    by_key = obc.true_error(Normal(C, MEAN, VARIANCE), LINE, key=key)
    assert abs(by_noise.value - exact) < 4 * by_noise.stderr < 4 * by_key.stderr / 2


def test_draws_from_declared_noise_have_scipys_distributions(key):
    points, _ = obc.draw_sample(key, Waits(C, [[1], [4]]), (0, 2000))
    assert stats.kstest(points[:, 0], stats.expon(scale=1 / 4).cdf).pvalue > 0.01
    drawn = jax.vmap(lambda key: obc.draw_population(key, FullMeans(**MEANS)))(jax.random.split(key, 2000))
    assert type(drawn) is FullNormal
    assert stats.kstest(drawn.mean[:, 1, 0], stats.norm(1, 3**-0.5).cdf).pvalue > 0.01


def test_a_derivative_through_declared_noise_is_right_or_raises(key):
    class Rounded(Waits):
        def sample_from(self, y, noise):
            return jnp.floor(super().sample_from(y, noise))

    class Chosen(FullMeans):
        def sample_from(self, noise):
            return super().sample_from({"mean": jnp.where(noise["mean"] > self.m, 1.0, -1.0)})

    def total(kind, rate):
        return obc.draw_sample(key, kind(C, rate * jnp.ones((2, 1))), (2, 2))[0].sum()

    value, slope = jax.value_and_grad(total, 1)(Waits, 2.0)
    assert slope == pytest.approx(-float(value) / 2, rel=1e-5)
    with pytest.raises(NotImplementedError, match=r"^Rounded.sample_from is not a continuous function"):
        jax.eval_shape(jax.grad(lambda rate: total(Rounded, rate)), 2.0)
    with pytest.raises(NotImplementedError, match=r"^Chosen.sample_from is not a continuous function"):
        jax.eval_shape(jax.grad(lambda m: obc.draw_population(key, Chosen(C, m, VARIANCE)).mean.sum()), jnp.eye(2))


@pytest.mark.parametrize("kind", [obc.NormalNoise, obc.UniformNoise])
def test_the_shape_of_noise_is_checked(kind):
    assert [kind().shape, kind(3).shape, kind([2, np.int64(3)]).shape] == [(), (3,), (2, 3)]
    for shape in (-1, (2, 0.5), None, "3", ((2, 3),), np.ones((2, 2))):
        with pytest.raises(ValueError, match=f"Each size in the shape of {kind.__name__} must be"):
            kind(shape)
    with pytest.raises(ValueError, match="not traced"):
        jax.eval_shape(lambda size: kind(size), 3)


def draw(thing):
    key = jax.random.key(0)
    return obc.draw_population(key, thing) if isinstance(thing, obc.Model) else obc.draw_sample(key, thing, 2)


def narrow(thing):
    return obc.marginal(thing, [1])


def plug_in(model):
    return obc.rules.plug_in(model)(None, X, Y)


FAULTS = [
    (Normal, {}, narrow, "A Faulty on 3 features has no marginal. Define its method marginal"),
    (Means, {}, plug_in, "A Faulty has no parameters to average. Define its method expected_population"),
    (FullNormal, {"marginal": lambda self, features: self}, narrow, "must have 2 classes and 1 features, not 2 and 3"),
    (
        FullNormal,
        {"marginal": lambda self, features: None},
        narrow,
        "What Faulty.marginal returns must be a population",
    ),
    (FullNormal, {"marginal": lambda self, features: features.tolist()}, narrow, "failed on a traced array of indices"),
    (FullMeans, {"marginal": lambda self, features: self.effective()}, narrow, "must be a model .* not a FullNormal"),
    (FullMeans, {"expected_population": lambda self: self}, plug_in, "expected_population returns must be a popul"),
    (FullMeans, {"expected_population": lambda self: gaussian()}, plug_in, "returns has 2 classes and 3 features"),
    (FullMeans, {"sample_from": lambda self, noise: noise}, draw, "What Faulty.sample_from returns must be a popul"),
    (
        FullNormal,
        {"sample_from": lambda self, y, noise: self.mean},
        draw,
        r"sample_from returns must have shape \(3,\)",
    ),
    (FullNormal, {"declared_noise": lambda self: (3,)}, draw, r"must be obc.NormalNoise\(shape\).* not \(3,\)"),
    (FullNormal, {"declared_noise": lambda self: obc.NormalNoise}, draw, r"must be obc.NormalNoise\(shape\)"),
    (FullNormal, {"declared_noise": lambda self: None}, draw, "not None"),
    (FullNormal, {"declared_noise": obc.Population.declared_noise}, draw, "Faulty must define both"),
    (Normal, {"declared_noise": FullNormal.declared_noise}, draw, "Faulty must define both"),
]


@pytest.mark.parametrize(("parent", "methods", "call", "message"), FAULTS, ids=range(len(FAULTS)))
def test_an_absent_method_or_a_bad_return_is_named(parent, methods, call, message):
    kind = type("Faulty", (parent,), {"__module__": __name__} | methods)
    with pytest.raises(ValueError, match=message):
        call(kind(**MEANS) if issubclass(parent, obc.Model) else kind(C, MEAN, VARIANCE))
