"""A value over two dimensions of a grid."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

from jaxobc.plot import _style as style

if TYPE_CHECKING:
    import xarray

_MOST_TICKS = 12
_MOST_WRITTEN = 80


def heat_map(values: "xarray.DataArray", *, ax: Axes | None = None) -> Axes:
    """Draw one of a sweep's results over two dimensions of its grid.

    The cells are of equal size. Values of both signs get a scale that is white at 0.

    Args:
        values: One variable of a sweep's results, such as ``results["error_mean"].sel(rule="obc", n=20)``. Its first
            dimension runs up and its second across. Further dimensions of length one are dropped.
        ax: The axis to draw on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> import xarray
        >>> values = xarray.DataArray([[0.3, 0.2], [0.2, 0.1]], coords={"nu": [1, 10], "n": [10, 20]})
        >>> obc.plot.heat_map(values, ax=Figure().subplots()).get_xlabel()
        'n'
    """
    if not isinstance(getattr(values, "dims", None), tuple):
        raise ValueError(f"values must be one variable, such as results['error_mean'], not a {type(values).__name__}.")
    table = values if values.ndim == 2 else values.squeeze()
    if table.ndim != 2 or table.size == 0:
        raise ValueError(f"values must vary over two dimensions, but has {dict(values.sizes)}. Choose with .sel.")
    cells = np.ma.masked_invalid(np.asarray(table.values, float))
    signed = bool(cells.count() and cells.min() < 0 < cells.max())
    ax = style.axis(ax, *map(str, table.dims[::-1]))
    style.title(ax, table)
    scale: dict[str, Any] = {"cmap": "RdBu_r", "norm": CenteredNorm()} if signed else {"cmap": "viridis"}
    image = ax.imshow(cells, origin="lower", aspect="auto", **scale)
    for ticks, name in zip((ax.set_yticks, ax.set_xticks), table.dims, strict=True):
        labels = table[name].values.tolist()
        step = -(-table.sizes[name] // _MOST_TICKS)
        ticks(range(0, len(labels), step), [*map(style.value_text, labels[::step])], **style.LITERAL)
    ax.figure.colorbar(image, ax=ax).set_label(str(table.attrs.get("long_name", table.name or "")), **style.LITERAL)
    if cells.size <= _MOST_WRITTEN:
        light = image.to_rgba(cells)[..., :3] @ [0.3, 0.59, 0.11] > 0.5
        for (row, column), value in np.ma.ndenumerate(cells):
            ink = "black" if light[row, column] else "white"
            ax.text(column, row, f"{value:.3g}", color=ink, fontsize="small", ha="center", va="center")
    return ax
