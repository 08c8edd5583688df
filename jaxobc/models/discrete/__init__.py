"""The discrete model. Importing `planning` registers its shortcuts."""

from jaxobc.models.discrete import planning  # noqa: F401
from jaxobc.models.discrete.model import DiscreteModel, discrete_model

__all__ = ["DiscreteModel", "discrete_model"]
