"""The power prior and the joint Wishart model, against checked cases, closed forms and simulation."""

import pickle

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import linalg, stats
from scipy.special import logsumexp

import jaxobc as obc
import jaxobc.testing
from jaxobc.models.monte_carlo import MonteCarloWarning
from jaxobc.models.transfer.domains import symmetric_root
from jaxobc.models.transfer.sampler import Proposal, sampler_noise
from jaxobc.numerics.random.noise import fill, repeated

TARGET, SOURCE = np.array([[1.0, 2], [0, -1], [2, 1]]), np.array([[1.0, 0], [3, 2], [-1, -1], [0, 1], [2, 3]])
OF_TARGET, OF_SOURCE, S = np.zeros(3), np.zeros(5), np.array([[4.0, 1], [1, 3]])
LABELS, LINE = np.array([0, 1, 0, 1, 1]), obc.linear_classifier([1.0, 1.0], -1.0)


def one_class(side=2, **options):
    return obc.gaussian_model(nu=1, m=np.zeros((1, side)), kappa=6, S=S[:side, :side], **options)


def two_classes(side=2, **options):
    return obc.gaussian_model(**{"nu": 1, "m": [[0] * side, [1] * side], "kappa": 6, "S": S[:side, :side]} | options)


def log_f(model, x):
    return obc.log_density(obc.effective(model), x)


def above(model, a, cut):
    """P(a . X > cut), as a class's error under a model that has that class twice."""
    return obc.class_errors(model, obc.linear_classifier(a, -cut))


def twice(side, **options):
    prior = two_classes(side, m=np.zeros((2, side)))
    borrowed = obc.transfer_prior(prior, prior, np.tile(SOURCE[:, :side], (2, 1)), np.repeat([0, 1], 5), **options)
    return obc.update(borrowed, np.tile(TARGET[:, :side], (2, 1)), np.repeat([0, 1], 3))


def test_the_checked_power_prior(x64):
    prior = obc.power_prior(one_class(), SOURCE, OF_SOURCE, weight=0.5, tau=4)
    assert log_f(obc.update(prior, TARGET, OF_TARGET), [1, 1])[0] == pytest.approx(-2.0116826755, abs=1e-9)
    assert obc.log_evidence(prior, TARGET, OF_TARGET) == pytest.approx(-9.6812368811, abs=1e-9)


def test_a_power_prior_takes_any_model_and_leaves_c_alone():
    prior = obc.power_prior(obc.discrete_model(beta=[[1, 1], [1, 2]], alpha=2), [0, 1, 1], [0, 0, 1], tau=np.inf)
    assert prior.beta.tolist() == [[1.5, 1.5], [1, 2.5]] and prior.alpha.tolist() == [2, 2]
    plain = two_classes(alpha=1)
    mixed = obc.power_prior(obc.mixture_model([obc.transform(plain, obc.affine(2.0, 0.0))] * 2), SOURCE, LABELS, tau=4)
    base = mixed.members[0].base
    assert base.nu.tolist() == pytest.approx([1 / (1 / 2 + 1 / 4), 1 / (1 / 2.5 + 1 / 4)])
    assert base.alpha.tolist() == [1, 1]


def test_the_checked_case_of_one_feature(x64):
    posterior = twice(1)
    assert log_f(posterior, [1])[0] == pytest.approx(-1.1109602040, abs=1e-9)
    tail = above(posterior, [1.0], 3)
    assert tail.value[0] == pytest.approx(0.0391200056, abs=1e-9) and tail.stderr[0] == 0


def one_feature_evidence(target, source, scales, alpha, kappa=6):
    """Of both samples, from the 2F1 itself."""
    (t, s), total = (scale / (1 - alpha**2) for scale in scales), 0
    after = [P + (x**2).sum() - x.sum() ** 2 / (1 + len(x)) for P, x in ((t, target), (s, source))]
    for A, n in zip(after, (len(target), len(source)), strict=True):
        total += -np.log(1 + n) / 2 - n / 2 * np.log(np.pi) - (kappa + n) / 2 * np.log(A)
        total += mpmath.loggamma((kappa + n) / 2) - mpmath.loggamma(kappa / 2)
    series = mpmath.hyp2f1(
        (kappa + len(source)) / 2, (kappa + len(target)) / 2, kappa / 2, alpha**2 * t * s / np.prod(after)
    )
    return float(total - kappa / 2 * np.log((1 - alpha**2) / np.prod(scales)) + mpmath.log(series))


