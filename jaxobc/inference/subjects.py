"""The source, the classifier and the positive class that the ROC functions take."""

from typing import Any

from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.types import Method, T, pytree, static
from jaxobc.classifiers.bayes import best_for
from jaxobc.classifiers.thresholded import as_positive
from jaxobc.inference.spread import DRAWS
from jaxobc.inference.trust import as_draws
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk.errors import as_classifier_for, as_options
from jaxobc.risk.routes import Route


@pytree
class Subject:
    """Checked arguments. No classifier means the source's own Bayes classifier or OBC."""

    source: Any
    classifier: Classifier | None
    key: Array | None
    positive: int = static()
    route: Route = static()
    draws: int = static()

    def resolved(self) -> tuple[Any, Population, Classifier]:
        """The source, its effective population and the classifier."""
        source = self.source
        population = source.effective() if isinstance(source, Model) else source
        return source, population, best_for(population, None) if self.classifier is None else self.classifier

    def for_rates(self) -> tuple[Population, Classifier]:
        """The population whose rates are the source's true or expected ones, and the classifier."""
        source, population, classifier = self.resolved()
        if isinstance(source, Model):
            population = source.for_expected_rates(population, self.positive)
        return population, classifier

    @property
    def thinned(self) -> Route:
        """The route within each drawn population, whose noise averages out."""
        return self.route._replace(samples=-(-self.route.samples // 4))

    def explained(self, result: T) -> T:
        if checks.is_marked(result):
            self.source.diagnose()
            c = self.resolved()[1].c
            checks.require(
                len(c) == 2 or c[self.positive] < 1, f"The classes other than {self.positive} all have probability 0."
            )
        return checks.explained(result, self.classifier or self.source)


def as_subject(
    source: Model | Population,
    classifier: Classifier | None,
    positive: int | None,
    key: Array | None,
    samples: int,
    method: Method,
    draws: int = DRAWS,
) -> Subject:
    expect("source", source, Model, Population)
    classifier = None if classifier is None else as_classifier_for(classifier, "source", source)
    _, key, route = as_options(source, None, key, samples, method)
    return Subject(source, classifier, key, as_positive(positive, source.classes), route, as_draws(draws))
