"""How many trials to run at once, from the size of a traced trial and the memory of a device."""

import math
from typing import Any

from jaxobc.base.memory import device_memory
from jaxobc.compiler import layout
from jaxobc.compiler.jaxprs import footprint
from jaxobc.compiler.programs import Code
from jaxobc.studies.design import Design, needs, source

_HOST_BLOCK = 16  # trials fitted in Python are slow, and a block cannot be interrupted


def block_size(study: Design, trial: Code, devices: tuple[Any, ...]) -> int:
    """The trials for each device to run at once: a power of two that suits a CPU's cache, or fills an accelerator.

    It follows from one traced trial, so it also fits users' own rules. A trial that cannot fit is refused.
    """
    largest, alive = footprint(trial.jaxpr)
    memory = device_memory(devices)
    needed = alive * trial.jaxpr.outvars[0].aval.dtype.itemsize
    if needed > memory:
        raise ValueError(
            f"One trial of this study needs about {needed / 1e9:,.1f} GB, but a device has {memory / 1e9:,.1f} GB. "
            "Use smaller sizes, fewer features or fewer devices, or rules and estimators that need only statistics."
        )
    on_host = any(rule.on_host for rule in study.rules.values())
    return layout.trials_in_block(largest, min(memory / 4 / needed, _HOST_BLOCK if on_host else math.inf))


def unrolls_trial(study: Design) -> bool:
    """A study of statistics with no metric visits points only to count mistakes, and unrolls for that by itself."""
    has_costly_errors = any(rule.has_costly_errors for rule in study.rules.values())
    has_features = source(study).space.bins is None
    return has_features and layout.unrolls_a_trial(has_costly_errors and needs(study) is not None and not study.metrics)


def prefers_batch_last(study: Design, block: int) -> bool:
    """Whether a block is mostly dense algebra on small matrices. Other work gains nothing, or loses."""
    drawn = needs(study)
    truth = source(study)
    return bool(drawn and drawn.matrix) and layout.keeps_batch_last(
        block, truth.classes, truth.space.shape[0], unrolls_trial(study)
    )
