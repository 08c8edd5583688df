"""`project`, against SciPy, the other changes of features, and projected draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, stats

import jaxobc as obc
from tests import oracle
from tests.derivatives.projections import RIGHT

RNG = np.random.default_rng(0)
A, MEAN = RNG.normal(size=(2, 2, 6))
SQUARE = RNG.normal(size=(6, 6))
Z = RNG.normal(size=(5, 2))
X, Y = oracle.random_sample(3, 2, 6)
VARIANCES = RNG.uniform(0.5, 2, (2, 6))
LOADINGS = RNG.normal(size=(6, 2))
BLOCKS = np.stack([oracle.random_matrix(RNG, 3) for _ in range(2)])
DENSE = np.stack([oracle.random_matrix(RNG, 6) for _ in range(2)])

# Each as it is given, and as whole matrices.
COVARIANCES = {
    "dense": (DENSE, DENSE),
    "shared": (DENSE[0], DENSE[0]),
    "spherical": (1.7, 1.7 * np.eye(6)),
    "diagonal": (obc.diagonal(VARIANCES), VARIANCES[..., None] * np.eye(6)),
    "blocks": (obc.block_diagonal(BLOCKS), linalg.block_diag(*BLOCKS)),
    "low rank": (obc.low_rank(VARIANCES, LOADINGS), VARIANCES[..., None] * np.eye(6) + LOADINGS @ LOADINGS.T),
}
MODELS = {
    "general": {"dof": [3, 5], "S": DENSE},
    "spherical": {"covariance": "spherical", "dof": [3, 5], "S": DENSE},
    "low rank": {"dof": 4, "S": obc.diagonal(VARIANCES)},
    "known": {"covariance": "known", "Sigma": DENSE},
    "shared general": {"dof": 4, "S": DENSE[0], "shared": True},
    "shared spherical": {"covariance": "spherical", "dof": 4, "S": 2, "shared": True},
    "shared low rank": {"dof": 4, "S": obc.diagonal(VARIANCES[0]), "shared": True},
    "shared known": {"covariance": "known", "Sigma": DENSE[0], "shared": True},
}


def cases(names, *quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.exhaustive) for name in names]


def prior(name):
    return obc.gaussian_model(nu=[2, 0.5], m=MEAN, alpha=[2, 3], **MODELS[name])


def truth(cov=DENSE, mean=MEAN):
    return obc.gaussian_population(c=[0.4, 0.6], mean=mean, cov=cov)


def updated(model, rows=X):
    return obc.update(model, rows, Y, sampling="random")


def assert_alike(one, other, points=Z):
    one, other = (obc.effective(each) if isinstance(each, obc.Model) else each for each in (one, other))
    np.testing.assert_allclose(obc.log_density(one, points), obc.log_density(other, points), rtol=1e-9)
    np.testing.assert_allclose(one.c, other.c, rtol=1e-12)


@pytest.mark.parametrize("name", cases(COVARIANCES, "dense", "low rank"))
def test_densities_are_scipys(x64, name):
    given, whole = COVARIANCES[name]
    pairs = list(zip(MEAN @ A.T, np.broadcast_to(A @ whole @ A.T, (2, 2, 2)), strict=True))
    expected = [stats.multivariate_normal(*pair).logpdf(Z) for pair in pairs]
    np.testing.assert_allclose(obc.log_density(obc.project(truth(given), A), Z).T, expected, rtol=1e-10)
    student = obc.student_population(mean=MEAN, scale=given, dof=2.5)
    expected = [stats.multivariate_t(*pair, df=2.5).logpdf(Z) for pair in pairs]
    np.testing.assert_allclose(obc.log_density(obc.project(student, A), Z).T, expected, rtol=1e-10)


@pytest.mark.parametrize("name", cases(MODELS, "spherical", "shared low rank"))
def test_the_effective_population_is_the_projected_one(x64, name):
    posterior = updated(prior(name))
    assert_alike(obc.project(posterior, A), obc.project(obc.effective(posterior), A))


@pytest.mark.parametrize("name", cases([name for name in MODELS if "spherical" not in name], "general"))
def test_an_update_commutes(x64, name):
    assert_alike(updated(obc.project(prior(name), A), X @ A.T), obc.project(updated(prior(name)), A))


@pytest.mark.exhaustive
def test_a_spherical_models_evidence_is_that_of_one_variance(x64):
    """The projected rows are jointly t, with the scale of a row's A A^T within and between the rows of a class."""
    model = obc.project(prior("shared spherical"), A)
    between = np.eye(len(Y)) + (Y[:, None] == Y) / np.array([2, 0.5])[Y]
    joint = stats.multivariate_t((MEAN @ A.T)[Y].ravel(), np.kron(between, A @ A.T) * 2 * 6 / 4, df=4)
    evidence = obc.log_evidence(model, X @ A.T, Y, sampling="stratified")
    assert evidence == pytest.approx(joint.logpdf((X @ A.T).ravel()), rel=1e-10)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", MODELS)
