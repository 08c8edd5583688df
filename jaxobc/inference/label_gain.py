"""What one more labelled point would gain: that of a pool, or one of a chosen class."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_points
from jaxobc.base.expect import expect
from jaxobc.base.protocols import Model, Population
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data, Estimate, Method, Sampling
from jaxobc.classifiers.base import decision_at
from jaxobc.classifiers.bayes import best_for
from jaxobc.classifiers.table import regrets_of
from jaxobc.compiler import shortcuts
from jaxobc.compiler.batching import at_each_point, in_batches
from jaxobc.compiler.cache import jit
from jaxobc.compiler.layout import FEW, pack, points_in_pass, unrolled
from jaxobc.compiler.poison import poison
from jaxobc.models.base import effective_of, posterior_of
from jaxobc.models.planning import Updated, rank_one_update
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.linalg import dense
from jaxobc.populations.base import class_log_densities
from jaxobc.populations.densities import diagnose_points, fill_empty_classes
from jaxobc.populations.queries import posterior
from jaxobc.risk.errors import as_options
from jaxobc.risk.integration import Integral, class_values, mean_with_stderr, plan
from jaxobc.risk.routes import SAMPLES, Route, key_for_sampling

_NO_GRADIENT = "label_gain has no derivative. Differentiate forecast."
_CACHED = 2**20  # numbers for the pool points that a CPU takes at once


class Probe(NamedTuple):
    """Points over which to integrate: `replicates` equal runs, and the log of the density that they were drawn from."""

    points: Array
    log_density: Array
    replicates: int

    def integral(self, values: Array) -> Integral:
        """Of a function whose ratios to that density are these values."""
        means = values.reshape(self.replicates, -1).mean(1)
        return Integral.exact(means[0]) if self.replicates == 1 else mean_with_stderr(means, 0.0)


def _log_densities(population: Population, points: Array) -> Array:
    population = fill_empty_classes(population)
    return at_each_point(lambda z: pack(class_log_densities(population, z)), points, population).T


def _drawn(population: Population, key: Array, samples: int) -> Array:
    """Points of each class, (replicate, class, point, ...)."""
    labels, population = np.arange(population.classes), fill_empty_classes(population)
    return class_values(population, None, lambda x, _: pack(x), labels, key, plan(population, samples, 2**30))


def _probe(population: Population, key: Array | None, route: Route) -> Probe:
    """Every bin, or as many points from each class."""
    if route.may_be_exact and (bins := population.space.bins) is not None:
        return Probe(jnp.arange(bins, dtype=jnp.int32), jnp.full(bins, -math.log(bins), population.dtype), 1)
    drawn = _drawn(population, key_for_sampling("the gain of a label", key, route), route.samples)
    points = drawn.reshape(-1, *population.space.shape)
    return Probe(points, jax.nn.logsumexp(_log_densities(population, points), 0) - math.log(drawn.shape[1]), len(drawn))


def _updater(model: Model, points: Array, sampling: Sampling, key: Array | None) -> Updated:
    if shortcuts.is_on("rank-one updates") and (quick := rank_one_update(model, points, sampling)) is not None:
        return quick

    def after(x: Array, y: Array) -> tuple[Array, Array]:
        row = Sample(x[None], y[None], jnp.ones(1, model.dtype), model.classes, model.space.bins)
        future = effective_of(posterior_of(model, row, sampling, None if key is None else jax.random.fold_in(key, 1)))
        return pack(future.c), _log_densities(future, points)

    return after


def _regrets(after: Updated, probe: Probe, matrix: Array, x: Array, y: Array, chance: Array) -> Array:
    """Each decision's joint regret at each probe after (x, y), (K, n), times the chance of that."""
    c, logs = after(x, y)
    masses = jnp.where(chance <= 0, 0, (chance * c)[:, None] * jnp.exp(logs - probe.log_density[None]))
    if len(c) > FEW:
        return dense.matmul(matrix, masses)
    return functools.reduce(jnp.add, (matrix[:, i, None] * row[None] for i, row in enumerate(masses)))


def _least(regrets: Array) -> Array:
    """Along the decisions, which come last but one."""
    return regrets.min(-2, keepdims=True)


def _soft_gain(regrets: Array, masses: Array, sharpness: Array) -> Array:
    """The fall in a soft minimum of the conditional regrets: the divergence between the soft decisions."""

    def log_choices(joint: Array, mass: Array) -> Array:
        return jax.nn.log_softmax(-sharpness * joint / jnp.where(mass > 0, mass, 1), -2)

    before, after = log_choices(regrets.sum(0), masses.sum(0)), log_choices(regrets, masses)
    divergences = (jnp.exp(before)[None] * (before[None] - after)).sum(1, keepdims=True)
    return (masses * jnp.maximum(divergences, 0)).sum((0, 1)) / sharpness


