"""The AUC and the safe threshold of any score under a discrete model."""

import jax.numpy as jnp
from jax import Array

from jaxobc.base.poison import poison
from jaxobc.compiler.batching import in_batches
from jaxobc.models.discrete.model import DiscreteModel
from jaxobc.models.ranking import area_moments, safe_threshold
from jaxobc.numerics.ranks import Ranked
from jaxobc.numerics.special.beta import beta_cdf
from jaxobc.protocols import Classifier
from jaxobc.risk.scores import group_shares, ranked_bins


def _ranked(model: DiscreteModel, classifier: Classifier, positive: int) -> Ranked:
    effective = model.effective()
    return ranked_bins(effective.p, group_shares(effective, positive), classifier, positive)


@area_moments.register
def _(model: DiscreteModel, classifier: Classifier) -> tuple[Array, Array]:
    """The AUC is bilinear in the classes' probabilities, so its variance has a term for each and one for both."""
    ranked = _ranked(model, classifier, 1)
    shrink = 1 / (model.beta.sum(1) + 1)
    wrong = ranked.misordered()
    higher_negative, higher_positive = ranked.midranks
    placements = (ranked.weights * (jnp.stack([1 - higher_positive, higher_negative]) - wrong) ** 2).sum(1)
    ties = (ranked.weights[1] * (ranked.through - ranked.above)[0]).sum()
    both = wrong * (1 - wrong) - ties / 4 - placements.sum()
    return 1 - wrong, jnp.maximum((shrink * placements).sum() + shrink.prod() * both, 0)


@safe_threshold.register
def _(model: DiscreteModel, classifier: Classifier, positive: int, fpr: Array, confidence: Array) -> Array:
    """The false-positive rate of a set of bins has a beta distribution."""
    ranked = _ranked(model, classifier, positive)
    total = model.beta[1 - positive].sum()
    logit = jnp.log(fpr) - jnp.log1p(-fpr)
    risks = in_batches(lambda share: beta_cdf(total * (1 - share), total * share, -logit), ranked.through[0])
    count = jnp.cumprod((risks <= 1 - confidence).astype(jnp.int32)).sum()
    return poison(ranked.threshold(count), ~jnp.isnan(fpr + confidence))