def test_other_changes_of_features_agree(x64, name):
    model = updated(prior(name))
    assert_alike(obc.project(model, np.eye(6)[[4, 1]]), obc.marginal(model, [4, 1]))
    assert_alike(obc.project(model, SQUARE), obc.transform(model, obc.affine(SQUARE)), X)
    assert_alike(obc.project(obc.project(model, SQUARE[:4]), A[:, :4]), obc.project(model, A[:, :4] @ SQUARE[:4]))


@pytest.mark.exhaustive
@pytest.mark.parametrize("scale", [SQUARE, VARIANCES[0], 2.0])
@pytest.mark.parametrize("shift", [MEAN[0], 1.0])
def test_through_an_affine_map(x64, scale, shift):
    matrix = scale if np.ndim(scale) == 2 else scale * np.eye(6)
    moved = truth(matrix @ DENSE @ matrix.T, MEAN @ matrix.T + shift)
    assert_alike(obc.project(obc.transform(truth(), obc.affine(scale, shift)), A), obc.project(moved, A))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["general", "spherical", "shared low rank", "known"])
def test_drawn_populations_agree_in_law(x64, key, name):
    def logs(draw, key):
        return jax.vmap(lambda key: obc.log_density(draw(key), Z[:2]).ravel())(jax.random.split(key, 4000))

    model = prior(name)
    first, second = jax.random.split(key)
    before = logs(lambda key: obc.draw_population(key, obc.project(model, A)), first)
    after = logs(lambda key: obc.project(obc.draw_population(key, model), A), second)
    assert all(
        stats.ks_2samp(*pair).pvalue > 1e-4 for pair in zip(np.asarray(before).T, np.asarray(after).T, strict=True)
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("shared", [False, True])
def test_an_improper_prior(x64, shared):
    flat = obc.noninformative_model("independence_jeffreys", classes=2, features=6, shared=shared)
    rows, labels = oracle.random_sample(30, 2, 6)
    before = obc.project(flat, A)
    assert_alike(obc.update(before, rows @ A.T, labels), obc.project(obc.update(flat, rows, labels), A))
    with pytest.raises(ValueError, match="improper"):
        obc.effective(obc.update(before, X @ A.T, Y))


@pytest.mark.exhaustive
def test_a_class_that_cannot_occur_may_stay_undefined(x64):
    model = obc.gaussian_model(nu=[1, 0], m=MEAN, c=[1, 0], dof=3, S=1)

    def error(A):
        return obc.true_error(obc.project(obc.effective(model), A), obc.linear_classifier([1, 1], 0)).value

    def by_model(A):
        return obc.estimate_error(obc.project(model, A), obc.linear_classifier([1, 1], 0)).value

    np.testing.assert_allclose(jax.grad(error)(A), jax.grad(by_model)(A), rtol=1e-8)
    assert np.isnan(obc.project(obc.effective(model), A).mean[1]).all()


def members_models(key):
    seen = np.random.default_rng(1).random((12, 6)) > 0.15
    rows, labels = oracle.random_sample(12, 2, 6)
    plain = obc.gaussian_model(nu=1, m=MEAN, dof=8, S=6, shared=True)
    return {
        "finite": lambda: obc.finite_model([truth(), truth(mean=-MEAN)], [1, 3]),
        "unlike": lambda: updated(obc.mixture_model([prior(name) for name in ("general", "spherical", "known")])),
        "alike": lambda: obc.mixture_model([prior("spherical"), updated(prior("spherical"))], [1, 2]),
        "Gibbs": lambda: obc.update(plain, rows, labels, observed=seen, key=key),
        "transfer": lambda: obc.transfer_prior(plain, plain, rows, labels, relatedness=0.5, key=key),
    }


@pytest.mark.parametrize("name", cases(["finite", "unlike", "alike", "Gibbs", "transfer"], "finite"))
def test_members_are_projected(x64, key, name):
    model = members_models(key)[name]()
    projected = obc.project(model, A)
    assert_alike(projected, obc.project(obc.effective(model), A))
    assert_alike(obc.project(model, np.eye(6)[[4, 1]]), obc.marginal(model, [4, 1]))
    np.testing.assert_array_equal(projected.weights, model.weights)
    assert getattr(projected, "effective_draws", None) == getattr(model, "effective_draws", None)
    assert updated(projected, X @ A.T).space == obc.Reals(2)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["general", "shared spherical", "low rank", "known", "population", "mixture"])
