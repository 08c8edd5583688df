"""What the estimators that count mistakes have in common, and the simplest of them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.by_class import as_loss, classes_in, decisions_in
from jaxobc.base.data import as_sample, count_classes, require_aligned
from jaxobc.base.expect import expect
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.base.things import wrapped
from jaxobc.base.types import Data, Estimate, pytree
from jaxobc.classifiers.function import ANY_LABEL
from jaxobc.compiler.batching import by_feature
from jaxobc.compiler.calls import jit
from jaxobc.compiler.fusion import stored
from jaxobc.numerics.copies import on_copies, room_for_copies
from jaxobc.protocols import Classifier
from jaxobc.risk.integration import Integral
from jaxobc.risk.routes import SAMPLES, point_losses
from jaxobc.studies.protocols import Estimator, Rule, Setting
from jaxobc.studies.rules._sample import as_known_c, check_known_c, weight_per_point
from jaxobc.studies.users import as_part


@pytree
class CountingEstimator(Estimator):
    """An estimator that averages losses at the sample's own rows.

    Attributes:
        c: Known class probabilities to weight the classes' mean losses by; None pools all rows.
    """

    c: Array | None

    is_random = False
    splits_copies = False  # whether it must be given each copy of a point as a row
    least_size = 1

    @property
    def allows_shortcuts(self) -> bool:  # type: ignore[override]
        return not self.refits

    def check_truth(self, name: str, truth: Any) -> None:
        check_known_c(name, self.c, truth.classes)

    def shares(self, sample: Sample, tested: Array | float = 1.0) -> Array:
        """Each row's share of the estimate, if it was tested so many times; NaN if a class that counts never was."""
        weights = sample.class_weights() * (tested * jnp.ones_like(sample.weights))[None]
        if self.c is None:
            return weights.sum(0) / weights.sum()
        return (weight_per_point(self.c, weights.sum(1))[:, None] * weights).sum(0)

    def mean(self, sample: Sample, losses: Array, tested: Array | float = 1.0) -> Array:
        shares = self.shares(sample, tested)
        return poison(jnp.where(shares == 0, 0, shares * losses).sum(), sample.weights.sum() > 0)

    def __call__(
        self, key: Any, rule: Any, classifier: Classifier, X: Data, y: Data, weights: Data = None, loss: Data = None
    ) -> Estimate:
        if key is None and self.is_random:
            raise ValueError("This estimator is random, and so needs a key: pass jax.random.key(0).")
        require_aligned(X, y=y, weights=weights)
        dtype = checks.float_dtype(X)
        X = checks.points("X", X)
        expect("classifier", classifier, Classifier)
        classifier = classifier.for_space(classes_in(self.c, loss), Space(X.shape[1:]), decisions_in(loss))
        if classifier.classes == ANY_LABEL:
            classifier = classifier.for_space(count_classes(y, weights), classifier.space)
        self.check_truth("The estimator", classifier)
        sample = as_sample(X, y, weights, classifier.classes, classifier.space, dtype)
        checks.require(len(sample.y) > 0, "X has no rows, so there is nothing to count.")
        rule = as_part("rule", rule, Rule).within(Setting(None, SAMPLES)) if self.refits else None
        key = jax.random.key(0) if key is None else checks.random_key(key)
        loss = as_loss(loss, sample.classes, dtype)
        room = room_for_copies(sample, weights) if self.splits_copies else 0
        estimate = _assess(self, key, rule, classifier.cast_to(dtype), sample, loss, room)
        if checks.is_marked(estimate):
            wrapped(classifier).diagnose_points(sample.X, None)
            raise ValueError(
                "The estimate is undefined: the classifier is NaN, the rule fails with rows left out, or a class that "
                "counts has no row to test on. Give more points. Bolstering also fails if its kernels reach where "
                "every class has density 0."
            )
        return estimate


@jit(6)
def _assess(
    estimator: Estimator, key: Array, rule: Rule, classifier: Classifier, sample: Sample, loss: Any, room: int | None
) -> Estimate:
    return on_copies(lambda rows: estimator.assess(key, rule, classifier, rows, loss).estimate(), sample, room)


def row_losses(classifier: Classifier, sample: Sample, loss: Array | None) -> Array:
    """The loss at each row. It is stored, since a CPU would run it as scalars inside the sum over classes."""
    return stored(point_losses(classifier, by_feature(sample.X), sample.y, loss, sample.weights.dtype))


@pytree
class Resubstitution(CountingEstimator):
    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Sample, loss: Array | None) -> Integral:
        return Integral.exact(self.mean(sample, row_losses(classifier, sample, loss)))


def resubstitution(*, c: Data = None) -> CountingEstimator:
    """The classifier's error on its own training points.

    Args:
        c: Known class probabilities, to weight the classes' errors by. By default all rows are pooled, which is
            biased if the experimenter chose class counts out of proportion.

    Examples:
        >>> X, y, rule = [[0.0], [1.0], [3.0], [2.0], [4.0], [5.0]], [0, 0, 0, 1, 1, 1], obc.rules.nearest_mean()
        >>> estimate = obc.estimators.resubstitution()(jax.random.key(0), rule, rule(None, X, y), X, y)
        >>> print(f"{estimate.value:.1f}")
        0.3
    """
    return Resubstitution(as_known_c(c))