def label_gains(
    model: Model, pool: Array, loss: Array | None, sharpness: Array | None, key: Array | None, route: Route
) -> Integral:
    """For each point of the pool: the regret of deciding without its label, given that the point was seen."""
    present = effective_of(model)
    probe, c = _probe(present, key, route), pack(present.c)
    after, labels = _updater(model, probe.points, "random", key), jnp.arange(len(c), dtype=jnp.int32)
    matrix = regrets_of(loss, c)
    matrix = matrix if sharpness is None else jnp.concatenate([matrix, jnp.ones_like(c)[None]])

    def gain(x: Array) -> Integral:
        chances = pack(posterior(present, x))
        regrets = jax.vmap(lambda y, chance: _regrets(after, probe, matrix, x, y, chance))(labels, chances)
        if sharpness is not None:
            return probe.integral(_soft_gain(regrets[:, :-1], regrets[:, -1:], sharpness))
        return probe.integral(_least((regrets - _least(regrets)).sum(0))[0])

    return in_batches(gain, pool, points_in_pass(max(1, _CACHED // (len(c) ** 2 * len(probe.points)))))


def class_gains(model: Model, loss: Array | None, key: Array, route: Route, draws: int) -> Array:
    """For each class: the expected fall in the OBC's error from one more of its points, over so many `draws` of it."""
    present = effective_of(model)
    probe, c, obc = _probe(present, key, route), pack(present.c), best_for(present, loss)
    after, labels = _updater(model, probe.points, "stratified", key), jnp.arange(len(c), dtype=jnp.int32)
    decided = at_each_point(lambda z: decision_at(obc, z), probe.points, obc)
    if probe.replicates == 1:
        points = jnp.broadcast_to(probe.points[:, None], (len(probe.points), len(c)))
        chances = jnp.exp(_log_densities(present, probe.points)).T
    else:
        drawn = _drawn(present, jax.random.fold_in(key, 2), draws)
        points = drawn.swapaxes(1, 2).reshape(-1, len(c), *present.space.shape)
        chances = jnp.full((len(points), len(c)), 1 / len(points), c.dtype)

    def gain(x: Array, y: Array, chance: Array) -> Array:
        regrets = _regrets(after, probe, regrets_of(loss, c), x, y, chance)
        return jnp.where(labels[:, None] == decided[None], regrets - _least(regrets), 0).sum(0).mean()

    gains = in_batches(lambda row: jax.vmap(gain)(row[0], labels, row[1]), (points, chances)).sum(0)
    return poison(gains, (decided >= 0).all())


@jit(5)
def _label_gain(
    model: Model, pool: Array, loss: Array | None, sharpness: Array | None, key: Array | None, route: Route
) -> Estimate:
    model, pool, loss, sharpness = no_derivative((model, pool, loss, sharpness), _NO_GRADIENT)
    return label_gains(unrolled(model), pool, loss, sharpness, key, route).estimate()


def as_sharpness(sharpness: Data, dtype: np.dtype) -> Array | None:
    if sharpness is None:
        return None
    value = checks.shaped("sharpness", checks.numbers("sharpness", sharpness), (), "a scalar")
    ok = checks.finite("sharpness", value, dtype) & checks.require(value > 0, "sharpness must be positive, such as 10.")
    return checks.cast(value, dtype, ok)


def check_probes_fit(model: Model, samples: int) -> None:
    shape = model.classes, samples, model.classes * max(model.classes, math.prod(model.space.shape))
    if model.space.bins is None:
        checks.fits("The densities behind one gain", shape, "Use fewer samples.")


def label_gain(
    model: Model,
    pool: Data,
    *,
    sharpness: Data = None,
    loss: Data = None,
    key: Array | None = None,
    samples: int = SAMPLES,
    method: Method = "auto",
) -> Estimate:
    """For each unlabelled point, the expected fall in the OBC's error from learning its label. It is never negative.

    The point itself is taken as seen, so the gain is that of the label alone. It is exact for bins.

    Args:
        model: Usually a posterior. It must be proper.
        pool: Unlabelled points, (P, D); or bins, (P,).
        sharpness: If no single label can change a decision, every gain is 0. A number such as 10 gives the *soft* gain,
            which does not stall: the least conditional risk is replaced by -log sum exp(-sharpness risk) / sharpness.
        loss: As in `true_error`, and so are `key`, `samples` and `method`. All the gains share their drawn points.

    Examples:
        >>> model = obc.gaussian_model(nu=[2, 6], m=[[0], [2]], kappa=[5, 9], S=[[[4]], [[8]]])
        >>> print(f"{obc.label_gain(model, [[1.0]], key=jax.random.key(0)).value[0]:.4f}")
        0.0018
    """
    space, pool = expect("model", model, Model).space, checks.points("pool", pool)
    if not pool.size:
        raise ValueError("pool is empty. Give at least one unlabelled point.")
    checks.shaped("pool", pool, (*(pool.shape[:1] or (1,)), *space.shape), "a row for each unlabelled point")
    pool, _ = as_points(pool, None, space, model.dtype, "pool")
    matrix, key, route = as_options(model, loss, key, samples, method)
    check_probes_fit(model, route.samples)
    gains = _label_gain(model, pool, matrix, as_sharpness(sharpness, model.dtype), key, route)
    if checks.is_marked(gains):
        checks.diagnose(model)
        diagnose_points(effective_of(model), pool, None)
    return checks.explained(gains)
