"""The properties of the OBC: its classical special cases, consistency, and the robust classifiers."""

import jax
import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.neighbors import NearestCentroid

import jaxobc as obc
from tests import oracle

KINDS = ["flat", "jeffreys", "independence_jeffreys"]


@pytest.mark.parametrize("shared", [False, True])
def test_noninformative_kappas(shared):
    D, G = 5, 3 if shared else 1
    kappas = {
        "general": [-(D + 1 + G), 0, -G],
        "diagonal": [-(2 + G), 0, -G],
        "spherical": [-(D + 1 + G), 2 / D - D - 1, 2 / D - D - 1 - G],
    }
    for covariance, values in kappas.items():
        for kind, kappa in zip(KINDS, values, strict=True):
            options = {"covariance": covariance, "shared": shared}
            ours = obc.noninformative_model(kind, classes=3, features=D, **options)
            theirs = obc.gaussian_model(nu=0, m=np.zeros((3, D)), kappa=kappa, S=0, **options)
            for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
                np.testing.assert_allclose(a, b, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("covariance", "peer"), [("general", LinearDiscriminantAnalysis), ("spherical", NearestCentroid)]
)
def test_the_shared_noninformative_obc_is_a_classical_rule(x64, kind, covariance, peer):
    (X, y), (x, _) = oracle.random_sample(18, 3), oracle.random_sample(500, seed=4)
    prior = obc.noninformative_model(kind, classes=3, features=2, covariance=covariance, shared=True)
    np.testing.assert_array_equal(
        obc.predict(obc.optimal_classifier(obc.update(prior, X, y)), x), peer().fit(X, y).predict(x)
    )


def test_the_separate_noninformative_obc_tends_to_qda(x64):
    prior, (x, _), gaps = obc.noninformative_model("jeffreys", classes=2, features=2), oracle.random_sample(300), []
    for rows in (20, 20_000):
        X, y = oracle.random_sample(rows)
        X[y == 1] *= 1.5
        peer = QuadraticDiscriminantAnalysis().fit(X, y).predict_proba(x)
        gaps.append(abs(obc.predict_proba(obc.update(prior, X, y), x) - peer).max())
    assert gaps[0] > 0.02 and gaps[1] < gaps[0] / 100


@pytest.mark.parametrize("kind", ["gaussian", "discrete"])
@pytest.mark.long
def test_consistency(key, kind):
    if kind == "gaussian":
        truth = obc.gaussian_population(c=[0.3, 0.7], mean=[[-1], [1]], cov=[[[2]], [[0.5]]])
        prior = obc.gaussian_model(nu=5, m=[[1], [-1]], kappa=5, S=1, alpha=[5, 1])
    else:
        truth = obc.discrete_population(c=[0.3, 0.7], p=[[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]])
        prior = obc.discrete_model(beta=[[1, 1, 9], [9, 1, 1]], alpha=[5, 1])
    parts = {"rules": {"obc": obc.rules.optimal(prior)}, "estimators": {"bee": obc.estimators.bayesian(prior)}}
    results = obc.sweep(key, obc.Study(truth=truth, sizes=[10, 100, 10_000], sampling="random", **parts), trials=300)
    excess = results["error_mean"].values[0] - float(obc.bayes_error(truth).value)
    rms = results["estimate_rms"].values[0, 0]
    assert excess[0] > excess[1] > excess[2] > -1e-6 and excess[2] < 1e-4 < 0.05 < excess[0]
    assert rms[0] > rms[1] > rms[2] and rms[2] < 0.5 / np.sqrt(10_000)


MEANS = np.array([[-1, 1], [-2, 0.2], [0.3, 3], [-1, 0.5]])
VARIANCES, WEIGHTS = np.array([[1, 1], [0.5, 2], [2, 0.3], [3, 1]]), np.array([0.5, 0.2, 0.1, 0.2])