@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-7), ("f4", 3e-3)])
def test_the_diagonal_model_against_the_hypergeometric_function(x64, dtype, tolerance):
    source, x = np.random.default_rng(0).normal(size=(300, 2)) * [2, 0.5], np.array([2.5, -1])
    priors = [
        obc.gaussian_model(nu=1, m=np.zeros((1, 2), dtype), kappa=6, S_diag=scales, covariance="diagonal")
        for scales in ([4, 3], [9, 1])
    ]
    for alpha in (0, 0.5, 0.99):
        prior = obc.transfer_prior(*priors, source, np.zeros(300), relatedness=alpha)
        none, some, more = (
            sum(
                one_feature_evidence(rows[:, j], source[:, j], scales, alpha)
                for j, scales in enumerate([(4, 9), (3, 1)])
            )
            for rows in (TARGET[:0], TARGET, np.vstack([TARGET, x]))
        )
        assert obc.log_evidence(prior, TARGET, OF_TARGET) == pytest.approx(some - none, abs=tolerance)
        assert log_f(obc.update(prior, TARGET, OF_TARGET), x)[0] == pytest.approx(more - some, abs=tolerance)


@pytest.mark.slow
def test_the_checked_general_case():
    """The bounds are four standard errors of 65,536 draws."""
    posterior = twice(2, draws=2**16)
    assert log_f(posterior, [1, 1])[0] == pytest.approx(-2.1005760181, abs=6e-3)
    tail = above(posterior, [1.0, 1.0], 3)
    assert 1e-5 < tail.stderr[0] < 4e-4 and abs(tail.value[0] - 0.22297) < 4 * np.hypot(tail.stderr[0], 7e-5)
    prior = obc.transfer_prior(one_class(), one_class(), SOURCE, OF_SOURCE, draws=2**16)
    both = obc.log_evidence(prior, TARGET, OF_TARGET) + obc.log_evidence(one_class(), SOURCE, OF_SOURCE)
    assert both == pytest.approx(-30.3969254675, abs=4e-3)


@jax.jit
def sampled(kappa, source_rows, target_rows, rho, seed):
    noise = fill(repeated(sampler_noise(len(rho)), 4096), jnp.array([seed, 0], jnp.uint32), rho.dtype)
    return jax.vmap(Proposal.of(kappa + source_rows, kappa + target_rows, kappa, rho).draw)(noise)


def terminating_series(kappa, rows, xi):
    """log 2F1 where one domain has two rows. Euler's transformation leaves a sum of symmetric polynomials."""
    i = np.arange(len(xi))
    terms = np.poly(-xi) * np.r_[1, np.cumprod((rows + i) / (kappa - i))]
    return np.log(terms.sum()) - (kappa + rows + 2) / 2 * np.log1p(-xi).sum()


@pytest.mark.parametrize("top", [0, 0.05, 0.4, 0.9])
def test_the_sampler_against_a_series_that_terminates(top):
    """In ten features: the mean weight, and the trace identity with the exact derivative."""
    kappa, xi = 22.0, top * np.linspace(1, 0.3, 10)
    for source_rows, target_rows in ((200.0, 2.0), (2.0, 50.0)):
        lower, logs = (np.asarray(a, float) for a in sampled(kappa, source_rows, target_rows, jnp.sqrt(xi), 1))
        rows, weights = max(source_rows, target_rows), np.exp(logs - logsumexp(logs))
        stderr = (weights * len(logs)).std() / len(logs) ** 0.5
        assert 1 / (weights**2).sum() > 0.25 * len(logs)
        expected = terminating_series(kappa, rows, xi)
        assert logsumexp(logs) - np.log(len(logs)) == pytest.approx(expected, abs=4 * stderr + 1e-4 + 1e-6 * expected)
        slope = np.diff([terminating_series(kappa, rows, xi * (1 + step)) for step in (-1e-6, 1e-6)])[0] / 2e-6
        misses = (lower**2).sum((1, 2)) - 10 * (kappa + target_rows) - 2 * slope
        assert abs(weights @ misses) < 4 * np.linalg.norm(weights * misses)


