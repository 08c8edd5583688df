"""A blend of Gaussian OBCs, learned from their left-out predictions.

docs/estimator-method.md has the outline. These are the steps:

1. `normalising` standardises each feature, transforms it by asinh(b z), and ranks the features by the likelihood ratio
   of unequal class means. Constant columns are ignored.
2. A member takes all the features or the best few, with one covariance or a partly pooled one for each class.
3. Its prior has m = 0, the nu of `members.prior_nu`, `members.DOF` degrees of freedom, and S a multiple of I. With D
   features, log(S / D) is averaged over a grid from 1/64 to 4.
4. Its likelihoods are raised to a power. If its left-out log odds have the standard deviation s within a class, the
   power is expected to be sqrt(1.5 / s). Nine powers get a log-normal prior about that, and a tenth is nearly 0.
5. The weight of a member at a power is its prior times its left-out likelihood to the power 1/3.

To bound the memory, steps 3 to 5 score only an even share of a very large sample.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxobc.empirical import members
from jaxobc.empirical.folds import DistinctRows, fixed_order, left_out
from jaxobc.empirical.members import Member
from jaxobc.empirical.normalising import (
    AsinhColumns,
    Columns,
    asinh_transform,
    by_class,
    inverse_transform,
    take_columns,
)
from jaxobc.models.blend import BlendModel
from jaxobc.models.transformed import TransformedModel
from jaxobc.populations.blend import blended

# These constants and those of `members` were set on the benchmarks' "chosen on" sets, and on simulations.
_WIDTHS = (10, 50, 250)
_RATIO = 2  # a member on the best few features needs so many times as many to choose from
_MOST_RANK = 1000  # with more rows and more features than this, only the best so many features are used
_POOLED = 0.3  # the share of the pooled scatter in a class's own covariance
_MOST_UNPOOLED_FEATURES = 250  # up to these two, classes also get covariances of their own
_MOST_UNPOOLED_CLASSES = 16
_MOST_ASINH_COLUMNS = 2000  # the most columns on which the scale of the asinh transform is chosen
_MOST_SCORES = 2**24  # the left-out log densities that are kept, over rows, members, ridges and classes

_LOG2_RIDGES = np.arange(-6.0, 3)  # of S, for each feature
_RIDGE_PRIOR = -(((_LOG2_RIDGES - 1) / 3) ** 2) / 2
_LOG_POWERS = np.append(-8, np.linspace(-3.6, 1.2, 9))  # the first is that of a member whose odds mean nothing
_POWERS = np.exp(_LOG_POWERS)
_NULL = 0.25  # the prior probability of the first power
_POWER_SD = 0.5  # of the log of the others, about the expected one
_SOUND_SPREAD = 1.5  # the standard deviation within a class of log odds that are expected to need no tempering
_SELECTED = -2.0  # added to the log prior weight of a member that takes only the best features
_UNPOOLED = -1.0  # and of one whose classes have their own covariances
_EVIDENCE = 1 / 3  # what a left-out label counts for in weighing the members and their powers


class MemberSpec(NamedTuple):
    """A member: how many of the best features it takes, and its `pooling`.

    Attributes:
        log_prior: Of its weight, up to a constant.
        barred: The features that it may not take.
    """

    width: int
    pooling: np.ndarray
    log_prior: float
    barred: np.ndarray = np.zeros(0, int)


def _member_specs(counts: np.ndarray, rows: int, varies: np.ndarray, only_shared: np.ndarray) -> list[MemberSpec]:
    """The first shares one covariance, on every feature that any uses."""
    classes = len(counts)
    features = int(varies.sum()) if min(rows, varies.sum()) <= _MOST_RANK else _MOST_RANK
    widths = [features, *(width for width in _WIDTHS[::-1] if _RATIO * width <= features)]
    own = _POOLED + (1 - _POOLED) * np.diag((counts.sum() + classes) / (counts + 1))
    unpooled = [width for width in widths if width <= _MOST_UNPOOLED_FEATURES and classes <= _MOST_UNPOOLED_CLASSES]
    shared = [MemberSpec(width, np.ones((1, classes)), _SELECTED * (width < features)) for width in widths]
    if varies.sum() == varies[only_shared].sum():
        return shared
    return shared + [
        MemberSpec(width, own, _UNPOOLED + _SELECTED * (width < features), only_shared) for width in unpooled
    ]


class Prepared(NamedTuple):
    """One weighting of the rows: z without gaps, labels and weights. A member has its `places` of `columns`."""

    moments: Any
    columns: np.ndarray
    places: list[np.ndarray]
    rows: tuple[np.ndarray, ...]
    nus: list[float]

    def training_set(self, member: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The member's columns of z, the labels, the weights, and its nu."""
        return take_columns(self.rows[0], self.places[member]), self.rows[1], self.rows[2], self.nus[member]


