"""The update of a finite model by uncertain labels, which are summed out of each member's likelihood.

A chain would hardly move among the members, since the labels drawn from one of them speak for that one.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.models.finite import FiniteModel
from jaxobc.models.transformed import TransformedModel
from jaxobc.numerics.special import divide
from jaxobc.numerics.sums import log_weighted_sum
from jaxobc.populations.bijectors.base import check_domain
from jaxobc.populations.members import abstract_member
from jaxobc.protocols import Model, Population
from jaxobc.protocols.model import posterior_of


class RecordedPopulation(Population):
    """The densities of points given their recorded labels.

    Attributes:
        c: The probability of each recorded label, (K,).
        shares: P(true label | recorded label), at [true, recorded].
    """

    c: Array
    true: Population
    shares: Array

    @staticmethod
    def of(true: Population, recording: Array) -> "RecordedPopulation":
        joint = true.c[:, None] * recording.T
        c = joint.sum(0)
        return RecordedPopulation(c, true.fill_empty_classes(), divide(joint, c[None]))

    @property
    def space(self) -> Space:
        return (abstract_member(self.true) if self.is_batch() else self.true).space

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        logs = self.true.log_density(x, observed)
        return log_weighted_sum(self.shares, jnp.broadcast_to(logs[:, None], self.shares.shape))

    def bin_table(self) -> Array | None:
        table = self.true.bin_table()
        return None if table is None else jnp.matmul(self.shares.T, table, precision="highest")

    def at_exposure(self, exposure: Array) -> Population:
        return dataclasses.replace(self, true=self.true.at_exposure(exposure))


def _recorded_parts(sample: Sample) -> list[tuple[Sample, Array | None]]:
    """The rows with labels and those without, each as a plain sample and how its labels were recorded.

    To have no label is to have one that is recorded by chance alone.
    """
    if sample.labelled is None:
        return [(sample.with_labels(sample.y, sample.weights), sample.recording)]
    has_label = sample.labelled.astype(sample.weights.dtype)
    without = sample.with_labels(sample.y, sample.weights * (1 - has_label)).with_sampling("stratified")
    by_chance = jnp.full((sample.classes, sample.classes), 1 / sample.classes, has_label.dtype)
    return [(sample.with_labels(sample.y, sample.weights * has_label), sample.recording), (without, by_chance)]


def _as_recorded(model: FiniteModel, recording: Array | None) -> FiniteModel:
    return model if recording is None else model.with_members(lambda true: RecordedPopulation.of(true, recording))


def _after(model: FiniteModel, rows: Sample, recording: Array | None) -> FiniteModel:
    return dataclasses.replace(posterior_of(_as_recorded(model, recording), rows), members=model.members)


def is_summed(model: Model) -> bool:
    """Whether its update by uncertain labels is exact, and draws nothing."""
    if isinstance(model, TransformedModel):
        return not model.bijector.by_class and is_summed(model.base)
    return isinstance(model, FiniteModel)


def summed_over_labels(model: Any, sample: Sample) -> Any:
    """The posterior of such a model."""
    if isinstance(model, TransformedModel):
        return model.with_base(summed_over_labels(model.base, model.base_sample(sample)))
    for rows, recording in _recorded_parts(sample):
        model = _after(model, rows, recording)
    return model


def diagnose_summed(model: Any, sample: Sample) -> None:
    """Raise a `ValueError` if it cannot weigh this concrete sample."""
    if isinstance(model, TransformedModel):
        inner, _, allowed = model.inverse_transform(sample)
        check_domain("X", sample.X, allowed)
        return diagnose_summed(model.base, inner)
    for rows, recording in _recorded_parts(sample):
        _as_recorded(model, recording).diagnose_sample(rows)
        model = _after(model, rows, recording)
