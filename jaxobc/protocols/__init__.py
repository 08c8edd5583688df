"""What a population, a model and a classifier are. The library's families and users' subclass the same three classes.

Their methods take plain arrays, for one point or one problem. A family defines a few, and may add any of the others.
"""

from jaxobc.protocols import adapters
from jaxobc.protocols.classifier import Classifier
from jaxobc.protocols.model import Model
from jaxobc.protocols.population import Population

__all__ = ["Classifier", "Model", "Population", "adapters"]
