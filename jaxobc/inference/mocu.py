"""What unlimited data would gain: the mean objective cost of uncertainty."""

import jax
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.types import Data, Estimate, Method
from jaxobc.classifiers.bayes import best_for, loss_matrix
from jaxobc.compiler.calls import jit
from jaxobc.inference import trust
from jaxobc.inference.chain_errors import with_chain_error
from jaxobc.inference.spread import DRAWS, INNER_SAMPLES, spread_of
from jaxobc.models.closed_forms import ClosedForm, exact_mocu
from jaxobc.numerics.derivatives import DRAWS_HAVE_ONE_DERIVATIVE, no_second_derivative
from jaxobc.populations.exposed import if_exposed
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk import routes
from jaxobc.risk.errors import as_options
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import Route


def error_of_obc(
    population: Population, obc: Classifier, loss: Array | None, key: Array | None, route: Route
) -> Integral:
    """The OBC's error in one population of its model. Their mean has no slope in the OBC, which minimises it."""
    exact = routes.exact_error(population.fill_empty_classes(), obc, loss, route)
    return routes.error(population, jax.lax.stop_gradient(obc), loss, key, route) if exact is None else exact


def _closed_mocu(model: Model, loss: Array | None, route: Route) -> ClosedForm | None:
    return exact_mocu(model, loss_matrix(loss, model.effective().c)) if route.may_be_exact else None


@jit(3, 4)
def _mocu(model: Model, loss: Array | None, key: Array | None, route: Route, draws: int) -> Estimate:
    model, loss = no_second_derivative((routes.simplest_form(model), loss), DRAWS_HAVE_ONE_DERIVATIVE)
    if (closed := _closed_mocu(model, loss, route)) is not None and closed.holds is True:
        return Estimate.exact(closed.value)
    obc = best_for(model.effective(), loss)

    def regret(population: Population, own: Array | None, inner: Route) -> Integral:
        other = None if own is None else jax.random.fold_in(own, 3)
        return error_of_obc(population, obc, loss, own, inner).less(routes.least_error(population, loss, other, inner))

    regrets = spread_of("the MOCU", model, regret, key, route, draws)
    return trust.not_negative(trust.exact_where(closed, regrets.mean()))


@jit(3, 4)
def expected_bayes_error(model: Model, loss: Array | None, key: Array, route: Route, draws: int) -> Estimate:
    """The error that unlimited data would leave."""
    model = routes.simplest_form(model)
    if (closed := _closed_mocu(model, loss, route)) is not None:
        closed = closed._replace(value=routes.least_error(model.effective(), loss, key, route).value - closed.value)

    def bayes_error(population: Population, own: Array | None, inner: Route) -> Integral:
        return routes.least_error(population, loss, own, inner)

    spread = spread_of("the Bayes error", model, bayes_error, key, route, draws)
    return trust.exact_where(closed, spread.mean()).estimate()


@with_chain_error
def mocu(
    model: Model,
    *,
    loss: Data = None,
    key: Array | None = None,
    samples: int = INNER_SAMPLES,
    draws: int = DRAWS,
    method: Method = "auto",
    exposure: Data = None,
) -> Estimate:
    """How much unlimited further data would lower the expected error.

    This is the mean objective cost of uncertainty (MOCU): the OBC's expected error less the expected Bayes error.

    Unless the loss has further decisions, it is exact for two discrete classes of known probabilities, and for two
    Gaussian ones with one known covariance, one nu and one product of c and the cost of a mistake. Otherwise it is the
    OBC's mean excess over the Bayes error in drawn populations. Arguments are as in `estimate_mse`.

    Raises:
        ValueError: If the model is improper, or something must be sampled and there is no `key`.

    Examples:
        >>> print(f"{obc.mocu(obc.discrete_model(beta=[[3, 2, 1], [1, 1.5, 2]])).value:.4f}")
        0.0739
    """
    trust.warn_of_collapse(expect("model", model, Model))
    model = if_exposed(model, exposure)
    options = as_options(model, loss, key, samples, method)
    return checks.explained(_mocu(model, *options, trust.as_draws(draws)), model)
