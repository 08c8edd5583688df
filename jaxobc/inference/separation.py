"""Moving class means to reach a chosen Bayes error."""

import dataclasses
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.poison import poison
from jaxobc.base.things import name_of, wrapped
from jaxobc.base.types import Data
from jaxobc.compiler.batching import in_batches, varying_as
from jaxobc.compiler.calls import jit
from jaxobc.inference.spread import batch_size
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.random.noise import seed_of
from jaxobc.numerics.random.sobol import fill_evenly
from jaxobc.populations.bijectors.base import Transformed
from jaxobc.populations.located import LocatedPopulation
from jaxobc.protocols import Model, Population
from jaxobc.risk import routes
from jaxobc.risk.errors import as_options
from jaxobc.risk.routes import Route

S = TypeVar("S", bound=Model | Population)

_REACH = 16.0  # the search covers stretches from 2**-_REACH to 2**_REACH
_STEPS = 26


def _stretched(source: Any, factor: Array) -> Any:
    """The source with its class means moved from their average by a factor."""
    if isinstance(source, Transformed):
        return dataclasses.replace(source, base=_stretched(source.base, factor))
    if not isinstance(source, GaussianModel | LocatedPopulation):
        raise ValueError(f"A {name_of(source)} has no class means to move. Use a Gaussian model or population.")
    name = "m" if isinstance(source, Model) else "mean"
    means = getattr(source, name)
    centre = means.mean(0, keepdims=True)
    return dataclasses.replace(source, **{name: centre + factor * (means - centre)})


def _mean_bayes_error(source: Any, loss: Array | None, key: Any, route: Route, draws: int) -> Array:
    if isinstance(source, Population):
        return routes.least_error(source, loss, key, route).value
    seed = seed_of(routes.key_for_sampling("a model's expected Bayes error", key, route))
    noise = fill_evenly(source.declared_noise(), seed, source.dtype, draws)
    inner = route._replace(samples=-(-route.samples // draws))

    def on_draw(index: Array) -> Array:
        population = source.sample_from(jax.tree.map(lambda each: each[..., index], noise))
        return routes.least_error(population, loss, jax.random.fold_in(key, index), inner).value

    return in_batches(on_draw, jnp.arange(draws), batch_size(source, inner.samples)).mean()


@jit(4, 5)
def _search(source: Any, target: Array, loss: Array | None, key: Any, route: Route, draws: int) -> tuple[Any, Array]:
    """The moved source, NaN if the target is out of reach, and the last error seen."""
    source, target, loss = no_derivative((source, target, loss), "The search has no derivative. Stop its gradient.")

    def halve(bracket: Array, _: None) -> tuple[Array, Array]:
        middle = bracket.mean()
        error = _mean_bayes_error(_stretched(source, 2**middle), loss, key, route, draws)
        return jnp.where(jnp.stack([error > target, error <= target]), middle, bracket), error

    start = varying_as(jnp.array([-_REACH, _REACH], target.dtype), (source, target, loss, key))
    bracket, errors = jax.lax.scan(halve, start, length=_STEPS)
    reached = (abs(bracket) < _REACH).all() & ~jnp.isnan(errors[-1])
    return _stretched(source, poison(2 ** bracket.mean(), reached)), errors[-1]


def with_bayes_error(
    source: S, target: Data, *, loss: Data = None, key: Array | None = None, samples: int = 2**18, draws: int = 4096
) -> S:
    """A Gaussian model or population, rescaled to have a chosen Bayes error.

    The class means are spread or gathered, and keep their average and their directions from it.

    For a model the target is the mean Bayes error of its populations, which is reached to about 0.001 with the default
    `draws`. Only its m moves, and its nu adds about 2 D / nu to the squared Mahalanobis distance of two classes, so a
    high target needs a large nu.

    Args:
        source: A Gaussian model or population, perhaps transformed, whose means are not all equal.
        target: The Bayes error wanted.
        loss: As in `true_error`.
        key: A JAX random key: needed for a model, and for a population whose Bayes error is sampled.
        samples: Points a class, over all the draws, where Bayes errors are sampled.
        draws: Populations to draw from a model.

    Raises:
        ValueError: If no spread of the means reaches the target. The message gives the nearest.

    Examples:
        >>> truth = obc.with_bayes_error(obc.gaussian_population(mean=[[-3.0], [3.0]], cov=1.0), 0.158655)
        >>> truth.mean.round(3).tolist()
        [[-1.0], [1.0]]
    """
    expect("source", source, Model, Population)
    level = checks.shaped("target", checks.numbers("target", target), (), "a scalar")
    level = checks.cast(level, source.dtype, checks.finite("target", level, source.dtype))
    options = as_options(source, loss, key, samples, "auto")
    moved, nearest = _search(source, level, *options, checks.whole_number("draws", draws, 1, 2**20))
    if checks.is_marked(moved):
        wrapped(source).diagnose()
        raise ValueError(
            f"No spread of these means gives a Bayes error of {float(level):.4g}: the nearest is {float(nearest):.4g}. "
            "Equal means cannot be spread, and a small nu or unequal covariances separate the classes anyway: "
            "in a model, raise nu and dof with the number of features, or share the covariance."
        )
    return moved
