"""The laws of a model."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.base.things import defines, holds_users_thing, unwrapped, wrapped
from jaxobc.base.types import map_floats
from jaxobc.models.monte_carlo import drawn_parts
from jaxobc.models.operations import draw_population, effective
from jaxobc.numerics.random.noise import fill, seed_of
from jaxobc.protocols import Model, Population
from jaxobc.protocols.model import evidence_of, posterior_of
from jaxobc.testing._densities import indicators, require_same_law
from jaxobc.testing._gradients import require_gradient, require_gradient_of_draws
from jaxobc.testing._laws import (
    can_draw,
    for_rows,
    require,
    require_close,
    require_transformable,
    require_zero_mean,
    samplers,
    some_marginal,
)
from jaxobc.testing._populations import (
    check_population_laws,
    own_log_density,
    point_of,
    require_class_density,
    require_points,
)

_ROWS = 4  # of a training sample
_AVERAGE = "effective is not the average of the populations that sample draws"
_CHAIN_RULE = "log_evidence does not grow by the log of the effective density of each new row, as update gives it."


def _population_of(model: Model, key: Array) -> Population:
    model = wrapped(model)
    return model.guard_boundary_gradient().sample_from(fill(model.declared_noise(), seed_of(key), model.dtype))


def _labelled(population: Population, key: Array) -> tuple[Array, Array]:
    first, second = jax.random.split(key)
    y = jax.random.categorical(first, jnp.log(population.c)).astype(jnp.int32)
    return point_of(population, second, y), y


def _rows_of_one_population(model: Model, key: Array) -> tuple[Array, Array]:
    """A training sample and one more point."""
    keys = jax.random.split(key, _ROWS + 2)
    population = _population_of(model, keys[0]) if can_draw(unwrapped(model)) else wrapped(model).effective()
    return jax.vmap(_labelled, (None, 0))(population, keys[1:])


def _sample(model: Model, X: Any, y: Any, weights: Any = 1.0) -> Sample:
    weights = jnp.broadcast_to(jnp.asarray(weights, model.dtype), (len(y),))
    return Sample(
        jnp.asarray(X, model.space.point(model.dtype).dtype), jnp.asarray(y), weights, model.classes, model.space.bins
    )


def _posterior(model: Model, sample: Sample, key: Array | None = None) -> Model:
    return posterior_of(wrapped(model), sample.with_sampling("random"), key)


def _evidence(model: Model, sample: Sample) -> Array:
    return evidence_of(wrapped(model), sample.with_sampling("stratified"))


def _log_joint(model: Model, x: Array) -> Array:
    """log c f(x | y) of the effective population, (K,)."""
    population = wrapped(model).effective()
    return jnp.log(population.c) + population.log_density(x)


def _check_samplers(model: Model, keys: Array, X: np.ndarray, y: np.ndarray) -> None:
    """That the populations of `sample` give labelled points as those of `sample_from` do."""

    def by_key(prior: Model, key: Array) -> tuple[Array, Array]:
        first, second = jax.random.split(key)
        return _labelled(unwrapped(prior).sample(first), second)

    others = np.column_stack(for_rows(by_key, model, keys))
    require_same_law(np.column_stack([X, y]), others, "sample and sample_from do not draw alike.")


def _check_average(model: Model, X: np.ndarray, y: np.ndarray, law: str) -> None:
    """That the points of drawn populations follow the effective one."""
    population = wrapped(model).effective()
    require_zero_mean((y[:, None] == np.arange(model.classes)[None]) - np.asarray(population.c)[None], f"{law}, in c.")
    for label in np.flatnonzero(np.bincount(y) >= 256).tolist():
        require_class_density(X[y == label], population, label, f"{law}, in class {label}.")


def _check_prediction(model: Model, key: Array, X: np.ndarray, y: np.ndarray) -> None:
    """That a point from the posterior's effective population relates to the sample as a further true one does."""

    def predicted(prior: Model, key: Array, X: Array, y: Array) -> tuple[Array, Array]:
        first, second = jax.random.split(key)
        return _labelled(_posterior(prior, _sample(prior, X[:-1], y[:-1]), first).effective(), second)

    x_new, y_new = for_rows(predicted, model, jax.random.split(key, len(y)), X, y)
    X = X.reshape(*y.shape, -1).astype(float)
    x_new = x_new.reshape(len(y), -1).astype(float)
    h = indicators(X[:, -1])
    seen = [h(X[:, row]) - h(X[:, row]).mean(0, keepdims=True) for row in range(_ROWS)]

    def statistics(x: np.ndarray, label: np.ndarray) -> np.ndarray:
        """Of the point, and of how like the earlier points of its class it is."""
        alike = (y[:, :-1] == label[:, None]).T[..., None]
        return np.hstack([h(x), h(x) * (alike * seen).sum(0), alike.sum(0)])

    law = "update does not give the posterior: its effective population mispredicts a further point."
    require(np.isfinite(x_new).all() and (y_new >= 0).all(), f"{law} It holds NaN.")
    require_zero_mean(statistics(X[:, -1], y[:, -1]) - statistics(x_new, y_new), law)


def _check_weights(name: str, function: Callable[[Sample], Array], model: Model, X: np.ndarray, y: np.ndarray) -> None:
    """That weights of 2, 0 and 1 count as so many copies, in any order."""
    function = jax.jit(function)
    repeated = np.array([3, 2, 0, 0])
    require_close(
        function(_sample(model, X[:4], y[:4], [2, 0, 1, 1])),
        function(_sample(model, X[repeated], y[repeated])),
        f"{name} does not count a row of weight w as w copies, in any order. Does it read sample.weights?",
    )


