"""The results of a sweep that was run in parts."""

import os
from typing import TYPE_CHECKING, Any

from jaxobc.storage.saving import load
from jaxobc.studies.sweeps.failures import warn_of_failures
from jaxobc.studies.sweeps.joining import join
from jaxobc.studies.sweeps.results import as_tally, labelled
from jaxobc.studies.sweeps.tally import Tally

if TYPE_CHECKING:
    import xarray


def merge(*parts: Any) -> "xarray.Dataset":
    """Join sweeps of one key: over different trials, as in a job array, or of different rules or grid points.

    Overlapping trials and studies that differ in anything else are refused. Gaps are allowed: the `ranges` attribute
    says which trials the result holds. Sweeps of different rules or points must hold the same trials, and between them
    have every rule at every point. Two rules that never ran together have an `error_difference_stderr` of NaN, unless
    all trials were kept.

    Args:
        parts: Results of `sweep` or `merge`, or the paths of their files; or one list of those.

    Raises:
        ValueError: If trials overlap, or the keys or studies differ.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> study = obc.Study(truth=model, rules={"obc": obc.rules.optimal(model)}, sizes=[4, 8])
        >>> parts = [obc.sweep(jax.random.key(0), study, 100, progress=False, start=start) for start in (0, 100)]
        >>> int(obc.merge(parts).attrs["trials"])
        200
    """
    if (
        len(parts) == 1
        and hasattr(parts[0], "__iter__")
        and not (isinstance(parts[0], str) or hasattr(parts[0], "attrs"))
    ):
        parts = tuple(parts[0])
    if not parts:
        raise ValueError("merge needs at least one sweep's results.")
    tallies = (
        as_tally(str(part), load(part)) if isinstance(part, str | os.PathLike) else as_tally(f"Part {place}", part)
        for place, part in enumerate(parts)
    )
    sweeps: dict[Any, Tally] = {}
    for tally in tallies:
        layout = tuple(map(tuple, (tally.subject.labels["rule"], *tally.subject.grid.values())))
        sweeps[layout] = sweeps[layout].plus(tally) if layout in sweeps else tally
    first, *others = sweeps.values()
    results = labelled(join([first, *others]) if others else first)
    warn_of_failures(results)
    return results
