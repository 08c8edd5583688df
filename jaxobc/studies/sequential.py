"""A study whose points are collected one at a time, each chosen in the light of those before it."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_loss
from jaxobc.base.expect import expect
from jaxobc.base.poison import poison
from jaxobc.base.things import name_of
from jaxobc.base.types import Data, checked_pytree, static
from jaxobc.classifiers.bayes import best_for
from jaxobc.compiler.batching import varying_as
from jaxobc.models.training import SampleRequest, as_training
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.random.noise import Bits, key_of
from jaxobc.populations.sampling import Size, as_size, total_of
from jaxobc.protocols import Model, Population
from jaxobc.protocols.model import posterior_of
from jaxobc.risk import routes
from jaxobc.risk.integration import Integral
from jaxobc.studies.design import as_source, source
from jaxobc.studies.kernel import Integrals, run_trial, tabulated, trial_noise
from jaxobc.studies.policies._base import Policy, Step
from jaxobc.studies.policies._pools import as_policy
from jaxobc.studies.protocols import check_prior
from jaxobc.studies.study import Study, as_truth, by_name, finish
from jaxobc.studies.truths import Truth

MAX_STEPS = 2**14
_NO_GRADIENT = "A policy's choices jump as the prior or the truth moves, so a SequentialStudy has no derivative."


@checked_pytree
class SequentialStudy(Study):
    """A study of ways to collect points: in each trial, draw a truth, and let every policy take `steps` points of it.

    Each step updates the policy's posterior with one point, and scores its OBC. In the results the policies are along
    `rule`, and `n` runs from the initial size to `steps` more. The estimator "bee" is the posterior's error estimate,
    and the metric "size" is the number of points held, which is less than `n` once a policy has stopped.

    Args:
        truth: A model or a ``function(key)``, which gives a new population in each trial; or a population.
        prior: The model that every policy starts from. Its posteriors must all be of one kind and shape.
        policies: Policies by name: from `jaxobc.policies`, or any ``function(key, posterior, pool)`` that returns the
            index of the point to label and that JAX can trace.
        steps: The points that each policy may take.
        initial: Points that all the policies start with: a total, for random labels, or a count for each class.
        pool: How many new unlabelled points each step offers, to the policies that choose among points.
        loss: As in `Study`, and so is `samples`.

    Examples:
        >>> prior = obc.discrete_model(beta=[[2, 1], [1, 2]])
        >>> study = obc.SequentialStudy(truth=prior, prior=prior, policies={"any": obc.policies.random()}, steps=5)
        >>> obc.simulate(jax.random.key(0), study, trials=8).error.shape
        (1, 6, 8)
    """

    prior: Model
    initial: Size = static()
    pool: int = static()

    def __init__(
        self,
        *,
        truth: Model | Population | Callable[[Array], Population],
        prior: Model,
        policies: Mapping[str, Any],
        steps: int,
        initial: int | Sequence[int] = 0,
        pool: int = 64,
        loss: Data = None,
        samples: int = 1024,
    ) -> None:
        if isinstance(truth := as_truth(truth), Truth):
            raise ValueError(f"A SequentialStudy draws new points, so its truth cannot be a {name_of(truth)}.")
        origin = as_source(truth)
        named = by_name("policies", policies, as_policy)
        if not named:
            raise ValueError("policies must name at least one policy.")
        check_prior("prior", expect("prior", prior, Model), origin)
        first = as_size("initial", initial, origin.classes)
        pool = checks.whole_number("pool", pool, 1, 2**24)
        checks.fits("One pool", (pool, *origin.space.shape), "Offer fewer points.")
        self.__dict__.update(
            truth=truth,
            rules=named,
            estimators=collections.OrderedDict(),
            metrics=collections.OrderedDict(),
            loss=as_loss(loss, origin.classes, origin.dtype),
            sampling="random",
            sizes=tuple(total_of(first) + n for n in range(checks.whole_number("steps", steps, 1, MAX_STEPS) + 1)),
            samples=routes.as_route("auto", samples).samples,
            draw="points",
            prior=prior,
            initial=first,
            pool=pool,
        )
        finish(self)

    @property
    def series(self) -> dict[str, list[str]]:
        return {"estimator": ["bee"], "metric": ["size"]}


class _State(NamedTuple):
    """What one policy has collected."""

    posterior: Model
    counts: Array
    is_done: Array


@trial_noise.register
def _(study: SequentialStudy) -> Any:
    keys = {purpose: Bits((2,)) for purpose in ("rule", "score", "estimator", "supply")}
    return {"keys": keys} | source(study).noise(max(total_of(study.initial), 1), None, True)


def _advanced(policy: Policy, state: _State, step: Step, key: Array) -> _State:
    keys = jax.random.split(key, 3)
    is_done = state.is_done | policy.is_done(keys[0], step)
    x, y = policy.next_point(keys[1], step)
    row = as_training(step.population, x[None], y[None], poison(jnp.ones(1, state.counts.dtype), y >= 0))
    posterior = posterior_of(state.posterior, row.with_sampling(policy.sampling), keys[2])
    before, after = (
        (jax.tree.structure(each), *map(np.shape, jax.tree.leaves(each))) for each in (state[0], posterior)
    )
    if before != after:
        raise ValueError(
            f"Updating this {name_of(state.posterior)} changes its kind or shape, so it cannot be carried from "
            "step to step. If its S is obc.diagonal, give that as a matrix."
        )
    moved = _State(posterior, state.counts + row.class_weights()[:, 0], is_done)
    return jax.tree.map(lambda old, new: jnp.where(is_done, old, new), state._replace(is_done=is_done), moved)


@run_trial.register
def _(study: SequentialStudy, counts: Array | None, noise: Any) -> Integrals:
    study = no_derivative(study, _NO_GRADIENT)
    truth = source(study).realised(noise)
    keys = {name: key_of(words) for name, words in noise["keys"].items()}
    population = truth.population
    dtype = truth.dtype
    loss = study.loss
    route = routes.Route(samples=study.samples)
    assert population is not None
    total = total_of(study.initial)
    is_random = isinstance(study.initial, int)
    request = SampleRequest(
        jnp.array(total, dtype), None if is_random else jnp.array(study.initial, dtype), max(total, 1)
    )
    sample: Any = truth.sample(request, noise)
    first = posterior_of(study.prior, sample.with_sampling("random" if is_random else "stratified"), keys["rule"])
    policies: list[Any] = list(study.rules.values())

    def scored(state: _State) -> tuple[Integral, Integral, Integral]:
        effective = state.posterior.effective()
        error = routes.error(population, best_for(effective, loss), loss, keys["score"], route)
        return error, routes.least_error(effective, loss, keys["estimator"], route), Integral.exact(state.counts.sum())

    def advance(states: list[_State], number: Array) -> tuple[list[_State], Integrals]:
        """The scores before a step, and the states after it."""
        results = list(map(scored, states))
        key = jax.random.fold_in(keys["rule"], number)
        shapes = (len(states),), (len(states), 1), (len(states), 1)
        tables = Integrals(*(tabulated([each[i] for each in results], shape, dtype) for i, shape in enumerate(shapes)))
        steps = (Step(*state[:2], loss, population, noise["keys"]["supply"], number, study.pool) for state in states)
        return [_advanced(*each, key) for each in zip(policies, states, steps, strict=True)], tables

    start = [_State(first, sample.class_weights().sum(1), jnp.asarray(False))] * len(policies)
    _, tables = jax.lax.scan(advance, varying_as(start, (noise, study)), jnp.arange(len(study.sizes), dtype=jnp.uint32))
    return jax.tree.map(lambda values: jnp.moveaxis(values, 0, -1), tables)
