"""A blend's Gaussian members in NumPy, in the basis of their scatter's eigenvectors.

The prior's S is a multiple of I, so one factorisation gives the effective density at every multiple. This is a fast
path to `BlendModel`, which compiles nothing, and tests hold it to that.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxobc.empirical.normalising import Columns, by_class
from jaxobc.models.gaussian.low_rank import LowRankGaussianModel

DOF = 8.0
"""The prior's effective degrees of freedom."""
_WIDE_NU = 1.5  # the nu of a wide member, over the ratio of its variances within and between the classes
_SCALE_DOF = 2.0  # prior weight, in rows, on a class's S having the size of the pooled one
_SCALE_POWER = 0.7  # shrinks the ratio of the two sizes further towards 1
_GAP_RIDGE = 0.15  # S for each feature in filling gaps, which need the correlations more than a decision does
_NARROW = 256  # the most features for which gaps get several rounds and several draws


class Member(NamedTuple):
    """A posterior whose S* is S + loadings @ loadings.T. G is 1 if the classes share it, and else K.

    Attributes:
        nu: (K,).
        m: (K, D).
        dof: The effective degrees of freedom, (G,).
        loadings: Orthogonal columns, (G, D, rank).
        scales: S is the ridge times this, (G,).
    """

    nu: np.ndarray
    m: np.ndarray
    dof: np.ndarray
    loadings: np.ndarray
    scales: np.ndarray

    def as_model(self, ridge: float, c: np.ndarray | None, alpha: np.ndarray | None) -> LowRankGaussianModel:
        groups, features, _ = self.loadings.shape
        grouped: dict[str, Any] = {
            "kappa": self.dof + features - 1,
            "S": np.repeat(ridge * self.scales[:, None], features, 1),
            "missing_rank": np.zeros(groups),
            "S_factor": self.loadings,
        }
        fields = {name: each[0] if groups == 1 else each for name, each in grouped.items()}
        fields |= {"c": c, "alpha": alpha, "nu": self.nu, "m": self.m, "dof": None, "Sigma": None}
        return LowRankGaussianModel(**fields, covariance="general", shared=groups == 1)


def from_model(model: Any) -> Member:
    """The member, for a ridge of 1."""
    loadings = model.S_factor[None] if model.shared else model.S_factor
    dof = model.kappa - model.features + 1
    return Member(model.nu, model.m, np.atleast_1d(dof), loadings, np.atleast_2d(model.S)[:, 0])


def _least_nu(features: int) -> float:
    return min(features / 20, 3.0)


def prior_nu(explained: np.ndarray, rows: float, classes: int) -> float:
    """For features that have these shares of their variance between the classes.

    A small nu says that the classes lie far apart. If they do not, each feature adds to the odds against a small
    class, whose mean is less sure. So with more features than rows, nu follows the distance that the sample shows.
    It stays under the features to spare for each class, so that a stored posterior is still seen to have few rows.
    """
    features = len(explained)
    between = max(explained.mean(), 1e-9)
    return max(_least_nu(features), min(_WIDE_NU * (1 - between) / between, (features - rows) / classes))


def prior_of(member: Member, nu: float) -> Member:
    dof = np.full(len(member.dof), DOF)
    return Member(np.full(len(member.m), nu), np.zeros_like(member.m), dof, member.loadings[..., :0], member.scales)