def test_the_laws_of_a_family(key, name):
    if name in MODELS:
        thing = obc.gaussian_model(nu=3, m=MEAN, **MODELS[name] | ({} if name == "known" else {"dof": 8}))
    else:
        student = obc.student_population(mean=MEAN, scale=COVARIANCES["low rank"][0], dof=4)
        thing = student if name == "population" else obc.mixture_population([student, truth()])
    obc.testing.check(obc.project(thing, A), key)


@pytest.mark.parametrize("name", cases(RIGHT))
def test_second_and_third_derivatives(x64, name):
    first = jax.grad(lambda t: RIGHT[name](t).sum())
    orders = jax.jit(lambda t: jnp.stack([first(t), *jax.jvp(jax.grad(first), (t,), (1.0,))]))
    differences = (orders(0.1 + 1e-5) - orders(0.1 - 1e-5)) / 2e-5
    np.testing.assert_allclose(orders(0.1)[1:], differences[:2], rtol=1e-6)


@pytest.mark.parametrize("name", ["diagonal", "blocks", "low rank", "model", "spherical"])
def test_many_features_form_no_square(name):
    side = 20_000
    mean = np.zeros((2, side))
    ones = obc.diagonal(np.ones(side))
    make = {
        "diagonal": lambda: truth(ones, mean),
        "blocks": lambda: truth(obc.block_diagonal(np.tile(np.eye(4), (side // 4, 1, 1))), mean),
        "low rank": lambda: truth(obc.low_rank(1, np.ones((side, 2))), mean),
        "model": lambda: obc.update(obc.gaussian_model(nu=1, m=mean, dof=4, S=ones), mean + 1, [0, 1]),
        "spherical": lambda: obc.gaussian_model(nu=1, m=mean, dof=4, S=1, covariance="spherical"),
    }[name]

    def total(A):
        return sum(leaf.sum() for leaf in jax.tree.leaves(obc.project(make(), A)))

    program = str(jax.make_jaxpr(jax.grad(total))(np.ones((3, side), np.float32)))
    assert f"3,{side}]" in program and f"{side},{side}" not in program


def test_nearly_dependent_rows_keep_their_digits():
    """A A^T has a condition number of 1e8 here, which float32 cannot factor."""
    close = np.stack([A[0], A[0] + 2e-4 * A[1]]).astype(np.float32)
    wanted = np.linalg.cholesky(close.astype(float) @ DENSE @ close.T)
    np.testing.assert_allclose(obc.project(truth(), close).factor.root, wanted, rtol=5e-3)


@pytest.mark.exhaustive
def test_the_units_of_the_features_do_not_matter():
    units = 10.0 ** np.array([-6, 6, 0, 3, 5, 4])
    scaled = truth(units[:, None] * DENSE * units, MEAN * units)
    np.testing.assert_allclose(obc.project(scaled, A / units).cov, A @ DENSE @ A.T, rtol=1e-5)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (A.T, r"shape \(d, 6\).*transpose"),
        (A[0], r"give \[A\]"),
        (A[:0], r"shape \(d, 6\)"),
        (A[None], r"shape \(d, 6\)"),
        (np.ones((7, 6)), "at most 6 rows"),
        (A * [[1], [np.inf]], r"A\[1, 0\] is -?inf"),
        (np.ma.masked_less(A, 0), "masked"),
        (A * [[1], [0]], "linearly independent"),
        (A[[0, 0]] * [[1], [0.3]], "linearly independent"),
        (A * 1e25, "out of range"),
        ("A", "real numbers"),
    ],
)
def test_a_bad_matrix(matrix, message):
    with pytest.raises(ValueError, match=message):
        obc.project(truth(), matrix)


@pytest.mark.exhaustive
def test_every_matrix_of_too_low_a_rank_is_caught():
    rng = np.random.default_rng(2)
    matrices = rng.normal(size=(2000, 4, 3)) @ rng.normal(size=(2000, 3, 6))
    assert np.isnan(jax.vmap(obc.project, (None, 0))(prior("general"), matrices).m).all()


@pytest.mark.parametrize("name", cases(["general", "spherical", "population"], "general"))
def test_a_bad_matrix_spoils_only_its_own_member(name):
    thing = prior(name) if name in MODELS else truth()
    batch = jax.jit(jax.vmap(obc.project, (None, 0)))(thing, np.stack([A, A[[0, 0]], A * np.nan]))
    for leaf, wanted in zip(*map(jax.tree.leaves, (batch, obc.project(thing, A))), strict=True):
        np.testing.assert_allclose(leaf[0], wanted, rtol=1e-5, atol=1e-6)
        assert np.isnan(leaf[1:]).all()


def diagonal_model():
    return obc.gaussian_model(nu=1, m=MEAN, dof=4, S=1, covariance="diagonal")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (diagonal_model, "diagonal model has no exact projection.*general"),
        (lambda: obc.effective(diagonal_model()), "independent t features"),
        (lambda: obc.transform(truth(), obc.log_scale()), "affine bijector"),
        (lambda: obc.poisson_population(rate=np.ones((2, 6))), "6 counts.*marginal"),
        (lambda: obc.discrete_model(beta=np.ones((2, 6))), "6 bins"),
        (lambda: obc.linear_classifier(A[0], 0), "Project its model"),
        (lambda: X, "must be a model"),
    ],
)
def test_what_has_no_exact_projection(make, message):
    with pytest.raises(ValueError, match=message):
        obc.project(make(), A)


class Plain(obc.Population):
    c: jax.Array
    mean: jax.Array
    space = property(lambda self: obc.Reals(self.mean.shape[-1]))


class Projecting(Plain):
    def project(self, A):
        return obc.gaussian_population(c=self.c, mean=self.mean @ A.T, cov=A @ A.T)


class Unmoved(Plain):
    def project(self, A):
        return self


def test_a_users_family(x64):
    np.testing.assert_allclose(obc.project(Projecting([0.4, 0.6], MEAN), A).cov[1], A @ A.T, rtol=1e-12)
    with pytest.raises(ValueError, match=r"A Plain has no exact projection\. Define its method project"):
        obc.project(Plain([0.4, 0.6], MEAN), A)
    with pytest.raises(ValueError, match="must have 2 classes and 2 features"):
        obc.project(Unmoved([0.4, 0.6], MEAN), A)
