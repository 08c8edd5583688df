"""Gaussian models from the many ways that users state them, and the standard non-informative priors."""

from typing import Any, Literal

import numpy as np

from jaxobc.base import checks
from jaxobc.base.by_class import for_each_class
from jaxobc.base.frames import in_label_order
from jaxobc.base.types import Data
from jaxobc.models.class_probabilities import as_class_prior
from jaxobc.models.gaussian.covariances import STRUCTURES, check_general_fits
from jaxobc.models.gaussian.low_rank import LowRankGaussianModel
from jaxobc.models.gaussian.model import Covariance, GaussianModel
from jaxobc.populations.arguments import Matrices, as_centres, as_matrices, resolved
from jaxobc.populations.structures import Diagonal


def _exactly_one(covariance: str, **options: Data) -> tuple[str, Data]:
    given = [(name, value) for name, value in options.items() if value is not None]
    if len(given) != 1:
        found = " and ".join(name for name, _ in given) or "none"
        raise ValueError(f"covariance={covariance!r} needs exactly one of {', '.join(options)}, but got {found}.")
    return given[0]


def _refuse_by_class(name: str, by_class: bool, shared: bool) -> None:
    if by_class and shared:
        raise ValueError(f"With shared=True there is one covariance, so give {name} once, not for each class.")


def _kappa_or_dof(name: str, value: Data, covariance: str, shared: bool, size: tuple[int, ...]) -> Any:
    """kappa, or k if spherical, for each group. Concrete values convert in float64, where they do not cancel."""
    classes, side = size
    value = checks.numbers(name, in_label_order(value))
    _refuse_by_class(name, value.ndim > 0, shared)
    value = for_each_class(name, value, 1 if shared else classes)
    value = value if checks.is_traced(value) else value.astype(np.float64)
    if covariance == "spherical" and name == "kappa":
        return (value + (side + 1)) * side - 2
    return value + (side - 1) if covariance == "general" and name == "dof" else value


def _stored(given: Matrices, covariance: str, groups: int) -> Any:
    """The part of the matrices that this kind of covariance holds, for each group."""
    if covariance in ("general", "known"):
        check_general_fits((groups, given.side, given.side), given.values.dtype.itemsize)
        values = given.matrices()
    else:
        values = given.diagonals() if covariance == "diagonal" else given.diagonals().mean(-1)
    return checks.namespace(values).broadcast_to(values, (groups, *values.shape[1:]))


def _unknown_covariance(
    given: Matrices, kappa_or_dof: Any, covariance: str, low_rank: bool
) -> tuple[dict[str, Any], Any]:
    """The fields of a model that learns its covariance, and whether they passed their checks."""
    S = _stored(given, "diagonal" if low_rank else covariance, len(kappa_or_dof))
    ok = True
    if given.name == "mean_covariance":
        excess = STRUCTURES[covariance](given.side).dof(kappa_or_dof) - 2
        ok = checks.require(
            excess > 0,
            lambda group: (
                f"mean_covariance exists only where dof > 2 (kappa > D + 1 if general), but dof is "
                f"{checks.shown(excess[group] + 2)}. Raise kappa or dof, or give S."
            ),
        )
        S = S * excess[(..., *(None,) * (S.ndim - 1))] / (given.side if covariance == "spherical" else 1)
    xp = checks.namespace(given.values, kappa_or_dof)
    zeros = given.diagonals() <= 0
    missing = {"general": zeros.sum(-1), "diagonal": zeros.any(-1), "spherical": zeros.all(-1)}[covariance]
    name = "dof" if covariance == "spherical" else "kappa"
    return {name: kappa_or_dof, "S": S, "missing_rank": xp.broadcast_to(missing, kappa_or_dof.shape)}, ok