def test_the_trace_identity_where_both_domains_have_many_rows():
    xi = 0.2 * np.linspace(1, 0.3, 10)
    lower, logs = (np.asarray(a, float) for a in sampled(22.0, 200.0, 50.0, jnp.sqrt(xi), 1))
    ends = [[logsumexp(sampled(22.0, 200.0, 50.0, jnp.sqrt(xi * g), s)[1]) for g in (0.98, 1.02)] for s in range(2, 10)]
    slopes, weights = np.diff(ends)[:, 0] / 0.04, np.exp(logs - logsumexp(logs))
    misses = (lower**2).sum((1, 2)) - 10 * 72 - 2 * slopes.mean()
    assert abs(weights @ misses) < 4 * np.hypot(np.linalg.norm(weights * misses), 2 * stats.sem(slopes))
    assert 1 / (weights**2).sum() > 0.5 * len(logs)


def test_the_symmetric_root_keeps_features_of_any_scale():
    scales = np.array([1e-4, 1, 1e3])
    matrix = np.array([[1, 0.9, 0.2], [0.9, 1, 0.3], [0.2, 0.3, 1]]) * np.outer(scales, scales)
    root = np.asarray(jax.jit(symmetric_root)(jnp.asarray(matrix[None]))[0], float)
    assert root @ root.T == pytest.approx(matrix, rel=1e-5)
    assert root == pytest.approx(linalg.sqrtm(matrix), abs=1e-3)


@pytest.mark.long
@pytest.mark.parametrize(("side", "covariance"), [(4, "general"), (2, "diagonal")])
def test_simulation_based_calibration(side, covariance):
    """A truth drawn by SciPy has a uniform rank among its posterior's draws. The two S are not proportional."""
    rng, trials, kappa, alpha = np.random.default_rng(0), 2000, 2 * side + 1, 0.9
    scales = [stats.wishart(side + 2, np.eye(side)).rvs(random_state=rng) for _ in range(2)]
    scales = scales if covariance == "general" else [np.diag(np.diag(each)) for each in scales]
    frame = linalg.block_diag(*(np.linalg.inv(linalg.sqrtm(each)) for each in scales))
    M = frame @ np.kron([[1, alpha], [alpha, 1]], np.eye(side)) @ frame
    if covariance == "general":
        joint = stats.wishart(kappa, M).rvs(trials, random_state=rng)
    else:
        joint = np.zeros((trials, 2 * side, 2 * side))
        for j in range(side):
            joint[:, j::side, j::side] = stats.wishart(kappa, M[j::side, j::side]).rvs(trials, random_state=rng)
    Sigma = np.linalg.inv([joint[:, :side, :side], joint[:, side:, side:]])
    roots = np.linalg.cholesky(Sigma).mT
    means = rng.normal(size=(2, trials, 1, side)) @ roots
    target, source = (means[z] + rng.normal(size=(trials, n, side)) @ roots[z] for z, n in enumerate((8, 60)))
    priors = [obc.gaussian_model(nu=1, m=np.zeros((1, side)), kappa=kappa, S=s, covariance=covariance) for s in scales]

    def draws(key, target, source):
        own, rest = jax.random.split(key)
        prior = obc.transfer_prior(*priors, source, np.zeros(60), relatedness=alpha, draws=512, key=own)
        posterior = obc.update(prior, target, np.zeros(8))
        drawn = jax.vmap(obc.draw_population, (0, None))(jax.random.split(rest, 19), posterior)
        return drawn.mean[:, 0], jax.vmap(lambda each: each.cov[0])(drawn)

    def quantities(mean, cov):
        offsets, precision = np.concatenate([target, source], 1)[:, None] - mean[:, :, None], np.linalg.inv(cov)
        misfits = np.einsum("tdni,tdij,tdnj->tdn", offsets, precision, offsets)
        against_source = np.einsum("tdij,tij->td", precision, Sigma[1])
        plain = mean[..., 0], cov[..., 0, 0], cov.sum((-2, -1)), np.linalg.slogdet(cov)[1]
        return np.array([*plain, misfits[..., :8].sum(-1), against_source])

    keys = jax.random.split(jax.random.key(0), trials)
    drawn = jax.lax.map(lambda each: draws(*each), (keys, target, source))
    ranks = (quantities(*map(np.asarray, drawn)) < quantities(means[0], Sigma[0][:, None])).sum(-1)
    assert min(stats.chisquare(np.bincount(each, minlength=20)).pvalue for each in ranks) > 1e-3


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "options",
    [{"covariance": "diagonal"}, {"side": 1, "shared": True, "alpha": 3}, {}],
    ids=["diagonal", "one", "general"],
)
def test_the_laws_of_a_model(key, options):
    prior = two_classes(**options)
    model = obc.transfer_prior(prior, prior, SOURCE[:, : prior.features] * 2, LABELS, draws=1024)
    jaxobc.testing.check(model, key, samples=2**12)


