"""Integrals over a classifier's boundary, from where random lines cross it.

A point is a function of a standard normal vector z. Along a line in z the position is standard normal, so a crossing
at t that moves by dt carries phi(t) dt of probability from one decision to the other. Weighting it by D cos**2 of the
angle to the boundary's normal, which averages 1 over directions, keeps grazing lines from having infinite variance.

Each line reports one crossing. It is found by splitting the line into cells, and descending into one at random:
usually one whose ends differ, but sometimes any. Dividing by the probability of the path leaves no crossing out,
however many there are, down to a spacing of about 1e-5 standard deviations.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.things import holds_users_thing, name_of
from jaxobc.compiler.batching import each_of, varying_as
from jaxobc.numerics.linalg.factors import of_class
from jaxobc.numerics.random.noise import Normal, Position, Uniform
from jaxobc.protocols import Classifier, Population

_CELLS = 8
_EXPLORATION_ODDS = (0.03, 0.004, 0.002, 0.002, 0.002, 0.002)  # at each depth, the odds of a cell whose ends agree
_NEAR = 0.01  # a score whose zero is more standard deviations than this from the crossing has jumped

_NEEDS_SCORES = (
    "This classifier gives only labels, so nothing says how its boundary moves. Let its function return a score, or "
    "stop the gradient of its parameters."
)


def line_noise(population: Population) -> dict[str, Any]:
    """The noise behind one line. The names sort so that the most telling draws get the first Sobol coordinates."""
    return {
        "base": population.declared_noise(),
        "direction": Normal(population.space.shape),
        "path": Uniform((len(_EXPLORATION_ODDS),)),
    }


def _of_normal(population: Population, y: Array, noise: Any) -> tuple[Callable[[Array], Array], Array]:
    """A point of class y as a function of its standard normal vector, and the vector that was drawn.

    The members of a mixture each have one. A point comes from only one member, so they can all share the first.
    """
    requests = jax.tree.leaves(population.declared_noise())
    draws, structure = jax.tree.flatten(noise)
    moves = [isinstance(request, Position) for request in requests]
    if not any(moves) or holds_users_thing(population):
        raise NotImplementedError(
            f"A sampled error under a {name_of(population)} has no derivative in the classifier. Stop the "
            "classifier's gradient, or use an exact route. The error of a model's own OBC has a derivative, as "
            "estimate_error(model)."
        )

    def point(z: Array) -> Array:
        moved = [z if is_position else each for is_position, each in zip(moves, draws, strict=True)]
        return population.sample_from(y, jax.tree.unflatten(structure, moved))

    return point, draws[moves.index(True)]


def _position(v: Array) -> Array:
    """[-1, 1] on to the normal's range, with the finest cells where the probability is."""
    return v * (1.5 + 4.8 * v * v)


def _descend(decide: Callable[[Array], Array], path: Array) -> tuple[Array, Array, Array, Array]:
    """The position of a tiny cell, the decisions before and after it, and one over the chance of choosing it."""
    steps = np.arange(_CELLS + 1, dtype=path.dtype)
    widths = 2.0 / _CELLS ** np.arange(1, len(path) + 1)

    def split(state: tuple[Array, Array], level: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        low, weight = state
        uniform, exploration, width = level
        ends = _position(low + width * steps)
        labels = each_of(decide, ends)
        crossed = (labels[:-1] != labels[1:]) & (jnp.minimum(labels[:-1], labels[1:]) >= 0)
        odds = jnp.where(crossed, 1, exploration) / (1 + ends[:-1] * ends[1:])
        totals = jnp.cumsum(odds)
        cell = jnp.sum(totals[:-1] <= uniform * totals[-1], dtype=jnp.int32)
        state = low + width * cell.astype(low.dtype), weight * totals[-1] / odds[cell]
        return state, jnp.stack([labels[cell], labels[cell + 1]])

    levels = path, jnp.asarray(_EXPLORATION_ODDS, path.dtype), jnp.asarray(widths, path.dtype)
    start = -jnp.ones((), path.dtype), jnp.ones((), path.dtype)
    (low, weight), labels = jax.lax.scan(split, varying_as(start, (path, decide(start[0]))), levels)
    return _position(low + float(widths[-1]) / 2), labels[-1, 0], labels[-1, 1], weight


def _margin(classifier: Classifier, x: Array, before: Array, after: Array) -> Array:
    if classifier.only_votes():
        raise NotImplementedError(_NEEDS_SCORES)
    scores = classifier.scores(x)
    return of_class(scores, after) - of_class(scores, before)


def boundary_flow(population: Population, fixed: Classifier, moving: Classifier, y: Array, noise: Any) -> Array:
    """One line through class y, as an (M, K) surrogate.

    Summed over y, the mean of its derivative in `moving` is that of the confusion matrix. Every class's lines serve
    every column, in proportion to the densities, so the flows across a Bayes boundary cancel line by line.
    """
    point, z = _of_normal(population, y, noise["base"])
    direction = noise["direction"] / jnp.sqrt((noise["direction"] ** 2).sum())
    foot = z - (z * direction).sum() * direction
    t, before, after, weight = _descend(lambda t: fixed.decide(point(foot + t * direction)), noise["path"])
    found = (before != after) & (jnp.minimum(before, after) >= 0)
    before = jnp.where(found, before, 0)
    after = jnp.where(found, after, 1)
    at = foot + t * direction

    gap, slope = jax.value_and_grad(lambda z: _margin(fixed, point(z), before, after))(at)
    size = abs(slope).max()
    slope = slope / size
    shares = jax.nn.softmax(population.relative_log_density(point(at)))
    density = jnp.exp(-t * t / 2) / math.sqrt(2 * math.pi)
    flow = weight * density * len(z) * abs((slope * direction).sum()) / ((slope * slope).sum() * size) * shares
    smooth = (abs(gap) < _NEAR * size) & jnp.isfinite(flow).all()
    # A user's score may jump, and then has no derivative to give. A built-in one only does so by rounding.
    flow = jnp.where(found & smooth, flow, jnp.where(found & fixed.may_jump(), np.nan, 0))

    labels = jnp.arange(fixed.decisions, dtype=after.dtype)
    gained = (labels == after).astype(z.dtype) - (labels == before).astype(z.dtype)
    margin = _margin(moving, point(jnp.where(found & smooth, at, z)), before, after)
    if fixed.may_jump():  # a score made of steps has no derivative at all, and would drop the NaN
        margin += 0 * sum(leaf.sum().astype(z.dtype) for leaf in jax.tree.leaves(moving))
    return gained[:, None] * flow[None] * margin