def gaussian_model(
    *,
    nu: Data,
    m: Data,
    kappa: Data = None,
    S: Data = None,
    covariance: Covariance = "general",
    shared: bool = False,
    c: Data = None,
    alpha: Data = None,
    dof: Data = None,
    S_diag: Data = None,
    mean_covariance: Data = None,
    Sigma: Data = None,
) -> GaussianModel:
    """A prior for real features that are Gaussian in each class.

    The notation is that of Dalton and Dougherty (2013), with K classes and D features.
    Given its covariance Sigma, the mean of class y is N(m[y], Sigma / nu[y]). On the allowed covariances the prior
    density is proportional to det(Sigma)**(-(kappa + D + 1) / 2) exp(-tr(S inverse(Sigma)) / 2), except that a
    diagonal model's variances are each inverse-gamma(kappa / 2, S[i, i] / 2). The prior may be improper: it is refused
    only if it is still improper when it is used, and a class of probability 0 may stay so.

    The effective density has k = kappa - D + 1 degrees of freedom if the covariance is general, kappa if it is
    diagonal, and (kappa + D + 1) D - 2 if it is spherical. The model holds `S` as (K, D, D), as its diagonal (K, D), or
    as the mean of that (K,), with no K if it is shared. A spherical model holds `dof` in place of `kappa`, since
    float32 cannot recover it from kappa at large D.

    The belief in the covariance is worth k - 2 points. For k > 4, a variance has the relative standard deviation
    sqrt(2 / (k - 4)). Separate covariances are expected to differ, which parts the classes as if their squared
    Mahalanobis distance grew by about 2 D / k if they are diagonal, and by D (D + 1) / k if they are general.

    Args:
        nu: How many points the belief in the means is worth: a scalar or (K,), at least 0. A small one expects
            classes far apart: it adds 2 D / nu to their squared Mahalanobis distance. So let it grow with D; with equal
            m, nu = 0.7 D expects a Bayes error of about 0.2.
        m: Expected class means, (K, D). It sets the numbers of classes and features.
        kappa: A scalar or (K,).
        S: A scalar for that multiple of I, (D, D), or (K, D, D); positive semidefinite. A diagonal model depends
            only on its diagonal, and a spherical one only on its trace. With a positive ``obc.diagonal(v)``, a general
            model's posterior holds S as that diagonal and a factor, `S_factor`, until it has as many columns as there
            are features. An update adds a column for each row, and one for each mean that shares the covariance.
            So for the carry of a ``scan``, which must keep its shape, give S as a matrix.
        covariance: "general", "diagonal", "spherical", or "known" with `Sigma` in place of `kappa` and `S`.
        shared: Whether all classes have one covariance.
        c: Known class probabilities, (K,). Equal by default.
        alpha: In place of `c`: the parameters of a Dirichlet prior on them, a scalar or (K,).
        dof: In place of `kappa`: the degrees of freedom k of the prior's effective density. A small one expects
            separate covariances to differ so much that, on many features, they alone tell the classes apart.
        S_diag: In place of `S`: its diagonal, (D,) or (K, D).
        mean_covariance: In place of `S`: the expected covariance, shaped as `S`. It needs k > 2.
        Sigma: The known covariance, shaped as `S`; positive definite.

    Raises:
        ValueError: If the shapes disagree, a value is out of range, or the covariances would not fit in memory.

    Examples:
        >>> prior = obc.gaussian_model(nu=[12, 2], m=[[0, 0], [0.5, 0.5]], kappa=6, mean_covariance=0.3)
        >>> prior.S.shape, round(float(prior.S[0, 0, 0]), 6)
        ((2, 2, 2), 0.9)
    """
    covariance = checks.one_of("covariance", covariance, tuple(STRUCTURES))
    shared = checks.one_of("shared", shared, (True, False))
    dtype = checks.float_dtype(nu, m, kappa, S, c, alpha, dof, S_diag, mean_covariance, Sigma)
    centres = m
    m = as_centres("m", m, dtype)
    nu = for_each_class("nu", nu, len(m))
    ok = checks.non_negative("nu", nu, dtype)
    scales = {"S": S, "S_diag": S_diag, "mean_covariance": mean_covariance}
    known = covariance == "known"
    if known != (Sigma is not None) or (known and any(v is not None for v in (kappa, dof, *scales.values()))):
        raise ValueError(
            "Sigma goes with covariance='known', and takes the place of kappa and S: give both or neither."
        )
    name, value = ("Sigma", Sigma) if known else _exactly_one(covariance, **scales)
    low_rank = covariance == "general" and isinstance(value, Diagonal)
    given = as_matrices(name, value, m.shape, dtype, diagonal=name == "S_diag", definite=known or low_rank)
    _refuse_by_class(name, given.by_class, shared)
    ok &= resolved("m", centres, given.name, given.diagonals(), dtype)
    if known:
        fields = {"Sigma": _stored(given, covariance, 1 if shared else len(m))}
    else:
        name, value = _exactly_one(covariance, kappa=kappa, dof=dof)
        kappa_or_dof = _kappa_or_dof(name, value, covariance, shared, m.shape)
        ok &= checks.finite(name, kappa_or_dof, dtype)
        fields, passed = _unknown_covariance(given, kappa_or_dof, covariance, low_rank)
        ok &= passed
    ok &= given.ok
    held: dict[str, Any] = dict.fromkeys(("kappa", "dof", "S", "Sigma", "missing_rank"))
    held |= {name: checks.cast(value[0] if shared else value, dtype, ok) for name, value in fields.items()}
    c, alpha = as_class_prior(c, alpha, len(m), dtype)
    held |= {"S_factor": checks.cast(np.zeros((*held["S"].shape, 0)), dtype)} if low_rank else {}
    kind = LowRankGaussianModel if low_rank else GaussianModel
    return kind(c, alpha, checks.cast(nu, dtype, ok), m, **held, covariance=covariance, shared=shared)


