"""The warning that a sweep's means leave out failed trials."""

import warnings
from typing import TYPE_CHECKING

from jaxobc.base.functions import callers_level

if TYPE_CHECKING:
    import xarray

_MOST_SHARE = 0.01  # of a mean's trials


def warn_of_failures(results: "xarray.Dataset") -> None:
    """Name the worst cell of the errors, of the estimates and of the metrics."""
    trials = int(results.attrs["trials"])
    found = []
    for name in ("failed", "estimate_failed", "metric_failed"):
        if name not in results:
            continue
        counts = results[name]
        own = counts if name == "failed" else counts - results["failed"]  # a rule's failure is theirs too
        if own.max() > _MOST_SHARE * trials:
            worst = counts.isel(own.argmax(...))
            where = ", ".join(f"{dimension}={worst[dimension].item()!r}" for dimension in counts.dims)
            found.append(f"{int(worst):,} at {where} (see results[{name!r}])")
    if found:
        warnings.warn(
            f"Trials failed: of {trials:,}, {'; '.join(found)}. The means are over the other trials alone, and may be "
            "biased. For the cause, call that rule or estimator on a sample of that size.",
            RuntimeWarning,
            stacklevel=callers_level(),
        )
