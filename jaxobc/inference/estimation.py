"""The Bayesian minimum-MSE error estimate."""

from jax import Array

from jaxobc.base.expect import expect
from jaxobc.base.types import Data, Estimate, Method
from jaxobc.inference.chain_errors import with_chain_error
from jaxobc.models.operations import effective
from jaxobc.protocols import Classifier, Model
from jaxobc.risk.errors import as_classifier_for, bayes_error, true_error
from jaxobc.risk.routes import SAMPLES


@with_chain_error
def estimate_error(
    model: Model,
    classifier: Classifier | None = None,
    *,
    loss: Data = None,
    key: Array | None = None,
    samples: int = SAMPLES,
    method: Method = "auto",
    exposure: Data = None,
) -> Estimate:
    """The Bayesian error estimate (BEE): a classifier's expected true error under a model.

    It is the classifier's error under the effective population, and no estimate has a lower mean square error.

    Args:
        model: Usually a posterior.
        classifier: Any classifier. None means the model's own OBC for this loss, which samples with less noise.
        loss: As in `true_error`, and so are `key`, `samples`, `method` and `exposure`.

    Raises:
        ValueError: If something must be sampled and there is no `key`, or `method="exact"` has no exact route.

    Examples:
        >>> prior = obc.gaussian_model(nu=1, m=[[-1.0], [1.0]], kappa=1, S=0.5)
        >>> print(f"{obc.estimate_error(prior, obc.linear_classifier(a=[1.0], b=0.0)).value:.5f}")
        0.25000
    """
    if classifier is None:
        return bayes_error(effective(model), loss=loss, key=key, samples=samples, method=method, exposure=exposure)
    classifier = as_classifier_for(classifier, "model", expect("model", model, Model))
    return true_error(
        effective(model), classifier, loss=loss, key=key, samples=samples, method=method, exposure=exposure
    )
