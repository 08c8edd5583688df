"""The error and its RMS that further points would leave, before they are collected."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.things import defines, holds_users_thing, unwrapped
from jaxobc.base.types import Data, Estimate, Sampling, pytree, static
from jaxobc.classifiers.bayes import best_for, loss_matrix
from jaxobc.compiler import shortcuts
from jaxobc.compiler.batching import each_of
from jaxobc.compiler.calls import jit
from jaxobc.inference import trust
from jaxobc.inference.mocu import error_of_obc
from jaxobc.inference.spread import DRAWS, INNER_SAMPLES, Drawn, on_draws, scored_mean
from jaxobc.models.closed_forms import error_variance, exact_forecast
from jaxobc.models.gaussian.statistics import statistics_needed
from jaxobc.models.monte_carlo import require_exact_updates
from jaxobc.models.training import SampleRequest, draw_training, offers_statistics, training_noise
from jaxobc.numerics.derivatives import (
    DRAWS_HAVE_ONE_DERIVATIVE,
    likelihood_ratio,
    no_second_derivative,
    undefined_slope,
)
from jaxobc.numerics.random.counts import apportion
from jaxobc.numerics.random.noise import fill, seed_of
from jaxobc.numerics.sums import stderr_of_mean
from jaxobc.populations.exposed import if_exposed
from jaxobc.populations.sampling import as_size, total_of
from jaxobc.protocols import Model, Population
from jaxobc.protocols.model import posterior_of
from jaxobc.risk import routes
from jaxobc.risk.errors import as_options
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import Route


@pytree
class Forecast:
    """The error and RMS to expect after collecting further points.

    Attributes:
        error: The expected true error of the future OBC, which is also its expected BEE.
        rms: The root mean square difference between that BEE and that true error.
    """

    error: Estimate
    rms: Estimate


@pytree
class Outlook:
    """The checked arguments of forecasts of at most `bounds` points of each class, and `rows` in all."""

    model: Model
    loss: Array | None
    key: Array
    route: Route = static()
    draws: int = static()
    sampling: Sampling = static()
    rows: int = static(default=0)
    bounds: tuple[int, ...] = static(default=())

    @property
    def draws_statistics(self) -> bool:
        """Whether the cost is likely not to grow with the number of points."""
        return statistics_needed(routes.simplest_form(self.model)) is not None

    def up_to(self, rows: int, bounds: tuple[int, ...] | None = None) -> "Outlook":
        if not self.draws_statistics:
            checks.fits("One future sample", (rows, *self.model.space.shape), "Forecast fewer points.")
        return dataclasses.replace(self, rows=max(rows, 1), bounds=bounds or (rows,) * self.model.classes)


class _Future(NamedTuple):
    """What follows from one drawn population and a sample from it."""

    bee: Integral  # of the future OBC
    old_bee: Integral  # of today's OBC, whose mean is today's BEE
    square_error: Array
    ratio: Array | None


def _drawn_sample(model: Model, population: Population, request: SampleRequest, key: Array) -> tuple[Any, Array | None]:
    """A sample; and, if it is discrete, a factor of 1 that carries its derivative."""
    needs = statistics_needed(model) if offers_statistics(population) and shortcuts.is_on("drawn statistics") else None
    noise = fill(training_noise(population, request.rows, needs, request.counts is None), seed_of(key), model.dtype)
    if not population.space.is_discrete or not defines(unwrapped(population), "log_density"):
        return draw_training(population, request, noise), None
    sample: Any = draw_training(jax.lax.stop_gradient(population), request, noise)
    logs = each_of(lambda x, y: population.log_density(x)[y], sample.X, sample.y)
    logs += jnp.log(population.c[sample.y]) if request.counts is None else 0
    total = jnp.where(sample.weights > 0, logs, 0).sum()
    if model.member_weights() is not None and (table := population.bin_table()) is not None:
        total += 0 * undefined_slope(table, table == 0).sum()  # such a bin is never drawn, and so has no score
    return sample, likelihood_ratio(total)


def _has_no_boundary_gradient(model: Model) -> bool:
    return holds_users_thing(model) and not model.space.is_discrete


def _controlled_mean(futures: _Future, ratios: Array | None, today: Integral) -> Integral:
    """The mean future BEE. That of today's OBC is its control variate, so that small gains are not lost in noise."""
    values = futures.bee.value
    controls = futures.old_bee.value
    centred = controls - controls.mean()
    ridge = (1e-3 * today.value) ** 2 + jnp.finfo(values.dtype).tiny ** 0.5
    slope = (centred * (values - values.mean())).mean() / ((centred * centred).mean() + ridge)
    terms = values - slope * (controls - today.value)
    noise = jnp.hypot(stderr_of_mean(terms), jax.lax.stop_gradient(slope) * today.estimate().stderr)
    return Integral(scored_mean(terms, ratios), noise, Drawn(futures.bee).mean().resolution)


