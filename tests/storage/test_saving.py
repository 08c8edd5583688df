"""Models, populations and classifiers in files, and stored files of each format version."""

import dataclasses
import datetime
from pathlib import Path

import chex
import jax
import numpy as np
import pandas
import pytest
import xarray

import jaxobc as obc
from jaxobc.classifiers.bayes import RatioClassifier
from jaxobc.storage import things
from jaxobc.storage.rows import given_away
from jaxobc.studies.sweeps.runner import Runner
from tests import oracle
from tests.specimens import specimens

STORED = Path(__file__).parent.parent / "stored"


class Placed(obc.Classifier):
    spaces: tuple = obc.field(static=True)


def examples():
    prior = obc.gaussian_model(nu=[1, 2], m=[[0, 0], [1, 1]], kappa=5, S=2, shared=True, alpha=1)
    truth, table = (
        obc.gaussian_population(mean=[[0, 0], [1, 1]], cov=1),
        obc.discrete_population(p=[[1, 0], [0.5, 0.5]]),
    )
    finite = obc.finite_model([table, table], [1, 0])
    yield obc.transform(obc.transform(prior, obc.log_scale()), obc.affine([1, 2], [0, 1]))
    yield from (finite, obc.effective(finite), obc.discrete_model(beta=[[1, 2], [3, 4]]), obc.bayes_classifier(table))
    yield obc.optimal_classifier(prior, loss=[[0, 2], [1, 0]])
    yield obc.effective(obc.gaussian_model(nu=1, m=[[0, 0], [1, 1]], kappa=5, S=2, covariance="diagonal"))
    yield obc.transform(truth, obc.johnson("SB", gamma=0.5))
    yield obc.transform(obc.linear_classifier([1, 2], 3), obc.log_scale())
    yield obc.quadratic_classifier(1, [1, 2], 3)
    yield obc.mixture_model([prior, obc.transform(prior, obc.affine(2, 1))])
    covs = obc.block_diagonal([np.eye(2)]), obc.low_rank(1, [[1], [2]])
    yield obc.mixture_population([obc.gaussian_population(mean=np.eye(2), cov=cov) for cov in covs])
    wide = obc.gaussian_model(nu=1, m=np.zeros((2, 9)), kappa=12, S=obc.diagonal(np.ones(9)))
    yield from (posterior := obc.update(wide, np.eye(4, 9), [0, 0, 1, 1]), obc.effective(posterior))
    yield obc.register(Placed, "tests.placed")((obc.Reals(2), obc.Counts(2), obc.Bins(2)))
    yield obc.rules.filtered(1, obc.rules.knn(3))(None, *oracle.random_sample(6))
    yield obc.with_threshold(RatioClassifier(truth), 0.5)
    yield from specimens()
    yield dataclasses.replace(
        obc.poisson_lognormal_population(mean=np.eye(2), cov=1), seed=jax.device_put(np.uint32([2**32 - 1, 1]))
    )


@pytest.mark.slow
def test_every_type_comes_back_exactly(tmp_path):
    structures = ""
    for example in examples():
        obc.save(tmp_path / "thing.nc", example, rows=True)
        assert "nothing is known" not in str(given_away(example))
        chex.assert_trees_all_equal(loaded := obc.load(tmp_path / "thing.nc"), example, strict=True)
        assert jax.tree.structure(loaded) == jax.tree.structure(example)
        structures += xarray.load_dataset(tmp_path / "thing.nc").attrs["structure"]
    assert all(f'"{tag}"' in structures for _, tag, _, _ in things._SAVED)


def test_code_is_not_saved_and_float64_is_not_rounded(tmp_path):
    with jax.enable_x64():
        obc.save(path := tmp_path / "thing.nc", obc.linear_classifier([0.1], 0))
    for value, message in [(obc.function_classifier(abs), "never code"), (np.eye(2), "not a ndarray")]:
        with pytest.raises(ValueError, match=message):
            obc.save(path, value)
    with pytest.raises(ValueError, match="Turn on x64"):
        obc.load(path)
    assert obc.load(path, dtype="float32").a[0] == np.float32(0.1)
    xarray.load_dataset(path).assign_attrs(format_version=99).to_netcdf(path, engine="scipy")
    with pytest.raises(ValueError, match="format version 99, from a later jaxobc"):
        obc.load(path)


