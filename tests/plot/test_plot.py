"""The plots, read back from their artists."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.neighbors import NearestCentroid

import jaxobc as obc
from jaxobc.cli import main
from tests.families import Rates

ODD = ["_hidden", r"$\notmath$ 5$"]
PRIOR = obc.discrete_model(beta=[[3, 1], [1, 3]])
STUDY = f"""
import jaxobc as obc
grid = {{"a_b": {ODD!r}, "strength": [1, 4]}}
def study(a_b, strength):
    prior = obc.discrete_model(beta=[[3 * strength, 1], [1, 3]])
    rules = dict(zip({ODD!r}, [obc.rules.optimal(prior), obc.rules.histogram()]))
    estimators = dict(zip({ODD!r}, [obc.estimators.bayesian(prior), obc.estimators.resubstitution()]))
    metrics = {{"floor": obc.metrics.bayes_error()}}
    return obc.Study(truth=prior, rules=rules, estimators=estimators, metrics=metrics, sizes=[16, 4])
"""


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.add_subplot()
    figure.savefig(io.BytesIO())  # which fails if a name is parsed as mathematics


@pytest.fixture(scope="module")
def results():
    exec(STUDY, variables := {})
    return obc.sweep(jax.random.key(0), variables["study"], 200, grid=variables["grid"])


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def area(collection):
    x, y = collection.get_paths()[0].vertices.T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def test_the_shaded_area_is_the_bayes_error_and_the_lines_are_its_boundaries(ax):
    truth = obc.gaussian_population(mean=[[-1.0], [1.0]], cov=[[[2.0]], [[1.0]]])
    assert obc.plot.densities(truth, limits=(-9, 9), class_names=ODD, ax=ax) is ax
    x, height = ax.lines[0].get_data()
    np.testing.assert_allclose(height, stats.norm.pdf(x, -1, 2**0.5) / 2, atol=1e-6)
    np.testing.assert_allclose([line.get_xdata()[0] for line in ax.lines[2:]], [-0.0637, 6.0637], atol=0.005)
    assert area(ax.collections[0]) == pytest.approx(0.198848651, abs=1e-4)
    assert legend(ax) == [*ODD, "boundary", "Bayes error 0.1988"]


def test_bins_shade_a_given_classifiers_mistakes(ax):
    truth = obc.discrete_population(c=[0.6, 0.4], p=[[0.7, 0.3], [0.2, 0.8]])
    obc.plot.densities(truth, obc.function_classifier(lambda x: 1 - x), ax=ax)
    assert area(ax.collections[0]) == pytest.approx(0.6 * 0.7 + 0.4 * 0.8)


def test_densities_reach_past_the_edge_of_a_domain(ax):
    obc.plot.densities(obc.transform(obc.gaussian_population(mean=[[0.0], [1.0]], cov=0.2), obc.log_scale()), ax=ax)
    x, height = ax.lines[0].get_data()
    assert x[0] < 0 and len(ax.lines) == 3
    np.testing.assert_allclose(height, stats.lognorm.pdf(x, 0.2**0.5) / 2, atol=1e-5)


def test_boundaries_lie_where_the_classifiers_change(ax):
    means = np.array([[0.0, 0], [2, 0], [0, 2]])
    nearest = obc.bayes_classifier(obc.gaussian_population(mean=means, cov=1))
    classifiers = dict(zip(ODD, [nearest, obc.linear_classifier(a=[1, 2], b=-1)], strict=True))
    obc.plot.regions(classifiers, means, [0, 1, 2], feature_names=ODD, ax=ax)
    *borders, line = (each.get_paths()[0].vertices for each in ax.collections[3:])
    distances = np.sort(np.linalg.norm(np.concatenate(borders)[:, None] - means, axis=-1))
    assert len(borders) == 2 and np.ptp(distances[:, :2], axis=1).max() < 0.03
    assert abs(line @ [1, 2] - 1).max() < 0.03
    assert legend(ax) == ["class 0", "class 1", "class 2", *ODD] and [ax.get_xlabel(), ax.get_ylabel()] == ODD


def test_an_estimator_brings_its_labels_and_a_frame_its_columns(ax):
    X, y = pandas.DataFrame([[0, 0], [0.2, 1], [2, 0], [2.2, 1]], columns=ODD), ["b", "b", "a", "a"]
    obc.plot.regions(NearestCentroid().fit(X, y), X, y, resolution=50, ax=ax)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), [[2, 0], [np.float32(2.2), 1]])
    assert abs(ax.collections[2].get_paths()[0].vertices[:, 0] - 1.1).max() < 0.06
    assert legend(ax) == ["a", "b", "boundary"] and ax.get_xlabel() == ODD[0]


def test_failed_trials_are_named(results, ax):
    own = results.isel(a_b=0, strength=0).copy(deep=True)
    own["failed"][0, 1] = 19
    obc.plot.errors(own, ax=ax)
    assert legend(ax)[0] == "_hidden (19 failed at n = 4)" and ax.get_title() == "a_b = _hidden, strength = 1"


def test_a_function_of_labels_and_a_constant_rule_need_only_limits(ax):
    classifiers = {"f": obc.function_classifier(lambda x: (x > 0).sum()), "one": obc.linear_classifier([0, 0], 1)}
    obc.plot.regions(classifiers, limits=[[-1, 1], [-1, 1]], resolution=20, ax=ax)
    assert legend(ax) == ["class 0", "class 1", "class 2", "f", "one"]


def test_errors_are_in_order_of_size_with_their_band_and_the_bayes_error(results, ax):
    own = results.isel(a_b=0, strength=[1])
    obc.plot.errors(own, band="sd", ax=ax)
    first = own.isel(rule=0, strength=0).sel(n=[4, 16])
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [[4, 16], first["error_mean"]])
    assert area(ax.collections[0]) == pytest.approx(12 * first["error_sd"].sum())
    assert ax.lines[-1].get_ydata()[0] == pytest.approx(first["metric_mean"].mean())
    obc.plot.errors(own.isel(rule=1, n=0), bayes_error=0.1, ax=ax)
    assert legend(ax) == [*ODD, "Bayes error", ODD[1], "Bayes error"]


@pytest.mark.parametrize("quantity", ["bias", "rms"])
def test_estimates(results, ax, quantity):
    own = results.isel(a_b=0, strength=0, rule=0)
    obc.plot.estimates(own, quantity, ax=ax)
    np.testing.assert_allclose(ax.lines[1].get_ydata(), own[f"estimate_{quantity}"].isel(estimator=1).sel(n=[4, 16]))
    assert legend(ax) == ODD


def test_any_dimension_goes_along_x_with_its_bayes_error(results, ax):
    own = results.isel(a_b=0, n=0)
    obc.plot.errors(own, x="strength", ax=ax)
    np.testing.assert_allclose(ax.lines[1].get_xydata().T, [[1, 4], own["error_mean"].isel(rule=1)])
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), own["metric_mean"].isel(rule=0, metric=0))
    ax.clear()
    obc.plot.estimates(results.isel(rule=0, strength=0, n=0), x="a_b", ax=ax)
    assert [text.get_text() for text in ax.get_xticklabels()] == ODD and ax.get_xlabel() == "a_b"


def test_paired_differences_and_the_rms_have_bands(results, ax):
    own = results.isel(a_b=0, strength=0)
    obc.plot.errors(own, versus=ODD[0], ax=ax)
    obc.plot.estimates(own.isel(rule=0), versus=ODD[0], ax=ax)
    obc.plot.estimates(own.isel(rule=0, estimator=[1]), ax=ax)
    stderrs = [
        own["error_difference_stderr"].isel(rule=1, versus=0),
        own["estimate_mse_difference_stderr"].isel(rule=0, estimator=1, versus_estimator=0),
        own["estimate_rms_stderr"].isel(rule=0, estimator=1),
    ]
    np.testing.assert_allclose([*map(area, ax.collections)], [24 * each.sum() for each in stderrs])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), own["error_difference"].isel(rule=1, versus=0).sel(n=[4, 16]))
    assert legend(ax)[:2] == ODD[::-1]


def test_many_rules_have_bars_that_stand_apart(results, ax):
    own = results.isel(a_b=0, strength=0, rule=[0, 1] * 3).assign_coords(rule=[*"abcdef"])
    obc.plot.errors(own, ax=ax)
    bars = [each.get_transform().transform(each.get_segments()[0]) for each in ax.collections]
    assert len(bars) == 6 and (np.diff([bar[0, 0] for bar in bars]) > 3).all()
    low, high = ax.collections[1].get_segments()[0][:, 1]
    assert high - low == pytest.approx(4 * own["error_stderr"].sel(rule="b", n=4).item())
    assert ax.get_ylim()[0] < low < high < ax.get_ylim()[1]


def test_a_heat_map_keeps_its_cells_and_labels(results, ax):
    values = results["error_mean"].isel(rule=[0], n=0)
    obc.plot.heat_map(values, ax=ax)
    np.testing.assert_allclose(ax.images[0].get_array(), values.squeeze())
    assert [text.get_text() for text in ax.get_yticklabels()] == ODD and ax.get_ylabel() == "a_b"


def test_the_posterior_of_the_error_has_the_mean_and_spread_of_its_beta_variables(ax, key):
    obc.plot.error_posterior(PRIOR, key=key, draws=4096, true_error=0.3, ax=ax)
    bars = np.array([(bar.get_center()[0], bar.get_height() * bar.get_width()) for bar in ax.containers[0]])
    sd = stats.beta.std(1, 3) / 2**0.5
    assert bars[:, 0] @ bars[:, 1] == pytest.approx(0.25, abs=4 * sd / 64)
    assert ((bars[:, 0] - 0.25) ** 2 @ bars[:, 1]) ** 0.5 == pytest.approx(sd, abs=4 * sd / 64)
    assert legend(ax)[::2] == ["BEE 0.25", "true error 0.3"]


def test_history(ax):
    run = obc.tune(PRIOR, lambda model: jnp.sum((model.beta - 2) ** 2), steps=5)
    obc.plot.history({ODD[1]: run}, ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), run.history)
    assert legend(ax)[0].startswith(ODD[1])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (obc.plot.errors, r"vary over \['a_b', 'strength'\]"),
        (lambda results: obc.plot.errors(results["error_mean"]), "Dataset from a sweep"),
        (lambda results: obc.plot.estimates(results.isel(a_b=0, strength=0)), "results.sel.rule='_hidden'"),
        (lambda results: obc.plot.heat_map(results["error_mean"]), "two dimensions"),
        (obc.plot.heat_map, "one variable"),
        (lambda results: obc.plot.errors(results, x="rho"), "x must be one of"),
        (lambda results: obc.plot.errors(results, versus="lda"), "versus must be one of"),
        (lambda results: obc.plot.errors(results, versus=ODD[0], band="sd"), "takes no band"),
        (obc.plot.history, "result of jaxobc.tune"),
        (lambda _: obc.plot.densities(obc.gaussian_population(mean=np.eye(2), cov=1)), "one feature"),
        (lambda _: obc.plot.densities(PRIOR, class_names=["a"]), "2 names"),
        (lambda _: obc.plot.regions(obc.linear_classifier([1, 1], 0)), "limits"),
        (lambda _: obc.plot.regions(obc.linear_classifier([1, 1], 0), limits=[[0, 1], [1, 1]]), "rising"),
        (lambda _: obc.plot.regions(obc.linear_classifier([1, 1], 0), np.eye(2), [0, 2]), "class labels"),
        (lambda _: obc.plot.regions(obc.linear_classifier([1], 0), np.eye(2), [0, 1]), "two features"),
    ],
)
def test_bad_input(results, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(results)


def test_the_command_draws_a_grid_and_refuses_a_bad_file_before_it_runs(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.py").write_text(STUDY)
    for bad in (["--plot", "a.txt"], ["--plot", "missing/a.png"], ["--plot", "a.png", "--out", "a.png"]):
        assert main(["run", "study.py", *bad]) == 2
        assert "Compiling" not in capsys.readouterr().err
    assert main(["run", "study.py", "--trials", "50", "--plot", "a.svg"]) == 0
    assert (tmp_path / "a.svg").read_text().count('<g id="axes_') == 4 * (1 + 2 * 2)


def test_the_posteriors_bee_uses_the_samples_given(key):
    model, rule = obc.gaussian_model(nu=2, m=[[0], [1]], kappa=3, S=1), obc.function_classifier(lambda x: x[0])
    ax = obc.plot.error_posterior(model, rule, key=key, samples=16, draws=64)
    assert ax.lines[0].get_xdata()[0] == obc.estimate_error(model, rule, key=key, samples=16).value


def test_deviations_and_scatter_show_the_kept_trials(key, ax):
    estimators = dict(zip(ODD, [obc.estimators.bayesian(PRIOR), obc.estimators.resubstitution()], strict=True))
    study = obc.Study(truth=PRIOR, rules={"obc": obc.rules.optimal(PRIOR)}, estimators=estimators, sizes=[4])
    results = obc.sweep(key, study, 300, keep_trials=True)
    errors, estimates = results["error"].values.ravel(), results["estimate"].values.reshape(2, -1)
    obc.plot.deviations(results, bins=9, ax=ax)
    for steps, text, name, gaps in zip(ax.patches, legend(ax), ODD, estimates - errors, strict=True):
        heights, edges, _ = steps.get_data()
        np.testing.assert_allclose(heights, np.histogram(gaps, edges, density=True)[0], atol=0.1)
        assert text == f"{name}: bias {gaps.mean():+.2g}, RMS {np.mean(gaps**2) ** 0.5:.2g}"
    ax.clear()
    np.testing.assert_allclose(obc.plot.scatter(results, ax=ax).lines[1].get_data(), [errors, estimates[1]])
    assert legend(ax)[0].endswith(f"correlation {np.corrcoef(errors, estimates[0])[0, 1]:.2f}")
    with pytest.raises(ValueError, match="keep_trials="):
        obc.plot.scatter(results.drop_dims("trial"))


def test_densities_of_counts_shade_the_bayes_error(ax):
    obc.plot.densities(Rates([0.5, 0.5], [[2], [6]]), ax=ax)
    expected = stats.poisson.pmf(np.arange(40)[:, None], [2, 6]).min(1).sum() / 2
    assert area(ax.collections[0]) == pytest.approx(expected, abs=1e-3)


def test_regions_of_counts_are_those_of_the_nearest_counts(ax):
    classifier = obc.bayes_classifier(Rates([0.5, 0.5], [[1, 3], [4, 3]]))  # class 1 from 3 / log(4) = 2.16 on
    obc.plot.regions(classifier, limits=((0, 8), (0, 8)), ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_paths()[0].vertices[:, 0], 2.5, atol=0.03)


def test_an_roc_curve_in_its_band(ax, key):
    obc.plot.roc(PRIOR, key=key, label=ODD[1], level=0.8, ax=ax)
    obc.plot.roc(obc.discrete_population(p=[[0.9, 0.1], [0.1, 0.9]]), ax=ax)
    assert legend(ax) == [f"{ODD[1]}, AUC 0.750", "80% pointwise band", "true, AUC 0.900"]
    fpr, tpr = ax.lines[1].get_xydata().T
    np.testing.assert_allclose(tpr, np.interp(fpr, [0, 0.25, 1], [0, 0.75, 1]), atol=1e-6)
    band = ax.collections[0].get_paths()[0]
    assert band.contains_point((0.5, 0.83)) and not band.contains_point((0.5, 0.3))


def test_a_forecast_above_its_limit(ax, key):
    obc.plot.forecast(PRIOR, [(3, 3), 0], key=key, draws=64, ax=ax)
    (error, rms, limit), last = ax.lines[:3], obc.forecast(PRIOR, (3, 3), key=key, draws=64)
    np.testing.assert_allclose(error.get_xydata(), [[0, 0.25], [6, last.error.value]], rtol=1e-6)
    assert rms.get_ydata() == pytest.approx([float(obc.estimate_rms(PRIOR).value), float(last.rms.value)])
    assert limit.get_ydata()[0] == pytest.approx(0.25 - float(obc.mocu(PRIOR).value))


def test_a_further_decision_is_tinted_and_is_no_mistake(ax):
    truth = obc.discrete_population(p=[[0.6, 0.3, 0.1], [0.05, 0.25, 0.7]])
    obc.plot.densities(truth, obc.bayes_classifier(truth, loss=[[0, 1], [1, 0], [0.2, 0.2]]), ax=ax)
    texts = [text.get_text() for text in ax.get_legend().get_texts()]
    assert texts == ["class 0", "class 1", "decision 2", "boundary", "error 0.075"]


@pytest.mark.exhaustive
def test_regions_name_a_further_decision(ax):
    truth = obc.gaussian_population(mean=[[-1, 0], [1, 0]], cov=1)
    refers = obc.bayes_classifier(truth, loss=[[0, 1], [1, 0], [0.2, 0.2]])
    obc.plot.regions(refers, [[-2, 0], [2, 1]], [0, 1], class_names=["well", "ill", "refer"], resolution=16, ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["well", "ill", "refer", "boundary"]
    assert len(np.unique(ax.images[0].get_array().reshape(-1, 4), axis=0)) == 3
