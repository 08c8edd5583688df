"""What unlimited data would gain: the mean objective cost of uncertainty."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.types import Data, Estimate, Method
from jaxobc.classifiers.bayes import best_for
from jaxobc.compiler import shortcuts
from jaxobc.compiler.calls import jit
from jaxobc.inference import trust
from jaxobc.inference.chain_errors import with_chain_error
from jaxobc.inference.spread import DRAWS, INNER_SAMPLES, spread_of
from jaxobc.models.closed_forms import ClosedForm, exact_mocu
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk import routes
from jaxobc.risk.coordinates import untransformed
from jaxobc.risk.errors import as_options
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import Route


def simplest_model(model: Model) -> Model:
    """One whose OBC has the same errors, now and after any sample."""
    return untransformed(model) if shortcuts.is_on("coordinates") else model


def error_of_obc(
    population: Population, obc: Classifier, loss: Array | None, key: Array | None, route: Route
) -> Integral:
    """A term of a mean over the OBC's own model. That mean is least in the OBC, and so has no derivative in it."""
    exact = routes.exact_error(population.fill_empty_classes(), obc, loss, route)
    return routes.error(population, jax.lax.stop_gradient(obc), loss, key, route) if exact is None else exact


def exact_where(closed: ClosedForm | None, sampled: Integral) -> Integral:
    """The closed form, where it holds."""
    if closed is None:
        return sampled
    floor = None if sampled.resolution is None else jnp.zeros_like(sampled.resolution)
    exact = Integral.exact(closed.value)._replace(resolution=floor)
    return jax.tree.map(lambda one, other: jnp.where(closed.holds, one, other), exact, sampled)


def _closed_mocu(model: Model, loss: Array | None, route: Route) -> ClosedForm | None:
    return exact_mocu(model, routes.loss_matrix(loss, model.effective().c)) if route.may_be_exact else None


@jit(3, 4)
def _mocu(model: Model, loss: Array | None, key: Array | None, route: Route, draws: int) -> Estimate:
    model = simplest_model(model)
    if (closed := _closed_mocu(model, loss, route)) is not None and closed.holds is True:
        return Estimate.exact(closed.value)
    obc = best_for(model.effective(), loss)

    def regret(population: Population, own: Array | None, inner: Route) -> Integral:
        other = None if own is None else jax.random.fold_in(own, 3)
        return error_of_obc(population, obc, loss, own, inner).less(routes.least_error(population, loss, other, inner))

    return trust.not_negative(exact_where(closed, spread_of("the MOCU", model, regret, key, route, draws).mean()))


@jit(3, 4)
def expected_bayes_error(model: Model, loss: Array | None, key: Array, route: Route, draws: int) -> Estimate:
    """The error that unlimited data would leave."""
    model = simplest_model(model)
    if (closed := _closed_mocu(model, loss, route)) is not None:
        closed = closed._replace(value=routes.least_error(model.effective(), loss, key, route).value - closed.value)
    spread = spread_of(
        "the Bayes error",
        model,
        lambda population, *rest: routes.least_error(population, loss, *rest),
        key,
        route,
        draws,
    )
    return exact_where(closed, spread.mean()).estimate()


@with_chain_error
def mocu(
    model: Model,
    *,
    loss: Data = None,
    key: Array | None = None,
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    method: Method = "auto",
) -> Estimate:
    """The mean objective cost of uncertainty: the OBC's expected error less the expected Bayes error.

    It is the most that further data can gain. It is exact for two discrete classes of known probabilities, and for two
    Gaussian ones with one known covariance, one nu and equal stakes. Otherwise it is the OBC's mean excess over the
    Bayes error in drawn populations. Arguments are as in `estimate_mse`.

    Raises:
        ValueError: If the model is improper, or something must be sampled and there is no `key`.

    Examples:
        >>> print(f"{obc.mocu(obc.discrete_model(beta=[[3, 2, 1], [1, 1.5, 2]])).value:.4f}")
        0.0739
    """
    trust.warn_of_collapse(expect("model", model, Model))
    options = as_options(model, loss, key, samples, method)
    return checks.explained(_mocu(model, *options, trust.as_draws(draws)), model)
