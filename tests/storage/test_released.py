"""What users stored with a release opens, and what is stored now names nothing private."""

import dataclasses
import json
import pickle
import pickletools
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray

import jaxobc as obc
from jaxobc.sklearn import BayesianFeatureSelector
from jaxobc.storage import tags
from tests import everything

FOLDER, LATER = (Path(__file__).parent.parent / "stored" / release for release in ("0.1.0", "0.2.0"))
SWEEPS, CHANGED = FOLDER.parent / "0.3.0-sweeps", FOLDER.parent / "0.3.0-changed"
KNOWN = {file.parent: json.loads(file.read_text()) for file in sorted(FOLDER.parent.glob("*/values.json"))}


def opened(name, folder=FOLDER):
    return obc.load(folder / name) if name.endswith(".nc") else pickle.loads((folder / name).read_bytes())


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        pytest.param(folder, name, id=f"{folder.name}-{name}", marks=[pytest.mark.slow] * (folder == LATER))
        for folder, known in KNOWN.items()
        for name in known["values"]
    ],
)
def test_a_released_file_gives_its_values_and_survives_being_stored_again(folder, name, tmp_path):
    thing, known = opened(name, folder), KNOWN[folder]
    copies = [thing, pickle.loads(pickle.dumps(thing))]
    if name.endswith(".nc"):
        obc.save(tmp_path / name, thing, rows=True)
        copies.append(obc.load(tmp_path / name))
    for copy in copies:
        values = everything.values_of(copy, np.array(known["points"]))
        np.testing.assert_allclose(values, known["values"][name], rtol=2e-5, atol=1e-7)


def test_a_released_pickle_gets_new_intervals_and_a_released_file_keeps_its_own():
    pickled, saved = opened("estimator.pickle", LATER), opened("estimator.nc", LATER)
    assert pickled.positive is None and pickled.diagnostics().folds == 10
    assert pickled.diagnostics().ppv.low < saved.diagnostics().ppv.low == pytest.approx(0.24, abs=1e-3)
    assert "The positive class is 1." in saved.summary() and "Brier" not in str(saved.diagnostics())
    assert sum(pickled.diagnostics().counts) == len(everything.Y) and saved.diagnostics().counts is None
    assert saved.evaluate(everything.POINTS, np.arange(len(everything.POINTS)) % 2).brier.value > 0


def test_every_tag_and_field_is_in_a_stored_sample_that_opens():
    """In its own bytes: a type that has taken a new tag needs a new sample, though the old one still opens."""
    samples = []
    for file in FOLDER.parent.glob("*/*.pickle"):
        pickle.dumps(opened(file.name, file.parent))
        samples.append({str(word) for _, word, _ in pickletools.genops(file.read_bytes())})
    ours = [pinned for pinned in tags.BY_TAG.values() if pinned.kind.__module__.startswith("jaxobc")]
    assert [each.tag for each in ours if not any({each.tag, *each.attributes} <= words for words in samples)] == []


def assert_alike(results, whole):
    """The OBC's stored errors were counted, and a new sweep's come from lines: they differ by about 0.006 a trial."""
    names = ["error_mean", "error_stderr", "error_sd", "estimate_mean", "estimate_rms", "failed", "error", "estimate"]
    exact = [each[names].drop_sel(rule="obc") for each in (results, whole)]
    xarray.testing.assert_allclose(*exact, rtol=1e-4, atol=1e-6)
    xarray.testing.assert_allclose(results[names[:-2]], whole[names[:-2]], rtol=0, atol=4 * 0.006 / 2000**0.5)
    xarray.testing.assert_allclose(results[names[-2:]], whole[names[-2:]], rtol=0, atol=4 * 0.006)


def test_the_released_sweep_resumes_extends_and_merges(key, tmp_path):
    prior = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], kappa=6, S=3)
    rules, estimators = (
        {"obc": obc.rules.optimal(prior), "lda": obc.rules.lda()},
        {"bee": obc.estimators.bayesian(prior)},
    )
    study = obc.Study(truth=prior, rules=rules, estimators=estimators, sizes=[10, 20])
    out, options = shutil.copy(FOLDER / "sweep.nc", tmp_path), {"keep_trials": 20, "progress": False}
    xarray.testing.assert_equal(obc.sweep(key, study, 2000, out=out, **options), opened("sweep.nc"), equal_nan=True)
    whole, rest = obc.sweep(key, study, 2100, **options), obc.sweep(key, study, 100, start=2000, **options)
    merged = obc.merge(FOLDER / "sweep.nc", rest).isel(trial=slice(20))
    for results in (merged, obc.sweep(key, study, 2100, out=out, **options), obc.load(out)):
        xarray.testing.assert_allclose(results, merged, rtol=1e-4, atol=1e-6, equal_nan=True)
        assert_alike(results, whole)
        assert results.attrs["jaxobc_version"] == f"0.1.0; {obc.__version__}"


