"""One point of a sweep's grid: its study, traced in stages or whole."""

from typing import Any

from jaxobc.compiler import layout, shortcuts
from jaxobc.compiler.programs import without_collection
from jaxobc.studies.design import class_counts
from jaxobc.studies.stages.plans import Inseparable
from jaxobc.studies.study import Study
from jaxobc.studies.sweeps.engines import Count, Point
from jaxobc.studies.sweeps.fused import FusedPoint
from jaxobc.studies.sweeps.specialising import specialised
from jaxobc.studies.sweeps.staged import StagedPoint

_MOST_STEPS = 2**12  # rules and their series at all sizes. A longer plan takes longer to make than a loop to compile


def _in_stages(study: Study, counts: Any, devices: tuple[Any, ...], trials: Count) -> Point | None:
    """The point traced in stages, or None if one program serves better."""
    series = sum(map(len, study.series.values()))
    is_alone = len(study.rules) == 1 and series <= 1  # and so has nothing to share
    is_vast = len(study.sizes) * len(study.rules) * (1 + series) > _MOST_STEPS
    if layout.surely_fuses(is_alone) or is_vast or not shortcuts.is_on("stages"):
        return None
    try:
        staged = StagedPoint(study, counts, devices, trials)
    except Inseparable:
        return None
    return None if staged.should_fuse(len(study.sizes), is_alone) else staged


def point_of(study: Study, devices: tuple[Any, ...], trials: int, points: int = 1) -> Point:
    """A study traced for a sweep of about `trials` trials at each of `points` points.

    Users' functions are traced at once and never again, since the next point may change what they read.
    """
    counts = class_counts(study)
    study = specialised(study, counts)
    count = Count(trials, trials * points)
    with layout.for_trials(count.total * len(study.sizes)), without_collection():
        return _in_stages(study, counts, devices, count) or FusedPoint(study, counts, devices, count)