def _needs_key(model: Model, sample: Sample) -> bool:
    try:
        jax.eval_shape(lambda: _posterior(model, sample))
    except (TypeError, ValueError, AssertionError):
        jax.eval_shape(lambda: _posterior(model, sample, jax.random.key(0)))  # or else the key is not the cause
        return True
    return False


def _has_evidence(model: Model, sample: Sample) -> bool:
    """A model of draws has the method only to refuse."""
    try:
        _evidence(model, sample)
    except NotImplementedError:
        return False
    return True


def _check_learning(model: Model, key: Array, X: np.ndarray, y: np.ndarray) -> dict[str, Callable[..., Array]]:
    """The laws of update and log_evidence on one sample. It returns what should have a gradient, by name."""
    sample = _sample(model, X[:-1], y[:-1])
    x = jnp.asarray(X[-1])
    smooth: dict[str, Callable[..., Array]] = {}

    def predicted(prior: Model, sample: Sample) -> Array:
        return _log_joint(_posterior(prior, sample), x.astype(sample.X.dtype))

    is_exact = defines(model, "update") and not drawn_parts(model) and not _needs_key(model, sample)
    if is_exact:
        require_transformable("update", predicted, model, sample)
        _check_weights("update", functools.partial(predicted, model), model, X, y)
        smooth["update"] = predicted
    if defines(model, "log_evidence") and _has_evidence(model, sample):
        smooth["log_evidence"] = _evidence
        require_transformable("log_evidence", _evidence, model, sample)
        _check_weights("log_evidence", functools.partial(_evidence, model), model, X, y)
    if is_exact and "log_evidence" in smooth:
        with contextlib.suppress(NotImplementedError):  # a user's labels may have no evidence
            weights = jnp.tri(_ROWS + 1, k=-1, dtype=model.dtype)[1:]
            require_close(*_chain_rule(model, _sample(model, X, y), weights), _CHAIN_RULE)
    return smooth


def _chain_rule(model: Model, sample: Sample, weights: Array) -> tuple[Array, Array]:
    """The evidence of the first 1, 2, ... rows, and the sums of their log predictions."""

    def step(prior: Model, after: Array, row: Array) -> tuple[Array, Array]:
        before = dataclasses.replace(sample, weights=after.at[row].set(0))
        evidence = evidence_of(wrapped(prior), dataclasses.replace(sample, weights=after).with_sampling("random"))
        return evidence, _log_joint(_posterior(prior, before), sample.X[row])[sample.y[row]]

    evidences, predictions = for_rows(step, model, weights, jnp.arange(len(weights)))
    return evidences, predictions.cumsum()


def _check_gradients(model: Model, keys: Array, X: np.ndarray, y: np.ndarray, smooth: dict[str, Any]) -> None:
    probes = jnp.asarray(X[:4, 0], None if model.space.bins else float)
    labels = jnp.asarray(y[:4, 0])

    def logs(population: Population) -> Array:
        return jax.vmap(own_log_density, (None, 0, 0))(population, probes, labels)

    def bounded(each: Model, key: Array) -> Array:
        population = _population_of(each, key)
        return jnp.concatenate([jax.nn.sigmoid(logs(population) - typical), population.c])

    def on_sample(function: Any, each: Model, X: Array, y: Array) -> Array:
        return function(each, _sample(each, X, y))

    for name, function in smooth.items():
        require_gradient(name, functools.partial(on_sample, function), model, X[:4, :-1], y[:4, :-1])
    if defines(model, "effective"):
        require_gradient("effective", _log_joint, model, probes)
    if can_draw(model) and defines(model, "effective"):
        typical = for_rows(
            own_log_density, effective(map_floats(lambda leaf: leaf.astype(float), model)), probes, labels
        )
        require_gradient_of_draws(bounded, model, keys)


def _check_returned(method: str, population: Population, key: Array, samples: int) -> None:
    try:
        check_population_laws(population, key, samples, gradients=holds_users_thing(population))
    except AssertionError as error:
        raise AssertionError(f"In the population that {method} returns: {error}") from error


def check_model_laws(model: Model, key: Array, samples: int) -> None:
    keys = jax.random.split(key, 6)
    has_sample = can_draw(model)
    has_effective = defines(model, "effective")
    if not (has_sample or has_effective):
        raise ValueError(
            f"The laws of a model need its sample or its effective, but {type(model).__name__} has neither."
        )
    wrapped(model).diagnose()
    for name, sampler in (ways := samplers(model)).items():
        require_transformable(name, sampler, model, keys[0])
    if has_sample:
        _check_returned("sample", draw_population(keys[0], model), keys[1], samples)
    if has_effective:
        require_transformable("effective", type(model).effective, model)
        _check_returned("effective", effective(model), keys[1], samples)
    X, y = for_rows(_rows_of_one_population, model, jax.random.split(keys[2], samples * model.classes))
    require_points(X, model.space)
    if len(ways) > 1:
        _check_samplers(model, jax.random.split(keys[5], len(y)), X[:, 0], y[:, 0])
    if has_sample and has_effective:
        _check_average(model, X[:, 0], y[:, 0], _AVERAGE)
    if has_effective and (found := some_marginal(model)):
        marginal, features = found
        law = f"marginal is not the belief about the features {features}"
        _check_average(marginal, X[:, 0][:, features], y[:, 0], law)
    smooth = _check_learning(model, keys[3], X[0], y[0])
    if has_sample and defines(model, "update"):
        _check_prediction(model, keys[3], X[: samples // 2], y[: samples // 2])
    with jax.enable_x64():
        _check_gradients(model, jax.random.split(keys[4], samples // 4), X, y, smooth)
