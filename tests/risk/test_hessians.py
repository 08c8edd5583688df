"""Second derivatives of errors against second differences of quadrature."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxobc as obc
from jaxobc.compiler import shortcuts
from tests import oracle
from tests.numerics.test_quadratic_form import planar_oracle
from tests.risk.test_gradients import LOSS, Moves

exhaustive = pytest.mark.exhaustive
LOSS_OF_THREE = np.array([[0, 1, 2], [1, 0, 1], [3, 1, 0.0]])
REFERRAL = np.array([[0, 1], [1, 0], [0.3, 0.25]])
MODES = [*itertools.product([jax.jacfwd, jax.jacrev], repeat=2)]


def second_differences(function, count, h):
    steps = h * np.eye(count)
    table = np.zeros((count, count))
    for i, j in itertools.combinations_with_replacement(range(count), 2):
        corners = [a * b * function(a * steps[i] + b * steps[j]) for a in (1, -1) for b in (1, -1)]
        table[i, j] = table[j, i] = sum(corners) / (4 * h * h)
    return table


def in_two_steps(moves, function):
    """A function of two steps, each of which moves every argument."""
    mixing = np.random.default_rng(2).uniform(-0.6, 0.6, (len(moves.origin), 2))
    return lambda steps, *key: function(*key, **moves(mixing[:, 0] * steps[0] + mixing[:, 1] * steps[1]))


def assert_exact(moves, ours, theirs, modes=MODES[1:2], rtol=1e-4):
    ours = in_two_steps(moves, ours)
    expected = second_differences(in_two_steps(moves, theirs), 2, 1e-3)
    for outer, inner in modes:
        np.testing.assert_allclose(jax.jit(outer(inner(ours)))(np.zeros(2)), expected, atol=rtol * abs(expected).max())


def assert_unbiased(hessian, expected, key, repeats=32, slack=2e-3):
    drawn = np.asarray(jax.jit(lambda keys: jax.lax.map(hessian, keys))(jax.random.split(key, repeats)), float)
    assert 4 * stats.sem(drawn).max() < abs(expected).max() / 8
    np.testing.assert_array_less(abs(drawn.mean(0) - expected), 4 * stats.sem(drawn) + slack * abs(expected).max())


def assert_sampled(moves, ours, theirs, key, h=1e-2, mode=MODES[1], **options):
    hessian = mode[0](mode[1](in_two_steps(moves, ours)))
    expected = second_differences(in_two_steps(moves, theirs), 2, h)
    assert_unbiased(lambda key: hessian(jnp.zeros(2), key), expected, key, **options)


def bee(key=None, *, loss=None, **model):
    return obc.estimate_error(obc.gaussian_model(**model), loss=loss, key=key).value


def bee_on_a_line(*, loss, **model):
    """From the crossings and the distribution functions, for one feature."""
    c = oracle.class_probabilities(model)
    laws = [stats.t(k, centre[0], np.sqrt(scale[0, 0])) for centre, scale, k in oracle.effective(model)]

    def risks(x):
        return special.softmax([law.logpdf(x) for law in laws], 0).T @ (c * loss).T

    grid = np.sinh(np.linspace(-9, 9, 4001))
    best = risks(grid).argmin(1)
    changes = np.flatnonzero(np.diff(best))
    cuts = [optimize.brentq(lambda x, i=i: np.diff(risks(x)[best[i : i + 2]])[0], *grid[i : i + 2]) for i in changes]
    masses = np.diff([law.cdf([-np.inf, *cuts, np.inf]) for law in laws]).T
    return (masses * c * loss[best[[0, *changes + 1]]]).sum()


def least_risk_on_a_plane(joint, loss):
    """The midpoint rule, for a function from points to c f(x | y)."""
    x, areas = oracle.plane_grid(700)
    return (joint(x) @ loss.T).min(1) @ areas


def bee_on_a_plane(*, loss, **model):
    return least_risk_on_a_plane(lambda x: np.exp(oracle.log_density(model, x)) * model["c"], loss)


def quadric_error(model, A, a, b, loss):
    """Of class 1 where x.A x + a.x + b > 0, for two features."""
    above = []
    for centre, scale, k in oracle.effective(model):
        root = np.linalg.cholesky(scale)
        form = root.T @ A @ root, root.T @ (A @ centre + a / 2), centre @ A @ centre + a @ centre + b
        above.append(planar_oracle(*form, None if k == np.inf else k))
    return oracle.class_probabilities(model) @ (loss[0] + (loss[1] - loss[0]) * above)


def bee_of_a_quadric(*, loss, **model):
    """Class 1 is where w0 (k + q0) > w1 (k + q1), if both classes have k degrees of freedom."""
    stakes = oracle.class_probabilities(model) * (loss[[1, 0], [0, 1]] - loss.diagonal())
    A = a = b = 0
    for sign, stake, (centre, scale, k) in zip((1, -1), stakes, oracle.effective(model), strict=True):
        weight = sign * (stake / np.sqrt(np.linalg.det(scale))) ** (-2 / (k + 2))
        precision = weight * np.linalg.inv(scale)
        A += precision
        a -= 2 * precision @ centre
        b += centre @ precision @ centre + weight * k
    return quadric_error(model, A, a, b, loss)


def symmetric_prior(side):
    """Its OBC is a plane, which any step in nu, c or the loss bends."""
    return oracle.random_prior("general", True, side=side) | {"nu": np.full(2, 2.0), "c": np.full(2, 0.5)}


@pytest.mark.parametrize(
    "is_plane", [pytest.param(True, marks=pytest.mark.slow), pytest.param(False, marks=exhaustive)]
)
def test_the_bee_of_a_shared_covariance(x64, is_plane):
    prior = symmetric_prior(2) if is_plane else oracle.random_prior("general", True)
    moves = Moves(loss=1 - np.eye(2) if is_plane else LOSS, **prior)
    assert_exact(moves, bee, bee_of_a_quadric, MODES[1:2] if is_plane else MODES)


@exhaustive
@pytest.mark.parametrize("side", [1, 2])
def test_a_plane_and_a_quadric_that_is_almost_one_in_float32(side):
    prior = symmetric_prior(side)
    hessian = jax.jit(jax.hessian(lambda nu: bee(**prior | {"nu": nu})))
    theirs = bee_on_a_line if side == 1 else bee_of_a_quadric
    expected = second_differences(lambda step: theirs(loss=1 - np.eye(2), **prior | {"nu": 2 + step}), 2, 3e-3)
    for gap in (0.0, 3e-7, 1e-5):
        np.testing.assert_allclose(hessian(jnp.array([2, 2 + gap])), expected, atol=1e-3 * abs(expected).max())


@exhaustive
def test_a_plane_under_heavy_tails_is_right_or_nan(x64):
    def hessian(kappa):
        return jax.hessian(lambda nu: bee(**prior | {"nu": nu, "kappa": kappa}))(prior["nu"])

    def theirs(step):
        return bee_of_a_quadric(loss=1 - np.eye(2), **prior | {"nu": 2 + step, "kappa": 3.0})

    prior = symmetric_prior(2)
    below, at_two = jax.jit(jax.vmap(hessian))(np.array([2.5, 3]))
    assert np.isnan(below).all()
    np.testing.assert_allclose(at_two, second_differences(theirs, 2, 1e-3), rtol=1e-3)


@exhaustive
@pytest.mark.parametrize("covariance", ["known", "spherical", "general"])
def test_the_error_of_a_quadratic_rule(x64, covariance):
    def ours(Square, a, b, loss, **model):
        return obc.estimate_error(obc.gaussian_model(**model), obc.quadratic_classifier(Square, a, b), loss=loss).value

    def theirs(Square, a, b, loss, **model):
        return quadric_error(model, Square, a, b, loss)

    rule = {"Square": np.array([[1, 0.7], [0.7, -0.4]]), "a": np.array([0.4, 1.2]), "b": -0.3}
    assert_exact(Moves(loss=LOSS, **rule, **oracle.random_prior(covariance, False)), ours, theirs)


@exhaustive
def test_the_true_error_of_qda_in_its_sample(x64):
    X, y = oracle.random_sample(12)
    truth = oracle.random_prior("known", False, seed=2) | {"nu": 1e14}

    def ours(X, mean):
        population = obc.gaussian_population(c=truth["c"], mean=mean, cov=truth["Sigma"])
        return obc.true_error(population, obc.rules.qda()(None, X, y)).value

    def theirs(X, mean):
        A = a = b = 0
        for sign, rows in ((1, X[y == 0]), (-1, X[y == 1])):
            cov = np.cov(rows.T, bias=True)
            precision = sign * np.linalg.inv(cov)
            A += precision
            a -= 2 * precision @ rows.mean(0)
            b += rows.mean(0) @ precision @ rows.mean(0) + sign * np.linalg.slogdet(cov)[1]
        return quadric_error(truth | {"m": mean}, A, a, b, 1 - np.eye(2))

    assert_exact(Moves(X=X, mean=truth["m"]), ours, theirs, MODES[1::2])


@exhaustive
@pytest.mark.parametrize(("covariance", "loss"), [("general", LOSS), ("general", REFERRAL), ("known", REFERRAL)])
def test_the_bee_of_one_feature(x64, covariance, loss):
    moves = Moves(loss=loss, **oracle.random_prior(covariance, False, side=1) | {"m": np.array([[-1.0], [1.0]])})
    assert_exact(moves, bee, bee_on_a_line)


@pytest.mark.parametrize(
    "mode", [pytest.param(mode, marks=pytest.mark.slow if mode == MODES[1] else exhaustive) for mode in MODES]
)
def test_the_sampled_bee_of_three_classes(key, mode):
    prior = oracle.random_prior("known", False, 3, side=1) | {"m": np.array([[-1.0], [0.5], [2.0]])}
    assert_sampled(Moves(loss=LOSS_OF_THREE, **prior), bee, bee_on_a_line, key, h=1e-3, mode=mode)


@exhaustive
@pytest.mark.parametrize(
    ("covariance", "shared", "loss", "without"),
    [
        ("general", False, LOSS, ()),
        ("general", False, REFERRAL, ("coordinates",)),
        ("diagonal", True, LOSS_OF_THREE, ()),
        ("known", False, LOSS_OF_THREE, ()),
        ("spherical", True, 1 - np.eye(5), ()),
    ],
)
def test_the_sampled_bee_of_two_features(key, covariance, shared, loss, without):
    moves = Moves(loss=loss, **oracle.random_prior(covariance, shared, loss.shape[1], seed=3))
    with shortcuts.turned_off(*without):
        assert_sampled(moves, bee, bee_on_a_plane, key, slack=5e-3)


@exhaustive
def test_a_mixture_in_its_members_and_weights(key):
    def ours(key, members, weights):
        stack = jax.vmap(lambda mean: obc.gaussian_population(mean=mean, cov=1))(members)
        return obc.bayes_error(obc.mixture_population(stack, weights), key=key).value

    def theirs(members, weights):
        def joint(x):
            return stats.norm.pdf(x[:, None, None] - members).prod(-1).mT @ weights / weights.sum() / 3

        return least_risk_on_a_plane(joint, 1 - np.eye(3))

    members = np.random.default_rng(0).normal(size=(2, 3, 2))
    assert_sampled(Moves(members=members, weights=np.array([1.0, 2])), ours, theirs, key, slack=5e-3)


@exhaustive
def test_counts_have_no_boundary(key):
    def ours(key, rate):
        return obc.bayes_error(obc.poisson_population(rate=rate), key=key, method="sampled").value

    def theirs(rate):
        x = np.stack(np.meshgrid(np.arange(40), np.arange(40)), -1).reshape(-1, 1, 2)
        return 1 - stats.poisson.pmf(x, rate).prod(-1).max(1).sum() / 3

    assert_sampled(Moves(rate=np.array([[1.0, 2.1], [3.2, 1.3], [4.1, 5.3]])), ours, theirs, key, h=1e-4)


@exhaustive
@pytest.mark.parametrize("side", [5, 20])
def test_sampled_and_exact_agree_in_many_features(key, side):
    prior = oracle.random_prior("general", True, side=side)
    prior |= {"m": prior["m"] / side**0.5, "S": prior["S"] + 3 * np.eye(side)}

    def error(steps, key=None, method="exact"):
        model = obc.gaussian_model(**prior | {"m": prior["m"] * (1 + steps[0]), "nu": prior["nu"] * (1 + steps[1])})
        return obc.estimate_error(model, key=key, method=method).value

    expected = np.asarray(jax.jit(jax.hessian(error))(jnp.zeros(2)))
    assert_unbiased(lambda key: jax.hessian(error)(jnp.zeros(2), key, "sampled"), expected, key, repeats=128)


@exhaustive
@pytest.mark.parametrize("method", ["exact", "sampled"])
def test_a_batch_that_is_unrolled_and_an_eager_call(key, method):
    def error(t):
        population = obc.gaussian_population(mean=[[0, 0], [1, t]], cov=jnp.stack([jnp.eye(2), t * jnp.eye(2)]))
        return obc.bayes_error(population, key=key, samples=64, method=method).value

    batch = jax.jit(jax.vmap(jax.hessian(error)))(jnp.linspace(0.5, 2, 64))
    np.testing.assert_allclose(batch[-1], jax.hessian(error)(2.0), rtol=1e-3)


@exhaustive
@pytest.mark.parametrize("method", ["exact", "sampled"])
def test_under_shard_map(key, method):
    def bend(t, key):
        def error(t):
            population = obc.gaussian_population(mean=[[0, 0], [1, 1]], cov=jnp.stack([jnp.eye(2), t * jnp.eye(2)]))
            return obc.bayes_error(population, key=key, samples=64, method=method).value

        return jax.hessian(error)(t)

    each = jax.vmap(bend)
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), "sets")
    inputs = jnp.array([0.5, 2]), jax.random.split(key)
    sharded = jax.shard_map(each, mesh=mesh, in_specs=jax.P("sets"), out_specs=jax.P("sets"))
    np.testing.assert_allclose(jax.jit(sharded)(*inputs), jax.jit(each)(*inputs), rtol=1e-3)


def widening(t, side, classes=2):
    cov = jnp.stack([jnp.eye(side)] * (classes - 1) + [t * jnp.eye(side)])
    return obc.gaussian_population(mean=np.outer(np.arange(classes), np.ones(side)), cov=cov)


IN_A_LOOP = {
    "contour": lambda t, key: obc.bayes_error(widening(t, 2)),
    "crossings": lambda t, key: obc.bayes_error(obc.student_population(mean=[[0], [t]], scale=1, dof=[3, 4])),
    "sampled": lambda t, key: obc.bayes_error(widening(t, 1, 3), key=key, samples=64),
    "counts": lambda t, key: obc.bayes_error(
        obc.poisson_population(rate=[[1, t], [3, 2], [t, 5]]), key=key, samples=64
    ),
    "a density by quadrature": lambda t, key: obc.Estimate.exact(
        obc.log_density(obc.effective(obc.negative_binomial_model(a=[[t], [2]], b=1, size=t)), [3])[0]
    ),
    "the evidence": lambda t, key: obc.Estimate.exact(
        obc.log_evidence(obc.gaussian_model(nu=t, m=np.eye(2, 12), dof=5, S=t), *oracle.random_sample(30, side=12))
    ),
}


def in_a_loop(function, key, loop):
    return lambda t: (loop(lambda factor: function(t * factor, key).value)(jnp.array([1, 1.5])) ** 2).sum()


def scanned(function):
    return lambda xs: jax.lax.map(function, xs)


@exhaustive
@pytest.mark.parametrize("name", IN_A_LOOP)
def test_in_a_users_loop(key, name):
    """JAX 0.10 drops derivative rules there."""
    looped, mapped = (jax.jit(jax.hessian(in_a_loop(IN_A_LOOP[name], key, loop)))(2.0) for loop in (scanned, jax.vmap))
    np.testing.assert_allclose(looped, mapped, rtol=1e-3)


def test_a_count_is_refused_in_a_users_loop(key):
    def error(t, key):
        return obc.true_error(widening(t, 1), obc.linear_classifier([1], -1), key=key, samples=16, method="sampled")

    with pytest.raises(NotImplementedError, match="first derivative only"):
        jax.eval_shape(jax.hessian(in_a_loop(error, key, scanned)), 2.0)


def mixed(t):
    members = [obc.gaussian_model(nu=nu, m=[[0], [1]], covariance="known", Sigma=1) for nu in (1, 2)]
    return obc.mixture_model(members, [t, 1])


def bent(t):
    gaussian = obc.gaussian_population(mean=[[0], [1], [t]], cov=1)
    return obc.mixture_population([obc.transform(gaussian, obc.bijector(jnp.sinh, jnp.arcsinh)), gaussian])


@exhaustive
@pytest.mark.parametrize(
    ("function", "message"),
    [
        pytest.param(
            lambda key, s, t: (
                obc.estimate_mse(mixed(t), obc.linear_classifier([1], s), key=key, method="sampled").value
            ),
            "first derivative only",
            id="the choice of a member, then the rule",
        ),
        pytest.param(
            lambda key, s, t: obc.mocu(mixed(t), loss=[[0, s], [1, 0]], key=key, draws=4).value,
            "first derivative only",
            id="mocu",
        ),
        pytest.param(lambda key, s, t: obc.bayes_error(bent(s + t), key=key).value, "built-in", id="a user's map"),
        pytest.param(
            jax.grad(
                lambda key, s, t: obc.bayes_error(obc.gaussian_population(mean=[[0], [s], [t]], cov=1), key=key).value,
                1,
            ),
            "two derivatives only",
            id="a third",
        ),
    ],
)
def test_what_is_left_raises(key, function, message):
    with pytest.raises(NotImplementedError, match=message):
        jax.eval_shape(jax.grad(jax.jit(jax.grad(function, 1)), 2), key, 1.0, 2.0)
