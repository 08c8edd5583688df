"""One point of a sweep's grid: its study traced for some devices, and the numbers that the program takes."""

from collections.abc import Hashable
from typing import Any

import jax
from jax import Array

from jaxobc.compiler import layout, shortcuts, target
from jaxobc.compiler.closures import users_code
from jaxobc.compiler.programs import without_collection
from jaxobc.studies.blocks import block_size, prefers_batch_last
from jaxobc.studies.design import class_counts, parts, source
from jaxobc.studies.kernel import Kernel, distinct_leaves, trial_program
from jaxobc.studies.study import Study, with_rules


def _specialised(study: Study, counts: Array | None) -> Study:
    # A user's estimator or metric may read a classifier's scores, and a refit has other counts.
    if counts is None or not shortcuts.is_on("planes") or not all(part.allows_shortcuts for _, part in parts(study)):
        return study
    if source(study).has_gaps:  # then the class counts do not fix what a posterior has seen
        return study
    setting = jax.device_get((counts, study.loss))
    return with_rules(study, {name: rule.specialised(*setting) for name, rule in study.rules.items()})


class Point:
    """Users' functions are traced at once and never again, since the next point may change what they read.

    Attributes:
        arguments: The study's leaves and class counts, on the host.
        room: The most trials that a device should run at once.
        program: Equal for points that differ only in their arguments.
    """

    def __init__(self, study: Study, devices: tuple[Any, ...], trials: int) -> None:
        """For about so many trials of this program, at all the points that may share it."""
        counts = class_counts(study)
        study = _specialised(study, counts)
        self.devices = devices[:1] if any(rule.on_host for rule in study.rules.values()) else devices
        with layout.for_trials(trials * len(study.sizes)), without_collection():
            trial, results = trial_program(study)
            self.room = block_size(study, trial.code, self.devices)
            batch_last = prefers_batch_last(study, self.room)
            requests = study.trial_noise()
        loops_lapack = devices[0].platform == "cpu" and bool(users_code(study))
        self.trial = trial.code
        self.arguments = jax.device_get((distinct_leaves(study).leaves, counts))
        self.kernel = Kernel(
            lambda *inputs: results.unflatten(trial(*jax.tree.leaves(inputs))),
            requests,
            source(study).dtype,
            batch_last,
            loops_lapack,
        )
        settings = self.room, batch_last, loops_lapack, self.devices, target.platform(), shortcuts.state()
        self.program: Hashable = trial.code.evaluation, repr(requests), results, settings
