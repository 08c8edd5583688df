"""Rules that rid a sample of its gaps, and hand it to any other rule."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data, pytree, static
from jaxobc.numerics.columns import observed_means
from jaxobc.protocols import Classifier
from jaxobc.studies.protocols import Rule, RuleWrapper
from jaxobc.studies.reweighting import checked_for_weights, fit_on_kept_rows
from jaxobc.studies.users import as_part


@pytree
class WholeRowsRule(RuleWrapper):
    """`rule` on a sample whose gaps hold their columns' means. If it `drops` their rows, those have weight 0."""

    drops: bool = static()
    takes_gaps = True

    def _imputed(self, X: Array, weights: Array, observed: Array) -> tuple[Array, Array, Array]:
        """The points, their weights, and which columns are usable."""
        means, count = observed_means(X, weights[None], observed)
        kept = weights * observed.all(1).astype(weights.dtype) if self.drops else weights
        return jnp.where(observed, X, means), kept, (count[0] > 0) | self.drops

    def fit(self, key: Array, sample: Sample, loss: Array | None) -> Classifier:
        if sample.observed is not None:
            X, weights, usable = self._imputed(sample.X, sample.weights, sample.observed)
            sample = dataclasses.replace(sample, X=X, weights=poison(weights, usable.all()), observed=None)
            if self.drops:
                return fit_on_kept_rows(self.rule, key, sample, loss)
        return self.rule.fit(key, sample, loss)

    def __call__(self, key: Any, X: Data, y: Data, weights: Data = None, loss: Data = None) -> Classifier:
        dtype = checks.float_dtype(X)
        X = checks.numbers("X", X)
        if X.ndim != 2:
            raise ValueError(f"X must have shape (n, D), but has shape {X.shape}.")
        xp = checks.namespace(X, weights)
        weights = xp.ones(len(X)) if weights is None else checks.numbers("weights", weights)
        checks.shaped("weights", weights, X.shape[:1], "one for each row of X")
        weights = checks.cast(weights, dtype, checks.non_negative("weights", weights, dtype))
        X, weights, usable = self._imputed(checks.cast(X, dtype), weights, jnp.asarray(~xp.isnan(X)))
        ok = checks.require(usable, lambda column: f"Column {column} of X has no observed value, and so no mean.")
        weights = checks.cast(weights, dtype, ok)
        if not self.drops or self.rule.takes_padding:
            return self.rule(key, X, y, weights, loss)
        # Users' code may not heed the weights.
        y = checks.shaped("y", checks.points("y", y), X.shape[:1], "one for each row of X")
        if checks.is_traced(X, y, weights):
            return checked_for_weights(self.rule, len(X))(key, X, y, weights, loss)
        kept = np.flatnonzero(weights)
        return self.rule(key, X[kept], y[kept], weights[kept], loss)


def imputed(rule: Any) -> Rule:
    """Any rule, after filling each missing value with its column's mean.

    The mean is over all classes. A sample with an empty column fails. Outside a study, NaN marks a gap.

    Examples:
        >>> X, y = [[0.0], [1.0], [float("nan")], [3.0], [4.0]], [0, 0, 0, 1, 1]
        >>> classifier = obc.rules.imputed(obc.rules.nearest_mean())(None, X, y)
        >>> obc.predict(classifier, [[2.1]]).tolist()
        [0]
    """
    return WholeRowsRule(as_part("rule", rule, Rule), False)


def complete_rows(rule: Any) -> Rule:
    """Any rule, on only the rows that have no missing value.

    The other rows get weight 0, so a rule of your own must heed the weights. Outside a study, NaN marks a gap.

    Examples:
        >>> X, y = [[0.0], [1.0], [float("nan")], [3.0], [4.0]], [0, 0, 0, 1, 1]
        >>> classifier = obc.rules.complete_rows(obc.rules.nearest_mean())(None, X, y)
        >>> obc.predict(classifier, [[2.1]]).tolist()
        [1]
    """
    return WholeRowsRule(as_part("rule", rule, Rule), True)
