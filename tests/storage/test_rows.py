"""What holds training rows, or gives them back to a little algebra, is saved only with rows=True."""

import functools

import jax
import numpy as np
import pytest

import jaxobc as obc
from jaxobc.storage import rows, things
from tests import oracle

X, Y = oracle.random_sample(60, 2, 6)
ROW, ONES = np.arange(60), np.ones((2, 6))
COUNTS = np.random.default_rng(0).poisson(20, X.shape)
FIRST = np.flatnonzero(Y == 0)[0]
ONLY_FIRST = (Y == 1) | (ROW == FIRST)  # weights that leave class 0 a single row
FEW = np.isin(ROW, np.argsort(Y)[27:33])  # three rows of each class
slow = pytest.mark.slow


@pytest.fixture
def refused(tmp_path):
    """Require a refusal that writes nothing, and give what a reader of the file would have had."""

    def read(thing):
        with pytest.raises(ValueError, match="rows=True"):
            obc.save(path := tmp_path / "out.nc", thing)
        assert not list(tmp_path.iterdir())
        obc.save(path, thing, rows=True)
        loaded = obc.load(path)
        path.unlink()
        return jax.device_get(loaded)

    return read


def prior(**changes):
    return obc.gaussian_model(**{"nu": 1, "m": 0 * ONES, "dof": 3, "S": 2} | changes)


def assert_row(found, row):
    np.testing.assert_allclose(found, row, atol=2e-3)


def moments(model, label):
    """The sums of a class's rows and of their products, under `prior`."""
    nu, m = model.nu[..., label, None], model.m[..., label, :].astype(float)
    return nu * m, model.S[..., label, :, :] - 2 * np.eye(m.shape[-1]) + (nu * m)[..., None] * m[..., None, :]


def test_every_saved_type_has_been_asked_and_any_other_is_refused(monkeypatch, refused):
    assert set(rows.CHECKS) == {tag for _, tag, _, _ in things._SAVED}
    monkeypatch.delitem(rows.CHECKS, "linear classifier")
    refused(obc.with_threshold(obc.linear_classifier([1, 2], 3), 0.5))


def test_a_refusal_leaves_the_old_file_and_rows_must_be_a_boolean(tmp_path):
    obc.save(path := tmp_path / "out.nc", prior())
    before, neighbours = path.read_bytes(), obc.rules.knn(3)(None, X, Y)
    for options, message in [({}, "a vote of neighbours is its rows"), ({"rows": "no"}, "rows must be one of")]:
        with pytest.raises(ValueError, match=message):
            obc.save(path, neighbours, **options)
    assert path.read_bytes() == before


class Holder(obc.Classifier):
    parts: dict


def test_rows_are_found_within_wrappers_batches_and_users_classes(refused):
    neighbours = obc.rules.knn(3)(None, X, Y)
    assert_row(refused(obc.transform(neighbours, obc.affine(2, 1))).base.X, X)
    refused(obc.with_threshold(neighbours, 0.5))
    refused(obc.rules.filtered(2, obc.rules.knn(3))(None, X, Y))
    refused(jax.tree.map(lambda leaf: np.stack([leaf, leaf]), neighbours))
    refused(obc.register(Holder, "tests.holder")({"inner": (neighbours,)}))


def test_counts_with_exposures_are_held_as_they_are(refused):
    model = obc.negative_binomial_model(a=ONES, b=1)
    posterior = obc.update(model, COUNTS, Y, exposure=1 + ROW / 60)
    assert_row(refused(posterior).rows[0], COUNTS)
    refused(obc.mixture_model([model, posterior]))
    refused(obc.mixture_model([posterior, posterior]))


def test_a_low_rank_factor_is_the_rows_in_all_that_is_made_of_it(refused):
    wide, y = oracle.random_sample(10, 2, 40)
    model = prior(m=np.zeros((2, 40)), S=obc.diagonal(np.ones(40)), shared=True)
    posterior = obc.update(model, wide, y)
    read = refused(posterior)
    assert_row(read.S_factor.T[:10] + read.m[y], wide)
    read = refused(obc.optimal_classifier(posterior)).population
    assert_row(read.factor.loadings[0].T[:10] + read.mean[y], wide)
    assert_row(refused(obc.marginal(posterior, [3, 5])).S_factor.T[:10] + read.mean[y][:, [3, 5]], wide[:, [3, 5]])
    refused(posterior.expected_population())
    refused(obc.marginal(obc.effective(posterior), np.arange(30)))
    refused(obc.transform(obc.mixture_model([model, posterior]), obc.log_scale()))


