"""The probabilities with which labels are recorded, from what users pass."""

import dataclasses

import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.frames import in_label_order
from jaxobc.base.poison import is_unmarked, poison
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data


def as_recording(name: str, noise: Data, classes: int, dtype: np.dtype) -> Array:
    """Checked probabilities of each recorded label, at [recorded, true], from a rate or from their matrix."""
    noise = checks.numbers(name, in_label_order(noise, 2))
    ok = checks.require(
        (noise >= 0) & (noise <= 1), lambda *at: f"{name} must be from 0 to 1, but {checks.entry(name, noise, at)}."
    )
    if not noise.ndim:
        checks.require(classes > 1, "There is only one class, so no label can be wrong.")
        noise = checks.namespace(noise).where(np.eye(classes, dtype=bool), 1 - noise, noise / (classes - 1))
    checks.shaped(name, noise, (classes, classes), f"as {name}[recorded, true], unless it is a scalar")
    totals = noise.sum(0)
    ok &= checks.require(
        abs(totals - 1) <= 1e-5,
        lambda y: (
            f"Each column of {name} must sum to 1, as P(recorded | true) at [recorded, true], but column {y} sums to "
            f"{checks.shown(totals[y])}. If the rows do, pass the transpose."
        ),
    )
    return checks.cast(noise, dtype, ok)


def with_recording(sample: Sample, label_noise: Data) -> Sample:
    """The sample of labels that are recorded with this noise, unless that is known to be none."""
    if label_noise is None:
        return sample
    recording = as_recording("label_noise", label_noise, sample.classes, sample.weights.dtype)
    if not checks.is_traced(label_noise):
        given = checks.numbers("label_noise", in_label_order(label_noise, 2))
        if (given == (np.eye(sample.classes) if given.ndim else 0)).all():
            return sample
    if not len(sample.y):
        return sample
    sample = dataclasses.replace(sample, recording=recording)
    ok = checks.require(
        (sample.label_likelihoods() != 0).any(1) | (sample.weights == 0),
        lambda row: f"By label_noise, no class is ever recorded as {sample.y[row]}, but row {row} is. Check both.",
    )
    return dataclasses.replace(sample, weights=poison(sample.weights, ok & is_unmarked(recording)))
