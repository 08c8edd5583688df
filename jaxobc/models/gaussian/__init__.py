"""The Gaussian model, with known, spherical, diagonal or general covariance."""

from jaxobc.models.gaussian import constraints, diagnosis, error_variance, left_out  # noqa: F401 (they register it)
