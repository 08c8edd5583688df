"""How far to trust an error estimate: the posterior variance and quantiles of the true error."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Classifier, Model, expect
from jaxobc.base.types import Data, Estimate, Interval, Method
from jaxobc.classifiers.bayes import best_for
from jaxobc.inference import posterior_errors
from jaxobc.inference.posterior_errors import DRAWS, INNER_SAMPLES
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.risk.errors import as_classifier_for, as_options
from jaxobc.risk.routes import Route, loss_matrix

_NO_GRADIENT = (
    "An interval's ends are single draws, so more draws do not steady their derivative. Differentiate estimate_error "
    "and estimate_rms."
)


def _subject(model: Model, classifier: Classifier | None, loss: Array | None) -> tuple[Model, Classifier]:
    if classifier is not None:
        return model.unrolled(), classifier.unrolled()
    model = model.untransformed().unrolled()
    return model, best_for(model.effective(), loss)


@functools.partial(jax.jit, static_argnums=(4, 5))
def mse_of(
    model: Model, classifier: Classifier | None, loss: Array | None, key: Array | None, route: Route, draws: int
) -> Estimate:
    model, classifier = _subject(model, classifier, loss)
    if route.method != "sampled":
        exact = model.error_variance(classifier, tx.pack(loss_matrix(loss, model.expected_c())))
        if exact is not None:
            return Estimate.exact(exact)
    return posterior_errors.draw(model, classifier, loss, key, route, draws).variance()


@functools.partial(jax.jit, static_argnums=(4, 5))
def distribution_of(
    model: Model,
    classifier: Classifier | None,
    loss: Array | None,
    key: Array | None,
    route: Route,
    draws: int,
    level: Array,
) -> tuple[Array, Array, Interval]:
    """The true error's possible values, their probabilities, and its interval."""
    errors = posterior_errors.draw(*_subject(model, classifier, loss), loss, key, route, draws)
    return *errors.distribution(), no_derivative(errors.interval(level), _NO_GRADIENT)


def as_draws(draws: int) -> int:
    return checks.whole_number("draws", draws, 4, 2**24)


def as_level(level: Data, model: Model, draws: int) -> Array:
    level = checks.shaped("level", checks.numbers("level", level), (), "a scalar")
    ok = checks.require((level > 0) & (level < 1), "level must be between 0 and 1, such as 0.95.")
    if model.member_weights() is None:
        enough = (draws + 1) * (1 - level) >= 1.999
        ok &= checks.require(enough, f"{draws} draws cannot reach so far into the tails: give 2 / (1 - level) draws.")
    return checks.cast(level, model.dtype, ok)


def _checked(model: Model, classifier: Classifier | None, draws: int) -> tuple[Classifier | None, int]:
    expect("model", model, Model)
    classifier = None if classifier is None else as_classifier_for(classifier, "model", model)
    return classifier, as_draws(draws)


def estimate_mse(
    model: Model,
    classifier: Classifier | None = None,
    *,
    loss: Data = None,
    key: Array | None = None,
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    method: Method = "auto",
) -> Estimate:
    """The sample-conditioned mean square error of `estimate_error`: the posterior variance of the true error.

    It is exact for two-class linear rules, unless the covariance is diagonal, and for discrete models. Otherwise
    it is the variance of the error over populations drawn from the model, less the integration noise, and is
    never negative. A finite model's members are enumerated, not drawn.

    Args:
        model: Usually a posterior.
        classifier: Any classifier. None means the model's own OBC for this loss.
        loss: As in `true_error`, and so are `key` and `method`.
        samples: Points a class in each drawn population, if its error has to be sampled.
        draws: Populations to draw. The relative standard error is sqrt(2 / draws), or more for a skewed error.

    Examples:
        >>> prior = obc.discrete_model(beta=[[1, 1], [1, 1]])
        >>> print(f"{obc.estimate_mse(prior, obc.function_classifier(lambda x: x)).value:.5f}")
        0.04167
    """
    classifier, draws = _checked(model, classifier, draws)
    estimate = mse_of(model, classifier, *as_options(model, loss, key, samples, method), draws)
    return checks.explained(estimate, model, classifier or model)


@jax.jit
def _root(mse: Estimate) -> Estimate:
    value = jnp.where(mse.value <= 0, 0, jnp.sqrt(jnp.where(mse.value <= 0, 1, mse.value)))
    # Half the width of the root's one-sigma range, which unlike the delta method stays finite at zero.
    low, high = (jnp.sqrt(jnp.maximum(jax.lax.stop_gradient(mse.value) + s * mse.stderr, 0)) for s in (-1, 1))
    return Estimate(value, (high - low) / 2)


def estimate_rms(
    model: Model,
    classifier: Classifier | None = None,
    *,
    loss: Data = None,
    key: Array | None = None,
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    method: Method = "auto",
) -> Estimate:
    """The square root of `estimate_mse`, with the same arguments: how far the true error may be from the estimate."""
    return _root(estimate_mse(model, classifier, loss=loss, key=key, samples=samples, draws=draws, method=method))


def error_interval(
    model: Model,
    classifier: Classifier | None = None,
    *,
    level: float = 0.95,
    loss: Data = None,
    key: Array | None = None,
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    method: Method = "auto",
) -> Interval:
    """An equal-tailed credible interval for a classifier's true error.

    Its ends are quantiles of the error over populations drawn from the model, so it needs a key unless the model is
    finite. Sampled errors are first shrunk to the spread that they would have without integration noise.

    Args:
        model: As in `estimate_mse`, and so are the other arguments.
        level: The posterior probability that the interval holds the true error.
    """
    return error_distribution(model, classifier, level, loss, key, samples, draws, method)[2]


def error_distribution(
    model: Model,
    classifier: Classifier | None,
    level: float,
    loss: Data,
    key: Array | None,
    samples: int,
    draws: int,
    method: Method = "auto",
) -> tuple[Array, Array, Interval]:
    """`distribution_of`, for arguments as users give them."""
    classifier, draws = _checked(model, classifier, draws)
    options = as_options(model, loss, key, samples, method)
    result = distribution_of(model, classifier, *options, draws, as_level(level, model, draws))
    return checks.explained(result, model, classifier or model)
