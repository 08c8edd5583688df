"""The Bayes error by sampling, as the mean of the least conditional risk, and its two derivatives.

The least risk at a drawn point is continuous in the parameters, so its mean derivative is that of its mean. But it has
a kink where two decisions' risks cross. With g for the gap between them, the Hessian is the mean of the points'
Hessians less E[delta(g) grad(g) grad(g)^T], an integral over the boundary that `crossings` takes along lines.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxobc.base.things import name_of
from jaxobc.classifiers.bayes import BayesClassifier, loss_matrix
from jaxobc.compiler import shortcuts
from jaxobc.compiler.batching import varying_as
from jaxobc.compiler.closures import explicit, users_code
from jaxobc.compiler.jaxprs import leaves_at, moving_leaves, moving_places
from jaxobc.compiler.sealing import sealed
from jaxobc.numerics import extremes, linalg
from jaxobc.numerics.derivatives import likelihood_ratio, no_further_derivative
from jaxobc.numerics.linalg.factors import of_class
from jaxobc.numerics.random.noise import seed_of
from jaxobc.numerics.random.sobol import EvenNoise
from jaxobc.populations.queries import posterior
from jaxobc.protocols import Population
from jaxobc.risk.coordinates import whitened_per_class, with_standard_first
from jaxobc.risk.crossings import crossing_of, has_lines, line_noise
from jaxobc.risk.integration import PointLayout, means_in_pass, noise_means, plan
from jaxobc.risk.sensitivity import with_score_function

_SECOND_ORDER_ONLY = "A sampled Bayes error has two derivatives only. Take finite differences of the Hessian."


class _Problem(NamedTuple):
    """Class probabilities, with a (population, loss) that is `common` to the classes, or else one `by_class`."""

    c: Array
    common: Any
    by_class: Any

    @property
    def population(self) -> Population:
        """A population that declares the noise from which any class's points are drawn."""
        return self.common[0] if self.common else jax.tree.map(lambda field: field[0], self.by_class[0])

    @property
    def each_class(self) -> tuple[Any, Array]:
        return self.by_class, jnp.arange(len(self.c), dtype=jnp.int32)


class _Class(NamedTuple):
    """One class of a problem."""

    population: Population
    loss: Array | None
    y: Any

    @staticmethod
    def of(common: Any, own: Any, y: Array) -> "_Class":
        population, loss = common or own
        return _Class(population, loss, y) if common else _Class(with_standard_first(population), loss, 0)

    @property
    def is_pathwise(self) -> bool:
        """A bin of probability 0 is never drawn, and so has no score. Drawing from a table refuses the derivative."""
        return self.population.is_pathwise() or self.population.space.bins is not None

    def point(self, noise: Any) -> Array:
        source = self.population if self.is_pathwise else jax.lax.stop_gradient(self.population)
        return source.sample_from(self.y, noise)

    def least_risk(self, noise: Any) -> Array:
        x = self.point(noise)
        risk = least_risk_at(self.population, self.loss, x)
        return risk if self.is_pathwise else risk * likelihood_ratio(self.population.log_density(x)[self.y])

    def gap(self, x: Array, before: Array, after: Array) -> Array:
        """The risk of one decision less that of another."""
        probabilities = posterior(self.population, x)
        loss = loss_matrix(self.loss, probabilities)
        return ((of_class(loss, before) - of_class(loss, after)) * probabilities).sum()


def least_risk_at(population: Population, loss: Array | None, x: Array) -> Array:
    probabilities = posterior(population, x)
    return extremes.lowest(linalg.matvec(loss_matrix(loss, probabilities), probabilities))


def _noise(problem: _Problem, key: Array, layout: PointLayout) -> EvenNoise:
    return layout.noise(problem.population.declared_noise(), seed_of(key), problem.c.dtype, layout.pieces)


