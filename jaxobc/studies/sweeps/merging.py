"""The results of a sweep that was run in parts."""

import functools
import os
from typing import TYPE_CHECKING, Any

from jaxobc.studies.storage.saving import load
from jaxobc.studies.sweeps.results import as_tally, labelled
from jaxobc.studies.sweeps.tally import Tally

if TYPE_CHECKING:
    import xarray


def merge(*parts: Any) -> "xarray.Dataset":
    """Join sweeps of one study and key over different trials, such as those of a job array.

    Overlapping trials and different studies are refused. Gaps are allowed: the `ranges` attribute says which trials
    the result holds.

    Args:
        parts: Results of `sweep` or `merge`, or the paths of their files; or one list of those.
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
    return labelled(functools.reduce(Tally.plus, tallies))
