"""Classification rules. Each maps ``(key, X, y, weights, loss)`` to a classifier, inside a study or outside."""

from jaxobc.studies.rules._bayesian import optimal, plug_in
from jaxobc.studies.rules._discriminants import lda, nearest_mean, qda
from jaxobc.studies.rules._filtered import filtered
from jaxobc.studies.rules._gaps import complete_rows, imputed
from jaxobc.studies.rules._host import sklearn
from jaxobc.studies.rules._transfer import pooled, power, transfer
from jaxobc.studies.rules._votes import histogram, knn

__all__ = [
    "complete_rows",
    "filtered",
    "histogram",
    "imputed",
    "knn",
    "lda",
    "nearest_mean",
    "optimal",
    "plug_in",
    "pooled",
    "power",
    "qda",
    "sklearn",
    "transfer",
]