def noninformative_model(
    kind: Literal["flat", "jeffreys", "independence_jeffreys"],
    *,
    classes: int,
    features: int,
    covariance: Covariance = "general",
    shared: bool = False,
    c: Data = None,
    alpha: Data = None,
    Sigma: Data = None,
) -> GaussianModel:
    """A Gaussian prior that assumes nothing of the means or covariances.

    It has nu = 0 and S = 0, and is improper: it can be used once enough points have made it proper. With equal class
    sizes and probabilities, its OBC is LDA for a shared general covariance, and the nearest-mean rule for a shared
    spherical one. With separate general covariances it tends to QDA.

    Args:
        kind: "flat" is uniform in the means and covariance. "jeffreys" is Jeffreys' rule for both together, and
            "independence_jeffreys" for each alone. With a known covariance the three are the same.
        classes: K.
        features: D.
        covariance: As in `gaussian_model`, and so are `shared`, `c`, `alpha` and `Sigma`.

    Examples:
        >>> obc.noninformative_model("flat", classes=2, features=3).kappa.tolist()
        [-5.0, -5.0]
    """
    kind = checks.one_of("kind", kind, ("flat", "jeffreys", "independence_jeffreys"))
    classes = checks.whole_number("classes", classes, 1, checks.MAX_ELEMENTS)
    side = checks.whole_number("features", features, 1, checks.MAX_ELEMENTS // classes)
    means = classes if shared else 1
    # Each mean that a covariance governs takes one point's worth of degrees of freedom, unless the rule restores it.
    lost = 0 if kind == "jeffreys" else means * (side if covariance == "spherical" else 1)
    block = side if covariance == "general" else 1
    dof = 1 - block - lost - (block + 1 if kind == "flat" else 0)
    scale: dict[str, Data] = {} if covariance == "known" else {"dof": dof, "S": 0}
    m = np.zeros((classes, side), int)
    return gaussian_model(nu=0, m=m, covariance=covariance, shared=shared, c=c, alpha=alpha, Sigma=Sigma, **scale)
