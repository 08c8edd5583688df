"""What single rows leave in a posterior's numbers. Each function says what it found, or gives None.

A posterior knows neither its rows nor its prior. So these are the tests that a reader of the file could make, who
guesses a usual prior: one worth a few rows, with a mean of 0 or one that is the same in all features, and a multiple
of I for S.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

_PRIOR_SIZE = 3  # the largest effective sample size of a usual prior


class ClassMoments(NamedTuple):
    """A Gaussian posterior, in float64. G is 1 if the classes share their covariance, else K.

    Attributes:
        sample_size: Each mean's effective one, its prior's included: (K, 1) or (K, D). NaN if it is not known.
        m: (K, D).
        S: The scatter and its prior, (G, D, D); its diagonal, (G, D); or None if no feature has one of its own.
        variances: Each feature's, (G, D) or (G, 1).
        rounding: The relative error of the numbers as they were held.
    """

    sample_size: np.ndarray
    m: np.ndarray
    S: np.ndarray | None
    variances: np.ndarray
    rounding: float

    @property
    def is_general(self) -> bool:
        return self.S is not None and self.S.ndim == 3

    @property
    def is_pooled(self) -> bool:
        return self.S is None or len(self.S) < len(self.m)

    @property
    def scatters(self) -> np.ndarray:
        """The diagonals of S."""
        S: Any = self.S
        return S.diagonal(0, 1, 2) if self.is_general else S

    def pooled(self, by_class: np.ndarray) -> np.ndarray:
        return by_class.sum(0, keepdims=True) if self.is_pooled else by_class

    def is_stated(self) -> bool:
        """Whether the means have the few digits of numbers that a person typed."""
        m = self.m[np.isfinite(self.m) & (self.m != 0)]
        return bool(_is_whole(m / 10 ** (np.floor(np.log10(abs(m))) - 2), 1e-3).all())


def _is_whole(values: np.ndarray, tolerance: Any) -> np.ndarray:
    return abs(values - values.round()) <= tolerance


def _have_seen_rows(sample_size: np.ndarray) -> bool:
    """Whether the effective sample sizes differ as counts of rows do."""
    counts = sample_size - sample_size.min()
    return bool(counts.max() > _PRIOR_SIZE - 0.5 and _is_whole(counts, 0.01).all())


def mean_of_few_rows(moments: ClassMoments) -> str | None:
    """One row is its class's mean, and two are the mean plus and minus the spread."""
    most = 2.01 if moments.is_pooled else 3.01
    has_moved = (moments.m != 0) & ((np.ptp(moments.m, axis=1, keepdims=True) > 0) | (moments.m.shape[1] == 1))
    has_few_rows = (moments.sample_size > 0) & (moments.sample_size < most) & has_moved
    has_no_scatter = moments.S is not None and not moments.S.any()
    if has_few_rows.any() and (has_no_scatter or (_have_seen_rows(moments.sample_size) and not moments.is_stated())):
        return f"a mean of class {has_few_rows.any(1).argmax()} rests on one or two rows"
    return None


def single_row(moments: ClassMoments) -> str | None:
    """One row makes S = s + nu (nu - 1) (m - m0)**2 in each feature."""
    if moments.S is None or len(moments.S) < len(moments.m):
        return None
    for label, (nu, m, S) in enumerate(zip(moments.sample_size[:, 0], moments.m, moments.scatters, strict=True)):
        added = nu * (nu - 1) * m * m
        tolerance = 64 * moments.rounding * nu * (abs(S) + abs(added)).max()
        if not (nu > 1 and np.median(S - S.min()) > 10 * tolerance):
            continue
        rest = S - added
        if len(np.unique(m)) > 2:  # enough to fit m0 too
            rest -= (m - m.mean()) * ((m - m.mean()) @ rest) / np.square(m - m.mean()).sum()
        if np.ptp(rest) <= tolerance:
            return f"class {label} has a single row"
    return None


def _low_rank(S: np.ndarray, rounding: float) -> int:
    """The rank of what S adds to a multiple of I, if it is lower than that of a whole matrix would be; else 0."""
    scale = np.sqrt(S.diagonal())
    floor = np.linalg.eigvalsh(S)[0]
    values = np.linalg.eigvalsh((S - floor * np.eye(len(S))) / np.outer(scale, scale))
    tolerance = 8 * rounding * len(S)
    rank = int((values > tolerance).sum())
    return rank if rank < len(S) - (floor > tolerance * S.diagonal().min()) else 0


def low_rank_scatter(moments: ClassMoments) -> str | None:
    """Fewer rows than features lie in a plane, where some of a row's values fix the rest."""
    if moments.S is None or not moments.is_general:
        return None
    for whole, spare in zip(moments.S, moments.pooled(moments.sample_size[:, 0] - 1 - _PRIOR_SIZE), strict=True):
        varying = np.count_nonzero(whole, 1) > 1
        S = whole[varying][:, varying]
        features = len(S)
        if not (features and np.isfinite(S).all() and (S.diagonal() > 0).all()):
            continue
        correlations = S / np.sqrt(np.outer(S.diagonal(), S.diagonal()))
        is_patterned = len(np.unique(abs(correlations[np.triu_indices(features, 1)]).round(4))) < features
        if moments.is_stated() and (is_patterned or np.isnan(spare)):
            continue
        rank = _low_rank(S, moments.rounding) or _low_rank(correlations, moments.rounding)
        is_singular = np.linalg.eigvalsh(correlations)[0] < 8 * moments.rounding * features
        # Many rows have a low rank too, if a few of their features are collinear.
        if rank and (is_singular or not is_patterned) and not (spare > 2 * features and rank > features / 2):
            return "a covariance has the low rank that fewer rows than features leave"
    return None


