"""How many trials to run at once, from the size of a traced trial and the memory of a device."""

import math
from typing import Any

import numpy as np

from jaxobc.base.memory import device_memory
from jaxobc.compiler import layout
from jaxobc.compiler.jaxprs import Footprint
from jaxobc.studies.design import Design, needs, source

HOST_BLOCK = 16  # trials fitted in Python are slow, and a block cannot be interrupted


def trials_in_memory(alive: int, dtype: np.dtype, devices: tuple[Any, ...]) -> float:
    """How many trials of `alive` numbers fill a quarter of a device's memory. One that cannot fit is refused."""
    memory = device_memory(devices)
    needed = max(alive, 1) * dtype.itemsize
    if needed > memory:
        raise ValueError(
            f"One trial of this study needs about {needed / 1e9:,.1f} GB, but a device has {memory / 1e9:,.1f} GB. "
            "Use smaller sizes, fewer features or fewer devices, or rules and estimators that need only statistics."
        )
    return memory / 4 / needed


def block_size(trial: Footprint, dtype: np.dtype, on_host: bool, devices: tuple[Any, ...]) -> int:
    """The trials for each device to run at once: a power of two that suits a CPU's cache, or fills an accelerator.

    It follows from one traced trial or stage, so it also fits users' own rules.
    """
    most = min(trials_in_memory(trial.alive, dtype, devices), HOST_BLOCK if on_host else math.inf)
    return layout.trials_in_block(max(trial.largest, 1), most)


def runs_on_host(study: Design) -> bool:
    return any(rule.on_host for rule in study.rules.values())


def unrolls_trial(study: Design) -> bool:
    """Whether to unroll the whole trial.

    A study of statistics with no metric visits points only to count mistakes, and that count unrolls by itself.
    """
    has_costly_errors = any(rule.has_costly_errors for rule in study.rules.values())
    has_features = source(study).space.bins is None
    is_mostly_errors = has_costly_errors and needs(study) is not None and not study.metrics
    has_refits = any(each.refits for each in study.estimators.values())
    return has_features and layout.unrolls_a_trial(is_mostly_errors, has_refits)


def prefers_batch_last(study: Design, block: int) -> bool:
    """Whether a block is mostly dense algebra on small matrices. Other work gains nothing, or loses."""
    drawn = needs(study)
    truth = source(study)
    return bool(drawn and drawn.matrix) and layout.keeps_batch_last(
        block, truth.classes, truth.space.shape[0], unrolls_trial(study)
    )
