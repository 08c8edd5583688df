"""Randomised quasi-Monte Carlo noise: independent digital shifts of one Sobol point set."""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxobc.numerics.noise import Bits, Request, fill

MAX_DIMENSIONS = 128  # past this the points are no more even than random ones, which need no table


@functools.lru_cache(maxsize=32)
def _points(dimensions: int, count: int) -> np.ndarray:
    """The first Sobol points as (dimensions, count) words."""
    from scipy.stats import qmc  # slow to import

    points = qmc.Sobol(dimensions, scramble=False, bits=32).random_base2((count - 1).bit_length())
    return (points[:count].T * 2.0**32).astype(np.uint32)


def fill_evenly(
    requests: Any, seed: Array, dtype: DTypeLike, replicates: Array, count: int, piece: Array | int = 0, pieces: int = 1
) -> Any:
    """Noise for `count` points in each of the numbered replicates, as (*request.shape, count, replicates).

    Every point has the requested distribution, and replicates are independent of each other. The noise may
    be only one `piece` of the points' equal `pieces`.
    """
    leaves, structure = jax.tree.flatten(requests)
    ends = list(itertools.accumulate(math.prod(leaf.shape) for leaf in leaves))
    size = count // pieces
    start = jnp.asarray(piece, jnp.uint32) * np.uint32(size)
    if ends[-1] > MAX_DIMENSIONS:
        lanes = replicates[None] * np.uint32(count) + start + jnp.arange(size, dtype=jnp.uint32)[:, None]
        return fill(requests, seed, dtype, lanes)
    shifts = fill({"shift": Bits((2, ends[-1]))}, seed, dtype, replicates)["shift"]
    points: Any = _points(ends[-1], count)
    points = points if pieces == 1 else jax.lax.dynamic_slice_in_dim(points, start, size, 1)

    def draw(request: Request, end: int) -> Array:
        rows = slice(end - math.prod(request.shape), end)
        high, low = shifts[:, rows, None, :]
        high, low = jnp.broadcast_arrays(high ^ points[rows, :, None], low)
        draws = request.from_bits(high, low, dtype)
        return draws.reshape(request.shape + draws.shape[1:])

    return jax.tree.unflatten(structure, map(draw, leaves, ends))
