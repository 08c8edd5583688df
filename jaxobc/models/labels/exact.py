"""The update of a finite model by uncertain labels, which are summed out of each member's likelihood."""

import dataclasses
from functools import singledispatch
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.models.finite import FiniteModel
from jaxobc.models.transformed import TransformedModel
from jaxobc.numerics.special import divide
from jaxobc.numerics.sums import log_weighted_sum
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


@singledispatch
def summed_over_labels(model: Model, sample: Sample) -> Any:
    """The exact posterior after uncertain labels, or None if they have to be drawn."""
    return None


@summed_over_labels.register
def _(model: FiniteModel, sample: Sample) -> FiniteModel:
    for rows, recording in _recorded_parts(sample):
        model = _after(model, rows, recording)
    return model


@summed_over_labels.register
def _(model: TransformedModel, sample: Sample) -> Any:
    base = None if model.bijector.by_class else summed_over_labels(model.base, model.base_sample(sample))
    return None if base is None else model.with_base(base)


@singledispatch
def diagnose_summed(model: Model, sample: Sample) -> bool:
    """Whether the labels are summed out; if so, raise a `ValueError` that says why this concrete sample cannot be."""
    return False


@diagnose_summed.register
def _(model: FiniteModel, sample: Sample) -> bool:
    for rows, recording in _recorded_parts(sample):
        _as_recorded(model, recording).diagnose_sample(rows)
        model = _after(model, rows, recording)
    return True
