"""The AUC and the safe threshold of a linear score under a Gaussian model."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from jaxobc.base.poison import poison
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.models.ranking import area_moments, safe_threshold
from jaxobc.numerics.roots import falling_root
from jaxobc.numerics.special.noncentral import noncentral_t_tail
from jaxobc.protocols import Classifier
from jaxobc.risk.projections import Projection, projected


def _projected(model: GaussianModel, classifier: Classifier) -> Projection | None:
    if (effective := projected(model.effective(), classifier)) is None:
        return None
    nu, dof = model.belief()[:2]
    return effective._replace(scale=effective.scale * jnp.sqrt(nu / (nu + 1)), dof=dof, nu=nu)


@area_moments.register
def _(model: GaussianModel, classifier: Classifier) -> tuple[Array, Array] | None:
    projection = _projected(model, classifier)
    return None if projection is None else projection.area_moments()


def _excess_risk(problem: Any, t: Array) -> Array:
    dof, shift, risk = problem
    return noncentral_t_tail(t, dof, shift) - risk


@safe_threshold.register
def _(model: GaussianModel, classifier: Classifier, positive: int, fpr: Array, confidence: Array) -> Array | None:
    """A one-sided tolerance limit of the negative class's score."""
    if (score := _projected(model, classifier)) is None:
        return None
    assert score.nu is not None
    negative = 1 - positive
    root = jnp.sqrt(score.nu[negative])
    shift = -ndtri(fpr) * root
    if score.dof is None:
        quantile = shift + ndtri(confidence)
    else:
        problem = jnp.broadcast_to(score.dof, 2)[negative], shift, 1 - confidence
        quantile = poison(falling_root(_excess_risk, problem, fpr)[1], ~jnp.isnan(shift + confidence))
    return (2 * positive - 1) * score.mean[negative] + score.scale[negative] * quantile / root