def test_files_of_format_version_1_open():
    chex.assert_trees_all_equal(obc.load(STORED / "model-1.nc"), next(examples()), strict=True)
    results = obc.merge(STORED / "results-1.nc")
    written = xarray.load_dataset(STORED / "results-1.nc")
    xarray.testing.assert_allclose(results[[*written]], written)
    np.testing.assert_allclose(results["error_mean"], results["error"].mean("trial"), rtol=1e-5)


def counted(**grid):
    study = obc.Study(truth=obc.discrete_population(p=[[1, 0], [0, 1]]), rules={"h": obc.rules.histogram()}, sizes=[2])
    return (lambda **_: study) if grid else study


@pytest.fixture(scope="module")
def results():
    return obc.sweep(jax.random.key(0), counted(), 2, progress=False)


DAY = np.datetime64("2026-01-02")
KEPT = {
    "a day": DAY,
    "a moment": pandas.Timestamp("2026-01-02 03:04:05.678901"),
    "times": ("when", DAY + np.array([0, 10**15], "m8[us]")),
    "a duration": np.timedelta64(90, "s"),
    "a flag": True,
    "text": ("word", ["é", " ", "=1+1"]),
    "a long integer": 2**40,
    "an unsigned one": np.uint64(2**40),
}
REFUSED = {
    "an integer past 2**53": 2**53 + 1,
    "complex": 1j,
    "a short float": np.float16(0.1),
    "an object": datetime.date(2026, 1, 2),
    "a NUL": "a\0b\0",
}


@pytest.mark.parametrize("name", KEPT | REFUSED)
def test_what_is_saved_loads_equal_and_the_rest_is_refused_by_name(results, name, tmp_path):
    edited = results.assign_coords(extra=(KEPT | REFUSED)[name])
    try:
        obc.save(tmp_path / "out.nc", edited)
    except ValueError as error:
        assert name in REFUSED and "'extra' cannot be saved" in str(error) and not list(tmp_path.iterdir())
    else:
        xarray.testing.assert_equal(obc.load(tmp_path / "out.nc"), edited)
        assert obc.merge(tmp_path / "out.nc").attrs["trials"] == 2


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda results: results.assign_attrs(note=None), "note"),
        (lambda results: results.assign_attrs(note={"a": 1}), "note"),
        (lambda results: results.assign(days=xarray.Variable((), 3, {"units": "days since 2000-01-01"})), "days"),
        (lambda results: results.assign(half=xarray.Variable((), 3.0, {"scale_factor": 0.5})), "half"),
    ],
)
def test_attributes_that_netcdf_would_change_are_refused(results, edit, name, tmp_path):
    with pytest.raises(ValueError, match=f"'{name}' cannot be saved"):
        obc.save(tmp_path / "out.nc", edit(results))


@pytest.mark.parametrize(
    "grid",
    [
        {"big": [2**53, 2**53 + 1]},
        {"huge": [2**70]},
        {"string1": ["a", "b"]},
        {"_FillValue": [1]},
        {"text": ["", " "]},
        {"edge": [-np.inf, 0.0, np.inf]},
        {"day": [DAY, DAY + np.timedelta64(1, "D")]},
        {"flag": [True, False]},
        {"mixed": [1, "a", None, (1, 2)]},
    ],
    ids=lambda grid: next(iter(grid)),
)
def test_an_odd_grid_resumes_or_is_refused_before_any_work(key, grid, tmp_path, monkeypatch):
    launched, launch = [], Runner.launch
    monkeypatch.setattr(Runner, "launch", lambda *arguments: launched.append(1) or launch(*arguments))
    options = {"grid": grid, "out": tmp_path / "out.nc", "progress": False}
    try:
        first = obc.sweep(key, counted(**grid), 2, **options)
    except ValueError as error:
        assert next(iter(grid)) in str(error) and not launched and not list(tmp_path.iterdir())
    else:
        xarray.testing.assert_equal(obc.load(options["out"]), first)
        assert obc.sweep(key, counted(**grid), 3, **options).attrs["trials"] == 3
