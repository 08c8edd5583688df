"""Model averaging: a belief that one of several models is right."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison, poison_all
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data
from jaxobc.models.closed_forms import area_moments, error_variance
from jaxobc.models.comparison import all_keep_their_form, as_seen_by, relative_evidences
from jaxobc.models.weighted import WeightedModel, as_log_weights
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.random.noise import Uniform
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.populations.members import (
    Members,
    as_members,
    count_of,
    distinct,
    for_each,
    given_totals,
    member_of,
    stacked,
)
from jaxobc.populations.mixture import mixture
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.protocols.model import SAMPLING_IS_NEEDED, posterior_of
from jaxobc.risk import routes


def require_one_total(members: Members) -> None:
    if len(given_totals(members)) > 1:
        raise ValueError(
            "A multinomial model's evidence is given the rows' totals, so it can be weighed only against multinomial "
            "models of the same total=. Give all the models one family and one total, or compare their held-out errors."
        )


class MixtureModel(WeightedModel):
    """A prior or posterior that averages models. Make one with `mixture_model`."""

    def has_one_c(self) -> Array:
        c = for_each(self.members, lambda member: member.expected_c())
        return (c == c[:1]).all()

    def _log_evidences(self, sample: Sample) -> tuple[Array, Array]:
        require_one_total(self.members)  # a stored mixture has not been through `mixture_model`
        return relative_evidences(self.members, sample)

    def update(self, sample: Sample, key: Array | None = None) -> Self:
        logs, _ = self._log_evidences(sample)
        posterior = self.with_members(lambda member: posterior_of(member, as_seen_by(member, sample)[0], key))
        return dataclasses.replace(posterior, log_weights=self.reweighed(logs, sample))

    def log_evidence(self, sample: Sample) -> Array:
        logs, common = self._log_evidences(sample)
        return common + self.log_average(logs)

    def with_drift(self, variance: Array) -> Self:
        return self.with_members(lambda member: member.with_drift(variance))

    def chain_at(self, index: Array) -> Any:
        return self.with_members(lambda member: member.chain_at(index))

    def effective(self) -> Population:
        return mixture(for_each(self.members, lambda member: member.effective()), self.weights)

    def declared_noise(self) -> Any:
        members = stacked(self.members)
        if isinstance(members, tuple):
            return {"member": Uniform(), "population": tuple(each.declared_noise() for each in members)}
        return {"member": Uniform(), "population": member_of(members, 0).declared_noise()}

    def sample_from(self, noise: Any) -> Population:
        """One member serves all classes. Draws of unlike kinds become a mixture that gives that one all the weight."""
        index, ok = self.drawn_index(noise["member"])
        members = stacked(self.members)
        if not isinstance(members, tuple):
            return poison_all(member_of(members, index).sample_from(noise["population"]), ok)
        pairs = zip(members, noise["population"], strict=True)
        drawn = stacked(_made_alike(tuple(member.sample_from(own) for member, own in pairs)))
        if isinstance(drawn, tuple):
            return mixture(drawn, poison(jax.nn.one_hot(index, len(drawn), dtype=self.dtype), ok))
        return poison_all(member_of(drawn, index), ok)

    def diagnose(self) -> None:
        _on_each_concrete(self, lambda member: member.diagnose())
        super().diagnose()

    def is_ruled_out(self, sample: Sample) -> Array | bool:
        each = for_each(self.members, lambda member: jnp.asarray(member.is_ruled_out(sample)))
        return (each | jnp.isneginf(self.log_weights)).all()

    def diagnose_sample(self, sample: Sample) -> None:
        def seen_by(member: Model) -> Sample:
            return sample if none_is_left else as_seen_by(member, sample)[0]

        none_is_left = self.is_ruled_out(sample)
        _on_each_concrete(self, lambda member: member.diagnose_sample(seen_by(member)))
        checks.require(self.can_weigh(sample), SAMPLING_IS_NEEDED)

    def keeps_its_form(self, sample: Sample) -> bool:
        return all_keep_their_form(self.members, sample)

    def learns_c(self) -> bool:
        return any(each.learns_c() for each in distinct(self.members))

    def guard_boundary_gradient(self) -> Self:
        return self.with_members(lambda member: member.guard_boundary_gradient())

    def for_pattern(self, observed: Any, **options: int) -> Self:
        def suited(member: Model) -> Model:
            return member.for_pattern(observed, **options)

        if isinstance(self.members, tuple):  # this runs outside jit, where stacking them would compile
            return dataclasses.replace(self, members=tuple(map(suited, self.members)))
        return self.with_members(suited)


def _made_alike(populations: tuple[Any, ...]) -> tuple[Any, ...]:
    """Gaussian populations with their factors in the widest form among them, so that they keep their exact routes."""
    if not all(isinstance(each, GaussianPopulation) and isinstance(each.factor, Factor) for each in populations):
        return populations
    full = any(each.factor.full for each in populations)
    side = populations[0].features
    roots = [each.factor.matrix(side) if full else each.factor.diagonal(side) for each in populations]
    shape = max(map(len, roots)), *roots[0].shape[1:]
    return tuple(
        dataclasses.replace(each, factor=Factor(jnp.broadcast_to(root, shape), full=full))
        for each, root in zip(populations, roots, strict=True)
    )


def mixture_model(models: Model | Sequence[Model], weights: Data = None) -> MixtureModel:
    """An average of several models, which the data weigh by their evidence.

    `update` updates each member, and multiplies its weight by its evidence. One that could not have produced the sample
    gets weight 0. In float32, past 2,048 rows, conjugate members are weighed some 256 rows at a time, which keeps the
    digits of their weights.

    The mixture's `members` are the models, `weights` their probabilities, and `effective_members` how many still
    count. Its BEE is the weighted mean of theirs. Its MSE is the mean of theirs plus the variance of their BEEs.

    Args:
        models: A list of proper models of any kinds, with the same classes and points; or a stack of them from
            ``jax.vmap``, as over hyperparameters. An improper prior has no evidence: first update all the models
            with the same few rows. If their class probabilities differ, `update` needs ``sampling=``.
        weights: Their relative prior probabilities, (M,). Equal by default.

    Raises:
        ValueError: If the members differ in their classes or points, or are multinomial and not of one `total`.

    Examples:
        >>> make = lambda shared: obc.gaussian_model(nu=1, m=[[0], [2]], kappa=4, S=3, shared=shared)
        >>> X, y = [[0], [1], [-1], [2], [5], [0], [3]], [0, 0, 0, 1, 1, 1, 1]
        >>> print(f"{obc.update(obc.mixture_model([make(True), make(False)]), X, y).weights[0]:.4f}")
        0.3973
    """
    members = as_members("models", models, Model)
    require_one_total(members)
    model = MixtureModel(members, as_log_weights(weights, members))
    return checks.explained(model, model)


def _on_each_concrete(model: MixtureModel, check: Callable[[Model], None]) -> None:
    for place in range(count_of(model.members)):
        try:
            check(member_of(model.members, place))
        except ValueError as error:
            raise ValueError(f"In member {place} of the mixture: {error}") from None


def _total_moments(model: MixtureModel, moments: Callable[[Model], Any]) -> tuple[Array, Array] | None:
    """A mean and a variance from the members', by the law of total variance; None if any member lacks them."""
    found = for_each(model.members, lambda member: None if (pair := moments(member)) is None else jnp.stack(pair))
    if found is None or isinstance(found, tuple):
        return None
    means, variances = found.T
    weights = model.weights
    mean = (weights * means).sum()
    return mean, (weights * (variances + (means - mean) ** 2)).sum()


@error_variance.register
def _(model: MixtureModel, classifier: Classifier, loss: Array) -> Array | None:
    def moments(member: Model) -> tuple[Array, Array] | None:
        if (variance := error_variance(member, classifier, loss)) is None:
            return None
        return routes.error(member.effective(), classifier, loss, None, routes.Route("exact")).value, variance

    total = _total_moments(model, moments)
    return None if total is None else total[1]


@area_moments.register
def _(model: MixtureModel, classifier: Classifier) -> tuple[Array, Array] | None:
    return _total_moments(model, lambda member: area_moments(member, classifier))
