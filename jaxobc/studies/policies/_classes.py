"""Policies that choose a class, and take the next point of it that comes."""

import abc
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.functions import as_pytree, is_users_function
from jaxobc.base.poison import poison
from jaxobc.base.things import unwrapped
from jaxobc.base.types import Sampling, pytree, static
from jaxobc.inference.label_gain import class_gains
from jaxobc.numerics import extremes
from jaxobc.risk.routes import Route, as_route
from jaxobc.studies.policies._base import Choice, Policy, Step, as_index


@pytree
class RandomPolicy(Policy):
    def next_point(self, key: Array, step: Step) -> Choice:
        return step.of_class(step.random_label())


class ClassPolicy(Policy):
    @property
    def sampling(self) -> Sampling:
        return "stratified"

    @abc.abstractmethod
    def choose(self, key: Array, step: Step) -> Array:
        """A class, or -1."""

    def next_point(self, key: Array, step: Step) -> Choice:
        return step.of_class(self.choose(key, step))


def _surplus(step: Step) -> Array:
    """How far each class is ahead of its share of one more point."""
    return step.counts - (step.counts.sum() + 1) * step.posterior.expected_c()


@pytree
class StratifiedPolicy(ClassPolicy):
    def choose(self, key: Array, step: Step) -> Array:
        return extremes.argmin(_surplus(step))


@pytree
class BestClassPolicy(ClassPolicy):
    route: Route = static()
    draws: int = static()

    def choose(self, key: Array, step: Step) -> Array:
        gains = class_gains(step.posterior, step.loss, key, self.route, self.draws)
        is_best = gains >= gains.max() * (1 - 1e-4) - 16 * jnp.finfo(gains.dtype).eps ** 2
        return extremes.argmin(poison(jnp.where(is_best, _surplus(step), np.inf), ~jnp.isnan(gains.sum())))


@pytree
class UserClassPolicy(ClassPolicy):
    function: Callable[..., Any]

    def choose(self, key: Array, step: Step) -> Array:
        return as_index("the class", self.function(key, unwrapped(step.posterior), step.counts))


def random() -> Policy:
    """Take a point of the population as it comes.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> policies = {"random": obc.policies.random()}
        >>> study = obc.SequentialStudy(truth=model, prior=model, policies=policies, steps=3)
        >>> obc.simulate(jax.random.key(0), study, 50).error.shape  # (policy, step, trial)
        (1, 4, 50)
    """
    return RandomPolicy()


def stratified() -> Policy:
    """Take a point of the class that is furthest behind its share.

    The shares are the posterior's class probabilities.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> policies = {"stratified": obc.policies.stratified()}
        >>> study = obc.SequentialStudy(truth=model, prior=model, policies=policies, steps=3)
        >>> obc.simulate(jax.random.key(0), study, 50).error.shape  # (policy, step, trial)
        (1, 4, 50)
    """
    return StratifiedPolicy()


def best_class(*, samples: int = 512, draws: int = 64) -> Policy:
    """Take a point of the class expected to lower the error most.

    That is the class whose next point has the least `forecast` error. A tie is settled as by `stratified`.

    Args:
        samples: As in `jaxobc.label_gain`.
        draws: Possible next points of each class.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> policies = {"best_class": obc.policies.best_class()}
        >>> study = obc.SequentialStudy(truth=model, prior=model, policies=policies, steps=3)
        >>> obc.simulate(jax.random.key(0), study, 50).error.shape  # (policy, step, trial)
        (1, 4, 50)
    """
    return BestClassPolicy(as_route("auto", samples), checks.whole_number("draws", draws, 1, 2**20))


def by_class(function: Callable[..., Any]) -> Policy:
    """Take a point of the class that your own function chooses.

    Args:
        function: ``function(key, posterior, counts)``, which returns a class, given the (K,) class counts so far.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> policies = {"by_class": obc.policies.by_class(lambda key, posterior, counts: counts.argmin())}
        >>> study = obc.SequentialStudy(truth=model, prior=model, policies=policies, steps=3)
        >>> obc.simulate(jax.random.key(0), study, 50).error.shape  # (policy, step, trial)
        (1, 4, 50)
    """
    if not is_users_function(function):
        raise ValueError("function must be a function(key, posterior, counts) that returns a class.")
    return UserClassPolicy(as_pytree(function))
