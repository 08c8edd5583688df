"""Rows without labels or with wrong ones, against quadrature, sums over all labellings, and calibration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxobc as obc
from jaxobc.base.things import unwrapped, wrapped
from jaxobc.models.monte_carlo import MonteCarloWarning
from tests.families import MEANS, Drawn, Means

exhaustive = pytest.mark.exhaustive

X = np.array([[-0.4, 0.3], [0.5, -0.6], [1.6, 0.9], [0.9, 1.7], [2.4, 1.1], [-1.2, 0.1], [2.0, 2.2]])
COUNTS = np.array([[1, 3], [0, 2], [5, 1], [3, 2], [7, 0], [1, 5], [6, 1]])
BINS = np.array([0, 1, 2, 1, 2, 0, 2])
Y = np.array([0, 0, 1, 1, 0, 0, 0])
LABELLED = np.arange(7) < 4
NOISE = np.array([[0.7, 0.1], [0.3, 0.9]])
NESTED = ~np.isin(np.arange(14), [3, 9]).reshape(7, 2)
EXPOSURE = np.array([1, 0.5, 2, 1, 3, 0.7, 1.5])
TABLE = obc.discrete_model(beta=[[3, 2, 1], [1, 1.5, 2]], alpha=[1, 2])


def gaussian(**options):
    belief = {"Sigma": 1} if options.get("covariance") == "known" else {"dof": 5, "mean_covariance": 1}
    return obc.gaussian_model(**{"nu": 1, "m": [[0, 0], [1, 1]]} | belief | options)


def joint(model, points):
    """c f(x | y) of its effective population, (n, K)."""
    population = obc.effective(model)
    return population.c[None] * jnp.exp(obc.log_density(population, points))


def assert_matches(posterior, points, expected):
    """Within 5 standard errors of the mean of the chains, which must be sharp enough to tell."""
    chains = jnp.arange(posterior.chains, dtype=jnp.int32)
    each = np.asarray(
        jax.jit(jax.vmap(lambda i: joint(unwrapped(wrapped(posterior).run_at(i, len(chains))), points)))(chains)
    )
    stderr = each.std(0, ddof=1) / len(each) ** 0.5
    assert (stderr < 0.04 * expected).all()
    assert (abs(each.mean(0) - expected) < 5 * stderr + 1e-5 * expected).all(), each.mean(0) / expected


def likelihoods(y, labelled, noise, classes=2):
    recorded = (np.eye(classes) if noise is None else noise)[y]
    return recorded if labelled is None else np.where(labelled[:, None], recorded, 1)


def enumerated(prior, X, y, points, labelled=None, label_noise=None, sampling="random", **rows):
    """The mixture over all labellings, each weighed by its evidence."""
    table = likelihoods(y, labelled, label_noise, prior.classes)
    labellings = np.array([*itertools.product(*map(np.flatnonzero, table))])
    is_chosen = labelled.astype(float) if sampling == "stratified" else np.zeros(len(y))

    def of_labelling(z):
        first = prior
        if sampling == "stratified":
            first = obc.update(prior, X, y, weights=is_chosen, sampling=sampling, **rows)
        options = {"weights": 1 - is_chosen, "sampling": "random"} | rows
        return obc.log_evidence(first, X, z, **options), joint(obc.update(first, X, z, **options), points)

    logs, joints = map(np.asarray, jax.jit(jax.vmap(of_labelling))(labellings))
    weights = np.exp(logs - logs.max()) * table[np.arange(len(y)), labellings].prod(1)
    return np.tensordot(weights, joints, 1) / weights.sum()


def on_grid(log_density, points, table, prior_means, c):
    """The same by quadrature over two class means with normal priors. `log_density` maps points and means to (n, G)."""
    grid = np.linspace(-6, 7, 261)
    rows, new = (np.exp(each) for each in (log_density(points[0], grid), log_density(points[1], grid)))
    weights = np.outer(*(stats.norm.pdf(grid, mean) for mean in prior_means))
    for row, (first, second) in zip(rows, table * c, strict=True):
        weights = weights * (first * row[:, None] + second * row[None])
    return np.column_stack([new @ weights.sum(1), new @ weights.sum(0)]) * c / weights.sum()


@exhaustive
@pytest.mark.parametrize("labelled", [LABELLED, None])
def test_the_posterior_is_that_of_quadrature(key, labelled):
    prior = obc.gaussian_model(nu=1, m=[[0], [1]], Sigma=1, covariance="known", c=[0.3, 0.7])
    new = np.array([[-1.0], [0.5], [2.0]])
    table = likelihoods(Y, labelled, NOISE)
    expected = on_grid(lambda x, mean: stats.norm.logpdf(x, mean), (X[:, :1], new), table, [0, 1], np.array([0.3, 0.7]))
    posterior = obc.update(prior, X[:, :1], Y, labelled=labelled, label_noise=NOISE, key=key, chains=32, draws=64)
    assert_matches(posterior, new, expected)


def transfer():
    prior = gaussian(covariance="diagonal")
    return obc.transfer_prior(prior, prior, X + 0.3, Y, relatedness=0.8)


CASES = {
    "bins, stratified": lambda: (TABLE, BINS, {"sampling": "stratified"}),
    "bins, three classes": lambda: (
        obc.discrete_model(beta=[[3, 2, 1], [1, 1.5, 2], [1, 4, 1]], alpha=1),
        BINS,
        {"label_noise": np.array([[0.8, 0.1, 0], [0.2, 0.6, 0.5], [0, 0.3, 0.5]])},
    ),
    "general": lambda: (gaussian(alpha=1), X, {"label_noise": NOISE}),
    "spherical, gaps": lambda: (gaussian(covariance="spherical", shared=True), X, {"observed": NESTED}),
    "diagonal": lambda: (gaussian(covariance="diagonal", alpha=1), X, {"sampling": "stratified"}),
    "known, gaps": lambda: (gaussian(covariance="known"), X, {"observed": NESTED}),
    "nested gaps": lambda: (gaussian(shared=True), X, {"observed": NESTED}),
    "poisson": lambda: (obc.poisson_model(a=[[2, 3], [4, 2]], b=1), COUNTS, {"exposure": EXPOSURE}),
    "negative binomial": lambda: (obc.negative_binomial_model(a=[[4, 6], [8, 4]], b=2, size=[2, 8]), COUNTS, {}),
    "multinomial": lambda: (obc.multinomial_model(beta=[[1, 2], [2, 1]]), COUNTS, {}),
    "mixture": lambda: (obc.mixture_model([gaussian(covariance=each) for each in ("known", "spherical")]), X, {}),
    "transformed": lambda: (obc.transform(gaussian(covariance="known"), obc.log_scale()), np.exp(X), {}),
    "transfer": lambda: (transfer(), X, {}),
    "user's": lambda: (Means(**MEANS), X, {"label_noise": NOISE}),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[exhaustive] * (name != "bins, stratified")) for name in CASES]
)
def test_the_posterior_is_the_mixture_over_all_labellings(key, name):
    prior, rows, options = CASES[name]()
    options = {"labelled": LABELLED, "sampling": "random"} | options
    posterior = obc.update(prior, rows, Y, key=key, chains=32, draws=256 if name == "general" else 64, **options)
    assert_matches(posterior, rows[1:4], enumerated(prior, rows, Y, rows[1:4], **options))


@exhaustive
@pytest.mark.parametrize("transformed", [False, True])
def test_gaps_that_need_a_chain_share_that_of_the_labels(key, transformed):
    """A traced mask is filled by Gibbs sampling, though these gaps are nested and so have an evidence."""
    prior = obc.transform(gaussian(), obc.log_scale()) if transformed else gaussian(alpha=1)
    rows = np.exp(X) if transformed else X
    options = {"labelled": LABELLED, "sampling": "random" if transformed else "stratified"}
    update = jax.jit(lambda seen: obc.update(prior, rows, Y, observed=seen, key=key, chains=32, draws=64, **options))
    posterior = update(NESTED)
    assert type(posterior.members) is type(prior)
    assert_matches(posterior, rows[1:4], enumerated(prior, rows, Y, rows[1:4], observed=NESTED, **options))


@exhaustive
def test_a_family_whose_update_draws_keeps_populations(key):
    posterior = obc.update(Drawn(**MEANS), X, Y, labelled=LABELLED, key=key, chains=32, draws=64)
    assert isinstance(posterior.members, obc.Population)
    assert_matches(posterior, X[1:4], enumerated(Means(**MEANS), X, Y, X[1:4], LABELLED))


@exhaustive
def test_a_poisson_lognormal_model_draws_labels_in_its_own_chain(key):
    def log_density(counts, means):
        nodes, weights = np.polynomial.hermite_e.hermegauss(60)
        rates = np.exp(means[:, None] + 0.5 * nodes[None])
        return np.log(stats.poisson.pmf(counts[..., None], rates[None]) @ weights / weights.sum() + 1e-300)

    prior = obc.poisson_lognormal_model(obc.gaussian_model(nu=0.25, m=[[0], [1]], Sigma=0.25, covariance="known"))
    rows = COUNTS[:, :1]
    expected = on_grid(log_density, (rows, rows[:3]), likelihoods(Y, LABELLED, NOISE), [0, 1], np.full(2, 0.5))
    posterior = obc.update(prior, rows, Y, labelled=LABELLED, label_noise=NOISE, key=key, chains=32, draws=128)
    assert_matches(posterior, rows[:3], expected)


@exhaustive
@pytest.mark.parametrize("traced", [False, True])
def test_copies_of_a_row_are_drawn_apart(key, traced):
    def update(weights):
        options = {"labelled": LABELLED, "sampling": "random", "chains": 32, "draws": 64}
        return obc.update(TABLE, BINS, Y, weights=weights, key=key, **options)

    halved = obc.update(TABLE, BINS[:1], Y[:1], weights=[0.5], sampling="random")
    rows = [0, 0, 1, 2, 3, 4, 4, 4, 4, 6, 6]
    posterior = (jax.jit(update) if traced else update)(np.array([2.5, 1, 1, 1, 4, 0, 2]))
    assert_matches(posterior, BINS[:3], enumerated(halved, BINS[rows], Y[rows], BINS[:3], LABELLED[rows]))


@pytest.mark.parametrize("sampling", ["random", pytest.param("stratified", marks=exhaustive)])
def test_a_finite_model_is_exact_and_has_a_derivative(sampling):
    c = np.array([[0.5, 0.5], [0.2, 0.8], [0.7, 0.3]])
    means = np.array([[0.0, 1.0], [-0.5, 2.0], [1.0, 0.5]])
    members = [obc.gaussian_population(mean=mean[:, None], cov=1, c=own) for mean, own in zip(means, c, strict=True)]
    weights = np.array([1, 2, 0.5, 1, 1.5, 1, 3])

    def by_hand(rate):
        table = likelihoods(Y, LABELLED, np.array([[1 - rate, rate], [rate, 1 - rate]]))[:, None] * c[None]
        rows = (table * stats.norm.pdf(X[:, :1, None], means[None])).sum(2)
        totals = ((rows / table.sum(2) if sampling == "stratified" else rows) ** weights[:, None]).prod(0)
        return totals / totals.sum()

    def found(rate):
        options = {"weights": weights, "labelled": LABELLED, "label_noise": rate, "sampling": sampling}
        return obc.update(obc.finite_model(members), X[:, :1], Y, **options).weights

    value, slope = jax.jvp(found, (0.2,), (1.0,))
    np.testing.assert_allclose(value, by_hand(0.2), rtol=2e-5)
    np.testing.assert_allclose(slope, (by_hand(0.2001) - by_hand(0.1999)) / 2e-4, rtol=2e-4)


def clusters(labelled, count=200, side=2, gap=8.0):
    y = np.arange(count) % 2
    points = np.random.default_rng(0).normal(size=(count, side)) + (y[:, None] - 0.5) * gap / side**0.5
    return points, y, np.arange(count) < labelled


@exhaustive
def test_clusters_get_their_names_in_the_right_proportions(key):
    """With no label the two namings are equally likely, and no single draw crosses between them."""
    prior = obc.gaussian_model(nu=0.1, m=np.zeros((2, 2)), Sigma=1, covariance="known")
    for labelled, expected in [(0, 0.5), (2, 1)]:
        points, y, mask = clusters(labelled)
        posterior = obc.update(prior, points, y, labelled=mask, key=key)
        assert abs(obc.predict_proba(posterior, [3.0, 3.0])[1] - expected) < 0.02


@exhaustive
def test_chains_that_cannot_cross_between_namings_warn(key):
    class WithoutEvidence(Means):
        log_evidence = obc.Model.log_evidence

    points, y, mask = clusters(0)
    with pytest.warns(MonteCarloWarning, match="R-hat"):
        obc.update(
            WithoutEvidence([0.5, 0.5], np.zeros((2, 2)), [0.1, 0.1]), points, y, labelled=mask, key=key, draws=16
        )


@pytest.mark.long
@pytest.mark.parametrize("case", ["no labels", "wrong labels", "both, with gaps"])
def test_simulation_based_calibration(key, case):
    """The truth's rank among the posterior's draws is uniform, and its likelihood tells if the rows were used."""
    prior = gaussian(alpha=2)
    labelled = None if case == "wrong labels" else np.arange(24) < 6
    noise = None if case == "no labels" else 0.15

    def ranks(key):
        keys = jax.random.split(key, 6)
        truth = obc.draw_population(keys[0], prior)
        points, y = obc.draw_sample(keys[1], truth, 24)
        y = jnp.where(jax.random.bernoulli(keys[2], noise or 0.0, y.shape), 1 - y, y)
        seen = jax.random.bernoulli(keys[3], 0.8, points.shape) if "gaps" in case else None
        options = {"labelled": labelled, "label_noise": noise, "observed": seen, "sampling": "random"}
        posterior = obc.update(prior, points, y, key=keys[4], chains=9, draws=16, **options)

        def quantities(population):
            logs = obc.log_density(population, points, observed=seen) + jnp.log(population.c)[None]
            fit = jax.nn.logsumexp(logs, 1).sum()
            return jnp.stack([population.c[0], *population.mean[:, 0], population.cov[1, 0, 1], fit])

        members = jax.tree.map(lambda leaf: leaf[15::16], posterior.members)
        drawn = jax.vmap(obc.draw_population)(jax.random.split(keys[5], 9), members)
        return (jax.vmap(quantities)(drawn) < quantities(truth)[None]).sum(0)

    found = np.asarray(jax.lax.map(ranks, jax.random.split(key, 500)))
    for column in found.T:
        assert stats.chisquare(np.bincount(column, minlength=10)).pvalue > 1e-3


@exhaustive
@pytest.mark.parametrize("name", ["bins, stratified", "general"])
def test_the_posterior_obeys_the_laws_of_a_model(key, name):
    prior, rows, options = CASES[name]()
    options = {"labelled": LABELLED, "sampling": "random", "chains": 2, "draws": 8} | options
    obc.testing.check(jax.jit(lambda key: obc.update(prior, rows, Y, key=key, **options))(key), key, samples=2**12)


@exhaustive
@pytest.mark.parametrize("family", ["gaussian", "keeps its rows"])
def test_memory_does_not_grow_as_rows_times_draws(key, family):
    rows = 100_000
    prior = gaussian() if family == "gaussian" else obc.negative_binomial_model(a=np.ones((2, 2)), b=1, size=4)
    options = {"labelled": np.arange(rows) < 10, "exposure": None if family == "gaussian" else np.ones(rows)}
    update = jax.jit(lambda points, y: obc.update(prior, points, y, key=key, draws=4096, **options))
    memory = update.lower(np.ones((rows, 2)), np.zeros(rows)).compile().memory_analysis()
    assert memory.temp_size_in_bytes + memory.output_size_in_bytes < rows * 4096


def test_the_labels_of_the_other_rows_are_ignored():
    prior = obc.finite_model([obc.discrete_population(p=[[p, 1 - p], [0.4, 0.6]]) for p in (0.2, 0.9)])
    mask = [True, True, False]
    expected = np.array([0.2 * 0.6 * 0.7, 0.9 * 0.6 * 0.35])
    unknown = [[0, 1, each] for each in (-1, 7, np.nan, None, pd.NA)]
    for y in [*unknown, np.ma.array([0, 1, 0], mask=[0, 0, 1]), pd.Series([0, 1, None], dtype="Int64")]:
        for labelled in (mask, pd.Series(mask, dtype="boolean")):
            found = obc.update(prior, [0, 1, 1], y, labelled=labelled).weights
            np.testing.assert_allclose(found, expected / expected.sum(), rtol=1e-6)


def test_labels_that_are_known_to_be_certain_give_the_exact_update():
    exact = obc.update(TABLE, BINS, Y, sampling="stratified")
    for options in ({"labelled": np.ones(7, bool)}, {"label_noise": 0}, {"label_noise": np.eye(2)}):
        np.testing.assert_array_equal(obc.update(TABLE, BINS, Y, sampling="stratified", **options).beta, exact.beta)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": None}, "needs a key"),
        ({"labelled": [0, 1, 2]}, "boolean mask with shape .7,.* From indices"),
        ({"labelled": LABELLED.astype(int)}, "boolean mask"),
        ({"labelled": LABELLED[:, None]}, "boolean mask"),
        ({"label_noise": 1.5}, "label_noise must be from 0 to 1"),
        ({"label_noise": NOISE.T}, "Each column of label_noise must sum to 1"),
        ({"label_noise": [[1, 1], [0, 0]]}, "no class is ever recorded as 1, but row 2 is"),
        ({"label_noise": 0.1, "sampling": "stratified"}, "needs known class probabilities"),
        ({"weights": np.full(7, 0.5)}, r"whole weight .* weights\[4\] is 0.5"),
        ({"sampling": None}, "needs sampling="),
        ({"draws": 2**20, "chains": 2**12}, "The draws would hold"),
    ],
)
def test_bad_input_names_its_cause(key, options, message):
    with pytest.raises(ValueError, match=message):
        obc.update(TABLE, BINS, Y, **{"labelled": LABELLED, "sampling": "random", "key": key} | options)


@exhaustive
def test_an_improper_prior_needs_enough_certain_rows(key):
    flat = obc.gaussian_model(nu=0, m=np.zeros((2, 2)), Sigma=1, covariance="known")
    posterior = obc.update(flat, X, Y, labelled=LABELLED, key=key, chains=32, draws=64)
    assert_matches(posterior, X[1:4], enumerated(flat, X, Y, X[1:4], LABELLED, sampling="stratified"))
    with pytest.raises(ValueError, match=r"rows with certain labels that alone make it proper.*class 1"):
        obc.update(flat, X, Y, labelled=np.arange(7) < 2, key=key, chains=32, draws=64)


@exhaustive
def test_a_batch_fails_only_in_its_bad_member_in_either_precision(key, x64):
    def beta(noise, labelled):
        options = {"labelled": labelled, "label_noise": noise, "sampling": "random", "draws": 8}
        return obc.update(prior, BINS, Y, key=key, **options).members.beta.mean(0)

    for dtype in (np.float32, np.float64):
        prior = obc.discrete_model(beta=np.ones((2, 3), dtype))
        found = jax.vmap(beta)(np.array([0, 1.5, 0.1], dtype), np.array([[True] * 7, LABELLED, LABELLED]))
        np.testing.assert_allclose(found[0], obc.update(prior, BINS, Y).beta)
        assert found.dtype == dtype and np.isnan(found[1]).all() and found[2].sum() == pytest.approx(13)


def test_a_derivative_through_drawn_labels_raises(key):
    def through(noise):
        return obc.update(TABLE, BINS, Y, label_noise=noise, sampling="random", key=key).members.beta.sum()

    with pytest.raises(NotImplementedError, match="no derivative"):
        jax.eval_shape(jax.grad(through), 0.1)


@pytest.mark.parametrize("missing", [-1, np.nan, None])
def test_a_missing_label_without_the_mask_points_to_it(missing):
    with pytest.raises(ValueError, match="the mask labelled="):
        obc.update(obc.discrete_model(beta=np.ones((2, 2))), [0, 1, 1], [0, 1, missing])
