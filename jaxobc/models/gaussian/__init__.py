"""The Gaussian model, with known, spherical, diagonal or general covariance. These modules register its shortcuts."""

from jaxobc.models.gaussian import constraints, diagnosis, error_variance, left_out, planning, rank_one, ranking  # noqa: F401
from jaxobc.models.gaussian.gaps import routes  # noqa: F401
