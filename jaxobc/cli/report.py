"""A sweep's results as text tables."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jaxobc.studies.sweeps.results import skipped_in

Columns = list[tuple[str, list[str]]]
Published = Mapping[str, Mapping[int, float]]


def _with_stderr(means: Any, stderrs: Any) -> list[str]:
    places = 5 if (stderrs < 1e-4).any() else 4
    pairs = zip(means.values, stderrs.values, strict=True)
    cells = (f"{mean:.{places}f} +/- {stderr:.{places}f}" if mean == mean else "-" for mean, stderr in pairs)
    return [cell.removesuffix(" +/- nan") for cell in cells]


def _failures(counts: Any) -> Columns:
    return [("failed", [f"{count:,.0f}" for count in counts.values])] if counts.any() else []


def _table(title: str, sizes: list[int], columns: Columns) -> str:
    cells = [[heading, *values] for heading, values in [("n", [str(n) for n in sizes]), *columns]]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    return "\n".join([title, *("   ".join(row) for row in zip(*padded, strict=True))])


def estimators_of(results: Any, rule: str) -> list[str]:
    names = results["estimator"].values if "estimator" in results.dims else ()
    return [name for name in names if (rule, name) not in skipped_in(results)]


def estimated_rules(results: Any) -> list[str]:
    return [rule for rule in results["rule"].values if estimators_of(results, rule)]


def _errors(results: Any, published: Published) -> Columns:
    columns: Columns = []
    for rule in results["rule"].values:
        own = results.sel(rule=rule)
        known = published.get(rule)
        columns.append((rule, _with_stderr(own["error_mean"], own["error_stderr"])))
        if known:
            columns.append(("published", [f"{known[n]:.4f}" if n in known else "-" for n in results["n"].values]))
        columns += _failures(own["failed"])
    return columns


def _at_point(results: Any, published: Published) -> list[str]:
    sizes = results["n"].values.tolist()
    tables = [_table("Mean true error +/- its standard error", sizes, _errors(results, published))]
    for rule in estimated_rules(results):
        biases = []
        spreads = []
        for name in estimators_of(results, rule):
            own = results.sel(rule=rule, estimator=name)
            biases.append((name, _with_stderr(own["estimate_bias"], own["estimate_bias_stderr"])))
            spreads.append((name, _with_stderr(own["estimate_rms"], own["estimate_rms_stderr"])))
            spreads += _failures(own["estimate_failed"])
        tables.append(_table(f"{rule}: bias of the error estimates", sizes, biases))
        tables.append(_table(f"{rule}: RMS of the error estimates", sizes, spreads))
    for name in results["metric"].values if "metric" in results.dims else ():
        by_rule = [(rule, results.sel(rule=rule, metric=name)) for rule in results["rule"].values]
        columns = [(rule, _with_stderr(own["metric_mean"], own["metric_stderr"])) for rule, own in by_rule]
        tables.append(_table(f"Mean {name}", sizes, columns))
    return tables


def grid_points(results: Any, published: Published | Callable[..., Published]) -> Iterator[tuple[str, Any, Published]]:
    """Each point's title, results and published errors. With a grid, `published` may be a function of the point."""
    grid = results["error_mean"].dims[:-2]
    for indices in itertools.product(*(range(results.sizes[name]) for name in grid)):
        own = results.isel(dict(zip(grid, indices, strict=True)))
        point = {name: own[name].item() for name in grid}
        title = ", ".join(f"{name} = {value}" for name, value in point.items())
        yield title, own, published(**point) if callable(published) else published


def report(results: Any, published: Published | Callable[..., Published]) -> str:
    """Tables for each point of the grid."""
    return "\n\n".join(
        (title and f"== {title} ==\n") + "\n\n".join(_at_point(own, known))
        for title, own, known in grid_points(results, published)
    )
