"""A study whose points are collected one at a time, each chosen in the light of those before it."""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.by_class import as_loss
from jaxobc.base.expect import expect
from jaxobc.base.poison import poison
from jaxobc.base.things import name_of
from jaxobc.base.types import Data, Sampling, checked_pytree, static
from jaxobc.classifiers.bayes import best_for
from jaxobc.compiler.batching import for_batch, varying_as
from jaxobc.models.training import SampleRequest, as_training
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.random.noise import Bits
from jaxobc.populations.sampling import Size, as_size, total_of
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.protocols.model import posterior_of
from jaxobc.risk import routes
from jaxobc.risk.integration import Integral
from jaxobc.studies.blocks import unrolls_trial
from jaxobc.studies.design import Scores, begun, skipped, skipped_estimate, source
from jaxobc.studies.kernel import Integrals
from jaxobc.studies.policies._base import Choice, Policy, Step
from jaxobc.studies.policies._passed_over import PassedOver
from jaxobc.studies.policies._pools import as_policy
from jaxobc.studies.protocols import Run, check_prior
from jaxobc.studies.study import Study, as_estimate_on, as_truth, by_name, check_and_identify
from jaxobc.studies.truths import Truth, as_source

MAX_STEPS = 2**14
_NO_GRADIENT = "A policy's choices jump as the prior or the truth moves, so a SequentialStudy has no derivative."


class _State(NamedTuple):
    """What one policy has collected."""

    posterior: Model
    counts: Array
    is_done: Array
    passed_over: PassedOver | None = None


class _Belief(NamedTuple):
    """A policy's state, and its posterior given the pools if it chooses from them."""

    state: _State
    given_pools: Model | None


