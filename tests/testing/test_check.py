"""`check` passes every built-in family, and names what is wrong with a faulty one."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxobc as obc
from jaxobc.base.functions import is_library_type
from jaxobc.classifiers.bayes import RatioClassifier
from jaxobc.testing import check
from jaxobc.testing._densities import require_density
from tests import oracle
from tests.families import MEANS, Drawn, FullMeans, FullNormal, Means, Net, Normal, Table, Waits
from tests.specimens import specimens

slow = pytest.mark.slow
MEAN, COV, P = np.array([[0.0, 0.0], [1.0, 0.5]]), np.array([[1, 0.6], [0.6, 2]]), [[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]]
NORMAL, (X, Y) = {"c": [0.4, 0.6], "mean": MEAN, "variance": [1.0, 2.0]}, oracle.random_sample(12)


def gaussian(cov=COV, mean=MEAN):
    return obc.gaussian_population(c=[0.4, 0.6], mean=mean, cov=cov)


def prior(covariance="general", shared=False, **options):
    return obc.gaussian_model(**oracle.random_prior(covariance, shared) | options)


def conditional(weights):
    return obc.conditional_population(jnp.dot, weights, np.vstack([X, X[:2]]))


def wide_prior():
    return obc.gaussian_model(nu=2, m=np.outer([0, 1], np.ones(4)), dof=8, S=obc.diagonal([1, 2, 3, 4]))


def sklearn_rule():
    from sklearn.naive_bayes import GaussianNB

    return obc.rules.sklearn(GaussianNB())(None, X, Y)


class TwoSamplers(FullNormal):
    sample = Normal.sample


SOUND = {
    "gaussian": gaussian,
    "blocks": lambda: gaussian(obc.block_diagonal([COV, 2 * COV]), np.hstack([MEAN, -MEAN])),
    "low rank": lambda: gaussian(obc.low_rank([1, 2], [[1], [-0.5]])),
    "student": lambda: obc.student_population(mean=MEAN, scale=COV, dof=[1.5, 4]),
    "independent student": lambda: obc.effective(prior("diagonal")),
    "table": lambda: obc.discrete_population(p=P),
    "mixture": lambda: obc.mixture_population([gaussian(), obc.student_population(mean=-MEAN, scale=1, dof=3)], [1, 2]),
    "conditional": lambda: conditional(MEAN),
    "conditional ensemble": lambda: obc.finite_model([conditional(MEAN), conditional(COV)], [1, 2]),
    "conditional draws": lambda: jax.jit(obc.drawn_model)(jax.vmap(conditional)(np.stack([MEAN, COV, -COV, -MEAN]))),
    "transformed conditional": lambda: obc.transform(conditional(MEAN), obc.affine(COV, 1)),
    "SU": lambda: obc.transform(gaussian(), obc.johnson_from_moments(1, 7)),
    "SB": lambda: obc.transform(gaussian(), obc.johnson_from_moments(0.5, 2.5)),
    **{f"{kind} {shared}": lambda each=(kind, shared): prior(*each) for kind, shared in oracle.STRUCTURES},
    "low-rank model": lambda: obc.update(wide_prior(), np.eye(4)[:1], [0]),
    "unknown c": lambda: prior(c=None, alpha=[2, 3]),
    "discrete model": lambda: obc.discrete_model(beta=[[3, 1, 2], [1, 2, 2]], alpha=[2, 3]),
    "finite model": lambda: obc.finite_model([gaussian(), gaussian(2 * COV, -MEAN)], [1, 2]),
    "mixture model": lambda: obc.mixture_model([prior(shared=True, c=[0.4, 0.6]), prior("diagonal", c=[0.4, 0.6])]),
    "transformed model": lambda: obc.transform(prior(), obc.affine(COV, 1)),
    "linear": lambda: obc.linear_classifier([1, 2], 0.5),
    "quadratic": lambda: obc.quadratic_classifier(COV, [1, 2], -3),
    "bayes": lambda: obc.optimal_classifier(prior(), loss=[[0, 2], [1, 0]]),
    "ratio": lambda: RatioClassifier(gaussian()),
    "thresholded": lambda: obc.with_threshold(obc.optimal_classifier(prior()), 0.5),
    "histogram": lambda: obc.rules.histogram(bins=2)(None, [0, 1, 1], [0, 1, 1]),
    "function": lambda: obc.function_classifier(lambda w, x: w @ x, jnp.ones(2), features=2),
    "selected": lambda: obc.rules.filtered(1, obc.rules.lda())(None, X, Y),
    "neighbours": lambda: obc.rules.knn(3)(None, X, Y),
    "transformed": lambda: obc.transform(obc.linear_classifier([1, 2], 0.5), obc.log_scale()),
    "host": sklearn_rule,
    "own table": lambda: Table([0.4, 0.6], P),
    "own classifier": lambda: Net(MEAN, [0.0, -1.0]),
    "own model": lambda: Means(**MEANS),
    "own optional methods": lambda: FullMeans(**MEANS),
    "own uniform noise": lambda: Waits([0.4, 0.6], [[1, 2, 3], [4, 1, 2]]),
    "own two samplers": lambda: TwoSamplers(**NORMAL),
    "own draws": lambda: Drawn(**MEANS),
}
INTERNAL = "PlanarClassifier", "QuadricClassifier", "AwaitingSource", "GibbsRoute", "GivenDensities"
INTERNAL += "PopulationAdapter", "ModelAdapter", "ClassifierAdapter", "RowClassifier", "RecordedPopulation"
QUICK = "table", "linear", "own table", "own classifier", "own two samplers"


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.exhaustive) for name in SOUND]
)
def test_a_sound_family_passes(key, name):
    assert check(SOUND[name](), key) is None


def leaves(kind):
    below = [each for each in kind.__subclasses__() if is_library_type(each) and each.__name__ not in INTERNAL]
    return {leaf for each in below for leaf in leaves(each)} or {kind}


@slow
def test_every_built_in_family_is_listed():
    listed = {*map(type, specimens()), *(type(make()) for make in SOUND.values())}
    assert not (leaves(obc.Population) | leaves(obc.Model) | leaves(obc.Classifier)) - listed


class WideDensity(Normal):
    def log_density(self, x):
        return Normal(self.c, self.mean, 1.2 * self.variance).log_density(x)


class Unnormalised(Normal):
    def log_density(self, x):
        return super().log_density(x) + 0.05


class StoppedDensity(Normal):
    def log_density(self, x):
        return Normal(self.c, self.mean, jax.lax.stop_gradient(self.variance)).log_density(x)


class StoppedDraws(Normal):
    def sample(self, key, y):
        return Normal(self.c, jax.lax.stop_gradient(self.mean), self.variance).sample(key, y)


class Untraceable(Normal):
    def sample(self, key, y):
        return super().sample(key, int(y))


class OtherDraws(FullNormal):
    def sample(self, key, y):
        return 1.2 * Normal.sample(self, key, y)


class FirstFeatures(FullNormal):
    def marginal(self, features):
        return super().marginal(jnp.arange(len(features)))


class OtherPopulations(FullMeans):
    def sample(self, key):
        return self.expected_population()


class FirstMeans(FullMeans):
    def marginal(self, features):
        return super().marginal(jnp.arange(len(features)))


class PlugIn(Means):
    def effective(self):
        return Normal(self.c, self.m, jnp.ones_like(self.nu))


class Unweighted(Means):
    def update(self, sample, key):
        return super().update(dataclasses.replace(sample, weights=jnp.ones_like(sample.weights)), key)


class Overconfident(Drawn):
    def update(self, sample, key):
        return super().update(dataclasses.replace(sample, weights=4 * sample.weights), key)

    log_evidence = obc.Model.log_evidence


class WrongEvidence(Means):
    def log_evidence(self, sample):
        return super().log_evidence(sample) + 0.1 * sample.weights.sum()


class NanEvidence(Means):
    def log_evidence(self, sample):
        return super().log_evidence(sample) * jnp.nan

    sample = obc.Model.sample
    update = obc.Model.update


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (WideDensity, "log_density is not the normalised density"),
        (Unnormalised, "log_density is not the normalised density"),
        (Untraceable, "sample does not work under jit"),
        (OtherDraws, "sample and sample_from do not draw alike"),
        (FirstFeatures, r"marginal is not the distribution of the features \[1\]"),
        pytest.param(OtherPopulations, "sample and sample_from do not draw alike", marks=slow),
        pytest.param(FirstMeans, r"marginal is not the belief about the features \[1\]", marks=slow),
        pytest.param(StoppedDensity, "gradient of log_density in variance", marks=slow),
        pytest.param(StoppedDraws, "gradient of sample in mean", marks=slow),
        pytest.param(PlugIn, "effective is not the average", marks=slow),
        pytest.param(Unweighted, "Does it read sample.weights", marks=slow),
        pytest.param(Overconfident, "update does not give the posterior", marks=slow),
        pytest.param(WrongEvidence, "log_evidence does not grow", marks=slow),
        pytest.param(NanEvidence, "log_evidence gives NaN", marks=slow),
    ],
)
def test_a_fault_is_named(key, kind, message):
    with pytest.raises(AssertionError, match=message):
        check(kind(**NORMAL if issubclass(kind, Normal) else MEANS), key)


class NanSlope(Net):
    def scores(self, x):
        """At about one point in a hundred this is the root of 0."""
        return super().scores(x) + jnp.sqrt(jnp.maximum(x[0] + 1.9, 0) * self.W[1, 0])


def test_a_gradient_that_is_nan_at_a_few_points_is_named(key):
    with pytest.raises(AssertionError, match=r"gradient of scores in W .* NaN at some points"):
        check(NanSlope(MEAN, [0.0, -1.0]), key)


@pytest.mark.parametrize("law", [stats.cauchy(), stats.gamma(0.3), stats.poisson(0.01), stats.poisson(1e4)])
def test_the_density_test_raises_no_false_alarm_and_finds_a_twentieth(law):
    discrete = hasattr(law, "logpmf")
    log_density = law.logpmf if discrete else law.logpdf
    for seed in range(10):
        points = law.rvs(2**15, random_state=seed).astype(float)
        require_density(points, log_density, discrete, "law")
        with pytest.raises(AssertionError):
            require_density(points, lambda x: log_density(x) + 0.05, discrete, "law")
