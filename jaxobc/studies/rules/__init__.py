"""Classification rules. Each maps ``(key, X, y, weights, loss)`` to a classifier, inside a study or outside."""

from jaxobc.studies.rules._lda import lda
from jaxobc.studies.rules._optimal import optimal

__all__ = ["lda", "optimal"]
