"""A fitted classifier's report, as plain text."""

from typing import Any, NamedTuple

import numpy as np

from jaxobc.base.version import VERSION
from jaxobc.empirical import wording
from jaxobc.empirical.diagnostics import Diagnostics
from jaxobc.empirical.folds import DistinctRows
from jaxobc.empirical.indicators import level_scores
from jaxobc.empirical.normalising import Columns, asinh_transform, by_class
from jaxobc.empirical.wording import NAMES, aligned, filled, shown
from jaxobc.sklearn._fits import BlendFit, Fit, Recipe
from jaxobc.sklearn._levels import Levels
from jaxobc.sklearn._tables import Table

_LISTED = 10  # columns


class Summary(str):
    """Text that a notebook shows as it prints."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


class Described(NamedTuple):
    """A table without rows of weight 0, what its classes, columns and levels are called, and its fit."""

    table: Table
    rows: DistinctRows
    classes: list[Any]
    names: list[str]
    levels: Levels
    recipe: Recipe
    fit: Fit

    def common_levels(self) -> dict[int, np.ndarray]:
        found = self.fit.indicators
        return {} if found is None else dict(zip(found.places.tolist(), found.common, strict=True))

    def used_columns(self) -> np.ndarray:
        return self.fit.columns(len(self.names))

    def listed(self, heading: str, places: Any, counts: np.ndarray | None = None) -> str:
        """A sentence that names the first few of these columns, or nothing if there are none."""
        names = [
            shown(self.names[each]) + ("" if counts is None else f" ({counts[each]})") for each in places[:_LISTED]
        ]
        more = f", and {len(places) - _LISTED} more" if len(places) > _LISTED else ""
        return f"{heading}: {', '.join(names)}{more}." if names else ""

    def by_count(self, heading: str, counts: np.ndarray) -> str:
        return self.listed(heading, np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)], counts)


def _rows(sample: Described) -> list[str]:
    table = sample.table
    sizes = zip(sample.classes, np.bincount(table.y, minlength=table.classes), strict=True)
    counts = ", ".join(f"{shown(label)}: {count}" for label, count in sizes)
    subjects = "" if table.groups is None else f" from {len(set(table.groups))} groups"
    notes = [f"Sample: {len(table.y)} rows ({counts}){subjects}, and {table.X.shape[1]} features."]
    if table.groups is None and sample.rows.has_replicates:
        units = len(np.unique(sample.rows.units))
        notes.append(f"Some are near replicates, so they are taken to be of {units} subjects.")
    if (table.weights != 1).any():
        notes.append(f"Their weights sum to {table.weights.sum():g}.")
    return notes


def _columns(sample: Described) -> list[str]:
    X = sample.table.X
    gaps = np.isnan(X)
    notes = [sample.listed("Categories", [*sample.levels])]
    if gaps.any():
        heading = f"{gaps.mean():.1%} of the entries are missing, in {gaps.any(1).sum()} rows"
        notes.append(sample.by_count(heading, gaps.sum(0)))
    rare = np.zeros(X.shape[1], int)
    for place, common in sample.common_levels().items():
        rare[place] = (~gaps[:, place] & ~np.isin(X[:, place], common)).sum()
    if sample.fit.indicators is not None:
        heading = f"Entries that count as gaps, since under {sample.fit.indicators.fewest} subjects have their level"
        notes.append(sample.by_count(heading, rare))
    ignored = () if sample.recipe.ignored is None else sample.recipe.ignored
    modelled = sample.fit.as_modelled(sample.table).X[:, : X.shape[1]]
    constant = np.flatnonzero(~(np.fmax.reduce(modelled, 0) > np.fmin.reduce(modelled, 0)))
    constant = np.setdiff1d(constant, np.append(sample.used_columns(), ignored))
    return [
        *notes,
        sample.listed("Left out as row numbers", ignored),
        sample.listed("Left out as constant or empty", constant),
    ]


def _method(recipe: Recipe, table: Table, fit: Fit) -> str:
    width = len(fit.features)
    if isinstance(fit, BlendFit):
        widths = sorted({len(own) for own in fit.posterior.base.columns} - {width})
        subsets = f" and of the best {', '.join(map(str, widths))}" if widths else ""
        return (
            f"Method: a blend of optimal Bayesian classifiers (Dalton and Dougherty, 2013) under Gaussian models "
            f"of {width} asinh-transformed features{subsets}, "
            "with shrinkage and weights learned from left-out predictions."
        )
    chosen = "" if recipe.select is None else ", chosen by Bayesian filtering"
    if recipe.prior is not None:
        model = f"a given prior on {width} features{chosen}"
    else:
        covariance = recipe.covariance_on(table)
        kind = f"one {covariance} covariance" if recipe.shared else f"a {covariance} covariance for each class"
        model = f"a Gaussian model of {width} asinh-transformed features{chosen}, with {kind} and a learned prior"
    return f"Method: the optimal Bayesian classifier (Dalton and Dougherty, 2013) under {model}."


def ranked_features(sample: Described) -> str:
    """The last part of a summary, which is the same whichever class is positive."""
    if not len(columns := sample.used_columns()):
        return ""
    table = sample.table.with_logs(sample.fit.log_counts)
    weights = by_class(table.y, table.weights, table.classes)
    u = asinh_transform(table.X[:, columns], weights, 2000).u
    standing_out = {}
    for place, common in sample.common_levels().items():
        if place in columns:
            scores, largest = level_scores(table.X[:, place], weights, common)
            flags = table.X[:, place, None] == common
            u[:, np.searchsorted(columns, place)] = np.where(flags.any(1), flags @ scores, np.nan)
            standing_out[place] = f" (level {shown([*sample.levels[place]][common[largest]])})"
    moments = Columns(u).moments(weights)
    rows = [["feature", "share", "highest in"]]
    for place in moments.ranking()[:_LISTED]:
        highest = shown(sample.classes[moments.class_means[:, place].argmax()]) + standing_out.get(columns[place], "")
        rows.append([shown(sample.names[columns[place]]), f"{moments.explained[place]:.2f}", highest])
    heading = (
        "Features that matter most, each taken alone, by the share of its variance that lies between the classes. "
        "Being the best of many inflates a share" + (", and so does having many levels." if standing_out else ".")
    )
    return f"{filled(heading)}\n{aligned(rows)}"


def _counts(fit: Fit) -> str:
    if fit.log_counts is None:
        return ""
    depth = ", with each row brought to one depth" if fit.log_counts.scaled.any() else ""
    return f" The features were taken for counts, and their logs were modelled{depth}."


def _categories(fit: Fit) -> str:
    return "" if fit.indicators is None else " Categories entered as 0/1 indicators of their levels."


def _each_class(tests: list[Diagnostics]) -> str:
    def table(names: tuple[str, ...], own: dict[str, list[str]]) -> str:
        columns = {"class": [shown(test.positive) for test in tests]} | own
        columns |= {NAMES[name]: [wording.figure(getattr(test, name)) for test in tests] for name in names}
        return aligned([[*columns], *map(list, zip(*columns.values(), strict=True))])

    counts: Any = [test.counts for test in tests]
    rates = table(
        ("sensitivity", "specificity", "auc" if len(tests) > 2 else "ppv"),
        {"prevalence": [f"{test.prevalence:.3g}" for test in tests]},
    )
    counted = table(
        ("calibration_slope", "calibration_intercept"),
        {
            "found": [f"{hits:.10g} of {hits + misses:.10g}" for hits, misses, _, _ in counts],
            "false alarms": [f"{alarms:.10g} of {alarms + rest:.10g}" for _, _, alarms, rest in counts],
        },
    )
    return f"As counted out of fold:\n{counted}\n\nEach class as the positive one, against the rest:\n{rates}"


def _figures(table: Table, overall: Diagnostics, is_of_one: bool, is_bee: bool, has_further: bool) -> str:
    kept = "copies and near replicates" if table.groups is None else "each group"
    heading = f"On new cases, with 95% intervals, from predictions left out in {overall.folds} folds "
    heading += f"that keep {kept} together"
    heading += "; the error is the prior's own estimate (the BEE)." if is_bee else "."
    names = [*NAMES]
    if is_of_one or overall.positive is None:
        heading += f" {wording.scope(overall)}"
    else:  # of two classes, these are the same whichever is positive
        names = ["error", "guessing_error", "balanced_error", "auc", "brier"]
    if has_further and overall.threshold is None:
        heading += " The expected loss allows for the further decisions; for the other figures every case gets a class."
    return f"{filled(heading)}\n{wording.figures(overall, names)}"


def summary_of(
    sample: Described, overall: Diagnostics, tests: list[Diagnostics], is_bee: bool, has_further: bool, features: str
) -> str:
    """`tests` are of the positive class, or of each class. `overall` is the first, or the mean of three or more."""
    method = _method(sample.recipe, sample.fit.as_modelled(sample.table), sample.fit)
    parts = [
        filled(" ".join(filter(None, _rows(sample) + _columns(sample)))),
        filled(f"{method}{_counts(sample.fit)}{_categories(sample.fit)} Software: jaxobc {VERSION}."),
        _figures(sample.table, overall, len(tests) == 1, is_bee, has_further),
        _each_class(tests) if len(tests) > 1 else wording.counts(overall),
        features,
    ]
    return "\n\n".join(filter(None, parts))
