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

from jaxobc.compiler import shortcuts
from jaxobc.numerics.random.directions import directions
from jaxobc.numerics.random.noise import Bits, Normal, Request, fill
from jaxobc.numerics.special import CENTRAL, central_quantile

MAX_DIMENSIONS = 128  # past this the points are no more even than random ones, which need no table
_FEWEST_STRATA = 16
_MOST_OUTER = 2**12  # draws of each sign in a dimension, which are all held at once


@functools.lru_cache(maxsize=32)
def _points(dimensions: int, count: int) -> np.ndarray:
    """The first Sobol points as (dimensions, count) words, in the order of the reflected Gray code."""
    points = np.zeros((dimensions, 1), np.uint32)
    for direction in directions(dimensions, (count - 1).bit_length()).T:
        points = np.hstack([points, points[:, ::-1] ^ direction[:, None]])
    return points[:, :count].copy()


def _outer_draws(firsts: np.ndarray, shifts: Array, width: np.uint32) -> Array:
    """The least and the greatest normal draw of each run, (2, dimension, run, replicate), from its first point."""
    place = (firsts[:, :, None] ^ shifts[:, None]) & (width - 1)
    words = place[None] | np.array([0, ~(width - 1)], np.uint32)[:, None, None, None]
    return Normal().from_bits(words, words, np.float32)


def _stratified_normals(words: Array, outer: Array, width: np.uint32) -> Array:
    """`Normal` draws of words (dimension, replicate, run, point), whose outer draws are known."""
    centred = jax.lax.bitcast_convert_type(words ^ np.uint32(2**31), jnp.int32).astype(np.float32)
    above, below = central_quantile(centred * 2.0**-32)
    least, most = outer.mT[..., None]
    low = words < width
    high = words >= ~(width - 1)
    return jnp.where(low, least, jnp.where(high, most, above)) / jnp.where(low | high, 1, below)


class EvenNoise:
    """Noise for `count` points in each of some replicates, to be taken a few replicates and one of `pieces` at a time.

    Every point has the requested distribution, and replicates are independent of each other.

    In a run of 2**k points, each coordinate has one word in each of 2**k equal strata, and all at the same place within
    theirs. So only two normal draws of a run lie in the tails. They are made here, and the rest need no logarithm.
    """

    def __init__(
        self, requests: Any, seed: Array, dtype: DTypeLike, replicates: int, count: int, pieces: int = 1
    ) -> None:
        self.requests = requests
        self.seed = seed
        self.dtype = dtype
        self.count = count
        self.size = count // pieces
        ends = [0, *itertools.accumulate(math.prod(leaf.shape) for leaf in jax.tree.leaves(requests))]
        self.rows = [slice(*each) for each in itertools.pairwise(ends)]
        self.outer = None
        self.points = _points(ends[-1], count) if ends[-1] <= MAX_DIMENSIONS else None
        if self.points is None:
            return
        lanes = jnp.arange(replicates, dtype=jnp.uint32)
        self.strata = math.gcd(self.size, round(1 / CENTRAL))
        words = 1 if dtype == np.float32 else 2
        self.shifts = fill({"shift": Bits((words, ends[-1]))}, seed, dtype, lanes)["shift"]
        self.width = np.uint32(2**32 // max(self.strata, 2))
        suits = self.strata >= _FEWEST_STRATA and replicates * count <= _MOST_OUTER * self.strata
        if suits and dtype == np.float32 and shortcuts.is_on("strata"):
            self.outer = _outer_draws(self.points[:, :: self.strata], self.shifts[0], self.width)

    def part(self, first: Array | int, replicates: int, piece: Array | int = 0) -> Any:
        """A piece of so many replicates from the first on, as (*request.shape, replicate, point).

        Joining the replicates here would keep XLA from vectorising whatever reads the draws.
        """
        first, start = (jnp.asarray(each, jnp.uint32) for each in (first, piece * self.size))
        if self.points is None:
            numbers = first + jnp.arange(replicates, dtype=jnp.uint32)
            lanes = numbers[:, None] * np.uint32(self.count) + start + jnp.arange(self.size, dtype=jnp.uint32)[None]
            return fill(self.requests, self.seed, self.dtype, lanes)
        points = jax.lax.dynamic_slice_in_dim(self.points, start, self.size, 1)
        points = points.reshape(len(points), 1, -1, self.size if self.outer is None else self.strata)
        shifts = jax.lax.dynamic_slice_in_dim(self.shifts, first, replicates, 2)[..., None, None]

        def draw(request: Request, rows: slice) -> Array:
            words = shifts[0, rows] ^ points[rows]
            if self.outer is None or not isinstance(request, Normal):
                draws = request.from_bits(words, jnp.broadcast_to(shifts[-1, rows], words.shape), self.dtype)
            else:
                outer = jax.lax.dynamic_slice_in_dim(self.outer[:, rows], first, replicates, 3)
                outer = jax.lax.dynamic_slice_in_dim(outer, start // self.strata, self.size // self.strata, 2)
                draws = _stratified_normals(words, outer, self.width)
            return draws.reshape(*request.shape, replicates, self.size)

        leaves, structure = jax.tree.flatten(self.requests)
        return jax.tree.unflatten(structure, map(draw, leaves, self.rows))


def fill_evenly(requests: Any, seed: Array, dtype: DTypeLike, count: int) -> Any:
    """Noise for one replicate of `count` points, which come last."""
    return jax.tree.map(lambda draws: draws[..., 0, :], EvenNoise(requests, seed, dtype, 1, count).part(0, 1))
