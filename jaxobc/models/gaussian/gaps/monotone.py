"""A general Gaussian model after rows whose sets of observed features are nested.

The belief about the first features and that about the regression of the later ones on them are independent, and a
row that stops short tells only of the first. So each set has an ordinary model, which learns from the rows with it.
"""

import dataclasses
import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.poison import poison
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.base.types import static
from jaxobc.compiler.calls import jit
from jaxobc.models.class_probabilities import ConjugateModel, check_class_prior
from jaxobc.models.gaussian.conjugate import NormalInverseWishart
from jaxobc.models.gaussian.gaps.completions import room_for_gaps
from jaxobc.models.gaussian.gaps.gibbs import GibbsRoute
from jaxobc.models.gaussian.gaps.masks import mask_of, only_rows
from jaxobc.models.gaussian.statistics import Statistics, statistics_of
from jaxobc.models.monte_carlo import CHAINS, DRAWS
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.populations.chained import ChainedPopulation, chained
from jaxobc.populations.gaussian import GaussianPopulation
from jaxobc.protocols import Model


class MonotoneGaussianModel(ConjugateModel):
    """A general Gaussian model after rows with nested gaps.

    Attributes:
        stages: Models of more and more of the features, in `order`, without class probabilities. Each holds the belief
            about the regression of its new features on those of the stage before.
        order: The features, from the most often observed to the least.
    """

    stages: tuple[NormalInverseWishart, ...]
    order: tuple[int, ...] = static()

    reads = ("observed",)

    @property
    def space(self) -> Space:
        return Space((len(self.order),))

    @property
    def shared(self) -> bool:
        return self.stages[0].shared

    def whole_stages(self) -> list[NormalInverseWishart]:
        return [dataclasses.replace(stage, c=self.expected_c()) for stage in self.stages]

    def _seen_by(self, stage: NormalInverseWishart, sample: Sample | Statistics) -> Statistics:
        """The statistics of the rows that have all of a stage's features. Their labels are no evidence to a stage."""
        features = np.array(self.order[: stage.features])
        sample = sample.with_sampling("stratified")
        if isinstance(sample, Statistics):
            return sample.of_features(features)
        rows = only_rows(sample, mask_of(sample)[:, features].all(1))
        return statistics_of(dataclasses.replace(rows, X=sample.X[:, features]), stage.needs)

    def _counts(self, sample: Sample | Statistics) -> Array:
        """The class counts; NaN unless each row's observed features are those of a stage, or none."""
        if isinstance(sample, Statistics):
            return sample.count
        sizes = np.array([0, *(stage.features for stage in self.stages)])
        allowed = np.argsort(self.order)[None] < sizes[:, None]
        fits = (mask_of(sample)[:, None] == allowed[None]).all(2).any(1) | (sample.weights == 0)
        return poison(sample.class_weights().sum(1), fits.all())

    def for_pattern(self, observed: Any, **options: int) -> Model:
        return self if observed is None else route_for(self, self, observed, **options)

    def update(self, sample: Sample | Statistics, key: Array | None = None) -> Any:
        counts = self._counts(sample)
        stages = [stage.update(self._seen_by(stage, sample)) for stage in self.stages]
        stages = [dataclasses.replace(stage, nu=poison(stage.nu, ~jnp.isnan(counts))) for stage in stages]
        if len(stages) == 1:
            return dataclasses.replace(stages[0], c=self.c, alpha=self.alpha).with_counts(counts, sample.sampling)
        return dataclasses.replace(self, stages=tuple(stages)).with_counts(counts, sample.sampling)

    def effective(self) -> ChainedPopulation:
        stages: Any = tuple(stage.effective() for stage in self.whole_stages())
        return ChainedPopulation(poison(self.expected_c(), _all_sound(stages)), stages, self.order)

    def declared_noise(self) -> Any:
        return {"c": self.c_noise(), "stages": tuple(stage.declared_noise() for stage in self.whole_stages())}

    def sample_from(self, noise: Any) -> GaussianPopulation:
        drawn = [stage.sample_from(own) for stage, own in zip(self.whole_stages(), noise["stages"], strict=True)]
        mean, root = chained(drawn)
        back = np.argsort(self.order)
        factor = Factor(root) if self.order == tuple(sorted(self.order)) else Factor(root).select(jnp.asarray(back))
        return GaussianPopulation(poison(self.draw_c(noise["c"]), _all_sound(drawn)), mean[:, back], factor)

    def log_evidence(self, sample: Sample | Statistics) -> Array:
        counts = self._counts(sample)
        stages = self.whole_stages()
        total = stages[0].log_evidence(self._seen_by(stages[0], sample))
        for before, stage in itertools.pairwise(stages):
            statistics = self._seen_by(stage, sample)
            earlier = jnp.arange(before.features)
            given = stage.marginal(earlier).log_evidence(statistics.of_features(earlier))
            total += stage.log_evidence(statistics) - given
        return poison(total + self.log_label_evidence(counts, sample.sampling), ~jnp.isnan(counts).any())

    def has_independent_classes(self) -> bool:
        return not self.shared

    def keeps_its_form(self, sample: Sample) -> bool:
        """With one stage the update is a `GaussianModel`, which takes no gaps in a loop."""
        return len(self.stages) > 1

    def diagnose(self) -> None:
        check_class_prior(self)
        for stage in reversed(self.whole_stages()):
            try:
                stage.diagnose()
            except ValueError as error:
                features = sorted(self.order[: stage.features])
                raise ValueError(f"Counting the rows that have all of the features {features}: {error}") from None

    def diagnose_sample(self, sample: Sample) -> None:
        for stage in reversed(self.whole_stages()):
            stage.diagnose_sample(sample)


def _all_sound(populations: Any) -> Array:
    return ~jnp.isnan(jnp.stack([each.c for each in populations])).any()


def as_one_stage(model: NormalInverseWishart) -> MonotoneGaussianModel:
    """The same belief, for a general model."""
    stage = dataclasses.replace(model, c=None, alpha=None)
    return MonotoneGaussianModel(model.c, model.alpha, (stage,), tuple(range(model.features)))


@jit()
def _marginal(stage: NormalInverseWishart, features: Any) -> NormalInverseWishart:
    return stage.marginal(features)


def _refined(model: MonotoneGaussianModel, observed: np.ndarray) -> MonotoneGaussianModel | None:
    """The same belief, with a stage for each row of the mask; None if the rows and its stages are not all nested."""
    places = np.argsort(model.order)
    sizes = np.array([stage.features for stage in model.stages])
    sets = np.unique(np.vstack([places[None] < sizes[:, None], observed[observed.any(1)]]), axis=0)
    sets = sets[np.argsort(sets.sum(1), kind="stable")]
    if (sets[:-1] & ~sets[1:]).any():
        return None
    order = np.argsort(-sets.sum(0), kind="stable")
    stages = [_marginal(model.stages[np.searchsorted(sizes, size)], places[order[:size]]) for size in sets.sum(1)]
    return dataclasses.replace(model, stages=tuple(stages), order=tuple(order.tolist()))


def route_for(
    model: Model, staged: MonotoneGaussianModel, observed: Any, chains: int = CHAINS, draws: int = DRAWS
) -> Model:
    """What learns from rows with this mask for a general model: its `staged` form if they nest, or Gibbs sampling."""
    if len(staged.order) == 1:
        return staged
    if checks.is_traced(observed):
        return GibbsRoute(model, chains, draws, None)
    observed = np.asarray(observed)
    exact = _refined(staged, observed.reshape(-1, observed.shape[-1]))
    return GibbsRoute(model, chains, draws, room_for_gaps(observed)) if exact is None else exact
