"""A sweep's results as one figure: a panel, or with estimators a band of panels, for each point of the grid."""

import itertools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from jaxobc.cli.report import Published, estimated_rules, grid_points

MOST_POINTS = 36
_QUANTITIES: tuple[Literal["bias", "rms"], ...] = ("bias", "rms")


def check(path: str, points: int, others: list[str | None]) -> None:
    """Refuse, before a long run, a figure that could not be drawn or written at its end."""
    try:
        import jaxobc.plot  # noqa: F401
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from None
    from matplotlib.backend_bases import FigureCanvasBase

    file = Path(path)
    if file.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"--plot needs a file name that ends in .png, .pdf, .svg or the like, not {path!r}.")
    if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise ValueError(f"--plot cannot write {path!r}. Give a file in a folder that exists.")
    if any(other and Path(other).resolve() == file.resolve() for other in others):
        raise ValueError("--plot would overwrite the results. Give it another file.")
    if points > MOST_POINTS:
        raise ValueError(f"--plot draws at most {MOST_POINTS} grid points. Use --out, and then jaxobc.plot.heat_map.")


def _errors(results: Any, published: Published, ax: Any) -> None:
    from jaxobc.plot import _style as style
    from jaxobc.plot import errors

    errors(results, ax=ax)
    for rule, curve in published.items():
        (marks,) = ax.plot(list(curve), list(curve.values()), "x", color="black")
        style.legend(ax, [(marks, f"{rule}, published")])


def draw(path: str, results: Any, published: Published | Callable[..., Published]) -> None:
    from matplotlib.figure import Figure

    from jaxobc.plot import estimates

    rules = estimated_rules(results)
    points = list(grid_points(results, published))
    if len(rules):
        across = 1
    elif len(points) <= 3:
        across = len(points)
    else:
        across = math.ceil(len(points) ** 0.5)
    tall = 2 if len(rules) > 1 else 1  # several rules stand side by side, with each one's bias over its RMS
    wide = 1 + 2 * len(rules) // tall
    rows = tall * -(-len(points) // across)
    columns = wide * across
    figure = Figure((5 * columns, 3.8 * rows), layout="constrained")
    cells = figure.add_gridspec(rows, columns)
    first = dict[str, Any]()

    def panel(quantity: str, cell: Any) -> Any:
        ax = figure.add_subplot(cell, sharey=first.get(quantity))
        first.setdefault(quantity, ax)
        return ax

    for place, (_, own, known) in enumerate(points):
        top = tall * (place // across)
        left = place % across
        _errors(own, known, panel("error", cells[top : top + tall, left]))
        for count, (rule, quantity) in enumerate(itertools.product(rules, _QUANTITIES)):
            cell = cells[top + count % tall, 1 + count // tall]
            estimates(own.sel(rule=rule), quantity, ax=panel(quantity, cell))
    figure.savefig(path, dpi=150 if rows * columns <= 6 else 100)
