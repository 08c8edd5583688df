"""The power prior: a source's rows count for less than the target's, and its means may be off."""

from typing import Any

import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import as_labels, require_aligned
from jaxobc.base.expect import expect
from jaxobc.base.types import Data
from jaxobc.models.operations import M, update
from jaxobc.protocols import Model


def after_source(prior: M, X: Data, y: Data, share: Any, weights: Data, **options: Any) -> M:
    """The update by a source's rows, which say nothing of the class probabilities."""
    try:
        by_row = {"y_source": y, "weights": weights, "exposure": options.get("exposure")}
        require_aligned(X, options.get("observed"), "X_source", **by_row)
        X = checks.points("X_source", X)
        y = as_labels(y)
        if X.size and X.shape[1:] != prior.space.shape:
            raise ValueError(
                f"its points must have the target's features, {prior.space}, in the same order, but X_source has shape "
                f"{X.shape}. Keep the features that both have."
            )
        weights = np.ones(len(y), prior.dtype) if weights is None else checks.numbers("weights", weights)
        if weights.shape == y.shape and not checks.is_traced(y, weights):
            checks.require(
                (weights == 0) | ~(y >= prior.classes),
                lambda row: (
                    f"its classes must be the target's, 0 to {prior.classes - 1}, but "
                    f"{checks.entry('y_source', y, (row,))}. Drop the rows of other classes, and number the rest alike."
                ),
            )
        return update(prior, X, y, weights=weights.astype(prior.dtype) * share, sampling="stratified", **options)
    except ValueError as error:
        raise ValueError(f"In the source: {error}") from None


def as_weight_and_drift(weight: Data, tau: Data, dtype: np.dtype) -> tuple[Any, Array | None]:
    """The checked weight, and 1 / tau; None if that is known to be 0."""
    weight = checks.shaped("weight", checks.numbers("weight", weight), (), "a scalar")
    ok = checks.require(
        (weight >= 0) & (weight <= 1),
        lambda: f"weight must be from 0, which ignores the source, to 1, which pools it, not {checks.shown(weight)}.",
    )
    weight = checks.cast(weight, dtype, ok) if checks.is_traced(weight) else weight.astype(dtype)
    tau = checks.shaped("tau", checks.numbers("tau", np.inf if tau is None else tau), (), "a scalar")
    if not checks.is_traced(tau) and tau == np.inf:
        return weight, None
    ok = checks.require(tau > 0, lambda: f"tau must be positive, or None for no shift, not {checks.shown(tau)}.")
    return weight, checks.cast(1 / tau, dtype, ok)


def power_prior(
    prior: M,
    X_source: Data,
    y_source: Data,
    *,
    weight: Data = 0.5,
    tau: Data = None,
    weights: Data = None,
    observed: Data = None,
    exposure: Data = None,
    key: Array | None = None,
) -> M:
    """A prior that learns from a related data set, at a discount.

    That data set is the source. Update the prior with the rows of the target, which is the population to classify.

    It is a model of the same kind as `prior`. The source's class counts never change the class probabilities. To choose
    `weight` and `tau`, weigh several such priors by the target's rows with `mixture_model`.

    Args:
        prior: Any model.
        X_source: The source's points, with the target's features; and `y_source` their labels, of the same classes.
        weight: What a source row is worth in target rows, from 0 to 1.
        tau: For a Gaussian model or a `transfer_prior`: each class's mean in the target is that in the source plus
            N(0, Sigma / tau), so the source says no more of it than `tau` target rows would. None or infinity makes
            the means equal.
        weights: Of the source's rows, as in `update`; and so are `observed`, `exposure` and `key`.

    Raises:
        ValueError: If the source's points do not suit the prior, or `weight` or `tau` is out of range.

    Examples:
        >>> prior = obc.gaussian_model(nu=1, m=[[0.0], [0.0]], kappa=3, S=1)
        >>> borrowed = obc.power_prior(prior, [[-1.0], [-3.0], [4.0], [2.0]], [0, 0, 1, 1], weight=0.5, tau=2)
        >>> borrowed.m.tolist(), borrowed.nu.tolist()
        ([[-1.0], [1.5]], [1.0, 1.0])
    """
    weight, drift = as_weight_and_drift(weight, tau, expect("prior", prior, Model).dtype)
    model = after_source(prior, X_source, y_source, weight, weights, observed=observed, exposure=exposure, key=key)
    return model if drift is None else model.with_drift(drift)
