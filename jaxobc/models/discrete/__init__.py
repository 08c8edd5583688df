"""The discrete model. These modules register its shortcuts."""

from jaxobc.models.discrete import planning, ranking  # noqa: F401
from jaxobc.models.discrete.model import DiscreteModel, discrete_model

__all__ = ["DiscreteModel", "discrete_model"]