@checked_pytree
class SequentialStudy(Study):
    """A simulation that compares policies for collecting points one by one.

    Each trial draws a truth, and lets every policy take `steps` points of it. Each step updates the policy's posterior
    with one point, and scores its OBC. In the results the policies are along `rule`, and `n` runs from the initial size
    to `steps` more. The estimator "bee" is the posterior's error estimate, and the metric "size" is the number of
    points held, which is less than `n` once a policy has stopped.

    A point chosen from a pool is no draw from its class. So for such a policy "bee" is the OBC's error estimate under
    the posterior given every point offered so far, with the others as rows without labels. That takes Gibbs sampling,
    whose time grows at least as ``pool * steps**2``, and whose noise is in the estimate's standard error.

    Args:
        truth: A model or a ``function(key)``, which gives a new population in each trial; or a population.
        prior: The model that every policy starts from. Its posteriors must all be of one kind and shape.
        policies: Policies by name: from `jaxobc.policies`, or any ``function(key, posterior, pool)`` that returns the
            index of the point to label and that JAX can trace. An index out of range fails the rest of the trial.
        steps: The points that each policy may take.
        initial: Points that all the policies start with: a total, for random labels, or a count for each class.
        pool: How many new unlabelled points each step offers, to the policies that choose among points.
        loss: As in `Study`, and so is `samples`.
        estimate_on: As in `Study`, such as ``{"bee": ["random"]}``. The other policies then need no Gibbs sampling,
            unless they may stop.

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
        estimate_on: Mapping[str, Iterable[str]] | None = None,
    ) -> None:
        truth = as_truth(truth)
        if isinstance(truth, Truth):
            raise ValueError(
                f"A SequentialStudy's truth cannot be a {name_of(truth)}. Give a model, a population or a function."
            )
        origin = as_source(truth)
        named = by_name("policies", policies, as_policy)
        if not named:
            raise ValueError("policies must name at least one policy.")
        check_prior("prior", expect("prior", prior, Model), origin)
        first = as_size("initial", initial, origin.classes)
        steps = checks.whole_number("steps", steps, 1, MAX_STEPS)
        pool = checks.whole_number("pool", pool, 1, 2**24)
        checks.fits("One pool", (pool, *origin.space.shape), "Offer fewer points.")
        self.__dict__.update(
            truth=truth,
            rules=named,
            estimators=collections.OrderedDict(),
            metrics=collections.OrderedDict(),
            loss=as_loss(loss, origin.classes, origin.dtype),
            sampling="random",
            sizes=tuple(total_of(first) + n for n in range(steps + 1)),
            samples=routes.as_route("auto", samples).samples,
            draw="points",
            prior=prior,
            initial=first,
            pool=pool,
            estimate_on=as_estimate_on(estimate_on, [*named], ["bee"]),
        )
        shape = max(self._pool_chains()), origin.classes, steps * pool, *origin.space.shape
        checks.fits("A sweep over the pools", shape, "Offer fewer points, or take fewer steps.")
        check_and_identify(self)

    @property
    def series(self) -> dict[str, list[str]]:
        return {"estimator": ["bee"], "metric": ["size"]}

    def _are_estimated(self) -> list[bool]:
        return [(name, "bee") not in skipped(self) for name in self.rules]

    def _pool_chains(self) -> list[int]:
        """How many Markov chains each policy runs: 0 if nothing reads their posterior, or a pool has one point."""
        policies: list[Any] = [*self.rules.values()]
        pairs = zip(policies, self._are_estimated(), strict=True)
        return [each.pool_chains if self.pool > 1 and (is_read or each.may_stop) else 0 for each, is_read in pairs]

    def trial_noise(self, rows: int = 0) -> Any:
        keys = {purpose: Bits((2,)) for purpose in ("rule", "score", "estimator", "supply")}
        return {"keys": keys} | source(self).noise(max(total_of(self.initial), 1), None, True)

    def run_trial(self, counts: Array | None, noise: Any) -> Integrals:
        study = no_derivative(self, _NO_GRADIENT)
        run = Run()
        truth, keys = begun(source(study), noise)

        def advance(states: list[_State], number: Array) -> tuple[list[_State], Integrals]:
            """The states after a step, and the scores before it."""
            beliefs = _beliefs(run, keys, states, self.pool, number)
            advanced = study._stepped(run, truth, keys, noise, beliefs, number)
            return advanced, Integrals.of(study._scored(run, truth, keys, beliefs), truth.dtype)

        start = study._started(run, truth, keys, noise)
        numbers = jnp.arange(len(study.sizes), dtype=jnp.uint32)
        # The steps are the study's sizes, which `layout.repeats` counts already.
        body = for_batch(advance, 1) if unrolls_trial(study) else advance
        _, scores = jax.lax.scan(body, varying_as(start, (noise, study)), numbers)
        return jax.tree.map(lambda values: jnp.moveaxis(values, 0, -1), scores)

    def run_stages(self, run: Run, requests: list[SampleRequest], noise: Any) -> list[Scores]:
        truth, keys = run(begun, source(self), noise)
        states = self._started(run, truth, keys, noise)
        scores = []
        for place in range(len(requests)):
            number: Any = run.given(np.uint32(place))
            beliefs = _beliefs(run, keys, states, self.pool, number)
            scores.append(self._scored(run, truth, keys, beliefs))
            if place < len(requests) - 1:
                states = self._stepped(run, truth, keys, noise, beliefs, number)
        return scores

    def _started(self, run: Run, truth: Truth, keys: Any, noise: Any) -> list[_State]:
        """Each policy's state before any step."""
        state = run(_initial_state, self.prior, truth, noise, keys["rule"], self.initial)
        room = (len(self.sizes) - 1) * self.pool
        return [
            run(_with_empty_pools, state, keys["rule"], room, chains) if chains else state
            for chains in self._pool_chains()
        ]

    def _stepped(self, run: Run, truth: Truth, keys: Any, noise: Any, beliefs: list[_Belief], number: Any) -> Any:
        """Each policy's state after one more step."""
        population: Any = truth.population
        policies: list[Any] = [*self.rules.values()]
        stopping_key, choice_key, update_key = run(_keys_of_step, keys["rule"], number)
        supply = population, noise["keys"]["supply"], number, self.pool
        advanced = []
        for policy, (state, given_pools) in zip(policies, beliefs, strict=True):
            step = Step(state.posterior, given_pools, state.counts, self.loss, *supply)
            choice = policy.next_point_in_stages(run, choice_key, step)
            is_done = run(_has_stopped, policy, stopping_key, step, state.is_done)
            advanced.append(run(_advanced, state, population, choice, number, is_done, update_key, policy.sampling))
        return advanced

    def _scored(self, run: Run, truth: Truth, keys: Any, beliefs: list[_Belief]) -> Scores:
        route = routes.Route(samples=self.samples)
        scores = Scores([], [], [])
        for (state, given_pools), is_estimated in zip(beliefs, self._are_estimated(), strict=True):
            effective, classifier, size = run(_effective_obc_and_size, state, self.loss)
            scores.errors.append(run(routes.error, truth.population, classifier, self.loss, keys["score"], route))
            options = self.loss, keys["estimator"], route
            if not is_estimated:
                estimate = skipped_estimate(run, truth.dtype)
            elif state.passed_over is None or given_pools is None:
                estimate = run(routes.least_error, effective, *options)
            else:
                estimate = run(PassedOver.estimate, state.passed_over, given_pools, classifier, *options)
            scores.estimates.append([estimate])
            scores.metrics.append([size])
        return scores


