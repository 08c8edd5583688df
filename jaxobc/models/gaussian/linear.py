"""A linear classifier under a Gaussian model: the variance of its error, its AUC and its safe threshold."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from jaxobc.base.poison import poison
from jaxobc.base.regions import Quadric
from jaxobc.classifiers.regions import decision_region
from jaxobc.models.closed_forms import area_moments, error_variance, safe_threshold, variance_over_classes
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.numerics import linalg
from jaxobc.numerics.roots import falling_root
from jaxobc.numerics.special.bivariate import location_variance, scale_covariance
from jaxobc.numerics.special.noncentral import noncentral_t_tail
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.protocols import Classifier
from jaxobc.risk.elliptical import elliptical_probabilities, plane_margins
from jaxobc.risk.projections import Projection, projected


@error_variance.register
def _(model: GaussianModel, classifier: Classifier, loss: Array) -> Array | None:
    plane = decision_region(classifier)
    effective = model.effective().fill_empty_classes()
    if not (isinstance(plane, Quadric) and plane.A is None and isinstance(effective, EllipticalPopulation)):
        return None
    nu, dof, _, _ = model.belief()
    by_class = elliptical_probabilities(effective, plane)
    assert by_class is not None  # a plane always has them
    h, fallback = plane_margins(effective, plane)
    covariance = jnp.diag(location_variance(h, nu, dof))
    if dof is not None and model.shared:
        covariance += scale_covariance(h, dof[0])
    elif dof is not None:
        covariance += jnp.diag(jax.vmap(scale_covariance)(h[:, None], dof).ravel())
    costs = jnp.diagonal(loss[::-1]) - jnp.diagonal(loss)
    varying = jnp.where(fallback >= 0, 0, costs)
    return variance_over_classes(model, (loss.T * by_class).sum(1), linalg.outer(varying, varying) * covariance)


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
