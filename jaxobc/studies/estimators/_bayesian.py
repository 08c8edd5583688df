"""The Bayesian error estimator."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.data import require_aligned
from jaxobc.base.types import Data, Estimate, Sampling, pytree, static
from jaxobc.classifiers.bayes import BayesClassifier
from jaxobc.classifiers.selected import SelectedClassifier
from jaxobc.compiler import shortcuts
from jaxobc.compiler.batching import varying_as
from jaxobc.inference.estimation import estimate_error
from jaxobc.models.operations import update
from jaxobc.models.training import Training
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk import routes
from jaxobc.risk.integration import Integral
from jaxobc.studies.protocols import AssessingPart, Estimator, Rule, Run, Setting, as_prior
from jaxobc.studies.rules._bayesian import OptimalRule


@pytree
class BayesianEstimator(AssessingPart, Estimator):
    """The BEE under a prior's posterior."""

    samples: int | None = static()

    @property
    def _route(self) -> routes.Route:
        return routes.Route(samples=self.samples or routes.SAMPLES)

    def within(self, setting: Setting) -> Self:
        kind: Any = SweptBayesianEstimator if setting.method == "quickest" else type(self)
        return kind(self.prior, super().within(setting).sampling, self.samples or setting.samples)

    def __call__(
        self, key: Any, rule: Any, classifier: Classifier, X: Data, y: Data, weights: Data = None, loss: Data = None
    ) -> Estimate:
        require_aligned(X, y=y, weights=weights)
        X = checks.points("X", X)
        while (
            isinstance(classifier, SelectedClassifier)
            and classifier.space.shape == X.shape[1:] != self.prior.space.shape
        ):
            X = checks.namespace(X, classifier.selected).take(X, classifier.selected, 1)
            classifier = classifier.base
        posterior = update(self.prior, X, y, weights=weights, sampling=self.sampling, key=key)
        return estimate_error(posterior, classifier, loss=loss, key=key, samples=self._route.samples)

    def assess(self, key: Array, rule: Rule, classifier: Classifier, sample: Training, loss: Array | None) -> Integral:
        return self.assess_in_stages(Run(), key, rule, *self.on_prior_features(classifier, sample), loss)

    def assess_in_stages(
        self, run: Run, key: Array, rule: Rule, classifier: Classifier, sample: Training, loss: Array | None
    ) -> Integral:
        if self.reads_fewer(sample):
            return super().assess_in_stages(run, key, rule, classifier, sample, loss)
        borrowed = rule.effective_behind(classifier, self) if shortcuts.is_on("shared posteriors") else None
        population = borrowed or self.effective(run, key, sample)
        if isinstance(classifier, BayesClassifier) and population is classifier.population:
            population, classifier = run(_simplest_own, classifier)
        arguments = population, classifier, loss, key, self._route
        if not (isinstance(rule, OptimalRule) and rule.has_form_of(self)):
            return run(routes.error, *arguments)
        if (found := run(routes.error_without_points, *arguments)) is not None:
            return found
        if rule.has_posterior_of(self):
            return run(routes.least_error, population, loss, key, self._route)
        if self._route.method == "quickest":  # a sweep has made equal priors one object
            return run(routes.error, *arguments)
        return run(_least_if_equal, rule.prior, self.prior, *arguments)


@pytree
class SweptBayesianEstimator(BayesianEstimator):
    """The same in a sweep, by the quickest route. A field for the route would change what studies store."""

    @property
    def _route(self) -> routes.Route:
        return super()._route._replace(method="quickest")


def _simplest_own(classifier: BayesClassifier) -> tuple[Population, Classifier]:
    """Simplify a classifier with its own population, since a later stage cannot tell that they are one."""
    return routes.simplest(classifier.population, classifier)


def _least_if_equal(
    one: Model, other: Model, population: Population, classifier: Classifier, *options: Any
) -> Integral:
    """The error of one prior's OBC under the other's effective population: its least, if their numbers are equal."""
    pairs = zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
    are_equal = jnp.stack([(a == b).all() for a, b in pairs]).all()
    least = functools.partial(routes.least_error, population, *options)
    counted = functools.partial(routes.error, population, classifier, *options)
    reads = population, classifier, options[:2]
    return jax.lax.cond(are_equal, lambda: varying_as(least(), reads), lambda: varying_as(counted(), reads))


def bayesian(prior: Model, *, sampling: Sampling | None = None, samples: int | None = None) -> BayesianEstimator:
    """The Bayesian error estimate of any rule's classifier, under a prior.

    For the OBC of an equal prior, a study averages the probability of a mistake at each point, which is less noisy than
    a count of mistakes.

    Args:
        prior: Any model of all the features. For `rules.filtered` it may instead have only as many as are selected,
            and then describes those, in rising order. Neither allows for the selection, so the estimate is optimistic
            unless the prior describes how the truth was drawn.
        sampling: As in `update`. In a study it defaults to the study's.
        samples: As in `estimate_error`. In a study it defaults to the study's.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> X, y, rule = [0, 1], [0, 1], obc.rules.histogram(bins=2)
        >>> print(f"{obc.estimators.bayesian(model)(None, rule, rule(None, X, y), X, y).value:.3f}")  # (2 + 3) / 22
        0.227
    """
    samples = None if samples is None else routes.as_route("auto", samples).samples
    return BayesianEstimator(*as_prior(prior, sampling), samples)
