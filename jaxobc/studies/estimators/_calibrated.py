"""The BEE on selected features, under a prior learned from the discarded ones (after Dalton and Dougherty, 2011)."""

import dataclasses
from typing import Any, Self

from jax import Array

from jaxobc.base import checks
from jaxobc.base.samples import Sample
from jaxobc.base.types import Data, pytree, static
from jaxobc.classifiers.selected import SelectedClassifier, on_selected
from jaxobc.models.gaussian.calibration import calibrated_hyperparameters
from jaxobc.protocols import Classifier
from jaxobc.protocols.model import posterior_of
from jaxobc.risk import routes
from jaxobc.risk.integration import Integral
from jaxobc.studies.estimators._counting import CountingEstimator
from jaxobc.studies.protocols import Rule, Setting
from jaxobc.studies.rules._filtered import calibrated_prior
from jaxobc.studies.rules._sample import as_known_c


@pytree
class Calibrated(CountingEstimator):
    shared: bool = static()
    samples: int | None = static()
    is_random = True

    def check_rule(self, name: str, rule: Rule, truth: Any) -> None:
        if not rule.may_select:
            raise ValueError(
                f"{name} learns from discarded features, so the rule must come from rules.filtered. Leave the other "
                "rules out with estimate_on."
            )

    def within(self, setting: Setting) -> Self:
        return dataclasses.replace(self, samples=self.samples or setting.samples)

    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Sample, loss: Array | None) -> Integral:
        if not isinstance(classifier, SelectedClassifier):
            raise ValueError("The calibrated estimator needs a classifier from rules.filtered.")
        hyperparameters = calibrated_hyperparameters(sample, classifier.features_read())
        classifier, sample = on_selected(classifier, sample)
        prior = calibrated_prior(hyperparameters, sample, self.c, self.shared)
        effective = posterior_of(prior, sample.with_sampling("stratified")).effective()
        return routes.error(effective, classifier, loss, key, routes.Route(samples=self.samples or routes.SAMPLES))


def calibrated(*, shared: bool = True, c: Data = None, samples: int | None = None) -> CountingEstimator:
    """The Bayesian error estimate, with a prior learned from discarded features.

    It judges a `rules.filtered` classifier on its selected features, under the diagonal `calibrated_model` of each
    sample. With the same `shared` and `c`, that is the default filtered rule's own posterior. It is optimistic where
    the selected features only seem to differ more than the discarded ones.

    Args:
        shared: As in `rules.filtered`, and so is `c`.
        samples: As in `estimators.bayesian`.

    Examples:
        >>> truth = obc.gaussian_population(mean=[[0] * 20, [1] * 2 + [0] * 18], cov=1)
        >>> rules, estimators = {"obc": obc.rules.filtered(2)}, {"bee": obc.estimators.calibrated()}
        >>> study = obc.Study(truth=truth, rules=rules, estimators=estimators, sizes=[10])
        >>> obc.simulate(jax.random.key(0), study, 50).estimate.shape
        (1, 1, 1, 50)
    """
    samples = None if samples is None else routes.as_route("auto", samples).samples
    return Calibrated(as_known_c(c), checks.one_of("shared", shared, (True, False)), samples)
