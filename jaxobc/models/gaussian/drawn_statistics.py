"""The sufficient statistics of a Gaussian sample, drawn directly at a cost that does not depend on its size.

Coarse statistics are drawn first and finer ones conditionally on them, so what one rule sees does not change
when another rule asks for more.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Needs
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
