"""The joint Wishart model from what users state."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.frames import in_label_order
from jaxobc.base.poison import poison_all
from jaxobc.base.types import Data, map_floats
from jaxobc.compiler.calls import jit
from jaxobc.models.gaussian.low_rank import LowRankGaussianModel
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.monte_carlo import warn_of_poor_draws
from jaxobc.models.transfer.diagonal import TransferModel
from jaxobc.models.transfer.domains import Domains
from jaxobc.models.transfer.general import BATCHES, drawn_transfer
from jaxobc.models.transfer.power import after_source
from jaxobc.numerics.random.noise import seed_of
from jaxobc.protocols import Model

DRAWS = 2048
"""The default number of drawn covariances."""


def _as_dense_prior(name: str, prior: Any) -> GaussianModel:
    """A checked prior, as whole matrices, or as a diagonal if it has one feature."""
    kind = type(expect(name, prior, Model))
    if kind not in (GaussianModel, LowRankGaussianModel) or prior.covariance not in ("general", "diagonal"):
        found = f"has covariance={prior.covariance!r}" if kind is GaussianModel else f"is a {kind.__name__}"
        raise ValueError(
            f"{name} must be a gaussian_model with a general or diagonal covariance, but {found}. power_prior takes "
            "any model."
        )
    prior = prior.dense() if kind is LowRankGaussianModel else prior
    if prior.covariance == "general" and prior.features == 1:
        return dataclasses.replace(prior, S=prior.S[..., 0], covariance="diagonal")
    return prior


def _check_alike(target: GaussianModel, source: GaussianModel) -> None:
    aspects = {
        "features": (source.features, target.features),
        "classes": (source.classes, target.classes),
        "covariance": (source.covariance, target.covariance),
        "shared": (source.shared, target.shared),
    }
    for aspect, (of_source, of_target) in aspects.items():
        if of_source != of_target:
            raise ValueError(
                f"The source and the target must agree in {aspect}, but source_prior has {of_source!r} and "
                f"target_prior has {of_target!r}."
            )


def _are_joinable(target: GaussianModel, source: GaussianModel) -> Any:
    """Whether they are the two halves of one Wishart distribution."""
    xp: Any = jnp if checks.is_traced(target.kappa, source.kappa) else np
    kappa = xp.asarray(target.kappa)
    other = xp.asarray(source.kappa)
    least = 2 * target.features - 1 if target.covariance == "general" else 1
    rule = "2 D - 1 = " if target.covariance == "general" else ""
    is_alike = checks.require(
        abs(kappa - other) <= 1e-6 * abs(kappa),
        lambda *at: (
            f"One Wishart distribution joins the two priors, so they need the same kappa, but target_prior has "
            f"{checks.shown(kappa[at])} and source_prior has {checks.shown(other[at])}."
        ),
    )
    return is_alike & checks.require(
        kappa > least,
        lambda *at: (
            f"A joint Wishart distribution needs kappa > {rule}{least}, but kappa is {checks.shown(kappa[at])}."
        ),
    )


@jit()
def _joined(target: GaussianModel, source: GaussianModel, ok: Array) -> tuple[Domains, Array]:
    proper = jnp.stack([each.belief().proper.all() for each in (target, source)])
    return poison_all(Domains.of(target, source), ok & proper.all()), proper


def as_domains(target_prior: Model, source_prior: Model, relatedness: Data) -> tuple[Domains, Array]:
    """Checked priors, and their relatedness."""
    target = _as_dense_prior("target_prior", target_prior)
    source = _as_dense_prior("source_prior", source_prior)
    _check_alike(target, source)
    source = map_floats(lambda leaf: leaf.astype(target.dtype), source)
    domains, proper = _joined(target, source, jnp.asarray(_are_joinable(target, source)))
    checks.require(
        proper,
        lambda which: (
            f"{('target', 'source')[which]}_prior is improper, but a joint Wishart distribution needs nu > 0 and a "
            "positive definite S in every class. power_prior takes an improper prior."
        ),
    )
    alpha = checks.numbers("relatedness", in_label_order(relatedness))
    if alpha.ndim and target.shared:
        raise ValueError("With shared=True there is one covariance, so give relatedness once, not for each class.")
    if alpha.ndim:
        checks.shaped("relatedness", alpha, (target.classes,), "one for each class, unless it is a scalar")
    ok = checks.require(
        (alpha >= 0) & (alpha.astype(target.dtype) < 1),
        lambda *at: (
            f"relatedness must be at least 0 and below 1, but {checks.entry('relatedness', alpha, at)}. For one "
            "covariance in both domains, use power_prior with weight=1 and a small tau."
        ),
    )
    return domains, checks.cast(alpha, target.dtype, ok)


def as_draw_count(draws: int, domains: Domains) -> int:
    """Rounded up to whole batches."""
    draws = -(-checks.whole_number("draws", draws, 2 * BATCHES, 2**24) // BATCHES) * BATCHES
    if not domains.is_diagonal:
        checks.fits("The drawn covariances", (16 * draws, *domains.target_root.shape), "Use covariance='diagonal'.")
    return draws


@jit(3)
def joint_model(relatedness: Array, domains: Domains, key: Array | None, draws: int) -> Model:
    if domains.is_diagonal:
        return TransferModel(relatedness, domains)
    return drawn_transfer(relatedness, domains, jnp.zeros(2, jnp.uint32) if key is None else seed_of(key), draws)


def transfer_prior(
    target_prior: Model,
    source_prior: Model,
    X_source: Data,
    y_source: Data,
    *,
    relatedness: Data = 0.9,
    weights: Data = None,
    draws: int = DRAWS,
    key: Array | None = None,
) -> Model:
    """A prior that borrows only the covariances of a related data set.

    That data set is the source. Update the prior with the rows of the target, which is the population to classify.

    It is the joint Wishart model of Karbalayghareh, Qian and Dougherty (2018). The source informs the target's
    covariances, and never its means or class probabilities: for the means, see `power_prior`. `log_evidence` is that
    of the target's rows given the source's, so `tune` and `mixture_model` can choose the relatedness. That is the one
    hyperparameter that `tune` moves.

    With diagonal covariances, or one feature, the model is exact. With general ones it is importance-sampled: it has
    `effective_draws`, standard errors include the Monte Carlo error, and the evidence is an estimate. Each update
    draws afresh from both domains' statistics, and so loses nothing. Only the evidence then has a derivative, and
    `forecast`, `sample_size` and `label_gain` refuse the model.

    The priors' covariances must be general or diagonal. They may be shared, and then `relatedness` is a scalar.

    The exact model sums a series, and drops the terms below exp(-32) of the largest, or exp(-16) in float32. That thins
    only the far tails.

    Args:
        target_prior: A proper `gaussian_model`, which is the belief about the target without the source. Its kappa
            must exceed 2 D - 1, or 1 if it is diagonal.
        source_prior: That about the source, with the same kappa and kind of covariance. It may be the same model.
        X_source: The source's points, with the target's features; and `y_source` their labels, of the same classes.
        relatedness: From 0, which ignores the source, to below 1; a scalar or (K,). If the two S are proportional,
            its square is the prior correlation between matching entries of the two inverse covariances.
        weights: Of the source's rows, as in `update`.
        draws: How many general covariances to draw for each class, now and at each update.
        key: A JAX random key for those draws; a fixed one by default. A key given to `update` replaces it.

    Raises:
        ValueError: If the priors differ in their classes or features, or `relatedness` is out of range.

    Examples:
        >>> prior = obc.gaussian_model(nu=1, m=[[0.0]], kappa=6, S=4)
        >>> borrowed = obc.transfer_prior(prior, prior, [[1], [3], [-1], [0], [2]], [0] * 5, relatedness=0.9)
        >>> posterior = obc.update(borrowed, [[1], [0], [2]], [0] * 3)
        >>> print(f"{obc.log_density(obc.effective(posterior), [1.0])[0]:.4f}")
        -1.1110
    """
    domains, relatedness = as_domains(target_prior, source_prior, relatedness)
    domains = dataclasses.replace(domains, source=after_source(domains.source, X_source, y_source, 1, weights))
    key = None if key is None else checks.random_key(key)
    model = joint_model(relatedness, domains, key, as_draw_count(draws, domains))
    warn_of_poor_draws(checks.explained(model, model))
    return model