def _with_empty_pools(state: _State, key: Array, room: int, chains: int) -> _State:
    return state._replace(passed_over=varying_as(PassedOver.empty(state.posterior, key, room, chains), key))


def _given_pools(state: Any, key: Array, pool: int, number: Array) -> _Belief:
    own_key = jax.random.fold_in(jax.random.fold_in(key, MAX_STEPS + 1), number)  # apart from those of the steps
    passed_over, posterior = state.passed_over.posterior(state.posterior, own_key, pool, number)
    return _Belief(state._replace(passed_over=passed_over), posterior)


def _beliefs(run: Run, keys: Any, states: list[_State], pool: int, number: Array) -> list[_Belief]:
    return [
        _Belief(state, None) if state.passed_over is None else run(_given_pools, state, keys["rule"], pool, number)
        for state in states
    ]


def _initial_state(prior: Model, truth: Truth, noise: Any, key: Array, initial: Size) -> _State:
    total = total_of(initial)
    is_random = isinstance(initial, int)
    counts = None if is_random else jnp.array(initial, truth.dtype)
    sample: Any = truth.sample(SampleRequest(jnp.array(total, truth.dtype), counts, max(total, 1)), noise)
    posterior = posterior_of(prior, sample.with_sampling("random" if is_random else "stratified"), key)
    # A state that varies over trials from the start needs no other program for its first step.
    return varying_as(_State(posterior, sample.class_weights().sum(1), jnp.asarray(False)), noise["keys"])


def _effective_obc_and_size(state: _State, loss: Array | None) -> tuple[Population, Classifier, Integral]:
    effective = state.posterior.effective()
    return effective, best_for(effective, loss), Integral.exact(state.counts.sum())


def _keys_of_step(key: Array, number: Array) -> tuple[Array, ...]:
    return tuple(jax.random.split(jax.random.fold_in(key, number), 3))


def _has_stopped(policy: Policy, key: Array, step: Step, was_done: Array) -> Array:
    return was_done | policy.is_done(key, step)


def _form(model: Model) -> tuple[Any, ...]:
    return jax.tree.structure(model), *map(np.shape, jax.tree.leaves(model))


def _advanced(
    state: _State, population: Population, choice: Choice, number: Array, is_done: Array, key: Array, sampling: Sampling
) -> _State:
    x, y, rest_of_pool = choice
    row = as_training(population, x[None], y[None], poison(jnp.ones(1, state.counts.dtype), y >= 0))
    posterior = posterior_of(state.posterior, row.with_sampling(sampling), key)
    if _form(posterior) != _form(state.posterior):
        raise ValueError(
            f"Updating this {name_of(state.posterior)} changes its kind or shape, so it cannot be carried from "
            "step to step. If its S is obc.diagonal, give that as a matrix."
        )
    passed_over = state.passed_over
    if passed_over is not None and rest_of_pool is not None:
        passed_over = passed_over.with_pool(rest_of_pool, number)
    moved = _State(posterior, state.counts + row.class_weights()[:, 0], is_done, passed_over)
    return jax.tree.map(lambda old, new: jnp.where(is_done, old, new), state._replace(is_done=is_done), moved)
