"""A policy that stops once the error estimate is good enough."""

from typing import Any

from jax import Array

from jaxobc.base import checks
from jaxobc.base.types import Data, Sampling, pytree, static
from jaxobc.classifiers.bayes import best_for
from jaxobc.inference import trust
from jaxobc.risk.routes import Route, as_route
from jaxobc.studies.policies._base import Choice, Policy, Step
from jaxobc.studies.policies._pools import as_policy

_CHAINS = 16


@pytree
class StoppingPolicy(Policy):
    policy: Policy
    rms: Array
    route: Route = static()
    draws: int = static()

    @property
    def sampling(self) -> Sampling:
        return self.policy.sampling

    @property
    def pool_chains(self) -> int:
        """A spread needs more chains than a mean does."""
        return _CHAINS if self.policy.pool_chains else 0

    @property
    def may_stop(self) -> bool:
        return True

    def next_point(self, key: Array, step: Step) -> Choice:
        return self.policy.next_point(key, step)

    def is_done(self, key: Array, step: Step) -> Array:
        if step.given_pools is None:
            judged: tuple[Any, Any] = step.posterior, None
        else:
            judged = step.given_pools, best_for(step.posterior.effective(), step.loss)
        mse = trust.mse_of(*judged, step.loss, key, self.route, self.draws).value
        return (mse <= self.rms.astype(mse.dtype) ** 2) | self.policy.is_done(key, step)


def until(policy: Any, *, rms: Data, samples: int = 256, draws: int = 256) -> Policy:
    """Follow a policy until the error estimate is accurate enough, then stop.

    It stops once the posterior's `estimate_rms` is at most `rms`. If the policy chooses from pools, that is the
    posterior given all their points, as for a `SequentialStudy`'s BEE.

    Args:
        policy: Any policy.
        rms: The target.
        samples: As in `estimate_rms`, and so is `draws`. A sampled RMS is noisy, which stops it a little early.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> policies = {"until": obc.policies.until(obc.policies.stratified(), rms=0.05)}
        >>> study = obc.SequentialStudy(truth=model, prior=model, policies=policies, steps=3)
        >>> obc.simulate(jax.random.key(0), study, 50).error.shape  # (policy, step, trial)
        (1, 4, 50)
    """
    dtype = checks.float_dtype(rms)
    target = checks.shaped("rms", checks.numbers("rms", rms), (), "a scalar")
    target = checks.cast(target, dtype, checks.non_negative("rms", target, dtype))
    return StoppingPolicy(as_policy("policy", policy), target, as_route("auto", samples), trust.as_draws(draws))
