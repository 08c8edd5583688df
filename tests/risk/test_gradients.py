"""Derivatives against finite differences of independent float64 values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxobc as obc
from tests import oracle

pytestmark = pytest.mark.slow

LOSS, A, B = np.array([[0.1, 1.5], [1.0, 0.0]]), np.array([1.0, -0.4]), 0.2


class Moves:
    """Named arrays as a function of one step for each, along a random direction that keeps it valid."""

    def __init__(self, **given):
        self.given, rng = given, np.random.default_rng(0)
        self.directions = {}
        for name, value in given.items():
            if np.asarray(value).dtype == float:
                direction = rng.normal(size=np.shape(value)) * (0.3 if name[0] in "cp" else 1)
                direction = direction - direction.mean(-1, keepdims=True) if name[0] in "cp" else direction
                self.directions[name] = (direction + direction.mT) / 2 if name[0] == "S" else direction
        self.origin = np.zeros(len(self.directions))

    def __call__(self, steps):
        return self.given | {
            name: self.given[name] + steps[i] * d for i, (name, d) in enumerate(self.directions.items())
        }

    def slopes(self, function, h=1e-4):
        units = np.eye(len(self.origin))
        return np.stack([(function(**self(h * e)) - function(**self(-h * e))) / (2 * h) for e in units], -1)

    def bend(self, function, h=1e-3):
        ahead, here, behind = (function(**self(self.origin + step)) for step in (h, 0, -h))
        return (ahead - 2 * here + behind) / h**2


def assert_two_orders(moves, ours, theirs):
    """Reverse mode in every argument, and forward over it along all at once."""
    weights = np.random.default_rng(1).uniform(1, 2, len(theirs(**moves(moves.origin))))
    gradient = jax.grad(lambda steps: jnp.hstack(ours(**moves(steps))) @ weights)
    with jax.disable_jit():  # several times quicker than compiling a second derivative that runs once
        slopes, bends = jax.jvp(gradient, (moves.origin,), (moves.origin + 1,))
    np.testing.assert_allclose(slopes, weights @ moves.slopes(theirs), rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(bends.sum(), weights @ moves.bend(theirs), rtol=1e-4)


def assert_unbiased(moves, ours, expected, key, repeats=64, slack=3e-4):
    slopes = jax.jit(jax.vmap(lambda key: jax.grad(lambda steps: ours(key, **moves(steps)))(moves.origin)))
    drawn = np.asarray(slopes(jax.random.split(key, repeats)), float)
    assert 4 * stats.sem(drawn).max() < abs(expected).max() / 10
    np.testing.assert_array_less(abs(drawn.mean(0) - expected), 4 * stats.sem(drawn) + slack * abs(expected).max())


@pytest.mark.parametrize(("covariance", "shared"), oracle.STRUCTURES)
def test_smooth_values_of_gaussian_models(x64, covariance, shared):
    (X, y), x = oracle.random_sample(5), np.array([0.3, -0.8])

    def ours(X, weights, x, loss, **prior):
        prior = obc.gaussian_model(**prior)
        posterior = obc.update(prior, X, y, weights=weights)
        values = [obc.log_density(obc.effective(posterior), x), obc.predict_proba(posterior, x)[0]]
        values.append(obc.log_evidence(prior, X, y))
        if covariance != "diagonal":
            values.append(obc.estimate_error(posterior, obc.linear_classifier(A, B), loss=loss).value)
        return values

    def theirs(X, weights, x, loss, **prior):
        posterior = oracle.update(prior, X, y, weights)
        values = [*oracle.log_density(posterior, x)[0], oracle.predict_proba(posterior, x)[0, 0]]
        errors = [] if covariance == "diagonal" else [oracle.linear_error(posterior, A, B, loss)]
        return np.array([*values, oracle.log_evidence(prior, X, y), *errors])

    moves = Moves(X=X, weights=np.linspace(0.5, 2, 5), x=x, loss=LOSS, **oracle.random_prior(covariance, shared))
    assert_two_orders(moves, ours, theirs)


def test_smooth_values_of_the_discrete_model(x64):
    X, y = np.array([0, 0, 1, 2, 2]), np.array([0, 0, 1, 1, 1])

    def ours(beta, alpha, weights, loss):
        prior = obc.discrete_model(beta=beta, alpha=alpha)
        data = {"X": X, "y": y, "weights": weights, "sampling": "random"}
        posterior = obc.update(prior, **data)
        errors = [estimate(posterior, loss=loss).value for estimate in (obc.estimate_error, obc.estimate_mse)]
        return [obc.predict_proba(posterior, 1)[0], obc.log_evidence(prior, **data), *errors]

    def theirs(beta, alpha, weights, loss):
        counts = np.zeros_like(beta)
        np.add.at(counts, (y, X), weights)
        a, b = alpha + counts.sum(1), beta + counts
        c, p = a / a.sum(), b / b.sum(1, keepdims=True)
        log_beta = [special.gammaln(v).sum() - special.gammaln(v.sum(-1)).sum() for v in (a, b, alpha, beta)]
        costs = loss[(loss @ (c[:, None] * p)).argmin(0)].T
        means = (costs * p).sum(1)
        squares = np.outer(means, means) + np.diag(((costs**2 * p).sum(1) - means**2) / (b.sum(1) + 1))
        mse = ((np.outer(a, a) + np.diag(a)) * squares).sum() / (a.sum() * (a.sum() + 1)) - (c @ means) ** 2
        return np.array([c[0] * p[0, 1] / (c @ p[:, 1]), np.dot(log_beta, [1, 1, -1, -1]), c @ means, mse])

    beta = np.array([[2, 1.5, 0.5], [0.7, 1, 3]])
    assert_two_orders(Moves(beta=beta, alpha=np.array([2.0, 3]), weights=np.ones(5), loss=LOSS), ours, theirs)


def test_smooth_values_of_finite_and_transformed_models(x64):
    X, y = np.array([[0.5], [2.0], [1.2]]), np.array([0, 1, 1])

    def ours(means, weights, X):
        members = jax.vmap(lambda mean: obc.gaussian_population(mean=mean[:, None], cov=1))(means)
        prior = obc.transform(obc.finite_model(members, weights), obc.log_scale())
        error = obc.estimate_error(obc.update(prior, X, y), obc.linear_classifier([1], -1.5))
        return [obc.log_evidence(prior, X, y), error.value]

    def theirs(means, weights, X):
        joint = weights / weights.sum() * stats.lognorm.pdf(X.T, 1, scale=np.exp(means[:, y])).prod(1)
        errors = stats.norm.cdf((means - np.log(1.5)) * [1, -1]).mean(1)
        return np.array([np.log(joint.sum()), joint @ errors / joint.sum()])

    assert_two_orders(Moves(means=np.array([[0, 1], [-1, 0.5]]), weights=np.array([1.0, 2]), X=X), ours, theirs)


@pytest.mark.parametrize(("covariance", "shared", "classes"), [("general", False, 2), ("diagonal", True, 3)])
@pytest.mark.slow
def test_sampled_bee_of_the_obc(key, covariance, shared, classes):
    loss = LOSS if classes == 2 else np.array([[0, 1, 2], [1, 0, 1], [3, 1, 0.0]])
    moves = Moves(loss=loss, **oracle.random_prior(covariance, shared, classes))

    def ours(key, loss, **model):
        return obc.estimate_error(obc.gaussian_model(**model), loss=loss, key=key).value

    assert_unbiased(moves, ours, moves.slopes(lambda loss, **model: oracle.grid_error(model, model, loss)), key)


@pytest.mark.parametrize(
    ("covariance", "shared", "classes"),
    [("general", False, 2), ("general", True, 2), ("known", False, 2), ("diagonal", False, 2), ("spherical", False, 3)],
)
@pytest.mark.slow
def test_true_error_of_an_obc_moves_with_its_boundary(key, covariance, shared, classes):
    loss = LOSS if classes == 2 else np.array([[0, 1, 2], [1, 0, 1], [3, 1, 0.0]])
    truth = oracle.random_prior("known", False, classes, seed=2) | {"nu": 1e12}
    moves = Moves(
        loss=loss, mean=truth["m"], Scatter=truth["Sigma"], **oracle.random_prior(covariance, shared, classes)
    )

    def ours(key, loss, mean, Scatter, **model):
        classifier = obc.optimal_classifier(obc.gaussian_model(**model), loss=loss)
        population = obc.gaussian_population(c=truth["c"], mean=mean, cov=Scatter)
        return obc.true_error(population, classifier, loss=loss, key=key).value

    def theirs(loss, mean, Scatter, **model):
        return oracle.grid_error(truth | {"m": mean, "Sigma": Scatter}, model, loss)

    assert_unbiased(moves, ours, moves.slopes(theirs, 1e-2), key, slack=3e-3)


@pytest.mark.parametrize("form", ["stripes", "speck"])
def test_no_crossing_is_left_out(key, form):
    """Dozens of crossings a line, and two that are a hundredth of a deviation apart. The parameter is closed over."""
    truth = obc.gaussian_population(c=[1, 0], mean=[[0.3], [0]], cov=1)

    def ours(key, level):
        rule = obc.function_classifier(lambda x: jnp.cos(9 * x) - level if form == "stripes" else level - abs(x))
        return obc.true_error(truth, rule, key=key, samples=2**15).value

    expected = -1 / np.pi / np.sqrt(1 - 0.005**2) if form == "stripes" else stats.norm.pdf([0.305, 0.295]).sum()
    moves = Moves(level=0.005)
    assert_unbiased(moves, ours, expected * np.atleast_1d(moves.directions["level"]), key)


@pytest.mark.slow
def test_a_count_in_mixture_weights_and_in_many_features_forward(key):
    members, a = np.random.default_rng(0).normal(size=(3, 2, 12)) / 3, np.linspace(-1, 1, 12)
    moves = Moves(members=members, weights=np.array([1.0, 2, 3]), a=a)

    def ours(steps, key):
        given = moves(steps)
        stack = jax.vmap(lambda mean: obc.gaussian_population(mean=mean, cov=1))(given["members"])
        arguments = obc.finite_model(stack, given["weights"]), obc.linear_classifier(given["a"], 0.5)
        return obc.confusion_matrix(*arguments, key=key, method="sampled").value[1]

    def theirs(members, weights, a):
        return weights @ stats.norm.cdf((members @ a + 0.5) / np.linalg.norm(a)) / weights.sum()

    drawn = jax.jit(jax.vmap(jax.jacfwd(ours), (None, 0)))(moves.origin, jax.random.split(key, 128))
    assert stats.sem(drawn).max() < 0.005
    np.testing.assert_array_less(abs(drawn.mean(0) - moves.slopes(theirs)), 4 * stats.sem(drawn))


@pytest.mark.slow
def test_the_mse_exact_and_sampled(key):
    def theirs(nu, m, kappa, S, b):
        """Class 0 alone, on a grid of the normal-inverse-gamma posterior's quantiles."""
        z, weights = np.polynomial.hermite_e.hermegauss(60)
        weights = np.outer(weights, weights) / (2 * np.pi)
        sd = np.sqrt(
            S[0, 0] / np.where(z < 0, *(f(stats.norm.cdf(-abs(z)), kappa) for f in (stats.chi2.ppf, stats.chi2.isf)))
        )
        errors = stats.norm.cdf((m[0, 0] + b) / sd[:, None] + z[None] / np.sqrt(nu))
        return (weights * errors**2).sum() - (weights * errors).sum() ** 2

    def mse(rule, key, b, **model):
        return obc.estimate_mse(obc.gaussian_model(**model, c=[1, 0]), rule(b), key=key, samples=16).value

    moves = Moves(nu=3.0, m=np.array([[-1.0], [1.0]]), kappa=5.0, S=np.array([[4.0]]), b=0.2)
    exact = jax.jit(jax.grad(lambda steps: mse(lambda b: obc.linear_classifier([1], b), None, **moves(steps))))
    np.testing.assert_allclose(exact(moves.origin), moves.slopes(theirs), rtol=1e-3)

    def sampled(key, **given):
        return mse(lambda b: obc.function_classifier(lambda x: x + b), key, **given)

    assert_unbiased(moves, sampled, moves.slopes(theirs), key)


