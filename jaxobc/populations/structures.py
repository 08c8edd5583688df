"""Covariances stated by their structure. The population that takes one checks its values."""

from typing import Any

from jaxobc.base import checks
from jaxobc.base.frames import in_label_order
from jaxobc.base.types import Data, pytree


@pytree
class Diagonal:
    variances: Any


@pytree
class BlockDiagonal:
    blocks: Any


@pytree
class LowRank:
    variances: Any
    factor: Any


def _of_rank(name: str, value: Data, once: int, form: str) -> Any:
    """An array with `once` axes, or with one for the classes before them."""
    array = checks.numbers(name, in_label_order(value, int(getattr(value, "ndim", 0) > once)))
    if array.ndim not in (once, once + 1) or 0 in array.shape:
        raise ValueError(f"{name} must have shape ({form}), or that with K first, but has shape {array.shape}.")
    return array.copy()


def diagonal(variances: Data) -> Diagonal:
    """A diagonal covariance, stated by its variances alone.

    Give it as ``cov=``, ``scale=`` or ``S=``.

    Args:
        variances: The diagonal, (D,), or one for each class, (K, D).

    Examples:
        >>> obc.gaussian_population(mean=[[0, 0], [1, 1]], cov=obc.diagonal([1, 4])).features
        2
    """
    return Diagonal(_of_rank("variances", variances, 1, "D,"))


def block_diagonal(blocks: Data) -> BlockDiagonal:
    """A covariance of independent groups of neighbouring features.

    There are B groups of d features. Give it as a population's ``cov=`` or ``scale=``.

    Args:
        blocks: The groups' covariances, (B, d, d), or those of each class, (K, B, d, d).

    Raises:
        ValueError: If the blocks are not square.

    Examples:
        >>> cov = obc.block_diagonal([[[1, 0.5], [0.5, 1]]] * 3)
        >>> obc.gaussian_population(mean=[[0] * 6, [1] * 6], cov=cov).cov[0, 2].tolist()
        [0.0, 0.0, 1.0, 0.5, 0.0, 0.0]
    """
    blocks = _of_rank("blocks", blocks, 3, "B, d, d")
    return BlockDiagonal(checks.shaped("blocks", blocks, (*blocks.shape[:-1], blocks.shape[-2]), "of square matrices"))


def low_rank(variances: Data, factor: Data) -> LowRank:
    """A covariance that is a diagonal plus a few common factors.

    It is ``diag(variances) + factor @ factor.T``. Give it as a population's ``cov=`` or ``scale=``.

    Args:
        variances: Positive: a scalar, (D,) or (K, D).
        factor: (D, rank) or (K, D, rank).

    Examples:
        >>> obc.gaussian_population(mean=[[0, 0], [1, 1]], cov=obc.low_rank(1, [[1], [2]])).features
        2
    """
    variances = checks.numbers("variances", in_label_order(variances, int(getattr(variances, "ndim", 0) == 2)))
    return LowRank(variances.copy(), _of_rank("factor", factor, 2, "D, rank"))
