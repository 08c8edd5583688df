"""The exact variance of a plane's error under a Gaussian model."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.regions import Quadric
from jaxobc.classifiers.regions import decision_region
from jaxobc.models.error_variance import error_variance, variance_over_classes
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.numerics import linalg
from jaxobc.numerics.special.bivariate import location_variance, scale_covariance
from jaxobc.populations.elliptical import EllipticalPopulation
from jaxobc.protocols import Classifier
from jaxobc.risk.elliptical import elliptical_probabilities, plane_margins


@error_variance.register
def _(model: GaussianModel, classifier: Classifier, loss: Array) -> Array | None:
    plane = decision_region(classifier)
    effective = model.effective().fill_empty_classes()
    if not (isinstance(plane, Quadric) and plane.A is None and isinstance(effective, EllipticalPopulation)):
        return None
    belief = model.belief()
    by_class: Any
    by_class = elliptical_probabilities(effective, plane)
    h, fallback = plane_margins(effective, plane)
    nu = belief.nu
    dof = belief.dof
    covariance = jnp.diag(location_variance(h, nu, dof))
    if dof is not None and model.shared:
        covariance += scale_covariance(h, dof[0])
    elif dof is not None:
        covariance += jnp.diag(jax.vmap(scale_covariance)(h[:, None], dof).ravel())
    costs = jnp.diagonal(loss[::-1]) - jnp.diagonal(loss)
    varying = jnp.where(fallback >= 0, 0, costs)
    return variance_over_classes(model, (loss.T * by_class).sum(1), linalg.outer(varying, varying) * covariance)