@pytest.mark.slow
def test_the_ordering_of_the_robust_classifiers(x64, key):
    members = [
        obc.gaussian_population(mean=m[:, None], cov=v[:, None, None]) for m, v in zip(MEANS, VARIANCES, strict=True)
    ]
    model, x = obc.finite_model(members, WEIGHTS), np.linspace(-12, 12, 48_001)
    halves = stats.norm.pdf(x, MEANS[..., None], VARIANCES[..., None] ** 0.5) / 2

    def errors(decisions):
        return np.trapezoid(np.where(decisions, halves[:, 0], halves[:, 1]), x)

    def errors_of(classifier):
        return errors(np.asarray(obc.predict(classifier, x[:, None])) == 1)

    own = np.array([errors(half[1] > half[0]) for half in halves])
    intrinsic = errors_of(obc.intrinsically_robust_classifier(model))
    constrained, minimax = errors_of(obc.model_constrained_classifier(model)), errors_of(obc.minimax_classifier(model))
    np.testing.assert_allclose(constrained, own[(own @ WEIGHTS).argmin()])
    np.testing.assert_allclose(minimax, own[own.max(1).argmin()])
    linear = errors_of(obc.best_linear_classifier(model)) @ WEIGHTS
    np.testing.assert_allclose(linear, min(errors(x > edge) @ WEIGHTS for edge in np.linspace(-1, 1, 201)), atol=1e-5)
    assert intrinsic @ WEIGHTS < constrained @ WEIGHTS <= minimax @ WEIGHTS and intrinsic @ WEIGHTS <= linear + 1e-6
    assert minimax.max() <= constrained.max()

    def least_error(logits):
        return np.trapezoid(np.tensordot(np.exp(logits) / np.exp(logits).sum(), halves, 1).min(0), x)

    game = -optimize.minimize(lambda logits: -least_error(logits), np.zeros(4), method="Nelder-Mead").fun
    mixed = errors_of(obc.minimax_classifier(model, among="mixtures", key=key)).max()
    assert game - 1e-4 < mixed < game + 0.003 and mixed < min(minimax.max(), intrinsic.max())


@pytest.mark.long
def test_a_model_constrained_classifier_of_a_conjugate_prior(key):
    prior = obc.gaussian_model(**oracle.random_prior("general", False, 2, 1))
    few, many = (obc.estimate_error(prior, obc.model_constrained_classifier(prior, key=key, draws=n)) for n in (2, 256))
    assert obc.estimate_error(prior).value < many.value < few.value
    with pytest.raises(ValueError, match="finite set"):
        obc.minimax_classifier(prior)


@pytest.mark.slow
def test_the_best_linear_classifier(x64):
    for seed in range(4):
        arguments, loss = oracle.random_prior("general", False, 2, 3, seed), [[0, 1 + seed], [1, 0]]
        arguments["m"] *= seed  # seed 0 has equal means
        laws = list(oracle.effective(arguments))

        def error(plane, laws=laws, stakes=arguments["c"] * [1, 1 + seed]):
            above = [
                stats.t.cdf((m @ plane[:3] + plane[3]) / np.sqrt(plane[:3] @ S @ plane[:3]), k) for m, S, k in laws
            ]
            return stakes @ [above[0], 1 - above[1]]

        least = min(optimize.minimize(error, start).fun for start in np.random.default_rng(0).normal(size=(8, 4)))
        model = obc.gaussian_model(**arguments)
        assert obc.estimate_error(model, obc.best_linear_classifier(model, loss=loss), loss=loss).value < least + 1e-8


def test_the_best_linear_classifier_of_a_diagonal_model(key):
    model = obc.gaussian_model(nu=1, m=[[0, 0], [1, 3]], kappa=5, S_diag=[1, 9], covariance="diagonal")
    best = obc.best_linear_classifier(model, key=key, samples=256)
    np.testing.assert_allclose(np.r_[best.a, best.b] / best.a[0], [1, 1 / 3, -1], rtol=0.03)  # by symmetry
