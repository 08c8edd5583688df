"""A Gaussian OBC on skewed Johnson SU and SB data, against the OBC that knows the transform, and LDA."""

from typing import Literal

import jaxobc as obc

trials = 10_000
grid = {"family": ["SU", "SB"], "delta": [3.0, 1.0]}

base = obc.gaussian_model(nu=4, m=[[-0.5, -0.5], [0.5, 0.5]], dof=8, mean_covariance=1)


def study(family: Literal["SU", "SB"], delta: float) -> obc.Study:
    # A smaller delta bends more. The location and scale keep the median at 0 and the slope there at about 1.
    scale = delta if family == "SU" else 4 * delta
    truth = obc.transform(
        base, obc.johnson(family, gamma=0, delta=delta, xi=0 if family == "SU" else -scale / 2, lam=scale)
    )
    rules = {"gaussian": obc.rules.optimal(base), "right": obc.rules.optimal(truth), "lda": obc.rules.lda()}
    return obc.Study(truth=truth, rules=rules, sizes=[6, 20, 80], samples=256)
