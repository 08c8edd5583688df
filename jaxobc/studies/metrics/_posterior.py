"""Metrics of how far a posterior trusts its error estimate."""

import jax.numpy as jnp
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.base.types import Sampling, pytree, static
from jaxobc.inference import trust
from jaxobc.protocols import Model
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import Route, as_route
from jaxobc.studies.protocols import AssessingPart, Metric, Outcome, as_prior


@pytree
class ConditionalMSE(AssessingPart, Metric):
    route: Route = static()
    draws: int = static()

    def measure(self, key: Array, outcome: Outcome) -> Integral:
        classifier, sample = self.on_prior_features(outcome.classifier, outcome.sample)
        posterior = self.posterior(key, sample)
        return trust.mse_of(posterior, classifier, outcome.loss, key, self.route, self.draws)


@pytree
class IntervalCoverage(ConditionalMSE):
    level: Array
    reads_errors = True

    def measure(self, key: Array, outcome: Outcome) -> Integral:
        classifier, sample = self.on_prior_features(outcome.classifier, outcome.sample)
        posterior = self.posterior(key, sample)
        error = outcome.error.value
        level = self.level.astype(error.dtype)
        *_, ends = trust.distribution_of(posterior, classifier, outcome.loss, key, self.route, self.draws, level)
        slack = 16 * jnp.finfo(error.dtype).eps * abs(error)  # an atom at an end is inside, whatever the rounding
        inside = (ends.low - slack <= error) & (error <= ends.high + slack)
        return Integral.exact(poison(inside.astype(error.dtype), ~jnp.isnan(error + ends.low)))


def conditional_mse(prior: Model, *, sampling: Sampling | None = None, samples: int = 256, draws: int = 64) -> Metric:
    """The mean square error that a posterior expects of its error estimate.

    It is the `estimate_mse` of each rule's classifier. Where it is sampled it may be negative, so that its mean over
    trials is unbiased.

    Args:
        prior: Any model, as in `estimators.bayesian`.
        sampling: As in `update`. It defaults to the study's.
        samples: As in `estimate_mse`, and so is `draws`. Both are small, since a mean over trials needs few.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> metrics = {"conditional_mse": obc.metrics.conditional_mse(model)}
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, metrics=metrics, sizes=[10])
        >>> print(f"{obc.simulate(jax.random.key(0), study, 1000).metric.mean():.2f}")
        0.01
    """
    return ConditionalMSE(*as_prior(prior, sampling), as_route("auto", samples), trust.as_draws(draws))


def interval_coverage(
    prior: Model, *, level: float = 0.95, sampling: Sampling | None = None, samples: int = 1024, draws: int = 199
) -> Metric:
    """Whether the credible interval for each classifier's error holds the truth.

    It is 1 if `error_interval` holds the true error, and else 0, so its mean is the coverage. A sampled true error is
    noisy, which lowers the coverage: give the study enough `samples`. Arguments are as in `conditional_mse` and
    `error_interval`.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> metrics = {"interval_coverage": obc.metrics.interval_coverage(model, level=0.9)}
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, metrics=metrics, sizes=[10])
        >>> print(f"{obc.simulate(jax.random.key(0), study, 1000).metric.mean():.2f}")
        0.91
    """
    fields = as_prior(prior, sampling)
    draws = trust.as_draws(draws)
    return IntervalCoverage(*fields, as_route("auto", samples), draws, trust.as_level(level, prior, draws))
