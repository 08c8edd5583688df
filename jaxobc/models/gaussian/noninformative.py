"""The standard non-informative Gaussian priors."""

from typing import Literal

import numpy as np

from jaxobc.base import checks
from jaxobc.base.types import Data
from jaxobc.models.gaussian.factory import gaussian_model
from jaxobc.models.gaussian.model import Covariance, GaussianModel

Kind = Literal["flat", "jeffreys", "independence_jeffreys"]


def noninformative_model(
    kind: Kind,
    *,
    classes: int,
    features: int,
    covariance: Covariance = "general",
    shared: bool = False,
    c: Data = None,
    alpha: Data = None,
    Sigma: Data = None,
) -> GaussianModel:
    """An improper Gaussian prior with nu = 0 and S = 0. It can be used once enough points have made it proper.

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