@pytest.mark.exhaustive
def test_the_laws_of_a_power_prior(key):
    jaxobc.testing.check(obc.power_prior(two_classes(), SOURCE, LABELS, tau=4), key, samples=2**12)


@pytest.mark.exhaustive
@pytest.mark.parametrize("covariance", ["diagonal", "general"])
def test_with_no_relatedness_everything_is_as_for_the_target_alone(key, covariance, tmp_path):
    prior = two_classes(covariance=covariance, shared=True, alpha=2)
    borrowed = obc.transfer_prior(prior, prior, 5 * SOURCE, LABELS, relatedness=0)
    posterior, alone = (obc.update(each, TARGET, LABELS[:3], sampling="random") for each in (borrowed, prior))
    obc.save(tmp_path / "model.nc", posterior, rows=True)
    posterior = pickle.loads(pickle.dumps(obc.load(tmp_path / "model.nc")))
    assert obc.effective(posterior).c.tolist() == pytest.approx([4 / 7, 3 / 7])
    for function in (obc.estimate_error, obc.estimate_mse):
        found, expected = (function(each, LINE, key=key) for each in (posterior, alone))
        assert found.stderr > 0 and abs(found.value - expected.value) < 4 * np.hypot(found.stderr, expected.stderr)
    found, expected = (obc.roc(each, LINE, fpr=[0.2], key=key) for each in (posterior, alone))
    assert abs(found.tpr - expected.tpr) < 4 * np.hypot(found.tpr_stderr, expected.tpr_stderr)
    evidences = [obc.log_evidence(each, TARGET, LABELS[:3], sampling="random") for each in (borrowed, prior)]
    assert evidences[0] == pytest.approx(float(evidences[1]), abs=1e-4)


def test_updates_in_parts_lose_nothing_and_few_draws_warn():
    prior = two_classes()
    with pytest.warns(MonteCarloWarning, match="worth"):
        borrowed = obc.transfer_prior(prior, prior, SOURCE, LABELS, draws=32)
        whole = obc.update(borrowed, TARGET, LABELS[:3])
        first = obc.update(borrowed, TARGET, LABELS[:3], weights=[1, 0, 0])
        parts = obc.update(first, TARGET, LABELS[:3], weights=[0, 1, 1])
    assert np.asarray(parts.members.Sigma) == pytest.approx(np.asarray(whole.members.Sigma), rel=1e-3, abs=1e-4)
    assert 16 < whole.effective_draws <= 32
    with pytest.raises(NotImplementedError, match="only its log_evidence has a derivative"):
        jax.eval_shape(jax.grad(lambda X: obc.effective(obc.update(borrowed, X, LABELS[:3])).c[0]), TARGET)


@pytest.mark.parametrize(
    "covariance",
    [pytest.param("diagonal", marks=pytest.mark.slow), pytest.param("general", marks=pytest.mark.exhaustive)],
)
def test_the_evidence_tunes_and_averages_the_relatedness(covariance):
    rng, prior, grid = np.random.default_rng(1), two_classes(covariance=covariance), np.linspace(0.05, 0.95, 19)
    y = np.arange(80) % 2
    source, target = (rng.normal(size=(80, 2)) * spread + y[:, None] for spread in ([2, 0.4], [1.3, 0.55]))

    def at(alpha):
        return obc.transfer_prior(prior, prior, source, y, relatedness=alpha, draws=256)

    evidences = np.array([obc.log_evidence(at(alpha), target, y) for alpha in grid])
    tuned = obc.tune(at(0.5), obc.objectives.evidence(target[None], y[None]), steps=20, tolerance=1e-3).model
    assert 0.1 < grid[evidences.argmax()] < 0.9 and abs(tuned.relatedness - grid[evidences.argmax()]) < 0.05
    assert log_f(tuned, [1, 1]).tolist() == pytest.approx(log_f(at(tuned.relatedness), [1, 1]).tolist(), abs=2e-3)
    averaged = obc.update(obc.mixture_model([at(alpha) for alpha in grid[::9]]), target, y)
    assert np.asarray(averaged.log_weights) == pytest.approx(evidences[::9] - logsumexp(evidences[::9]), abs=2e-3)


