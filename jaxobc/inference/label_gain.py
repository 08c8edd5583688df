"""What one more labelled point would gain: that of a pool, or one of a chosen class."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_points
from jaxobc.base.expect import expect
from jaxobc.base.poison import poison
from jaxobc.base.things import wrapped
from jaxobc.base.types import Data, Estimate, Method
from jaxobc.classifiers.bayes import best_for
from jaxobc.classifiers.table import regrets_of
from jaxobc.compiler.batching import at_each_point, each_of, in_batches
from jaxobc.compiler.calls import jit
from jaxobc.compiler.layout import FEW, points_in_pass
from jaxobc.inference.next_point import Candidates, Gain, NextPoint
from jaxobc.models.closed_forms import Updated
from jaxobc.models.monte_carlo import require_exact_updates
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.linalg import dense
from jaxobc.numerics.linalg.dense import combined
from jaxobc.numerics.sums import stderr_of_mean
from jaxobc.populations.exposed import if_exposed
from jaxobc.populations.queries import posterior
from jaxobc.protocols import Model, Population
from jaxobc.risk.errors import as_options
from jaxobc.risk.integration import Integral
from jaxobc.risk.probes import Probes, class_points, every_bin, log_densities, near_boundary
from jaxobc.risk.routes import Route, key_for_sampling

_NO_GRADIENT = "label_gain has no derivative. Differentiate forecast or mocu."
_CACHED = 2**18  # numbers for the pairs of a new point and a probe that a CPU takes at once
_THINNING = (4, 64)  # drawn points for each probe: of the most promising points of a pool, and of the rest
_PROMISING = 64  # so many points of a pool, or a sixteenth if that is more
_OWN_THINNING = (4, 16)  # shared probes for each of a point's own: in a small pool, and in a large one
_NEGLIGIBLE = 0.01  # of a class's probability, which its new point may move out of the probes' reach


def _regrets(after: Updated, probes: Probes, matrix: Array, x: Array, y: Array, chance: Array) -> Array:
    """Each decision's joint regret at each probe after (x, y), (M, n), times the chance of that."""
    c, logs = after(x, y)
    masses = jnp.where(chance <= 0, 0, (chance * c)[:, None] * jnp.exp(logs - probes.log_density[None]))
    return dense.matmul(matrix, masses) if len(c) > FEW else _total(matrix.T[..., None] * masses[:, None])


def _least(regrets: Array) -> Array:
    """The minimum over the decisions, whose axis is the last but one."""
    return combined(jnp.minimum, regrets, -2)


def _total(terms: Array) -> Array:
    """The sum along the first axis."""
    return dense.sum_leading(terms)[0]


def _soft_gain(regrets: Array, masses: Array, sharpness: Array) -> Array:
    """The fall in a soft minimum of the conditional regrets: the divergence between the soft decisions."""

    def log_choices(joint: Array, mass: Array) -> Array:
        logs = -sharpness * (joint - _least(joint)) / jnp.where(mass > 0, mass, 1)
        return logs - jnp.log(combined(jnp.add, jnp.exp(logs), -2))

    before = log_choices(_total(regrets), _total(masses))[None]
    divergences = combined(jnp.add, jnp.exp(before) * (before - log_choices(regrets, masses)), -2)
    return _total(masses * jnp.maximum(divergences, 0))[0] / sharpness


def _probes(
    population: Population, loss: Array | None, key: Array | None, route: Route, thinning: tuple[int, ...]
) -> list[Probes]:
    if route.may_be_exact and population.space.bins is not None:
        return [every_bin(population)]
    return near_boundary(population, loss, key_for_sampling("the gain of a label", key, route), route.samples, thinning)