@pytest.mark.parametrize("flag", [ROW == FIRST, ROW != FIRST], ids=["has", "lacks"])
def test_a_lone_flag_gives_back_its_row(flag, refused):
    flagged = np.c_[X[:, :5], flag]
    posterior = obc.update(prior(), flagged, Y)
    sums, products = moments(refused(posterior), 0)
    assert_row(products[5] if flag[FIRST] else sums - products[5], flagged[FIRST])
    refused(obc.optimal_classifier(posterior))
    refused(obc.update(prior(shared=True), flagged, Y))
    refused(obc.update(obc.transform(prior(), obc.affine(2, 1)), flagged, Y))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"covariance": "diagonal"},
        pytest.param({"shared": True}, marks=slow),
        pytest.param({"covariance": "spherical"}, marks=slow),
        pytest.param({"covariance": "known", "Sigma": 1, "S": None, "dof": None}, marks=slow),
    ],
)
def test_a_class_of_one_row_has_it_as_its_mean(options, refused):
    posterior = obc.update(prior(**options), X, Y, weights=ONLY_FIRST)
    assert_row(2 * refused(posterior).m[0], X[FIRST])
    assert_row(2 * refused(obc.effective(posterior)).mean[0], X[FIRST])


def test_one_row_in_each_class_shows_in_the_scatter(refused):
    one_each = np.isin(ROW, [FIRST, Y.argmax()])
    for model in (prior(covariance="diagonal"), prior(covariance="diagonal", m=ONES, nu=5), prior(nu=0, S=0)):
        read = refused(obc.update(model, X, Y, weights=one_each))
        assert_row(read.nu[0] * read.m[0] - model.nu[0] * model.m[0], X[FIRST])


def test_in_the_span_of_few_rows_some_of_a_rows_values_fix_the_rest(refused):
    posterior = obc.update(prior(), X, Y, weights=FEW)
    span, row = np.linalg.eigh(moments(refused(posterior), 0)[1])[1][:, 3:], X[FEW & (Y == 0)][0]
    assert_row(span @ np.linalg.solve(span[:3], row[:3]), row)
    refused(obc.optimal_classifier(posterior))
    refused(obc.rules.lda(shrinkage=0.2)(None, X, Y, weights=FEW))


def test_stages_differ_by_the_row_that_has_a_gap(refused):
    posterior = obc.update(prior(), X, Y, observed=np.c_[ONES[Y, :5] > 0, ROW != FIRST])
    before, after = (moments(stage, 0)[0] for stage in refused(posterior).stages)
    assert_row(before - after[:5], X[FIRST, :5])
    refused(obc.optimal_classifier(posterior))


@slow
@pytest.mark.filterwarnings("ignore::jaxobc.MonteCarloWarning")
def test_gibbs_draws_move_along_the_row_that_has_a_gap(key, refused, tmp_path):
    observed = np.ones(X.shape, bool)
    observed[FIRST, 0] = observed[Y.argmax(), 1] = False
    posterior = obc.update(prior(), X, Y, observed=observed, key=key, chains=2, draws=16)
    sums, products = moments(refused(posterior).members, 0)
    assert_row(np.polyfit(sums[:, 0], products[:, 0, 1:], 1)[0], X[FIRST, 1:])
    refused(obc.optimal_classifier(posterior))
    many, y = oracle.random_sample(400, 2, 2)
    observed = np.arange(400)[:, None] % 8 != np.array([[0, 1]])
    posterior = obc.update(prior(m=np.zeros((2, 2))), many, y, observed=observed, key=key, chains=2, draws=16)
    for thing in (posterior, obc.optimal_classifier(posterior)):
        obc.save(tmp_path / "enough.nc", thing)


@pytest.mark.filterwarnings("ignore::jaxobc.MonteCarloWarning")
@pytest.mark.parametrize(
    "doubt", [{"labelled": ROW != FIRST}, pytest.param({"label_noise": 0.2}, marks=pytest.mark.exhaustive)]
)
def test_drawn_labels_move_whole_rows_between_the_classes(key, doubt, refused):
    counts = COUNTS[:, :2]
    posterior = obc.update(obc.poisson_model(a=ONES[:, :2], b=1), counts, Y, key=key, chains=2, draws=8, **doubt)
    assert "the labels of single rows" in rows.given_away(posterior)
    totals = refused(posterior).members.a[:, 0]
    if "labelled" in doubt:
        assert_row(np.ptp(totals, axis=0), counts[FIRST])


@slow
@pytest.mark.parametrize(
    "options", [{"covariance": "diagonal"}, {"covariance": "known", "Sigma": 1, "S": None, "dof": None}]
)
def test_a_feature_that_one_row_has_is_its_value(options, refused, tmp_path):
    posterior = obc.update(prior(**options), X, Y, observed=np.c_[ONES[Y, :5] > 0, ONLY_FIRST])
    assert_row(2 * refused(posterior).m[0, 5], X[FIRST, 5])
    obc.save(tmp_path / "enough.nc", obc.update(prior(**options), X, Y, observed=np.c_[ONES[Y, :5] > 0, ROW > 9]))


