"""How far to trust an error estimate: the posterior variance and quantiles of the true error."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.functions import callers_level
from jaxobc.base.types import Data, Estimate, Interval, Method
from jaxobc.classifiers.bayes import best_for, loss_matrix
from jaxobc.classifiers.regions import flattened
from jaxobc.compiler import shortcuts
from jaxobc.compiler.batching import varying_as
from jaxobc.compiler.branching import anywhere, is_differentiated
from jaxobc.compiler.calls import jit
from jaxobc.inference.chain_errors import with_chain_error
from jaxobc.inference.spread import DRAWS, INNER_SAMPLES, Drawn, Enumerated, spread_of
from jaxobc.models.closed_forms import ClosedForm, error_variance
from jaxobc.models.mixture import MixtureModel
from jaxobc.models.weighted import effective_number
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.sums import stderr_of_root
from jaxobc.populations.bijectors.base import Transformed
from jaxobc.populations.members import member_of
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk.errors import as_options, as_pair
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import Route, error, rows_for, simplest_form

INTERVAL_HAS_NO_GRADIENT = (
    "An interval's ends are single draws, so more draws do not steady their derivative. Differentiate the estimate "
    "and its RMS."
)


class CollapseWarning(UserWarning):
    """A warning that few members of a finite model carry its weight.

    The spread of its errors may then be far too small.
    """


def warn_of_collapse(model: Model) -> None:
    if checks.is_traced(model):
        return
    if isinstance(model, Transformed):
        return warn_of_collapse(model.base)
    if isinstance(model, MixtureModel) and not checks.is_traced(shares := model.weights):
        for place in np.flatnonzero(np.asarray(shares) > 0.1).tolist():
            warn_of_collapse(member_of(model.members, place))
    if (weights := model.member_weights()) is None or len(weights) == 1 or checks.is_traced(weights):
        return
    if (members := float(effective_number(weights))) < 1 + min(len(weights) / 20, 9):
        warnings.warn(
            f"The weights of this finite model have collapsed: its {len(weights):,} members count as {members:.3g}. "
            "Unless the truth is known to be one of them, the RMS and the interval are far too small. Draw more "
            "members, or give a posterior's draws to drawn_model, or use a conjugate model or a mixture_model of them.",
            CollapseWarning,
            stacklevel=callers_level(),
        )


def _with_obc(model: Model, classifier: Classifier | None, loss: Array | None) -> tuple[Model, Classifier]:
    """The model and the classifier, which by default is its OBC."""
    if classifier is not None:
        return model, classifier
    model = simplest_form(model)
    return model, best_for(model.effective(), loss)


def _errors(
    model: Model, classifier: Classifier, loss: Array | None, key: Array | None, route: Route, draws: int
) -> Drawn | Enumerated:
    def measure(population: Population, own: Array | None, inner: Route) -> Integral:
        return error(population, classifier, loss, own, inner)

    return spread_of("the spread of the true error", model, measure, key, route, draws)


def exact_where(closed: ClosedForm | None, sampled: Integral) -> Integral:
    """The closed form, where it holds."""
    if closed is None:
        return sampled
    floor = None if sampled.resolution is None else jnp.zeros_like(sampled.resolution)
    exact = Integral.exact(closed.value)._replace(resolution=floor)
    return jax.tree.map(lambda one, other: jnp.where(closed.holds, one, other), exact, sampled)


def _exact_or_sampled(known: Array, exact: Array, sampled: Callable[[], Integral], inputs: Any) -> Integral:
    """An exact value where it is known, with the derivative of the sampled one. It draws only if need be."""
    sampled = jax.jit(sampled)
    zeros = jax.tree.map(jnp.zeros_like, sampled.eval_shape())
    drawn = jax.lax.cond(anywhere(~known | is_differentiated(inputs)), sampled, lambda: varying_as(zeros, inputs))
    value = exact + (drawn.value - jax.lax.stop_gradient(drawn.value))
    return exact_where(ClosedForm(value, known), drawn)


@jit(4, 5)
def mse_of(
    model: Model, classifier: Classifier | None, loss: Array | None, key: Array | None, route: Route, draws: int
) -> Integral:
    """The variance of the true error. It is unbiased, and so at times negative where errors are sampled."""
    model, classifier = _with_obc(model, classifier, loss)
    matrix = loss_matrix(rows_for(classifier, loss), model.expected_c())

    def sampled() -> Integral:
        return _errors(model, classifier, loss, key, route, draws).variance()

    if not route.may_be_exact:
        return sampled()
    if (exact := error_variance(model, classifier, matrix)) is not None:
        return Integral.exact(exact)
    if shortcuts.is_on("planes") and (flat := flattened(classifier)):
        exact = error_variance(*jax.lax.stop_gradient((model, flat[0], matrix)))
        if exact is not None:
            return _exact_or_sampled(flat[1], exact, sampled, (model, classifier, loss, key))
    return sampled()


@jit(4, 5)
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
    errors = _errors(*_with_obc(model, classifier, loss), loss, key, route, draws)
    return *errors.distribution(), no_derivative(errors.interval(level), INTERVAL_HAS_NO_GRADIENT)


@jit()
def not_negative(mse: Integral) -> Estimate:
    """An unbiased estimate raised to 0 if it is negative. Its derivative stays that of the unbiased value."""
    return mse._replace(value=mse.value - jax.lax.stop_gradient(jnp.minimum(mse.value, 0))).estimate()


def as_draws(draws: int) -> int:
    return checks.whole_number("draws", draws, 4, 2**24)


def as_level(level: Data, model: Model, draws: int) -> Array:
    level = checks.share("level", level, model.dtype)
    ok: Any = True
    if model.member_weights() is None:
        enough = (draws + 1) * (1 - level) >= 1.999
        ok = checks.require(enough, f"{draws} draws cannot reach so far into the tails: give 2 / (1 - level) draws.")
    return checks.cast(level, model.dtype, ok)


@with_chain_error
def estimate_mse(
    model: Model,
    classifier: Classifier | None = None,
    *,
    loss: Data = None,
    key: Array | None = None,
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    method: Method = "auto",
    exposure: Data = None,
) -> Estimate:
    """The mean square error of the Bayesian error estimate, given the sample.

    This is the posterior variance of the true error. It is exact for discrete models, for two-class linear rules
    unless the covariance is diagonal, and for a `mixture_model` if it is for all the members. Otherwise it is the
    variance of the error over populations drawn from the model, less the integration noise, and is never negative. A
    finite model's members are enumerated, not drawn.

    The two-class OBC of a shared general or spherical covariance is linear where both classes have one nu and one
    product of c and the cost of a mistake, and there is no further decision. That depends on values, so the call needs
    a key, but there it is exact and draws nothing unless it is differentiated.

    Very small errors are skewed, and draws that miss their tail understate the MSE. So a sampled MSE's standard error
    is widened by 1 + 4 g**2, where g is its estimated skewness: by a few per cent as a rule, and up to five times.

    Args:
        model: Usually a posterior.
        classifier: Any classifier. None means the model's own OBC for this loss.
        loss: As in `true_error`, and so are `key`, `method` and `exposure`.
        samples: Points a class in each drawn population, if its error has to be sampled.
        draws: Populations to draw. The relative standard error is sqrt(2 / draws), or more for a skewed error.

    Raises:
        ValueError: If something must be sampled and there is no `key`, or `method="exact"` has no exact route.

    Examples:
        >>> prior = obc.discrete_model(beta=[[1, 1], [1, 1]])
        >>> print(f"{obc.estimate_mse(prior, obc.function_classifier(lambda x: x)).value:.5f}")
        0.04167
    """
    warn_of_collapse(expect("model", model, Model))
    model, classifier = as_pair("model", model, classifier, exposure, loss)
    options = as_options(model, loss, key, samples, method)
    estimate = not_negative(mse_of(model, classifier, *options, as_draws(draws)))
    return checks.explained(estimate, model, classifier or model)


@jit()
def root_of(mse: Estimate) -> Estimate:
    value = jnp.where(mse.value <= 0, 0, jnp.sqrt(jnp.where(mse.value <= 0, 1, mse.value)))
    return Estimate(value, stderr_of_root(jax.lax.stop_gradient(mse.value), mse.stderr))


def estimate_rms(
    model: Model,
    classifier: Classifier | None = None,
    *,
    loss: Data = None,
    key: Array | None = None,
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    method: Method = "auto",
    exposure: Data = None,
) -> Estimate:
    """How far the true error may be from its Bayesian estimate.

    It is the square root of `estimate_mse`, and takes the same arguments.

    Raises:
        ValueError: If something must be sampled and there is no `key`, or `method="exact"` has no exact route.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> print(f"{obc.estimate_rms(model).value:.4f}")
        0.0917
    """
    mse = estimate_mse(
        model, classifier, loss=loss, key=key, samples=samples, draws=draws, method=method, exposure=exposure
    )
    return root_of(mse)


@with_chain_error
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
    exposure: Data = None,
) -> Interval:
    """A credible interval for a classifier's true error.

    It is equal-tailed. Its ends are quantiles of the error over populations drawn from the model, so it needs a key
    unless the model is finite. Sampled errors are first shrunk to the spread that they would have without integration
    noise, which restores their variance but not their exact shape. An end's standard error is that from the choice of
    draws, and never less than the change that one counted point would make.

    Args:
        model: As in `estimate_mse`, and so are the other arguments.
        level: The posterior probability that the interval holds the true error.

    Raises:
        ValueError: If something must be sampled and there is no `key`, or `method="exact"` has no exact route.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> interval = obc.error_interval(model, level=0.9, key=jax.random.key(0))
        >>> bool(interval.low < obc.estimate_error(model).value < interval.high)
        True
    """
    return error_distribution(model, classifier, level, loss, key, samples, draws, method, exposure)[2]


def error_distribution(
    model: Model,
    classifier: Classifier | None,
    level: float,
    loss: Data,
    key: Array | None,
    samples: int,
    draws: int,
    method: Method = "auto",
    exposure: Data = None,
) -> tuple[Array, Array, Interval]:
    """`distribution_of`, for arguments as users give them."""
    warn_of_collapse(expect("model", model, Model))
    model, classifier = as_pair("model", model, classifier, exposure, loss)
    draws = as_draws(draws)
    options = as_options(model, loss, key, samples, method)
    result = distribution_of(model, classifier, *options, draws, as_level(level, model, draws))
    return checks.explained(result, model, classifier or model)