def _one_pass(layout: PointLayout, problem: _Problem, even: EvenNoise, step: tuple[Array, Array]) -> Array:
    def at_point(own: Any, noise: Any) -> Array:
        return _Class.of(problem.common, *own).least_risk(noise)

    noise = even.part(step[0], layout.replicates, step[1])
    return (problem.c[None] * means_in_pass(at_point, problem.each_class, noise, problem, layout)).sum(1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _replicates(layout: PointLayout, problem: _Problem, key: Array) -> Array:
    one_pass = functools.partial(_one_pass, layout, problem, _noise(problem, key, layout))
    own_axis = jax.checkpoint(one_pass, prevent_cse=False)  # `vmap_last` then leaves the points last
    return layout.joined(jax.lax.map(own_axis, layout.steps()))


def _with_gradient(layout: PointLayout, places: tuple[int, ...], problem: _Problem, key: Array) -> tuple[Array, Any]:
    """The replicates, and their mean's gradient in some leaves. Each pass gives both while its points are in cache."""
    leaves, rebuilt = leaves_at(problem, places)
    leaves = varying_as(leaves, (problem, key))
    noise = _noise(problem, key, layout)

    @functools.partial(jax.checkpoint, prevent_cse=False)  # a second derivative keeps no points
    def add(total: Any, step: tuple[Array, Array]) -> tuple[Any, Array]:
        values, pull = jax.vjp(lambda moved: _one_pass(layout, rebuilt(moved), noise, step), leaves)
        return jax.tree.map(jnp.add, total, pull(jnp.ones_like(values))[0]), values

    total, values = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, leaves), layout.steps())
    gradient = [each / values.size for each in total]
    if not problem.population.space.is_discrete:  # a boundary between counts moves without changing a decision
        gradient = _with_kinks(layout.points, places, gradient, problem, key)
    return layout.joined(values), gradient


@functools.partial(_replicates.defjvp, symbolic_zeros=True)
def _replicates_jvp(layout: PointLayout, primals: Any, tangents: Any) -> tuple[Array, Array]:
    places = moving_places(primals[0], tangents[0])
    replicates, gradient = sealed(functools.partial(_with_gradient, layout._replace(turns=False), places), *primals)
    steps, _ = leaves_at(tangents[0], places)
    change = sum(((g * t).sum() for g, t in zip(gradient, steps, strict=True)), jnp.zeros((), replicates.dtype))
    return replicates, jnp.broadcast_to(change, replicates.shape)


def _kinks(fixed: _Problem, one: _Problem, other: _Problem, key: Array, lines: int) -> Array:
    """A surrogate whose mixed derivative in `one` and `other` is what the kinks add to the Hessian."""
    population = fixed.population
    if users_code(population) or not has_lines(population):  # a user's density may have kinks of its own
        raise NotImplementedError(
            f"The sampled Bayes error of this {name_of(population)} has a first derivative only: the second needs "
            "built-in families and maps. Take finite differences of the gradient, with one key."
        )
    problems = fixed, one, other

    def on_line(owns: Any, noise: Any) -> Array:
        still, *moving = (_Class.of(each.common, *own) for each, own in zip(problems, owns, strict=True))
        decide = BayesClassifier(still.population, still.loss).decide
        crossing = crossing_of(still.population, still.y, decide, still.gap, noise)
        first, second = (each.gap(each.point(crossing.noise), crossing.before, crossing.after) for each in moving)
        return -crossing.weight * first * second

    seed = seed_of(jax.random.fold_in(key, 2))
    layout = plan(population, lines, differentiated=True)
    by_class = [each.each_class for each in problems]
    means = noise_means(population, fixed, line_noise(population), on_line, seed, layout, by_class)
    return (fixed.c * means.mean(0)).sum()


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _with_kinks(lines: int, places: tuple[int, ...], gradient: list[Array], problem: _Problem, key: Array) -> Any:
    """The identity on the gradient in some of a problem's leaves, whose own derivative gains the kinks' part."""
    return gradient


@functools.partial(_with_kinks.defjvp, symbolic_zeros=True)
def _with_kinks_jvp(lines: int, places: tuple[int, ...], primals: Any, tangents: Any) -> tuple[Any, Any]:
    gradient, problem, key = primals
    problem = no_further_derivative(problem, _SECOND_ORDER_ONLY)
    leaves, one = leaves_at(problem, places)
    leaves = varying_as(leaves, primals)
    others, steps, other = moving_leaves(problem, tangents[1])

    def slopes(moved: list[Array]) -> list[Array]:
        return jax.grad(lambda leaves: _kinks(problem, one(leaves), other(moved), key, lines))(leaves)

    _, changes = jax.jvp(slopes, (others,), (steps,))
    pairs = zip(changes, tangents[0], strict=True)
    return gradient, [kink if isinstance(smooth, SymbolicZero) else kink + smooth for kink, smooth in pairs]


def least_risks(population: Population, loss: Array | None, key: Array, layout: PointLayout) -> Array:
    """Independent estimates of the mean least risk. Their mean, and nothing else of them, has derivatives."""
    c = population.c
    if not shortcuts.is_on("coordinates") or (views := whitened_per_class(population)) is None:
        population, key = explicit((population, key), population.space, population.dtype)
        return _replicates(layout, _Problem(c, (with_score_function(population), loss), None), key)
    losses = None if loss is None else jnp.stack([jnp.roll(loss, -y, 1) for y in range(len(c))])
    return _replicates(layout, _Problem(c, None, (views, losses)), key)
