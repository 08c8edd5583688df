"""The Gaussian model, with known, spherical, diagonal or general covariance. These modules register its shortcuts."""

from jaxobc.models.gaussian import linear, planning, rank_one  # noqa: F401