def test_bad_input_names_its_cause():
    prior = two_classes()
    for make in (obc.power_prior, lambda *given: obc.transfer_prior(prior, *given)):
        with pytest.raises(ValueError, match=r"source: its points must have the target's features.*\(5, 1\)"):
            make(prior, SOURCE[:, :1], LABELS)
        with pytest.raises(
            ValueError, match=r"source: its classes must be the target's, 0 to 1, but y_source\[1\] is 2"
        ):
            make(prior, SOURCE, 2 * LABELS)
        with pytest.raises(ValueError, match="In the source: X must be finite"):
            make(prior, SOURCE * np.nan, LABELS)
    for message, options in {"weight must be from 0": {"weight": 1.5}, "tau must be positive": {"tau": 0}}.items():
        with pytest.raises(ValueError, match=message):
            obc.power_prior(prior, SOURCE, LABELS, **options)
    with pytest.raises(ValueError, match="tau is for the means of a Gaussian model"):
        obc.power_prior(obc.discrete_model(beta=[[1, 1], [1, 1]]), [0], [0], tau=4)
    others = {
        "agree in features, but source_prior has 1": two_classes(1),
        "agree in classes, but source_prior has 1": one_class(),
        "agree in covariance": two_classes(covariance="diagonal"),
        "has covariance='spherical'": two_classes(covariance="spherical"),
        "the same kappa": two_classes(kappa=7),
        "source_prior is improper": two_classes(nu=0),
    }
    for message, other in others.items():
        with pytest.raises(ValueError, match=message):
            obc.transfer_prior(prior, other, SOURCE, LABELS)
    with pytest.raises(ValueError, match="kappa > 2 D - 1 = 3, but kappa is 3"):
        obc.transfer_prior(*[two_classes(kappa=3)] * 2, SOURCE, LABELS)
    with pytest.raises(ValueError, match="relatedness must be at least 0 and below 1"):
        obc.transfer_prior(prior, prior, SOURCE, LABELS, relatedness=1)


def test_bad_traced_input_gives_nan():
    prior = two_classes(1)

    def both(value):
        joint = obc.transfer_prior(prior, prior, SOURCE[:, :1], LABELS, relatedness=value)
        power = obc.power_prior(prior, SOURCE[:, :1], LABELS, weight=value)
        return jnp.stack([obc.effective(each).c for each in (joint, power)])

    good, bad = jax.jit(jax.vmap(both))(jnp.array([0.5, 1.5]))
    assert np.isfinite(good).all() and np.isnan(bad).all()


@pytest.mark.parametrize("covariance", ["diagonal", pytest.param("general", marks=pytest.mark.slow)])
def test_tau_outlasts_an_update_of_a_transfer_prior(covariance):
    prior = two_classes(covariance=covariance)
    unrelated = obc.transfer_prior(prior, prior, SOURCE, LABELS, relatedness=0)
    joint, plain = (obc.power_prior(each, SOURCE + 3, LABELS, tau=0.1) for each in (unrelated, prior))
    found = obc.log_evidence(joint, TARGET, LABELS[:3])
    np.testing.assert_allclose(found, obc.log_evidence(plain, TARGET, LABELS[:3]), atol=0.05)
    joint, plain = (obc.update(each, TARGET, LABELS[:3]) for each in (joint, plain))
    np.testing.assert_allclose(joint.domains.target.m, plain.m, rtol=1e-5)
    np.testing.assert_allclose(log_f(joint, [1, 1]), log_f(plain, [1, 1]), atol=0.05)
