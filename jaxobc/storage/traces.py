"""What single rows leave in a posterior's numbers. Each function says what it found, or gives None.

A posterior knows neither its rows nor its prior. So these are the tests that a reader of the file could make, who
guesses a usual prior: one worth a few rows, with a mean of 0 or one that is the same in all features, and a multiple
of I for S.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

_PRIOR_WORTH = 3  # the largest effective sample size of a usual prior


class ClassMoments(NamedTuple):
    """A Gaussian posterior, in float64. G is 1 if the classes share their covariance, else K.

    Attributes:
        worth: The effective sample size of each mean, its prior included: (K, 1) or (K, D). NaN if that is not known.
        m: (K, D).
        S: The scatter and its prior, (G, D, D); its diagonal, (G, D); or None if no feature has one of its own.
        variances: Each feature's, (G, D) or (G, 1).
        rounding: The relative error of the numbers as they were held.
    """

    worth: np.ndarray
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


def _have_seen_rows(worth: np.ndarray) -> bool:
    """Whether the effective sample sizes differ as counts of rows do."""
    counts = worth - worth.min()
    return bool(counts.max() > _PRIOR_WORTH - 0.5 and _is_whole(counts, 0.01).all())


def light_mean(belief: ClassMoments) -> str | None:
    """One row is its class's mean, and two are the mean plus and minus the spread."""
    most = 2.01 if belief.is_pooled else 3.01
    has_moved = (belief.m != 0) & ((np.ptp(belief.m, axis=1, keepdims=True) > 0) | (belief.m.shape[1] == 1))
    is_light = (belief.worth > 0) & (belief.worth < most) & has_moved
    has_no_scatter = belief.S is not None and not belief.S.any()
    if is_light.any() and (has_no_scatter or (_have_seen_rows(belief.worth) and not belief.is_stated())):
        return f"a mean of class {is_light.any(1).argmax()} rests on one or two rows"
    return None


def single_row(belief: ClassMoments) -> str | None:
    """One row makes S = s + nu (nu - 1) (m - m0)**2 in each feature."""
    if belief.S is None or len(belief.S) < len(belief.m):
        return None
    for label, (nu, m, S) in enumerate(zip(belief.worth[:, 0], belief.m, belief.scatters, strict=True)):
        added = nu * (nu - 1) * m * m
        tolerance = 64 * belief.rounding * nu * (abs(S) + abs(added)).max()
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


def narrow_span(belief: ClassMoments) -> str | None:
    """Fewer rows than features lie in a plane, where some of a row's values fix the rest."""
    if belief.S is None or not belief.is_general:
        return None
    for whole, spare in zip(belief.S, belief.pooled(belief.worth[:, 0] - 1 - _PRIOR_WORTH), strict=True):
        varying = np.count_nonzero(whole, 1) > 1
        S = whole[varying][:, varying]
        side = len(S)
        if not (side and np.isfinite(S).all() and (S.diagonal() > 0).all()):
            continue
        correlations = S / np.sqrt(np.outer(S.diagonal(), S.diagonal()))
        is_patterned = len(np.unique(abs(correlations[np.triu_indices(side, 1)]).round(4))) < side
        if belief.is_stated() and (is_patterned or np.isnan(spare)):
            continue
        rank = _low_rank(S, belief.rounding) or _low_rank(correlations, belief.rounding)
        is_singular = np.linalg.eigvalsh(correlations)[0] < 8 * belief.rounding * side
        # Many rows have a low rank too, if a few of their features are collinear.
        if rank and (is_singular or not is_patterned) and not (spare > 2 * side and rank > side / 2):
            return "a covariance has the low rank that fewer rows than features leave"
    return None


def lone_flag(belief: ClassMoments, levels: np.ndarray) -> str | None:
    """If one row alone has a flag, or lacks it, that column of the second moments is the row.

    Args:
        levels: What the values 0 and 1 are in the belief's coordinates, (2, D) or (2, 1).
    """
    if not belief.is_general or belief.is_stated():
        return None
    off, on = levels
    step = on - off
    has_little_spread = belief.scatters < step * step * (20 + belief.pooled(belief.worth) / 10)
    # Where 0 stays 0, the sums cannot tell the prior's weight from rows that lack the flag.
    for priors_rows in range(1 + _PRIOR_WORTH) if off.any() else [0]:
        rows = np.ceil(belief.worth - 0.01) - priors_rows - (not off.any())
        flagged = belief.pooled((belief.worth * belief.m - rows * off) / step)
        unflagged = belief.pooled(rows) - flagged
        tolerance = 8 * belief.rounding * belief.pooled(belief.worth)
        is_lone = (abs(flagged - 1) < tolerance) | (abs(unflagged - 1) < tolerance)
        found = (is_lone & has_little_spread & (belief.pooled(rows) > _PRIOR_WORTH)).any(0)
        if found.any():
            return f"one row alone has, or lacks, the flag that is feature {found.argmax()}"
    return None


def are_too_few(rows: np.ndarray, belief: ClassMoments, side: int, slack: float = 0) -> bool:
    """Whether so many rows of each class, (K, ...), are all given back by their moments in so many features."""
    present = rows > 1e-2
    spare = belief.pooled(np.where(present, rows - 1 - slack, 0))
    most = side if belief.is_general else 1
    return bool((present & (rows < 1.5)).any() or ((belief.pooled(present) > 0) & (spare < most + 1e-2)).any())


def few_in_a_blend(member: ClassMoments, rank: int) -> str | None:
    """A blend's members have usual priors. `rank` is that of a member's factor, if it has one."""
    side = member.m.shape[1]
    rows = np.where(member.m.any(1), member.worth[:, 0], 0)
    if 0 < rank < side or are_too_few(rows, member, max(side, rank), _PRIOR_WORTH):
        return "a covariance rests on about as few rows as it has features"
    return None


def few_between_stages(stages: list[ClassMoments]) -> str | None:
    """Two stages differ by the moments of the rows that the later one lacks, whatever the prior."""
    for before, after in itertools.pairwise(stages):
        if are_too_few((before.worth - after.worth)[:, 0].round(1), before, before.m.shape[1]):
            return "its stages differ by the few rows that have gaps"
    return None


def few_completed(draws: list[ClassMoments]) -> str | None:
    """Gibbs draws differ only in the gaps, so their moments move along the rows that have those."""
    first = draws[0]
    if len(draws) < 8 or not first.is_general or any(np.any(each.worth != first.worth) for each in draws):
        return None
    sums = np.array([each.worth * each.m for each in draws])
    gaps = sums.var(0) / first.variances  # about their number, in each class and feature
    if are_too_few(np.where(gaps > 1e-4, np.maximum(gaps, 1), 0), first, first.m.shape[1]):
        return "its draws differ by the few rows that have gaps"
    return None


def single_count(totals: np.ndarray, worth: np.ndarray) -> str | None:
    """The totals of one row of counts are the row. Both arguments include the prior's, and are (K, D) or (K, 1)."""
    counts = totals - totals.min(1, keepdims=True)
    kinds = np.array([len(np.unique(each)) for each in counts])
    is_light = ((worth > 1) & (worth <= 2)).any(1) & _is_whole(counts, 1e-3).all(1)
    # A person who states a prior gives the classes one sample size, and the features a few round values.
    most_stated_kinds = 1 if np.ptp(worth) >= 1 else 3
    found = is_light & (kinds > most_stated_kinds)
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
