"""A fitted classifier's report, as plain text."""

import textwrap
from typing import Any, NamedTuple

import numpy as np

from jaxobc.empirical.diagnostics import Diagnostics, IntervalEstimate
from jaxobc.empirical.folds import DistinctRows
from jaxobc.empirical.normalising import Columns, asinh_transform, by_class
from jaxobc.sklearn._fits import BlendFit, Fit, Recipe
from jaxobc.sklearn._tables import Table

_WIDTH = 100
_FEATURES = 10
_NAMES = {
    "balanced_error": "balanced error",
    "auc": "AUC",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "ppv": "positive predictive value",
    "npv": "negative predictive value",
}


class Summary(str):
    """Text that a notebook shows as it prints."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


class Figures(NamedTuple):
    """`tests` are of the positive class, or of each class. `overall` is the first, or the mean of three or more."""

    error: IntervalEstimate
    is_bee: bool
    loss: np.ndarray
    overall: Diagnostics
    tests: list[Diagnostics]


def _shown(name: Any) -> str:
    """On one line."""
    return str(name) if str(name).isprintable() else repr(str(name))


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _filled(text: str) -> str:
    return textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False)


def _sample(recipe: Recipe, table: Table, rows: DistinctRows, labels: list[str], names: list[str]) -> str:
    counts = ", ".join(
        f"{label}: {count}" for count, label in zip(np.bincount(table.y, minlength=len(labels)), labels, strict=True)
    )
    subjects = "" if table.groups is None else f" from {len(set(table.groups))} groups"
    notes = [f"Sample: {len(table.y)} rows ({counts}){subjects}, and {table.X.shape[1]} features."]
    if table.groups is None and rows.has_replicates:
        notes.append(f"Some are near replicates, so they are taken to be of {len(np.unique(rows.units))} subjects.")
    if recipe.ignored is not None:
        notes.append(f"Left out as row numbers: {', '.join(_shown(names[place]) for place in recipe.ignored)}.")
    if (table.weights != 1).any():
        notes.append(f"Their weights sum to {table.weights.sum():g}.")
    if table.has_gaps:
        notes.append(f"{np.isnan(table.X).mean():.1%} of the entries are missing.")
    return " ".join(notes)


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


def ranked_features(table: Table, columns: np.ndarray, classes: list[Any], names: list[str]) -> str:
    """The last part of a summary, which is the same whichever class is positive."""
    if not len(columns):
        return ""
    labels = [*map(_shown, classes)]
    weights = by_class(table.y, table.weights, table.classes)
    moments = Columns(asinh_transform(table.X[:, columns], weights, 2000).u).moments(weights)
    rows = [["feature", "share", "highest in"]]
    for place in moments.ranking()[:_FEATURES]:
        name = _shown(names[columns[place]])
        rows.append([name, f"{moments.explained[place]:.2f}", labels[moments.class_means[:, place].argmax()]])
    heading = (
        "Features that matter most, each taken alone, by the share of its variance that lies between the classes. "
        "Being the best of many inflates a share."
    )
    return f"{_filled(heading)}\n{_aligned(rows)}"


def _counts(fit: Fit) -> str:
    if fit.log_counts is None:
        return ""
    depth = ", with each row brought to one depth" if fit.log_counts.scaled.any() else ""
    return f" The features were taken for counts, and their logs were modelled{depth}."


def _each_class(tests: list[Diagnostics]) -> str:
    columns = "sensitivity", "specificity", "auc" if len(tests) > 2 else "ppv"
    rows = [["class", "prevalence", *(_NAMES[name] for name in columns)]]
    for test in tests:
        rows.append([_shown(test.positive), f"{test.prevalence:.3g}", *(f"{getattr(test, name)}" for name in columns)])
    return f"Each class as the positive one, against the rest:\n{_aligned(rows)}"


def _figures(table: Table, found: Figures) -> str:
    error, is_bee, loss, overall, tests = found
    kept = "copies and near replicates" if table.groups is None else "each group"
    heading = f"On new cases, with 95% intervals, from predictions left out in {overall.folds} folds "
    heading += f"that keep {kept} together"
    heading += "; the error is the prior's own estimate (the BEE)." if is_bee else "."
    if len(tests) == 1:
        heading += f" The positive class is {_shown(overall.positive)}, at a prevalence of {overall.prevalence:.3g}."
    elif len(tests) > 2:
        heading += " Each but the error is a mean over the classes."
    if len(loss) > loss.shape[1]:
        heading += " The expected loss allows for the further decisions; for the other figures every case gets a class."
    rows = [["error" if np.array_equal(loss, 1 - np.eye(len(loss))) else "expected loss", f"{error}"]]
    for name in ("balanced_error", "auc") if len(tests) == 2 else _NAMES:
        rows.append([_NAMES[name], f"{getattr(overall, name)}"])
    return f"{_filled(heading)}\n{_aligned(rows)}"


def summary_of(
    recipe: Recipe,
    table: Table,
    rows: DistinctRows,
    fit: Fit,
    classes: list[Any],
    names: list[str],
    features: str,
    found: Figures,
) -> str:
    """Of a table without rows of weight 0."""
    parts = [
        _filled(_sample(recipe, table, rows, [*map(_shown, classes)], names)),
        _filled(_method(recipe, table, fit) + _counts(fit)),
        _figures(table, found),
        _each_class(found.tests) if len(found.tests) > 1 else "",
        features,
    ]
    return "\n\n".join(filter(None, parts))
