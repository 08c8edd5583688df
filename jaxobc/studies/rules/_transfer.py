"""Rules that read the source of a `two_domains` truth."""

import abc
import dataclasses
from typing import Any, NoReturn

import jax.numpy as jnp
from jax import Array

from jaxobc.base.expect import expect
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.base.things import GivenTotal
from jaxobc.base.types import Data, Sampling, pytree, static
from jaxobc.models.transfer.domains import Domains
from jaxobc.models.transfer.factory import as_domains, as_draw_count, joint_model
from jaxobc.models.transfer.power import as_weight_and_drift
from jaxobc.protocols import Classifier, Model
from jaxobc.protocols.model import posterior_of
from jaxobc.studies.protocols import Rule, RuleWrapper
from jaxobc.studies.rules._bayesian import optimal
from jaxobc.studies.users import as_part

_NO_SOURCE = (
    "This rule reads a source, which only a study whose truth is from two_domains has. For a source of your own, give "
    "transfer_prior or power_prior to rules.optimal."
)


def _split(sample: Sample) -> tuple[Sample, Sample]:
    if sample.source is None:
        raise ValueError(_NO_SOURCE)
    return dataclasses.replace(sample, source=None), sample.source


class AwaitingSource(Model):
    """A prior that learns from the source that comes with a sample, and only then from the sample.

    Until then it has the traits of the belief `alone`, but no evidence, no average and no draws.
    """

    @property
    @abc.abstractmethod
    def alone(self) -> Model:
        """The belief about the target without a source."""

    @property
    def classes(self) -> int:
        return self.alone.classes

    @property
    def space(self) -> Space:
        return self.alone.space

    def expected_c(self) -> Array:
        return self.alone.expected_c()

    def learns_c(self) -> bool:
        return self.alone.learns_c()

    def given_total(self) -> GivenTotal | None:
        return self.alone.given_total()

    def is_batch(self) -> bool:
        return self.alone.is_batch()

    def _needs_source(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(_NO_SOURCE)

    log_evidence = effective = expected_population = declared_noise = sample_from = _needs_source


class AwaitingTransfer(AwaitingSource):
    """`transfer_prior`, less its source."""

    relatedness: Array
    domains: Domains
    draws: int = static()

    @property
    def alone(self) -> Model:
        return self.domains.target

    def update(self, sample: Sample, key: Array | None) -> Any:
        own, source = _split(sample)
        domains = self.domains.after_source(source.with_sampling("stratified")).after_target(own)
        return joint_model(self.relatedness, domains, key, self.draws)


class AwaitingPower(AwaitingSource):
    """`power_prior`, less its source. `drift` is 1 / tau."""

    prior: Model
    weight: Array
    drift: Array | None

    @property
    def alone(self) -> Model:
        return self.prior

    @property
    def reads(self) -> tuple[str, ...]:
        return self.prior.reads

    def update(self, sample: Sample, key: Array | None) -> Any:
        own, source = _split(sample)
        source = dataclasses.replace(source, weights=source.weights * self.weight)
        model = posterior_of(self.prior, source.with_sampling("stratified"), key)
        if self.drift is not None:
            model = model.with_drift(self.drift)
        if own.observed is not None:
            model = model.for_pattern(own.observed)
        return posterior_of(model, own, key)


def transfer(
    target_prior: Model,
    source_prior: Model,
    *,
    relatedness: Data = 0.9,
    draws: int = 256,
    sampling: Sampling | None = None,
) -> Rule:
    """The OBC that also learns from a study's related data set.

    It is the OBC of `transfer_prior`, for a truth from `two_domains`. Arguments are as in `transfer_prior` and
    `optimal`. Give the rule's `prior` to `estimators.bayesian` or to a metric for the same posterior.

    Examples:
        >>> prior = obc.gaussian_model(nu=2, m=[[0], [2]], dof=5, S=3, shared=True)
        >>> truth = obc.two_domains(prior, prior, source_size=20, relatedness=0.9)
        >>> study = obc.Study(truth=truth, rules={"transfer": obc.rules.transfer(prior, prior)}, sizes=[6])
        >>> obc.simulate(jax.random.key(0), study, 50).error.shape
        (1, 1, 50)
    """
    domains, relatedness = as_domains(target_prior, source_prior, relatedness)
    return optimal(AwaitingTransfer(relatedness, domains, as_draw_count(draws, domains)), sampling=sampling)


def power(prior: Model, *, weight: Data = 0.5, tau: Data = None, sampling: Sampling | None = None) -> Rule:
    """The OBC that counts a study's related data at reduced weight.

    It is the OBC of `power_prior`, for a truth from `two_domains`. It has a `prior`, as `transfer` has.

    Examples:
        >>> prior = obc.gaussian_model(nu=2, m=[[0], [2]], dof=5, S=3, shared=True)
        >>> truth = obc.two_domains(prior, prior, source_size=20, relatedness=0.9)
        >>> study = obc.Study(truth=truth, rules={"power": obc.rules.power(prior, weight=0.5)}, sizes=[6])
        >>> obc.simulate(jax.random.key(0), study, 50).error.shape
        (1, 1, 50)
    """
    weight, drift = as_weight_and_drift(weight, tau, expect("prior", prior, Model).dtype)
    if drift is not None:
        prior.with_drift(drift)  # raises if it is not Gaussian
    return optimal(AwaitingPower(prior, jnp.asarray(weight), drift), sampling=sampling)


@pytree
class PooledRule(RuleWrapper):
    """`rule` on the source's rows and the target's, as one sample."""

    def __call__(self, key: Any, X: Data, y: Data, weights: Data = None, loss: Data = None) -> Classifier:
        raise ValueError(_NO_SOURCE)

    def fit(self, key: Array, sample: Sample, loss: Array | None) -> Classifier:
        return self.rule.fit(key, self.pooled(sample), loss)

    @staticmethod
    def pooled(sample: Sample) -> Sample:
        own, source = _split(sample)

        def of_source(name: str, like: Array) -> Array:
            """A source without a mask or size factors is all observed, at size 1."""
            return source.rows.get(name, jnp.ones((len(source.y), *like.shape[1:]), like.dtype))

        rows: dict[str, Any] = {name: jnp.concatenate([of_source(name, each), each]) for name, each in own.rows.items()}
        return dataclasses.replace(own, **rows)


def pooled(rule: Any) -> Rule:
    """Any rule, on a study's source and target rows as one sample.

    It needs a truth from `two_domains`. A rule that learns its class probabilities learns them from both sets of rows,
    which `power` with ``weight=1`` does not.

    Examples:
        >>> prior = obc.gaussian_model(nu=2, m=[[0], [2]], dof=5, S=3, shared=True)
        >>> truth = obc.two_domains(prior, prior, source_size=20, relatedness=0.9)
        >>> study = obc.Study(truth=truth, rules={"pooled": obc.rules.pooled(obc.rules.lda())}, sizes=[6])
        >>> obc.simulate(jax.random.key(0), study, 50).error.shape
        (1, 1, 50)
    """
    return PooledRule(as_part("rule", rule, Rule))
