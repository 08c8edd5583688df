"""Policies that choose which of some unlabelled points to label."""

import abc
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.functions import as_pytree, is_users_function
from jaxobc.base.things import unwrapped
from jaxobc.base.types import Data, pytree, static
from jaxobc.classifiers.table import regrets_of
from jaxobc.compiler.batching import at_each_point
from jaxobc.inference.label_gain import Survey, as_sharpness, label_gains, survey_of
from jaxobc.models.training import as_training
from jaxobc.numerics import extremes
from jaxobc.numerics.linalg import dense
from jaxobc.populations.queries import posterior
from jaxobc.risk.routes import Route, as_route
from jaxobc.studies.policies._base import Choice, Policy, Step, as_index
from jaxobc.studies.protocols import Part, Run


def _labelled(step: Step, X: Array, y: Array, index: Array) -> Choice:
    is_left = jnp.arange(len(y), dtype=index.dtype) != index
    rest = as_training(step.population, X, jnp.zeros_like(y), is_left.astype(step.counts.dtype))
    return Choice(X[index], jnp.where((index >= 0) & (index < len(y)), y[index], -1), rest)


class PoolPolicy(Policy):
    @property
    def pool_chains(self) -> int:
        """Few chains will do for an estimate, whose noise a sweep takes out of its RMS."""
        return 4


class IndexPolicy(PoolPolicy):
    """One whose choice is a single stage."""

    @abc.abstractmethod
    def choose(self, key: Array, step: Step, pool: Array) -> Array:
        """An index into the pool, or -1."""

    def next_point(self, key: Array, step: Step) -> Choice:
        X, y = step.offered()
        return _labelled(step, X, y, self.choose(key, step, X))


@pytree
class UncertaintyPolicy(IndexPolicy):
    def choose(self, key: Array, step: Step, pool: Array) -> Array:
        effective = step.posterior.effective()
        regrets = regrets_of(step.loss, step.counts)
        risks = at_each_point(lambda x: dense.act(regrets, posterior(effective, x)).min(), pool, effective)
        return extremes.argmin(-risks)


@pytree
class LabelGainPolicy(PoolPolicy):
    sharpness: Array | None
    route: Route = static()

    def next_point(self, key: Array, step: Step) -> Choice:
        return self.next_point_in_stages(Run(), key, step)

    def next_point_in_stages(self, run: Run, key: Array, step: Step) -> Choice:
        """Policies of any sharpness share the survey's program."""
        X, y = run(Step.offered, step)
        survey = run(survey_of, step.posterior, X, step.loss, key, self.route)
        return run(LabelGainPolicy._of_most_gain, self, key, step, survey, y)

    def _of_most_gain(self, key: Array, step: Step, survey: Survey, y: Array) -> Choice:
        sharpness = None if self.sharpness is None else self.sharpness.astype(step.counts.dtype)
        gains = label_gains(step.posterior, survey, step.loss, sharpness, key)
        return _labelled(step, survey.pool, y, extremes.argmin(-gains.value))


@pytree
class UserPoolPolicy(IndexPolicy):
    """Any ``function(key, posterior, pool)`` that returns an index."""

    function: Callable[..., Any]

    def choose(self, key: Array, step: Step, pool: Array) -> Array:
        return as_index("the index of a point of the pool", self.function(key, unwrapped(step.posterior), pool))


def as_policy(name: str, given: Any) -> Policy:
    if isinstance(given, Policy):
        return given
    if isinstance(given, Part) or not is_users_function(given):
        raise ValueError(f"{name} must be a function of your own, or made by a call such as obc.policies.random().")
    return UserPoolPolicy(as_pytree(given))


def uncertainty() -> Policy:
    """Label the point at which the OBC is likeliest to be wrong.

    That is the point of the pool with the highest conditional risk.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> policies = {"uncertainty": obc.policies.uncertainty()}
        >>> study = obc.SequentialStudy(truth=model, prior=model, policies=policies, steps=3)
        >>> obc.simulate(jax.random.key(0), study, 50).error.shape  # (policy, step, trial)
        (1, 4, 50)
    """
    return UncertaintyPolicy()


def label_gain(*, sharpness: Data = None, samples: int = 512) -> Policy:
    """Label the point whose label is expected to lower the error most.

    That is the point of the pool with the highest `jaxobc.label_gain`, whose arguments these are. If all gains are 0,
    it takes the first.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> policies = {"label_gain": obc.policies.label_gain()}
        >>> study = obc.SequentialStudy(truth=model, prior=model, policies=policies, steps=3)
        >>> obc.simulate(jax.random.key(0), study, 50).error.shape  # (policy, step, trial)
        (1, 4, 50)
    """
    return LabelGainPolicy(as_sharpness(sharpness, checks.float_dtype(sharpness)), as_route("auto", samples))
