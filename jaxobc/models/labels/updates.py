"""The update by uncertain labels as users call it: its route, what it refuses, and why."""

import dataclasses
from typing import Any

import jax
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.things import is_users_thing, unwrapped, wrapped
from jaxobc.compiler.calls import jit
from jaxobc.models.labels.exact import diagnose_summed, is_summed, summed_over_labels
from jaxobc.models.labels.gibbs import ChainSizes, drawn_over_labels, sweeps_for
from jaxobc.models.labels.sweeps import LabelSweep, certain_rows, is_certain
from jaxobc.models.monte_carlo import CHAINS, DRAWS
from jaxobc.numerics.copies import MAX_COPIES
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.protocols import Model
from jaxobc.protocols.model import UNCERTAIN_LABELS, known_c, posterior_of

_WHY = "Labels that are missing or may be wrong are drawn by Gibbs sampling"
_NEEDS_C = (
    "With label_noise, a wrong label is likelier to hide a common class than a rare one, so a stratified sample needs "
    "known class probabilities. Give the model c=, or pass sampling='random' if the rows came by chance."
)


@jit()
def _has_whole_weights(sample: Sample) -> Array:
    return ((sample.weights % 1 == 0) & (sample.weights <= MAX_COPIES)) | is_certain(sample)


def _check_weights(sample: Sample) -> None:
    checks.require(
        _has_whole_weights(sample),
        lambda row: (
            f"{_WHY}, which draws each copy of a row apart. So such a row needs a whole weight of at most "
            f"{MAX_COPIES:,}, but {checks.entry('weights', sample.weights, (row,))}. Round it."
        ),
    )


def _for_drawing(model: Model, sample: Sample) -> Sample:
    """The sample as the chains take it, with NaN weights unless they are whole.

    The counts of noisy labels that were not random are no evidence about c, which must then be known.
    """
    if sample.recording is not None and sample.sampling != "random":
        may_learn_c = model.learns_c() or (is_users_thing(unwrapped(model)) and known_c(model) is None)
        checks.require(not may_learn_c, _NEEDS_C)
        sample = sample.with_sampling(None)
    return dataclasses.replace(sample, weights=poison(sample.weights, _has_whole_weights(sample).all()))


@jit(3, 4)
def _update(model: Model, sample: Sample, key: Array | None, has_copies: bool, sizes: ChainSizes) -> Any:
    if is_summed(model):
        return summed_over_labels(model, sample)
    if key is None:
        raise ValueError(f"{_WHY}, which needs a key: pass key=jax.random.key(0) to obc.update.")
    model, sample = no_derivative((model, sample), f"{_WHY}, which has no derivative. Only a finite_model has one.")
    sample = _for_drawing(model, sample)
    if UNCERTAIN_LABELS in model.reads:
        return posterior_of(model, sample, key)
    first, second = jax.random.split(key)
    return drawn_over_labels(LabelSweep.of(model, sample, first, has_copies), second, sizes)[0]


@jit()
def _informed(model: Model, sample: Sample, key: Array) -> Model:
    return LabelSweep.of(model, sample, key).informed


def _diagnose(model: Model, sample: Sample, key: Any) -> None:
    """Raise the cause of a posterior that is NaN, if it can be found."""
    if is_summed(model):
        return diagnose_summed(model, sample)
    drawn = _for_drawing(model, sample)
    if UNCERTAIN_LABELS in model.reads:
        model.diagnose_sample(drawn)
        return model.diagnose()
    informed = wrapped(_informed(model, drawn, key))
    if checks.is_marked(informed):
        chosen = _informed(model, sample, key) if drawn.sampling != sample.sampling else informed
        checks.require(checks.is_marked(chosen), _NEEDS_C)
        model.diagnose_sample(certain_rows(drawn))
    try:
        informed.diagnose()
    except ValueError as error:
        raise ValueError(
            f"{_WHY}, which needs a proper prior, or rows with certain labels that alone make it proper. After those: "
            f"{error}"
        ) from None
    informed.diagnose_sample(drawn.with_labels(drawn.y, drawn.weights))


def update_by_uncertain_labels(
    model: Model, sample: Sample, key: Array | None, pattern: Any, has_copies: bool, **options: int
) -> Any:
    """The posterior after a checked sample.

    Args:
        pattern: The mask of its gaps, in NumPy if it is concrete.
        has_copies: Whether a weight may be above 1.
        options: `chains` and `draws`, if the caller gave them.
    """
    if not (is_summed(model) or checks.is_traced(sample)):
        _check_weights(sample)
    if pattern is not None and has_copies:
        pattern = checks.namespace(pattern).tile(pattern, (sample.classes, 1))
    prior = model if pattern is None and not options else model.for_pattern(pattern, **options)
    sizes = ChainSizes(options.get("chains", CHAINS), options.get("draws", DRAWS), sweeps_for(sample))
    posterior = _update(prior, sample, key, has_copies, sizes)
    if checks.is_marked(posterior):
        _diagnose(wrapped(prior), sample, key)
    return checks.explained(posterior)
