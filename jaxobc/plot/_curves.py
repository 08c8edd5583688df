"""Several series of means along one dimension, each with its uncertainty."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, ScalarFormatter
from matplotlib.transforms import ScaledTranslation

from jaxobc.base import checks
from jaxobc.plot import _style as style

_MOST_BANDS = 3  # more shade each other into one colour
_STEP = 0.05  # inches between the bars of neighbouring series
_WIDEST = 0.3  # inches from the first series' bars to the last's
_MOST_BARS = 12  # of one series
_MOST_TICKS = 8


def positions(labels: np.ndarray) -> np.ndarray:
    """Finite numbers stand at their values, and any other labels at 0, 1, ..."""
    return labels if labels.dtype.kind in "iuf" and np.isfinite(labels).all() else np.arange(len(labels))


def _scale(ax: Axes, labels: np.ndarray) -> None:
    places = positions(labels)
    if places is not labels:
        ax.set_xticks(places, [*map(style.value_text, labels.tolist())], **style.LITERAL)
        ax.set_xlim(-0.5, len(places) - 0.5)
        return
    if places[0] > 0 and places[-1] >= 16 * places[0] and not np.allclose(np.diff(places), np.diff(places)[0], atol=0):
        ax.set_xscale("log")
        ax.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
    if len(places) <= _MOST_TICKS:
        ax.set_xticks(places, [f"{place:g}" if labels.dtype.kind == "f" else str(place) for place in places])
    elif ax.get_xscale() == "linear" and labels.dtype.kind != "f":
        ax.locator_params("x", integer=True)


def _name(row: Any, series: str, x: str) -> str:
    name = f"n = {row['n'].item()}" if series == "n" else str(row[series].item())
    if not row["failed"].any():
        return name
    worst = row.isel({x: row["failed"].values.argmax()})
    return f"{name} ({int(worst['failed']):,} failed at {x} = {style.value_text(worst[x].item())})"


def curves(ax: Axes, table: Any, widths: np.ndarray | None) -> list[tuple[Any, str]]:
    """A line for each series of a table of (series, x), with these half widths. Gives the legend's entries."""
    style.title(ax, table)
    series, x = table["value"].dims
    labels = table[x].values
    places = positions(labels)
    is_ordered = places is labels and len(places) > 1
    shown = np.flatnonzero(~table["skipped"].all(x)).tolist()
    checks.require(bool(shown), "There is nothing to draw: what is left is versus itself, or was not run.")
    has_bands = is_ordered and len(shown) <= _MOST_BANDS
    is_dense = is_ordered and len(places) > _MOST_BARS  # then the series take turns to have a bar
    every = max(len(places) // _MOST_BARS, len(shown)) if is_dense else 1
    step = 0 if has_bands or is_dense or widths is None else min(_STEP, _WIDEST / max(len(shown) - 1, 1))
    entries = []
    for order, index in enumerate(shown):
        row = table.isel({series: index})
        means = row["value"].values
        colour = style.colour(index)
        shift = ScaledTranslation(step * (order - (len(shown) - 1) / 2), 0, ax.figure.dpi_scale_trans)
        look: dict[str, Any] = {"transform": ax.transData + shift if step else ax.transData, "color": colour}
        dashes = style.dashes(index) if is_ordered else "none"
        (curve,) = ax.plot(places, means, marker=style.marker(index), markersize=4, linestyle=dashes, **look)
        low, high = (means, means) if widths is None else (means - widths[index], means + widths[index])
        if widths is not None and has_bands:
            ax.fill_between(places, low, high, color=colour, alpha=0.2, linewidth=0)
        elif widths is not None:
            some = slice(order % every, None, every)
            ax.vlines(places[some], low[some], high[some], linewidth=1.2, **look)
        if (lost := row["failed"].values > 0).any():
            ax.plot(places[lost], means[lost], style.marker(index), markerfacecolor="white", **look)
        ax.update_datalim(np.column_stack([np.tile(places, 3), np.concatenate([low, means, high])]))
        entries.append((curve, _name(row, series, x)))
    _scale(ax, labels)
    ax.autoscale_view()
    ax.grid(alpha=0.3)
    return entries
