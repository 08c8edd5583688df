"""Statements of what is known about the features, for `knowledge_prior`.

A feature is an index or a name. Each statement takes `classes`, those that it is true of (all by default), and
`weight`. With no weight it must hold. With one it may fall short, at a cost of the weight times the shortfall.
"""

from jaxobc.tuning.knowledge._statements import activates, inhibits, probability, regulate

__all__ = ["activates", "inhibits", "probability", "regulate"]