def forecast_of(outlook: Outlook, total: Array, counts: Array | None = None) -> Forecast:
    """The forecast after `total` points, which may be traced. Without `counts`, a stratified total is split by c."""
    model, loss = no_second_derivative((routes.simplest_form(outlook.model), outlook.loss), DRAWS_HAVE_ONE_DERIVATIVE)
    route = outlook.route
    present = model.effective()
    obc = best_for(present, loss)
    matrix = loss_matrix(loss, present.c)
    if outlook.sampling == "stratified" and counts is None:
        counts = apportion(total, present.c)

    def future(population: Population, key: Array) -> _Future:
        sample_key, update_key, bee_key, error_key = jax.random.split(key, 4)
        sample, ratio = _drawn_sample(model, population, SampleRequest(total, counts, outlook.rows), sample_key)
        posterior = posterior_of(model, sample.with_sampling(outlook.sampling), update_key)
        effective = posterior.effective()
        bee = routes.least_error(effective, loss, bee_key, route)
        best = best_for(effective, loss)
        if not route.may_be_exact or (square := error_variance(posterior, best, matrix)) is None:
            scored = population, best
            if _has_no_boundary_gradient(model):
                scored = jax.lax.stop_gradient(scored)
            miss = routes.error(*scored, loss, error_key, route).less(bee)
            square = miss.value**2 - miss.noise**2
        return _Future(bee, error_of_obc(effective, obc, loss, bee_key, route), square, ratio)

    futures, ratios = on_draws(model, future, outlook.key, route.samples, outlook.draws)
    if futures.ratio is not None:
        ratios = futures.ratio if ratios is None else ratios * futures.ratio
    finer = route._replace(samples=64 * route.samples)
    today = routes.least_error(present, loss, jax.random.fold_in(outlook.key, 1), finer)
    closed = None
    if route.may_be_exact and counts is not None:
        closed = exact_forecast(model, counts, outlook.bounds, matrix)
    error = trust.exact_where(closed, _controlled_mean(futures, ratios, today)).estimate()
    mse = scored_mean(futures.square_error, ratios)
    if _has_no_boundary_gradient(model):  # raising here would refuse the error's derivative too
        mse = undefined_slope(mse, ~jnp.isnan(mse))
    return Forecast(error, trust.root_of(trust.not_negative(Integral(mse, stderr_of_mean(futures.square_error)))))


_forecast = jit()(forecast_of)


def as_outlook(
    model: Model, loss: Data, key: Array, sampling: Sampling, samples: int, draws: int, exposure: Data = None
) -> Outlook:
    require_exact_updates("A forecast", expect("model", model, Model))
    trust.warn_of_collapse(model)
    model = if_exposed(model, exposure)
    matrix, _, route = as_options(model, loss, None, checks.whole_number("samples", samples, 1, 2**24), "auto")
    sampling = checks.one_of("sampling", sampling, ("stratified", "random"))
    return Outlook(model, matrix, checks.random_key(key), route, trust.as_draws(draws), sampling)


def forecasts(outlook: Outlook, sizes: Sequence[Any]) -> list[Forecast]:
    """A forecast for each size as users give it. They share their random numbers and their compiled code."""
    model = outlook.model
    sizes = [as_size("size", size, model.classes) for size in sizes]
    if outlook.sampling == "random" and not all(isinstance(size, int) for size in sizes):
        raise ValueError("A count for each class needs sampling='stratified'.")
    each = [(size,) * model.classes if isinstance(size, int) else size for size in sizes]
    outlook = outlook.up_to(max(map(total_of, sizes)), tuple(map(max, zip(*each, strict=True))))

    def at(size: Any) -> Forecast:
        counts = None if isinstance(size, int) else checks.cast(size, model.dtype)
        return checks.explained(_forecast(outlook, checks.cast(total_of(size), model.dtype), counts), model)

    return [at(size) for size in sizes]


def forecast(
    model: Model,
    size: int | Sequence[int],
    *,
    key: Array,
    loss: Data = None,
    sampling: Sampling = "stratified",
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    exposure: Data = None,
) -> Forecast:
    """The error and RMS that a number of further points would leave.

    They are the future OBC's expected error, and the RMS of its estimate. It draws a population from the model and the
    further points from that, updates, and averages over `draws` such futures. The error is exact where the `mocu` is,
    and for any discrete model while the classes times the bins times the product of the class counts is under about
    2**26. Both need stratified sampling.

    Args:
        model: Usually a posterior. It must be proper.
        size: The further points: a count for each class, or a total.
        key: A JAX random key.
        sampling: "stratified" splits a total by the expected class probabilities. "random" draws the labels, and so
            also learns class probabilities that are unknown.
        loss: As in `estimate_mse`, and so are `samples` and `draws`.
        exposure: For counts, the size factor of the further points and of those to be classified, a scalar.

    Raises:
        ValueError: If the model is improper or has no exact update.

    Examples:
        >>> model = obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], Sigma=1, covariance="known")
        >>> print(f"{obc.forecast(model, (10, 10), key=jax.random.key(0), draws=16).error.value:.4f}")
        0.2169
    """
    return forecasts(as_outlook(model, loss, key, sampling, samples, draws, exposure), [size])[0]