def _scales(scatters: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each class's mean variance over that of all, shrunk towards 1."""
    dofs = np.maximum(counts - 1, 0)
    relative = scatters * dofs.sum() / max(scatters.sum(), 1e-300)
    return ((relative + _SCALE_DOF) / (dofs + _SCALE_DOF)) ** _SCALE_POWER


def _loadings(rows: np.ndarray) -> np.ndarray:
    """Orthogonal columns with the scatter of these rows."""
    if len(rows) < rows.shape[1]:
        return rows.T @ np.linalg.eigh(rows @ rows.T)[1]
    values, vectors = np.linalg.eigh(rows.T @ rows)
    return vectors * np.sqrt(np.maximum(values, 0))


def fitted_member(z: np.ndarray, y: np.ndarray, weights: np.ndarray, nu: float, pooling: np.ndarray) -> Member:
    """pooling[g, k] is how many times a row of class k counts in covariance g."""
    groups, classes = pooling.shape
    class_weights = by_class(y, weights, classes)
    counts = class_weights.sum(1)
    m = class_weights @ z / (nu + counts)[:, None]
    rows = np.concatenate([z - m[y], m])
    labels = np.append(y, np.arange(classes))
    weights = np.append(weights, np.full(classes, nu))
    loadings = np.stack([_loadings(root[:, None] * rows) for root in np.sqrt(pooling[:, labels] * weights)])
    scales = np.ones(1) if groups == 1 else _scales(np.bincount(labels, weights * (rows * rows).sum(1)), counts)
    return Member(nu + counts, m, DOF + pooling @ counts, loadings, scales)


def _student(member: Member, z: np.ndarray, ridges: np.ndarray, observed: np.ndarray, zero_features: int) -> np.ndarray:
    z = np.where(observed, z, 0)
    m = np.where(observed, member.m, 0)
    features = observed.sum() + zero_features
    squares = (z * z).sum(1)[:, None] - 2 * z @ m.T + (m * m).sum(1)
    logs = np.empty((len(z), len(ridges), len(m)))
    ratios = 1 + 1 / member.nu
    for group, (dof, loadings, scale) in enumerate(zip(member.dof, member.loadings, member.scales, strict=True)):
        values = np.einsum("dr,dr->r", loadings, loadings)
        along = z @ loadings
        centres = m @ loadings
        if not observed.all():
            values, rotation = np.linalg.eigh(np.diag(values) - loadings[~observed].T @ loadings[~observed])
            along = along @ rotation
            centres = centres @ rotation
        S = scale * ridges
        sums = np.maximum(values, 0)[:, None] + S
        peak = special.gammaln((dof + features) / 2) - special.gammaln(dof / 2) - np.log(sums / S).sum(0) / 2
        for k in range(len(m)) if len(member.dof) == 1 else [group]:
            distances = np.maximum(squares[:, k, None] - (along - centres[k]) ** 2 @ (1 / sums), 0) / (S * ratios[k])
            logs[..., k] = peak - features / 2 * np.log(scale * ratios[k]) - (dof + features) / 2 * np.log1p(distances)
    return logs


def log_densities(member: Member, z: np.ndarray, ridges: np.ndarray, zero_features: int = 0) -> np.ndarray:
    """The effective ones up to a term common to the classes, (n, ridges, K). NaN in z is integrated out."""
    logs = np.empty((len(z), len(ridges), len(member.m)))
    observed = ~np.isnan(z)
    whole = observed.all(1)
    logs[whole] = _student(member, z[whole], ridges, np.ones(z.shape[1], bool), zero_features)
    patterns: dict[bytes, list[int]] = {}
    for row in np.flatnonzero(~whole).tolist():
        patterns.setdefault(observed[row].tobytes(), []).append(row)
    for rows in patterns.values():
        logs[rows] = _student(member, z[rows], ridges, observed[rows[0]], zero_features)
    return logs - logs.max(-1, keepdims=True)


def log_densities_after(
    z: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    nu: float,
    pooling: np.ndarray,
    points: np.ndarray,
    ridges: np.ndarray,
) -> np.ndarray:
    """Those of `fitted_member` at the points. A rotation changes nothing, so wide rows are rotated into their span."""
    zero_features = z.shape[1] - len(z) - len(points)
    if zero_features <= len(z) or np.isnan(points).any():
        return log_densities(fitted_member(z, y, weights, nu, pooling), points, ridges)
    cross = z @ points.T
    values, vectors = np.linalg.eigh(np.block([[z @ z.T, cross], [cross.T, points @ points.T]]))
    z, points = np.split(vectors * np.sqrt(np.maximum(values, 0)), [len(z)])
    return log_densities(fitted_member(z, y, weights, nu, pooling), points, ridges, zero_features)


def completed(
    z: np.ndarray, y: np.ndarray, weights: np.ndarray, classes: int, once: bool = False
) -> tuple[np.ndarray, ...]:
    """The rows, labels and weights. A row with gaps gives way to completions that share its weight, or to one.

    They are antithetic draws from the Gaussian of the gaps given the row's class and other entries, under a shared
    covariance that a few rounds of Monte Carlo EM have fitted. The draws are the same in every fit.
    """
    gaps = np.isnan(z)
    features = z.shape[1]
    is_incomplete = gaps.any(1)
    if not is_incomplete.any():
        return z, y, weights
    rounds = 4 if features <= _NARROW else 1
    pairs = 4 if features <= _NARROW else 1
    ridge = _GAP_RIDGE * features * max(weights.mean(), 1)
    rng = np.random.default_rng(0)
    index = np.append(np.flatnonzero(~is_incomplete), np.repeat(np.flatnonzero(is_incomplete), 2 * pairs))
    rows = np.where(gaps, Columns(z).moments(by_class(y, weights, classes)).class_means[y], z), y, weights
    whole = rows[0][index], y[index], np.where(is_incomplete, weights / (2 * pairs), weights)[index]
    draws = whole[0][(~is_incomplete).sum() :].reshape(-1, 2 * pairs, features)
    noise = [rng.standard_normal((pairs, count)) for count in gaps[is_incomplete].sum(1)]
    for _ in range(rounds):
        _, m, _, (loadings,), _ = fitted_member(*rows, _least_nu(features), np.ones((1, classes)))
        gram = loadings.T @ loadings
        projections = np.where(gaps, 0, z - m[y])[is_incomplete] @ loadings
        for out, gap, label, projection, own in zip(
            draws, gaps[is_incomplete], y[is_incomplete], projections, noise, strict=True
        ):
            # With B = L (gram + S - L'L)^-1/2 for the gaps' loadings L, their covariance is a multiple of I + BB'.
            values, rotation = np.linalg.eigh(gram - loadings[gap].T @ loadings[gap])
            sums = np.maximum(values, 0) + ridge
            B = loadings[gap] @ rotation / np.sqrt(sums)
            eigenvalues, second_rotation = np.linalg.eigh(B.T @ B)
            axes = B @ second_rotation
            spread = own + own @ axes / (1 + np.sqrt(1 + np.maximum(eigenvalues, 0))) @ axes.T
            spread *= np.sqrt(ridge / (ridge + weights.sum()))
            out[:, gap] = (
                m[label, gap] + B @ (projection @ rotation / np.sqrt(sums)) + np.concatenate([spread, -spread])
            )
        rows = whole
    if not once:
        return whole
    z = z.copy()
    z[is_incomplete] = draws[:, 0]
    return z, y, weights
