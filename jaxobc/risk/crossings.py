"""Integrals over a classifier's boundary, from where random lines cross it.

A point is a function of a standard normal vector z. Along a line in z the position is standard normal, so a crossing
at t that moves by dt carries phi(t) dt of probability from one decision to the other. Weighting it by D cos**2 of the
angle to the boundary's normal, which averages 1 over directions, keeps grazing lines from having infinite variance.

Each line reports one crossing. It is found by splitting the line into cells, and descending into one at random:
usually one whose ends differ, but sometimes any. Dividing by the probability of the path leaves no crossing out,
however many there are, down to a spacing of about 1e-5 standard deviations.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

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


def has_lines(population: Population) -> bool:
    """Whether its points are known to be smooth functions of a standard normal vector."""
    requests = jax.tree.leaves(population.declared_noise())
    return any(isinstance(request, Position) for request in requests) and not holds_users_thing(population)


def _of_normal(population: Population, noise: Any) -> tuple[Callable[[Array], Any], Array]:
    """The noise behind a point as a function of its standard normal vector, and the vector that was drawn.

    The members of a mixture each have one. A point comes from only one member, so they can all share the first.
    """
    draws, structure = jax.tree.flatten(noise)
    moves = [isinstance(request, Position) for request in jax.tree.leaves(population.declared_noise())]

    def noise_at(z: Array) -> Any:
        moved = [z if is_position else each for is_position, each in zip(moves, draws, strict=True)]
        return jax.tree.unflatten(structure, moved)

    return noise_at, draws[moves.index(True)]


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


class Crossing(NamedTuple):
    """Where a random line leaves the decision `before` for `after`.

    Attributes:
        noise: The noise behind the point of crossing, or behind the line's drawn point if there is no crossing.
        weight: For any h, the mean over lines of weight times h there is E[delta(margin) h]. 0 without a crossing.
        jumps: Whether the margin jumps there, or is flat. The weight is then 0.
    """

    noise: Any
    before: Array
    after: Array
    weight: Array
    jumps: Array


def crossing_of(
    population: Population,
    y: Any,
    decide: Callable[[Array], Array],
    margin: Callable[[Array, Array, Array], Array],
    noise: Any,
) -> Crossing:
    """The crossing on one line through class y. ``margin(x, before, after)`` is 0 on the decisions' boundary."""
    noise_at, z = _of_normal(population, noise["base"])

    def point(z: Array) -> Array:
        return population.sample_from(y, noise_at(z))

    direction = noise["direction"] / jnp.sqrt((noise["direction"] ** 2).sum())
    foot = z - (z * direction).sum() * direction
    t, before, after, weight = _descend(lambda t: decide(point(foot + t * direction)), noise["path"])
    found = (before != after) & (jnp.minimum(before, after) >= 0)
    before = jnp.where(found, before, 0)
    after = jnp.where(found, after, 1)
    at = foot + t * direction

    gap, slope = jax.value_and_grad(lambda z: margin(point(z), before, after))(at)
    size = abs(slope).max()
    slope = slope / size
    density = jnp.exp(-t * t / 2) / math.sqrt(2 * math.pi)
    weight *= density * len(z) * abs((slope * direction).sum()) / ((slope * slope).sum() * size)
    counts = found & (abs(gap) < _NEAR * size) & jnp.isfinite(weight)
    return Crossing(noise_at(jnp.where(counts, at, z)), before, after, jnp.where(counts, weight, 0), found & ~counts)


def boundary_flow(population: Population, fixed: Classifier, moving: Classifier, y: Array, noise: Any) -> Array:
    """One line through class y, as an (M, K) surrogate.

    Summed over y, the mean of its derivative in `moving` is that of the confusion matrix. Every class's lines serve
    every column, in proportion to the densities, so the flows across a Bayes boundary cancel line by line.
    """
    if not has_lines(population):
        raise NotImplementedError(
            f"A sampled error under a {name_of(population)} has no derivative in the classifier. Stop the "
            "classifier's gradient, or use an exact route. The error of a model's own OBC has a derivative, as "
            "estimate_error(model)."
        )
    crossing = crossing_of(population, y, fixed.decide, functools.partial(_margin, fixed), noise)
    x = population.sample_from(y, crossing.noise)
    flow = crossing.weight * jax.nn.softmax(population.relative_log_density(x))
    is_lost = crossing.jumps | ((crossing.weight > 0) & ~jnp.isfinite(flow).all())
    # A user's score may jump, and then has no derivative to give. A built-in one only does so by rounding.
    flow = jnp.where(is_lost & fixed.may_jump(), np.nan, jnp.where(jnp.isfinite(flow), flow, 0))

    labels = jnp.arange(fixed.decisions, dtype=crossing.after.dtype)
    gained = (labels == crossing.after).astype(flow.dtype) - (labels == crossing.before).astype(flow.dtype)
    margin = _margin(moving, x, crossing.before, crossing.after)
    if fixed.may_jump():  # a score made of steps has no derivative at all, and would drop the NaN
        margin += 0 * sum(leaf.sum().astype(flow.dtype) for leaf in jax.tree.leaves(moving))
    return gained[:, None] * flow[None] * margin