def test_the_mean_of_simulate_in_the_rules_prior_and_the_truth(key):
    """With one point a class and known variance the boundary is normal, so the mean error is a normal probability."""

    def ours(key, nu, m, mean):
        rules = {"obc": obc.rules.optimal(obc.gaussian_model(nu=nu, m=m, covariance="known", Sigma=1, shared=True))}
        study = obc.Study(truth=obc.gaussian_population(mean=mean, cov=0.04), rules=rules, sizes=[2])
        return obc.simulate(key, study, trials=256).error.mean()

    def theirs(nu, m, mean):
        boundary, variance = (nu * m + mean).mean() / (nu + 1), 0.04 * (1 + 0.5 / (nu + 1) ** 2)
        return stats.norm.cdf((mean[:, 0] - boundary) * [1, -1] / np.sqrt(variance)).mean()

    moves = Moves(nu=2.0, m=np.array([[-1.0], [1.3]]), mean=np.array([[-0.2], [0.2]]))
    assert_unbiased(moves, ours, moves.slopes(theirs), key)


@pytest.mark.parametrize("shared", [True, False])
def test_no_nan_at_ordinary_points(key, shared):
    """S = I, equal nu*, t = 0, equal means, an empty class and masked rows of NaN, alone and together."""
    X, y = np.array([[1, 0], [-1, 0], [np.nan, np.nan]], np.float32), np.array([0, 1, 1])
    truth = obc.gaussian_population(mean=[[0, 0], [1, 0]], cov=1)

    def everything(m, X, weights):
        prior = obc.gaussian_model(nu=2, m=m, kappa=4, S=1, shared=shared)

        def values(prior, X, weights):
            posterior, line = obc.update(prior, X, y, weights=weights), obc.linear_classifier([1, 0], 0)
            errors = [obc.estimate_error(posterior, key=key, samples=16), obc.estimate_rms(posterior, line)]
            errors.append(obc.true_error(truth, obc.optimal_classifier(posterior), key=key, samples=16))
            smooth = obc.log_evidence(prior, X, y, weights=weights) + obc.predict_log_proba(posterior, m).sum()
            return smooth + sum(error.value for error in errors)

        return jax.grad(values, (0, 1, 2))(prior, X, weights)

    compiled = jax.jit(everything)
    for m in (np.zeros((2, 2)), np.array([[1.0, 0], [-1, 0]])):
        for weights in ([1.0, 1, 0], [1.0, 0, 0], [0.0, 0, 0]):
            assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(compiled(m, X, np.array(weights))))


def test_a_score_that_jumps_or_a_bad_member_gives_nan_not_zero(key):
    def error(level, variance, steep):
        rule = obc.function_classifier(lambda x: x - level + steep * jnp.sign(x - level))
        return obc.true_error(obc.gaussian_population(mean=[[0], [1]], cov=variance), rule, key=key, samples=64).value

    slopes = jax.jit(jax.vmap(jax.grad(error), (None, 0, 0)))(0.0, np.array([1.0, -1, 1]), np.array([0.0, 0, 1]))
    assert np.isnan(slopes).tolist() == [False, True, True]
    truth, step = obc.gaussian_population(mean=[[0], [1]], cov=1), lambda level, x: (x > level).astype(float)
    assert np.isnan(jax.grad(lambda b: obc.true_error(truth, obc.function_classifier(step, b), key=key).value)(0.0))
