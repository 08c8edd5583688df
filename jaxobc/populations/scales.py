"""A population's covariance or scale argument as checked centres and a factor."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.types import Data
from jaxobc.numerics import linalg
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.linalg.structured import BlockFactor, LowRankFactor
from jaxobc.populations.arguments import as_centres, as_matrices, check_semidefinite, resolved
from jaxobc.populations.structures import BlockDiagonal, LowRank


def _root(values: Any, full: bool) -> Any:
    """Concrete values are factored in float64, so that only the factor is rounded."""
    if checks.is_traced(values):
        return linalg.cholesky(values) if full else jnp.sqrt(values)
    values = np.asarray(values, np.float64)
    return np.linalg.cholesky(linalg.symmetrise(values)) if full else np.sqrt(values)


def _for_classes(name: str, array: Any, once: int, classes: int) -> Any:
    if array.ndim > once and len(array) != classes:
        raise ValueError(f"{name} is given for {len(array)} classes, but mean has {classes}.")
    return array if array.ndim > once else array[None]


def _blocks(name: str, given: BlockDiagonal, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, Any, Any]:
    blocks = _for_classes(name, checks.numbers(name, given.blocks), 3, shape[0])
    groups, count, side, _ = blocks.shape
    if count * side != shape[1]:
        raise ValueError(f"{name} has {count} blocks of {side} features, but mean has {shape[1]} features.")

    def whose(place: int) -> str:
        return f"Block {place % count} of {name}" + f" of class {place // count}" * (groups > 1)

    ok = checks.finite(name, blocks, dtype) & check_semidefinite(whose, blocks.reshape(-1, side, side), dtype, True)
    return BlockFactor(_root(blocks, full=True)), blocks.diagonal(0, -2, -1).reshape(groups, -1), ok


def _low_rank(name: str, given: LowRank, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, Any, Any]:
    variances = as_matrices(f"The diagonal of {name}", given.variances, shape, dtype, diagonal=True, definite=True)
    factor = _for_classes(name, checks.numbers(name, given.factor), 2, shape[0])
    if factor.shape[1] != shape[1]:
        raise ValueError(f"The factor of {name} has {factor.shape[1]} rows, but mean has {shape[1]} features.")
    ok = variances.ok & checks.finite(f"The factor of {name}", factor, dtype)
    root = _root(variances.diagonals(), full=False)
    xp = checks.namespace(variances.values, factor)
    loadings = factor / root[..., None]
    return LowRankFactor(xp.broadcast_to(root, loadings.shape[:2]), loadings), variances.diagonals(), ok


def as_location_scale(mean: Data, name: str, value: Data, dtype: np.dtype) -> tuple[Array, Any]:
    """Class centres, and the factor of a scalar, a matrix, a stack of them, or a structure."""
    centres = as_centres("mean", mean, dtype)
    if isinstance(value, BlockDiagonal):
        factor, variances, ok = _blocks(name, value, centres.shape, dtype)
    elif isinstance(value, LowRank):
        factor, variances, ok = _low_rank(name, value, centres.shape, dtype)
    else:
        given = as_matrices(name, value, centres.shape, dtype, definite=True)
        factor = Factor(_root(given.values, given.full), full=given.full)
        variances = given.diagonals()
        ok = given.ok
    ok &= resolved("mean", mean, name, variances, dtype)
    return centres, jax.tree.map(lambda leaf: checks.cast(leaf, dtype, ok), factor)