@pytest.mark.slow
def test_the_released_sweep_takes_one_more_rule_and_then_extends(key, tmp_path):
    prior = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], kappa=6, S=3)
    rules = {"obc": obc.rules.optimal(prior), "lda": obc.rules.lda(), "mean": obc.rules.nearest_mean()}

    def run(names, trials, **options):
        chosen, estimators = {name: rules[name] for name in names}, {"bee": obc.estimators.bayesian(prior)}
        study = obc.Study(truth=prior, rules=chosen, estimators=estimators, sizes=[10, 20])
        return obc.sweep(key, study, trials, keep_trials=20, progress=False, **options)

    obc.save(tmp_path / "all.nc", obc.merge(FOLDER / "sweep.nc", run(["mean"], 2000)))
    assert_alike(run(rules, 2100, out=tmp_path / "all.nc"), run(rules, 2100))


@pytest.mark.parametrize(
    ("folder", "studies"),
    [(FOLDER, everything.studies), pytest.param(LATER, everything.later_studies, marks=pytest.mark.slow)],
)
def test_a_checkpoint_of_every_rule_estimator_and_metric_is_still_known(key, folder, studies, tmp_path):
    for place, study in enumerate(studies()):
        if isinstance(study, obc.SequentialStudy):  # its estimates were biased
            continue
        out = shutil.copy(folder / f"study-{place}.nc", tmp_path)
        xarray.testing.assert_equal(obc.sweep(key, study, 4, out=out), obc.load(out), equal_nan=True)


def test_a_sweep_whose_estimates_overlooked_the_pools_opens_but_is_not_extended(key, tmp_path):
    *_, study = everything.later_studies()
    out = shutil.copy(LATER / "study-4.nc", tmp_path)
    with pytest.raises(ValueError, match="an earlier release left the pools out"):
        obc.sweep(key, study, 8, out=out)
    assert obc.load(out)["estimate_mean"].notnull().all()


def test_a_released_sweep_keeps_all_that_it_held_and_has_nan_for_the_rest():
    results, written = opened("study-1.nc"), xarray.load_dataset(FOLDER / "study-1.nc")
    xarray.testing.assert_equal(results[[*written]], written, equal_nan=True)
    for name in ("error_sd_stderr", "estimate_rms_stderr", "estimate_mse_difference", "metric_difference_stderr"):
        assert results[name].isnull().all()
    assert (results["first_failed"].where(results["failed"] == 0, -1) == -1).all()
    assert obc.to_table(results, "error_sd").iloc[0, 0].endswith(" (?)")


def test_a_stored_study_of_shifted_samples_extends_its_checkpoint(key, tmp_path):
    folder = FOLDER.parent / "0.3.0"
    study, trial = opened("shifted.pickle", folder)
    extended = obc.sweep(key, study, 50, out=shutil.copy(folder / "shifted.nc", tmp_path))
    xarray.testing.assert_allclose(extended, obc.sweep(key, study, 50), rtol=1e-4, atol=1e-6, equal_nan=True)
    assert obc.true_error(trial.population, trial.classifiers["even"]).value == pytest.approx(
        trial.errors["even"].value
    )


@pytest.mark.filterwarnings("ignore:Trials failed")
@pytest.mark.parametrize(("name", "gaps"), [("checkpoint.nc", [1, 2]), ("joined.nc", [1, 2, 3])])
def test_a_stored_sweep_with_every_variable_resumes_to_what_it_holds(key, name, gaps, tmp_path):
    """A resumed sweep works out each variable again from the stored moments."""
    out = shutil.copy(SWEEPS / name, tmp_path)
    resumed = obc.sweep(key, everything.study_of_every_variable, 16, grid={"gap": gaps}, keep_trials=4, out=out)
    xarray.testing.assert_allclose(resumed, xarray.load_dataset(SWEEPS / name), rtol=1e-9, equal_nan=True)
    assert {"error_resolution", "metric_difference_moments", "metric_noise"} <= set(resumed)
    assert (resumed["first_failed"].sel(rule="qda") >= 0).all()


