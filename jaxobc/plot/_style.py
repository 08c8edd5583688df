"""Colours, marks and text, alike in every plot."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

# Okabe and Ito's palette, which readers with any common colour deficiency tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
_MARKERS = "os^DvPX*<"
_DASHES = ("-", "--", "-.", ":", (0, (7, 2, 1, 2, 1, 2)))
CURVE = "curve"
GREY = "#666666"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties that show users' names as typed."""


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def dashes(index: int) -> Any:
    return _DASHES[index % len(_DASHES)]


def line(index: int) -> dict[str, Any]:
    """A series' style, which never rests on colour alone."""
    return {"color": colour(index), "linestyle": dashes(index)}


def axis(ax: Axes | None, x: str, y: str) -> Axes:
    """The given axis or a new one, labelled."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(6, 4), layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise ValueError(f"ax must be one matplotlib axis, not a {type(ax).__name__}.")
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)
    return ax


def unit_square(ax: Axes | None, x: str, y: str) -> tuple[Axes, int]:
    """An axis of two probabilities with its diagonal, and the number of lines on it whose gid is `CURVE`."""
    ax = axis(ax, x, y)
    if not (index := sum(line.get_gid() == CURVE for line in ax.lines)):
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
        ax.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), aspect="equal")
        ax.grid(alpha=0.3)
    return ax, index


def legend(ax: Axes, entries: Sequence[tuple[Any, Any]], place: Any = "best") -> Axes:
    """Add (artist, name) pairs to the axis's legend. Matplotlib would drop a name that starts with an underscore."""
    if (old := ax.get_legend()) is not None:
        entries = [*zip(old.legend_handles, (text.get_text() for text in old.get_texts()), strict=True), *entries]
    handles = [handle for handle, _ in entries]
    new = ax.legend(
        handles, [" "] * len(handles), loc=place, fontsize="small", handlelength=2.6, ncols=1 + len(handles) // 12
    )
    for text, (_, name) in zip(new.get_texts(), entries, strict=True):
        text.set(text=str(name), **LITERAL)
    return ax


def names(argument: str, given: Iterable[Any] | None, count: int, word: str) -> list[str]:
    """The given names, or numbered ones."""
    texts = [f"{word} {index}" for index in range(count)] if given is None else [str(name) for name in given]
    if isinstance(given, str) or len(texts) != count:
        raise ValueError(f"{argument} must be a list of {count} names, not {given!r}.")
    return texts


def decision_names(given: Sequence[Any] | None, classes: int, decisions: int) -> list[str]:
    """The classes' names, and then those of any further decisions, which are numbered unless they are given too."""
    named = decisions if given is not None and len(given) > classes else classes
    further = [f"decision {index}" for index in range(named, decisions)]
    return names("class_names", given, named, "class") + further


def as_limits(limits: Any, shape: tuple[int, ...], form: str) -> np.ndarray:
    array = np.asarray(limits, float)
    if array.shape != shape or not (np.isfinite(array).all() and (np.diff(array) > 0).all()):
        raise ValueError(f"limits must be {form}, finite and rising, not {limits!r}.")
    return array


def padded(low: Any, high: Any) -> np.ndarray:
    """Limits with a margin, as (..., 2)."""
    margin = np.where(high > low, (high - low) / 10, 1)
    return np.stack([low - margin, high + margin], -1)


def from_zero(ax: Axes) -> None:
    """Start the vertical axis at zero, and leave it open to more curves."""
    ax.axhline(0, linewidth=0).sticky_edges.y.append(0)


def value_text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def title(ax: Axes, table: Any) -> None:
    """Name what was selected from a sweep's results to leave this table."""
    chosen = [f"{name} = {value_text(label.item())}" for name, label in table.coords.items() if label.ndim == 0]
    if chosen:
        ax.set_title(textwrap.fill(", ".join(chosen), 60), fontsize="medium", **LITERAL)
