"""OBCs that assume a simpler covariance than the truth's separate, general ones."""

from typing import Literal

import jaxobc as obc

trials = 20_000


def model(covariance: Literal["general", "diagonal", "spherical"], shared: bool) -> obc.Model:
    return obc.gaussian_model(nu=2, m=[[0, 0], [1, 1]], dof=5, mean_covariance=1, covariance=covariance, shared=shared)


rules = {
    "right": obc.rules.optimal(model("general", False)),
    "shared": obc.rules.optimal(model("general", True)),
    "diagonal": obc.rules.optimal(model("diagonal", False)),
    "spherical": obc.rules.optimal(model("spherical", False)),
}
study = obc.Study(truth=model("general", False), rules=rules, sizes=[6, 20, 80, 320], samples=256)
