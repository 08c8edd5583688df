"""The sufficient statistics of a Gaussian sample, drawn directly at a cost that does not depend on its size.

Coarse statistics are drawn first and finer ones conditionally on them, so what one rule sees does not change
when another rule asks for more.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.samples import Needs, Sample
from jaxobc.models.gaussian.statistics import Statistics
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg import sum_leading
from jaxobc.numerics.random.gamma import bartlett, bartlett_noise, chi, gamma_noise
from jaxobc.numerics.random.noise import Normal
from jaxobc.populations.gaussian import GaussianPopulation


def statistics_noise(population: GaussianPopulation, needs: Needs) -> dict[str, Any]:
    """The noise behind the statistics of one sample."""
    classes = population.classes
    side = population.features
    factor = population.factor
    noise: dict[str, Any] = {"mean": Normal((classes, side))}
    pools = factor.full and factor.shared and factor.stretch is None
    if pools:
        noise["pooled"] = bartlett_noise(1, side)
    if not factor.full:
        noise["lengths"] = gamma_noise(classes, side)
    if (needs.by_class or not pools) if factor.full else needs.matrix:
        noise["classes"] = bartlett_noise(classes, side)
    return noise


def _wishart_root(dofs: Array, side: int, noise: dict[str, Any]) -> Array:
    return bartlett(dofs[:, None] - jnp.arange(side, dtype=dofs.dtype)[None], noise)


def _split(pooled: Array, roots: Array) -> Array:
    """Factors of the classes' Wishart matrices given their sum's: its factor times orthonormal rows."""
    classes, side, _ = roots.shape
    wide = roots.swapaxes(0, 1).reshape(side, classes * side)
    return linalg.matmul(pooled, linalg.orthonormal_rows(wide).reshape(side, classes, side).swapaxes(0, 1))


def _gram(roots: Array) -> Array:
    return linalg.matmul(roots, roots.mT)


def _scatters(population: GaussianPopulation, dofs: Array, noise: dict[str, Any]) -> tuple[Array, Array | None]:
    """The pooled scatter and, where its noise was asked for, that of each class."""
    side = population.features
    factor = population.factor
    roots = _wishart_root(dofs, side, noise["classes"]) if "classes" in noise else None
    if not factor.full:  # the variances are independent of each other and of the correlations
        lengths = factor.times(chi(dofs[:, None], noise["lengths"]))
        if roots is None:
            scatter = lengths * lengths
        else:
            norms = linalg.square_norm(roots)
            scatter = _gram((lengths / jnp.sqrt(jnp.where(norms > 0, norms, 1.0)))[..., None] * roots)
        return sum_leading(scatter), scatter
    matrix = factor.matrix(side)
    if "pooled" in noise:
        root = linalg.matmul(matrix, _wishart_root(dofs.sum(0, keepdims=True), side, noise["pooled"]))
        return _gram(root), None if roots is None else _gram(_split(root, roots))
    assert roots is not None
    scatter = _gram(linalg.matmul(matrix, roots))
    return sum_leading(scatter), scatter


def draw_statistics(population: GaussianPopulation, counts: Array, noise: dict[str, Any]) -> Statistics:
    """The statistics of a sample with these whole class counts."""
    deviation = population.factor.times(noise["mean"]) / jnp.sqrt(jnp.maximum(counts, 1.0))[:, None]
    mean = jnp.where(counts[:, None] > 0, population.mean + deviation, 0.0)
    pooled, scatter = _scatters(population, jnp.maximum(counts - 1, 0.0), noise)
    return Statistics(counts, counts, mean, None, pooled, scatter)


def _with_scatter(normals: np.ndarray, rank: int, scatter: np.ndarray) -> np.ndarray:
    """Rows with this scatter, or this diagonal of it, from normal rows about their classes' means."""
    if scatter.ndim == 1:
        return normals * np.sqrt(scatter / (normals * normals).sum(0))
    units = np.sqrt(scatter.diagonal())
    variances, axes = np.linalg.eigh(scatter / np.outer(units, units))
    root = (axes * np.sqrt(np.maximum(variances, 0)))[:, -rank:]
    frame, triangle = np.linalg.qr(normals[:, : root.shape[1]])
    return (frame * np.sign(triangle.diagonal())) @ root.T * units


def points_with(statistics: Statistics, seed: int) -> Sample:
    """A sample that has these concrete drawn statistics. Given those, it is distributed as a drawn one would be."""
    counts = np.nan_to_num(statistics.count).astype(int)
    y = np.repeat(np.arange(len(counts)), counts)
    offsets = np.random.default_rng(seed).normal(size=(len(y), statistics.centre.shape[1]))
    for label in np.unique(y):
        offsets[y == label] -= offsets[y == label].mean(0)
    is_pooled = statistics.scatter is None
    for label, scatter in enumerate(np.asarray(statistics.pooled if is_pooled else statistics.scatter, float)):
        rows = is_pooled | (y == label)
        if (rank := rows.sum() - len(np.unique(y[rows]))) and np.isfinite(scatter).all():
            offsets[rows] = _with_scatter(offsets[rows], rank, scatter)
    dtype = statistics.centre.dtype
    X = jnp.asarray(np.asarray(statistics.centre)[y] + offsets, dtype)
    return Sample(X, jnp.asarray(y, jnp.int32), jnp.ones(len(y), dtype), len(counts), None)