def _shared_gains(next_point: NextPoint, gain: Gain, probes: Probes, candidates: Candidates) -> Array:
    after = next_point.at(probes.points)
    pairs = candidates.labels.shape[1] * next_point.model.classes * len(probes.points)
    return in_batches(functools.partial(gain, after, probes), candidates, points_in_pass(max(1, _CACHED // pairs)))


def _own_probes(shared: Probes, candidates: int) -> int:
    """How many probes a point gets if it needs its own, which cost more than shared ones."""
    return max(shared.log_density.size // _OWN_THINNING[candidates > _PROMISING], 256)


def _with_every_label(pool: Array, chances: Array) -> Candidates:
    labels = jnp.arange(chances.shape[1], dtype=jnp.int32)
    return Candidates(pool, jnp.broadcast_to(labels[None], chances.shape), chances)


def _promising(pool: Array) -> int:
    """How many points of a pool are integrated over the fine probes."""
    return max(_PROMISING, len(pool) // 16)


class Survey(NamedTuple):
    """What a pool's gains of any sharpness share.

    Attributes:
        chances: The probability of each label at each point.
        probes: The fine probes, and for a large pool the coarse ones too.
        missed: The most of each point's gain that the probes may miss; None if they are all the bins.
    """

    pool: Array
    chances: Array
    probes: list[Probes]
    missed: Array | None


def survey_of(model: Model, pool: Array, loss: Array | None, key: Array | None, route: Route) -> Survey:
    present = model.effective()
    chances = at_each_point(functools.partial(posterior, present), pool, present)
    probes = _probes(present, loss, key, route, _THINNING[: 1 + (len(pool) > _promising(pool))])
    fine = probes[0]
    if len(fine.points) == 1:
        return Survey(pool, chances, probes, None)
    escaped = NextPoint(model, "random", key).escaped(present, _with_every_label(pool, chances), fine.log_density.size)
    return Survey(pool, chances, probes, regrets_of(loss, present.c).max() * escaped)


def label_gains(
    model: Model, survey: Survey, loss: Array | None, sharpness: Array | None, key: Array | None
) -> Integral:
    """For each point of the pool: the regret of deciding without its label, given that the point was seen.

    The largest gains have by far the largest noise, so a first look at a large pool picks those to integrate finely.
    """
    pool, chances, (fine, *coarse), missed = survey
    labels = jnp.arange(model.classes, dtype=jnp.int32)
    matrix = regrets_of(loss, chances[0])
    if sharpness is not None:  # a last row of ones gives each probe's mass
        matrix = jnp.concatenate([matrix, jnp.ones_like(matrix[:1])])
    candidates = _with_every_label(pool, chances)
    next_point = NextPoint(model, "random", key)

    def gain(after: Updated, probes: Probes, one: Candidates) -> Array:
        of_label = functools.partial(_regrets, after, probes, matrix, one.points)
        regrets = each_of(of_label, labels, one.chances)
        if sharpness is not None:
            return _soft_gain(regrets[:, :-1], regrets[:, -1:], sharpness).mean()
        return _least(_total(regrets - _least(regrets))).mean()

    def integrated(replicates: Probes, places: Any) -> Integral:
        chosen = jax.tree.map(lambda each: each[places], candidates)
        means = jax.lax.map(lambda probes: _shared_gains(next_point, gain, probes, chosen), replicates)
        return Integral.exact(means[0]) if len(means) == 1 else Integral(means.mean(0), stderr_of_mean(means))

    found = integrated(coarse[0] if coarse else fine, ...)
    if missed is None:
        return found
    if coarse:
        best = jax.lax.top_k(found.value + 4 * found.noise, _promising(pool))[1]
        found = jax.tree.map(lambda old, new: old.at[best].set(new), found, integrated(fine, best))
    # What the probes may have missed of a gain is integrated again, unless it is within the pool's noise.
    wanted = missed > found.noise.max()
    found = next_point.redone(gain, candidates, found, wanted, _own_probes(fine, len(pool)))
    return found._replace(resolution=jnp.where(wanted, 0, missed))


def class_gains(model: Model, loss: Array | None, key: Array, route: Route, draws: int) -> Array:
    """For each class: the expected fall in the OBC's error from one more of its points, over so many `draws` of it."""
    present = model.effective()
    (replicates,) = _probes(present, loss, key, route, _THINNING[:1])
    c = present.c
    obc = best_for(present, loss)
    probes = jax.tree.map(lambda each: each.reshape(-1, *each.shape[2:]), replicates)
    decisions = jnp.arange(obc.decisions, dtype=jnp.int32)
    labels = decisions[: len(c)]
    next_point = NextPoint(model, "stratified", key)
    is_exact = len(replicates.points) == 1
    if is_exact:
        points = probes.points.repeat(len(c))
        chances = jnp.exp(log_densities(present, probes.points)).T.ravel()
    else:
        drawn = class_points(present, jax.random.fold_in(key, 2), draws)
        points = drawn.swapaxes(1, 2).reshape(-1, *present.space.shape)
        chances = jnp.full(len(points), len(c) / len(points), c.dtype)
    candidates = Candidates(points, jnp.tile(labels, len(points) // len(c))[:, None], chances[:, None])

    def gain(after: Updated, probes: Probes, one: Candidates) -> Array:
        decided = at_each_point(obc.decide, probes.points, obc)
        regrets = _regrets(after, probes, regrets_of(loss, c), one.points, one.labels[0], one.chances[0])
        saved = _total(jnp.where(decisions[:, None] == decided[None], regrets - _least(regrets), 0))
        return poison(saved.mean(), (decided >= 0).all())

    gains = Integral.exact(_shared_gains(next_point, gain, probes, candidates))
    if not is_exact:
        wanted = next_point.escaped(present, candidates, len(probes.points)) > _NEGLIGIBLE * chances
        gains = next_point.redone(gain, candidates, gains, wanted, _own_probes(replicates, len(points)))
    return gains.value.reshape(-1, len(c)).sum(0)


@jit(5)
def _label_gain(
    model: Model, pool: Array, loss: Array | None, sharpness: Array | None, key: Array | None, route: Route
) -> Estimate:
    model, pool, loss, sharpness = no_derivative((model, pool, loss, sharpness), _NO_GRADIENT)
    return label_gains(model, survey_of(model, pool, loss, key, route), loss, sharpness, key).estimate()


def as_sharpness(sharpness: Data, dtype: np.dtype) -> Array | None:
    if sharpness is None:
        return None
    value = checks.shaped("sharpness", checks.numbers("sharpness", sharpness), (), "a scalar")
    ok = checks.finite("sharpness", value, dtype) & checks.require(value > 0, "sharpness must be positive, such as 10.")
    return checks.cast(value, dtype, ok)


def as_samples(samples: int | None, model: Model) -> int:
    """The points to draw from each class, all of which are held at once."""
    width = model.classes * max(model.classes, math.prod(model.space.shape))
    if samples is None:
        room = max(1, 2**24 // width)
        samples = min(2**19, 2 ** (room.bit_length() - 1))
    samples = checks.whole_number("samples", samples, 1, 2**24)
    checks.fits("The drawn points", (samples, width), "Use fewer samples.")
    return samples


def label_gain(
    model: Model,
    pool: Data,
    *,
    sharpness: Data = None,
    loss: Data = None,
    key: Array | None = None,
    samples: int | None = None,
    method: Method = "auto",
    exposure: Data = None,
) -> Estimate:
    """How much labelling each point of a pool would lower the error.

    The gain is the expected fall in the OBC's error, and is never negative. The point itself is taken as seen, so the
    gain is that of the label alone.

    It is exact for bins, and otherwise an integral over drawn points, thinned towards the decision boundary. In a pool
    of more than 64, all points get a first look, and the most promising sixteenth, or 64, are integrated again on 16
    times the points. That leaves a gain that just missed the cut a little low, by less than its standard error.

    In many dimensions, or far out, one point can move a class's density clear of the drawn points. Its gain is then
    integrated over points of its own, which costs an update and a pass over them. If what was missed is below the
    pool's largest standard error, it is reported as that gain's standard error instead.

    Args:
        model: Usually a posterior. It must be proper.
        pool: Unlabelled points, (P, D); or bins, (P,).
        sharpness: If no single label can change a decision, every gain is 0. A number such as 10 gives the *soft* gain,
            which does not stall: the least conditional risk is replaced by -log sum exp(-sharpness risk) / sharpness.
            It tends to the plain gain as the sharpness grows.
        samples: Points to draw from each class, which all the gains share. By default 2**19, or fewer past 16 features.
        loss: As in `true_error`, and so are `key` and `method`.
        exposure: For counts, the size factor of the pool's points and of those to be classified, a scalar.

    Raises:
        ValueError: If the model is improper or has no exact update, or the pool is empty.

    Examples:
        >>> model = obc.gaussian_model(nu=[2, 6], m=[[0], [2]], kappa=[5, 9], S=[[[4]], [[8]]])
        >>> print(f"{obc.label_gain(model, [[1.0]], key=jax.random.key(0)).value[0]:.4f}")
        0.0018
    """
    model = if_exposed(expect("model", model, Model), exposure)
    pool = checks.points("pool", pool)
    require_exact_updates("label_gain", model)
    if not pool.size:
        raise ValueError("pool is empty. Give at least one unlabelled point.")
    checks.shaped("pool", pool, (*(pool.shape[:1] or (1,)), *model.space.shape), "a row for each unlabelled point")
    pool, _ = as_points(pool, None, model.space, model.dtype, "pool")
    matrix, key, route = as_options(model, loss, key, as_samples(samples, model), method)
    gains = _label_gain(model, pool, matrix, as_sharpness(sharpness, model.dtype), key, route)
    if checks.is_marked(gains):
        wrapped(model).diagnose()
        wrapped(model).effective().diagnose_points(pool, None)
    return checks.explained(gains)