def _prepared(
    data: AsinhColumns, transformed: Columns, y: np.ndarray, weights: np.ndarray, specs: list[MemberSpec]
) -> Prepared | None:
    """None if no feature varies."""
    classes = specs[0].pooling.shape[1]
    used = weights > 0
    moments = transformed.moments(by_class(y, weights, classes))
    best = moments.ranking()[: specs[0].width]
    if not len(best):
        return None
    columns = np.sort(best)
    rows = members.completed(data.normalised(moments, columns, used), y[used], weights[used], classes)
    # A fold in which only barred features vary takes those.
    allowed = [best[~np.isin(best, spec.barred)] for spec in specs]
    taken = [(own if len(own) else best)[: spec.width] for own, spec in zip(allowed, specs, strict=True)]
    places = [np.searchsorted(columns, np.sort(own)) for own in taken]
    explained = moments.explained
    nus = [members.prior_nu(explained[own], weights.sum(), classes) for own in taken]
    return Prepared(moments, columns, places, rows, nus)


def _interpolated(logs: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Log densities (n, members, grid, K), interpolated at each member's place on the grid."""
    return np.einsum("nmgk,mg->nmk", logs, np.maximum(1 - abs(np.arange(logs.shape[2]) - steps[:, None]), 0))


def _label_log_probabilities(logs: np.ndarray, y: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The log probability of each row's label, from log densities (n, ..., K)."""
    return special.log_softmax(logs + np.log(shares), -1)[np.arange(len(y)), ..., y]


def _expected_log_powers(logs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From left-out log densities (n, ..., K). The more their odds scatter within a class, the less they are trusted.

    The scatter is a mean over the pairs of classes, and one more row has the sound one.
    """
    classes = logs.shape[-1]
    centred = (logs - logs.mean(-1, keepdims=True)).reshape(len(y), -1)
    within = Columns(centred).moments(by_class(y, weights, classes)).within.reshape(logs.shape[1:])
    variances = 2 * within.sum(-1) / max(classes - 1, 1)
    return -np.log((weights.sum() * variances / _SOUND_SPREAD**2 + 1) / (weights.sum() + 1)) / 4


def _ridge_step(logs: np.ndarray, y: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> float:
    """A member's mean place on the grid of S, from its left-out log densities (n, grid, K) at their expected powers."""
    tempered = logs * np.exp(_expected_log_powers(logs, y, weights))[..., None]
    fits = weights @ _label_log_probabilities(tempered, y, shares)
    return special.softmax(fits + _RIDGE_PRIOR) @ np.arange(len(fits))


def _weights(
    logs: np.ndarray, y: np.ndarray, weights: np.ndarray, shares: np.ndarray, specs: list[MemberSpec]
) -> np.ndarray:
    """Of each member at each power, from left-out log densities (n, members, K).

    Every row helps to score the others, so the left-out labels are far noisier than as many new ones. At their full
    weight, bad luck would often pass for no signal, and every row would go to the largest class.
    """
    deviations = (_LOG_POWERS[1:] - _expected_log_powers(logs, y, weights)[:, None]) / _POWER_SD
    prior = np.insert(np.log1p(-_NULL) + special.log_softmax(-(deviations**2) / 2, 1), 0, np.log(_NULL), 1)
    prior += np.array([spec.log_prior for spec in specs])[:, None]
    fits = np.stack([weights @ _label_log_probabilities(power * logs, y, shares) for power in _POWERS], 1)
    return special.softmax(_EVIDENCE * fits + prior)


class Blend(NamedTuple):
    """A learned blend of these `columns`."""

    prior: TransformedModel
    posterior: TransformedModel
    columns: np.ndarray


def learn_blend(
    X: np.ndarray,
    rows: DistinctRows,
    classes: int,
    c: np.ndarray | None,
    is_random_sample: bool,
    only_shared: np.ndarray,
) -> Blend | None:
    """From the distinct `rows` of X; None if no feature varies. Those `only_shared` enter no class's covariance."""
    rows = rows.ordered(fixed_order(X[rows.first], rows.y, rows.weights, rows.units))
    data = asinh_transform(X[rows.first], by_class(rows.y, rows.weights, classes), _MOST_ASINH_COLUMNS)
    transformed = Columns(data.u)
    y = rows.y
    counts = np.bincount(rows.y, rows.weights, classes)
    specs = _member_specs(counts, len(y), transformed.moments(rows.weights[None]).varies, only_shared)
    if (whole := _prepared(data, transformed, y, rows.weights, specs)) is None:
        return None
    multiplicity = max(rows.weights.sum() / rows.observations.sum(), 1)  # copies scale the scatter, and so S too
    stride = 1 + len(y) * len(specs) * len(_LOG2_RIDGES) * classes // _MOST_SCORES
    scored = np.arange(len(y)) % stride == 0  # every row, unless the sample is very large

    def fold_log_densities(held: np.ndarray) -> np.ndarray:
        if (fit := _prepared(data, transformed, y, rows.weights - held, specs)) is None:
            return np.zeros((np.count_nonzero(held[scored]), len(specs), len(_LOG2_RIDGES), classes))
        z = data.normalised(fit.moments, fit.columns, scored & (held > 0))
        logs = []
        for member, (spec, own) in enumerate(zip(specs, fit.places, strict=True)):
            ridges = multiplicity * len(own) * 2**_LOG2_RIDGES
            training = fit.training_set(member)
            logs.append(members.log_densities_after(*training, spec.pooling, take_columns(z, own), ridges))
        return np.stack(logs, 1)

    held = [each for each in rows.stratified_group_folds() if each[scored].any()]
    logs = np.concatenate([fold_log_densities(each) for each in held])
    out = left_out(rows.only(scored), [each[scored] for each in held], logs[:, 0, _RIDGE_PRIOR.argmax()])
    shares = (np.bincount(out.y, out.weights, classes) + 1) / (out.weights.sum() + classes)
    steps = np.array([_ridge_step(own, out.y, out.weights, shares) for own in logs.swapaxes(0, 1)])
    weights = _weights(_interpolated(logs, steps), out.y, out.weights, shares, specs)
    ridges = [
        multiplicity * len(own) * 2 ** (_LOG2_RIDGES[0] + at) for own, at in zip(whole.places, steps, strict=True)
    ]

    def model(fits: list[Member], seen: np.ndarray) -> TransformedModel:
        alpha = 1 + is_random_sample * seen if c is None else None
        models = tuple(each.as_model(ridge, c, alpha) for each, ridge in zip(fits, ridges, strict=True))
        columns = tuple(own.astype(np.int32) for own in whole.places)
        pooling = tuple(spec.pooling for spec in specs)
        fields: Any = models, columns, _POWERS, weights, shares, pooling
        return TransformedModel(BlendModel(*fields), data.bijector(whole.moments, whole.columns))

    fits = [members.fitted_member(*whole.training_set(member), spec.pooling) for member, spec in enumerate(specs)]
    return Blend(model([*map(members.prior_of, fits, whole.nus)], 0 * counts), model(fits, counts), whole.columns)


def blend_log_densities(posterior: Any, X: np.ndarray) -> np.ndarray:
    """The `relative_log_density` of a learned blend at rows of its columns, without compiling. NaN marks a gap."""
    blend = posterior.base
    z = inverse_transform(posterior.bijector, X)
    logs = []
    for model, own in zip(blend.members, blend.columns, strict=True):
        logs.append(members.log_densities(members.from_model(model), take_columns(z, own), np.ones(1))[:, 0])
    return blended(np.stack(logs, 1), blend.powers, blend.weights, blend.shares)
