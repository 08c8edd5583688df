"""Reports as plain text."""

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

_WIDTH = 100
NAMES = {
    "error": "error",
    "guessing_error": "error of always guessing",
    "balanced_error": "balanced error",
    "auc": "AUC",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "ppv": "positive predictive value",
    "npv": "negative predictive value",
    "brier": "Brier score",
    "calibration_slope": "calibration slope",
    "calibration_intercept": "calibration intercept",
}
_UNDER_A_LOSS = {"error": "expected loss", "guessing_error": "loss of always guessing"}


def shown(name: Any) -> str:
    """On one line."""
    return str(name) if str(name).isprintable() else repr(str(name))


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def filled(text: str) -> str:
    return textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False)


def figure(value: Any) -> str:
    """Of a number or an `IntervalEstimate`."""
    return "not defined" if np.isnan(getattr(value, "value", value)) else f"{value:.3f}"


def figures(report: Any, names: Iterable[str] = NAMES) -> str:
    """A line for each of these figures that a `Diagnostics` has."""
    words = NAMES | _UNDER_A_LOSS if report._has_loss else NAMES
    rows = [[words[name], figure(value)] for name in names if (value := getattr(report, name)) is not None]
    return aligned(rows)


def scope(report: Any) -> str:
    if report.positive is None:
        return "Each rate, and the AUC, is a mean over the classes that have rows."
    prevalence = "" if report.prevalence is None else f", at a prevalence of {report.prevalence:.3g}"
    cut = "" if report.threshold is None else f" It is called where its probability exceeds {report.threshold:.6g}."
    return f"The positive class is {shown(report.positive)}{prevalence}.{cut}"


def counts(report: Any) -> str:
    """The 2 x 2 table."""
    label = shown(report.positive)
    hits, misses, alarms, rejections = (f"{each:.10g}" for each in report.counts)
    rows = [["", f"is {label}", "is not"], [f"called {label}", hits, alarms], ["not called so", misses, rejections]]
    return f"Rows, as counted{'' if report.folds is None else ' out of fold'}:\n{aligned(rows)}"