def lone_flag(moments: ClassMoments, levels: np.ndarray) -> str | None:
    """If one row alone has a flag, or lacks it, that column of the second moments is the row.

    Args:
        levels: What the values 0 and 1 are in the moments' coordinates, (2, D) or (2, 1).
    """
    if not moments.is_general or moments.is_stated():
        return None
    off, on = levels
    step = on - off
    has_little_spread = moments.scatters < step * step * (20 + moments.pooled(moments.sample_size) / 10)
    # Where 0 stays 0, the sums cannot tell the prior's weight from rows that lack the flag.
    for priors_rows in range(1 + _PRIOR_SIZE) if off.any() else [0]:
        rows = np.ceil(moments.sample_size - 0.01) - priors_rows - (not off.any())
        flagged = moments.pooled((moments.sample_size * moments.m - rows * off) / step)
        unflagged = moments.pooled(rows) - flagged
        tolerance = 8 * moments.rounding * moments.pooled(moments.sample_size)
        is_lone = (abs(flagged - 1) < tolerance) | (abs(unflagged - 1) < tolerance)
        found = (is_lone & has_little_spread & (moments.pooled(rows) > _PRIOR_SIZE)).any(0)
        if found.any():
            return f"one row alone has, or lacks, the flag that is feature {found.argmax()}"
    return None


def are_too_few(rows: np.ndarray, moments: ClassMoments, features: int, slack: float = 0) -> bool:
    """Whether so many rows of each class, (K, ...), are all given back by their moments in so many features."""
    present = rows > 1e-2
    spare = moments.pooled(np.where(present, rows - 1 - slack, 0))
    most = features if moments.is_general else 1
    return bool((present & (rows < 1.5)).any() or ((moments.pooled(present) > 0) & (spare < most + 1e-2)).any())


def few_in_a_blend(member: ClassMoments, rank: int) -> str | None:
    """A blend's members have usual priors. `rank` is that of a member's factor, if it has one."""
    features = member.m.shape[1]
    rows = np.where(member.m.any(1), member.sample_size[:, 0], 0)
    if 0 < rank < features or are_too_few(rows, member, max(features, rank), _PRIOR_SIZE):
        return "a covariance rests on about as few rows as it has features"
    return None


def few_between_stages(stages: list[ClassMoments]) -> str | None:
    """Two stages differ by the moments of the rows that the later one lacks, whatever the prior."""
    for before, after in itertools.pairwise(stages):
        if are_too_few((before.sample_size - after.sample_size)[:, 0].round(1), before, before.m.shape[1]):
            return "its stages differ by the few rows that have gaps"
    return None


def few_completed(draws: list[ClassMoments]) -> str | None:
    """Gibbs draws differ only in the gaps, so their moments move along the rows that have those."""
    first = draws[0]
    if len(draws) < 8 or not first.is_general or any(np.any(each.sample_size != first.sample_size) for each in draws):
        return None
    sums = np.array([each.sample_size * each.m for each in draws])
    gaps = sums.var(0) / first.variances  # about their number, in each class and feature
    if are_too_few(np.where(gaps > 1e-4, np.maximum(gaps, 1), 0), first, first.m.shape[1]):
        return "its draws differ by the few rows that have gaps"
    return None


def relabelled(totals: np.ndarray) -> str | None:
    """Draws of the labels move whole rows between the classes' totals, (draws, K, ...), whose sum they keep."""
    rounding = 1e-3 * abs(totals).mean()
    moves = np.ptp(totals, axis=0).max() > rounding and np.ptp(totals.sum(1), axis=0).max() <= rounding
    return "its draws differ by the labels of single rows, and so by those rows" if len(totals) >= 8 and moves else None


def single_count(totals: np.ndarray, sample_size: np.ndarray) -> str | None:
    """The totals of one row of counts are the row. Both arguments include the prior's, and are (K, D) or (K, 1)."""
    counts = totals - totals.min(1, keepdims=True)
    kinds = np.array([len(np.unique(each)) for each in counts])
    has_few_rows = ((sample_size > 1) & (sample_size <= 2)).any(1) & _is_whole(counts, 1e-3).all(1)
    # A person who states a prior gives the classes one sample size, and the features a few round values.
    most_stated_kinds = 1 if np.ptp(sample_size) >= 1 else 3
    found = has_few_rows & (kinds > most_stated_kinds)
    if found.any():
        return f"the counts of class {found.argmax()} are those of a single row"
    return None


def sparse_counts(table: np.ndarray) -> str | None:
    """A bin is a whole row, so a table in which most rows have a bin to themselves lists them. It is (K, bins)."""
    for counts in table - table.min(1, keepdims=True):
        is_sparse = len(counts) >= 16 and 0 < counts.sum() <= len(counts) / 4 + 0.5
        if is_sparse and _is_whole(counts, 1e-2).all() and 2 * (counts.round() == 1).sum() >= counts.round().sum():
            return "most rows of a class have a bin to themselves"
    return None


def sparse_shares(table: np.ndarray) -> str | None:
    """The same in unknown units, unless the bins that stand out are as regular as a person would make them."""
    for excess in table - table.min(1, keepdims=True):
        places = np.flatnonzero(excess)
        if len(set(np.diff(places))) <= 1:
            continue
        if found := sparse_counts(excess[None] / excess[places].min()):
            return found
    return None