def test_a_stored_checkpoint_of_policies_that_choose_from_pools_is_known(key, tmp_path):
    resumed = obc.sweep(key, everything.study_of_pools(), 4, out=shutil.copy(SWEEPS / "pools.nc", tmp_path))
    xarray.testing.assert_allclose(resumed, opened("pools.nc", SWEEPS), rtol=1e-9, equal_nan=True)


@pytest.mark.parametrize("name", ["threshold.nc", "threshold.pickle"])
def test_a_threshold_under_its_new_tag_is_not_migrated(name):
    cut = opened(name, CHANGED)
    assert cut.threshold == np.float32(0.3)
    assert cut.base.loss.tolist() == [[0, 4, 1], [1, 0, 3], [2, 0.5, 0]]


def test_a_stored_table_has_its_probabilities():
    table = opened("table.nc", CHANGED)
    np.testing.assert_allclose(obc.predict_proba(table, [0, 1])[:, 1], [0.1 / 0.6, 0.9 / 1.4], rtol=1e-6)


def test_a_date_that_the_release_saved_loads():
    assert opened("dated.nc")["date"] == np.datetime64("2026-01-02")


def test_released_pickles_of_every_type_open_and_new_ones_hold_only_tags():
    released, fresh = opened("everything.pickle"), list(everything.values())
    for old, new in zip(released, fresh, strict=True):
        for copy in (old, pickle.loads(pickle.dumps(new))):
            assert type(copy) is type(new) and repr(copy)
            for ours, theirs in zip(jax.tree.leaves(copy), jax.tree.leaves(new), strict=True):
                is_key = isinstance(ours, jax.Array) and not isinstance(ours.dtype, np.dtype)
                np.testing.assert_allclose(*map(jax.random.key_data if is_key else np.asarray, (ours, theirs)), 1e-5)
    custom, function = (
        next(each for each in released if name in repr(each)) for name in ("Custom", "FunctionClassifier")
    )
    assert abs(obc.true_error(custom, function, key=jax.random.key(0)).value - 0.3293) < 0.01
    words = {str(word) for _, word, _ in pickletools.genops(pickle.dumps([*fresh, opened("estimator.pickle")]))}
    assert {word for word in words if word.startswith("jaxobc")} == {"jaxobc.storage.tags"}


def test_a_pickled_key_draws_as_before_and_names_no_generator_module_of_jax():
    (old,) = (each for each in opened("everything.pickle") if type(each).__name__ == "ExpectedError")
    assert jax.random.uniform(old.key) == jax.random.uniform(jax.random.key(0))
    assert jax.random.poisson(old.key, 1000.0) == jax.random.poisson(jax.random.key(0), 1000.0)
    key = jax.random.key(3, impl="rbg")
    stored = pickle.dumps(obc.objectives.expected_error(old.truth, 4, key=key))
    assert b"prng" not in stored
    assert jax.random.uniform(pickle.loads(stored).key) == jax.random.uniform(key)


def test_functions_that_the_release_pickled_by_their_module_are_found():
    for name in ("save", "load"):
        assert pickle.loads(f"cjaxobc.studies.storage.saving\n{name}\n.".encode()) is getattr(obc, name)


def test_the_pinned_fields_are_all_that_a_type_holds():
    assert tags.BY_TYPE[BayesianFeatureSelector].tag == "sklearn.BayesianFeatureSelector"
    for kind, pinned in tags.BY_TYPE.items():
        held = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else None
        held = getattr(kind, "_fields", held)
        assert held is None or set(held) == set(pinned.attributes.values()), kind


def test_a_renamed_field_keeps_its_stored_name(monkeypatch):
    @dataclasses.dataclass
    class Renamed:
        location: int

    for table in ("BY_TAG", "BY_TYPE"):
        monkeypatch.setattr(tags, table, {})
    tags.pin(Renamed, "Old", "mean=location")
    stored = pickle.dumps(Renamed(3))
    assert pickle.loads(stored) == Renamed(3) and b"location" not in stored and b"Renamed" not in stored
    with pytest.raises(ValueError, match="from a later jaxobc"):
        tags.restore(tags.FORMAT_VERSION + 1, "Old", {})


def test_a_released_threshold_on_a_classifier_with_a_loss_decides_as_it_did():
    folder = FOLDER.parent / "0.2.0-thresholds"
    cuts, points, decisions = opened("thresholds.pickle", folder)
    for cut, expected in zip([*cuts, opened("threshold.nc", folder)], [*decisions, decisions[3]], strict=True):
        assert obc.predict(pickle.loads(pickle.dumps(cut)), points).tolist() == expected
