"""Finds near replicates: rows of one class that lie much closer to each other than to any others.

Among independent rows in d dimensions, the distances r to a row's neighbours have k d log(r[k + 1] / r[k]) ~ Exp(1)
(Hill, 1975). A row with k replicates shows a far larger step after the k-th.
"""

import numpy as np

_CHANCE = 0.1  # the coincidences to be expected for each distinct row, past which equal rows are not taken for copies
_FEW_VALUES = 10  # of a column in which independent rows are often equal
_NEIGHBOURS = 64  # the most replicates that a row may have
_FEWEST_SETS = 6  # a subject has at most a sixth of the sample, since a larger cluster may be a kind of case
_MOST_COLUMNS = 2000
_MOST_ROWS = 2048  # of a class that is searched, unless it has fewer than `_ROWS_A_COLUMN` for each column
_ROWS_A_COLUMN = 20
_BLOCK = 256
_COMMON = 0.2  # the share of rows with clear replicates at which the sample is taken to be replicated
_FALSE_DISCOVERIES = 0.2  # the share of rows with k replicates that may be false, times k
_NEARNESS = 0.8  # the most that a replicate's squared distance may be, as a share of a typical non-replicate's


def components(pairs: np.ndarray, size: int) -> np.ndarray:
    """A label for each of `size` points, which is shared by those that the pairs (2, n) join."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (size, size))
    return csgraph.connected_components(graph, directed=False)[1]


def coincide_by_chance(distinct: np.ndarray) -> bool:
    """Whether the columns take so few values that independent rows would often be equal."""
    pairs = len(distinct) * (len(distinct) - 1) / 2
    chance = 1.0
    for column in distinct.T:
        counts = np.unique(column, return_counts=True)[1]
        if len(counts) > 1:
            chance *= (counts @ (counts - 1) / 2 + 1) / (pairs + 2)
        if pairs * chance < _CHANCE * len(distinct):
            return False
    return True


def _informative_columns(X: np.ndarray) -> np.ndarray:
    """Columns of few values are dropped if independent rows often agree in them all, as they do in a few flags."""
    X = X[:, :: X.shape[1] // _MOST_COLUMNS + 1]
    is_coarse = (np.diff(np.sort(X, 0), axis=0) > 0).sum(0) < min(_FEW_VALUES, len(X) // 2)
    return X[:, ~is_coarse] if coincide_by_chance(X[:, is_coarse]) else X


def _neighbours(ranks: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest others, and its mean squared distance to them over the columns that both have."""
    seen = 1.0 * ~np.isnan(ranks)
    values = np.nan_to_num(ranks)
    right = np.hstack([seen, values**2, -2 * values]).T
    places = []
    distances = []
    for first in range(0, len(ranks), _BLOCK):
        rows = slice(first, first + _BLOCK)
        shared = seen[rows] @ seen.T
        sums = np.hstack([values[rows] ** 2, seen[rows], values[rows]]) @ right
        # Rows that share few columns count as far apart. The 1 is a rank's resolution.
        squares = np.where(2 * shared >= seen.shape[1], 1 + sums / np.maximum(shared, 1), np.nan)
        np.fill_diagonal(squares[:, rows], np.nan)
        nearest = np.argpartition(squares, count - 1, 1)[:, :count]
        nearest = np.take_along_axis(nearest, np.take_along_axis(squares, nearest, 1).argsort(1), 1)
        places.append(nearest)
        distances.append(np.take_along_axis(squares, nearest, 1))
    return np.concatenate(places), np.concatenate(distances)


def _discoveries(p_values: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Which p-values pass at their column's false discovery rate (Benjamini and Hochberg, 1995). NaN is no test."""
    ordered = np.sort(p_values, 0)
    tests = (~np.isnan(p_values)).sum(0)
    passes = ordered * tests <= np.outer(np.arange(1, len(ordered) + 1), rates)
    return p_values <= np.where(passes, ordered, -1).max(0)


def _replicate_counts(squares: np.ndarray) -> np.ndarray:
    """How many of each row's neighbours are replicates, from its rising squared distances, padded with NaN."""
    counts = np.arange(1, squares.shape[1])
    steps = counts * np.diff(np.log(squares))
    if not (steps > 0).any():
        return np.zeros(len(squares), int)
    typical = np.quantile(steps[steps > 0], 1 - np.exp(-1))  # the mean of an exponential, unmoved by the large steps
    p_values = np.exp(-steps / typical)
    is_step = _discoveries(p_values, _FALSE_DISCOVERIES / counts)
    found = np.where(is_step.any(1), np.where(is_step, steps / counts, 0).argmax(1) + 1, 0)
    if not found.any():
        return found
    rows = np.arange(len(squares))
    non_replicate = np.nanmedian(squares[rows, found])
    found = np.where(squares[rows, found - 1] < _NEARNESS * non_replicate, found, 0)
    rows = np.flatnonzero(found)
    if len(rows) < max(_COMMON * len(squares), 8):
        return found
    # Where replicates are common, the clear ones show how near the others lie.
    boundary = np.median(np.sqrt(squares[rows, found[rows] - 1] * squares[rows, found[rows]]))
    return np.maximum(found, (squares < boundary).sum(1))


def replicate_sets(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A label for each distinct row, which its near replicates share. A set is never a whole class."""
    from scipy.stats import rankdata

    sizes = np.bincount(y)
    searched = np.flatnonzero((sizes >= 4) & (sizes <= max(_MOST_ROWS, _ROWS_A_COLUMN * X.shape[1])))
    width = min(sizes[searched].max(initial=0) // 2, len(X) // _FEWEST_SETS, _NEIGHBOURS + 1)
    if width < 2:
        return np.arange(len(y))
    X = _informative_columns(X)
    if X.shape[1] < 3:
        return np.arange(len(y))
    ranks = rankdata(np.nan_to_num(X, nan=np.inf), axis=0)
    ranks = np.where(np.isnan(X), np.nan, ranks * len(X) / np.maximum((~np.isnan(X)).sum(0), 1))
    places = np.zeros((len(X), width), int)
    squares = np.full((len(X), width), np.nan)
    for label in searched:
        rows = np.flatnonzero(y == label)
        count = min(len(rows) // 2, width)
        nearest, squares[rows, :count] = _neighbours(ranks[rows], count)
        places[rows, :count] = rows[nearest]
    first, place = np.nonzero(np.arange(width) < _replicate_counts(squares)[:, None])
    second = places[first, place]
    is_mutual = np.isin(first * len(X) + second, second * len(X) + first)
    sets = components(np.stack([first, second])[:, is_mutual], len(y))
    return np.where(np.bincount(sets)[sets] < sizes[y], sets, len(y) + np.arange(len(y)))
