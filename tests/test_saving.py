"""Models, populations and classifiers in files, and stored files of each format version."""

from pathlib import Path

import chex
import jax
import numpy as np
import pytest
import xarray

import jaxobc as obc
from jaxobc.studies.storage import things
from tests import oracle

STORED = Path(__file__).parent / "stored"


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
    yield obc.rules.filtered(1, obc.rules.knn(3))(None, *oracle.random_sample(6))


def test_every_type_comes_back_exactly(tmp_path):
    structures = ""
    for example in examples():
        obc.save(tmp_path / "thing.nc", example)
        chex.assert_trees_all_equal(loaded := obc.load(tmp_path / "thing.nc"), example, strict=True)
        assert jax.tree.structure(loaded) == jax.tree.structure(example)
        structures += xarray.load_dataset(tmp_path / "thing.nc").attrs["structure"]
    assert all(f'"{tag}"' in structures for tag in things.TYPES)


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
    xarray.testing.assert_allclose(results, xarray.load_dataset(STORED / "results-1.nc"))
    np.testing.assert_allclose(results["error_mean"], results["error"].mean("trial"), rtol=1e-5)