@slow
@pytest.mark.parametrize("covariance", ["diagonal", "general"])
@pytest.mark.filterwarnings("ignore::jaxobc.MonteCarloWarning")
def test_a_source_of_few_rows_is_given_back(covariance, refused, tmp_path):
    own = prior(covariance=covariance, dof=9)
    borrowed = functools.partial(obc.transfer_prior, own, own, X, Y, relatedness=0.1, draws=16)
    assert_row(2 * refused(borrowed(weights=ONLY_FIRST)).domains.source.m[0], X[FIRST])
    obc.save(tmp_path / "enough.nc", borrowed(weights=np.ones(60)))


def test_the_counts_of_one_row_are_that_row(refused):
    poisson = obc.update(obc.poisson_model(a=ONES, b=1), COUNTS, Y, weights=ONLY_FIRST)
    assert_row(refused(poisson).a[0] - 1, COUNTS[FIRST])
    assert_row(refused(obc.optimal_classifier(poisson)).population.size[0] - 1, COUNTS[FIRST])
    shares = obc.update(obc.multinomial_model(beta=ONES, alpha=1), COUNTS, Y, weights=ONLY_FIRST, sampling="random")
    assert_row(refused(shares).beta[0] - 1, COUNTS[FIRST])
    categories = obc.update(obc.categorical_model(beta=[np.ones((2, 3))] * 6), COUNTS % 3, Y, weights=ONLY_FIRST)
    assert_row(refused(categories).beta[0].argmax(1), COUNTS[FIRST] % 3)


def test_a_sparse_table_lists_its_rows(refused):
    bins = np.random.default_rng(0).choice(1024, 60, replace=False)
    posterior = obc.update(obc.discrete_model(beta=np.ones((2, 1024))), bins, Y)
    assert_row(np.flatnonzero(refused(posterior).beta[0] > 1), np.sort(bins[Y == 0]))
    for derived in (obc.effective(posterior), obc.optimal_classifier(posterior)):
        refused(derived)
    refused(obc.rules.histogram(bins=1024)(None, bins, Y))


def stated():
    rng, equal = np.random.default_rng(0), 0.5 + 0.5 * np.eye(6)
    for covariance in ("general", "diagonal", "spherical", "known"):
        for seed in range(20):
            yield obc.gaussian_model(**oracle.random_prior(covariance, seed % 2 == 0, 2, 6, seed))
    yield from (prior(), prior(nu=[12, 2], m=ONES * [[0], [0.5]], S=equal), prior(S=obc.diagonal(ONES[0])))
    yield prior(nu=10, m=ONES / 10, S=equal)
    yield prior(m=ONES * [[0], [6**-0.5]], S=equal)
    yield prior(nu=2, m=rng.normal(size=(2, 6)), S=np.cov(X.T))
    yield obc.noninformative_model("jeffreys", classes=2, features=6)
    for cov in (equal, obc.low_rank(1, rng.normal(size=(6, 2))), obc.block_diagonal([equal[:3, :3]] * 2)):
        yield obc.gaussian_population(mean=rng.normal(size=(2, 6)), cov=cov)
    yield from (obc.poisson_model(a=[[2, 8], [8, 2]], b=2), obc.negative_binomial_model(a=COUNTS[:2], b=1))
    yield from (obc.discrete_model(beta=[[1, 2], [3, 4]]), obc.categorical_model(beta=[[[2, 1], [1, 2]]] * 3))
    yield obc.discrete_population(p=np.repeat(np.eye(2, 8), 4, 1) / 4)
    yield obc.mixture_model([prior(S=scale) for scale in range(1, 10)])


def learned():
    dummies = np.c_[X[:, :3], np.eye(3)[ROW % 3]]
    for model in (prior(), prior(covariance="diagonal"), prior(nu=0, S=0), prior(S=obc.diagonal(ONES[0]))):
        yield from (obc.update(model, each, Y) for each in (X, X * np.logspace(-3, 3, 6), dummies, COUNTS))
    yield obc.update(prior(), X, Y, weights=Y)
    yield obc.update(prior(), np.c_[X[:, :5], ROW >= 0], Y)
    yield obc.update(prior(), X, Y, observed=np.c_[ONES[Y, :5] > 0, ROW < 30])
    yield obc.update(obc.poisson_model(a=ONES, b=1), COUNTS, Y)
    yield obc.update(obc.discrete_model(beta=np.ones((2, 16))), COUNTS[:, 0] % 16, Y)


def test_priors_populations_and_posteriors_of_enough_rows_are_saved(tmp_path):
    posteriors = [*learned()]
    derived = [*map(obc.optimal_classifier, posteriors[:8] + posteriors[-5:]), obc.rules.lda()(None, X, Y)]
    for place, thing in enumerate([*stated(), *posteriors, *derived]):
        assert rows.given_away(thing) is None, place
    obc.save(tmp_path / "out.nc", posteriors[0])
