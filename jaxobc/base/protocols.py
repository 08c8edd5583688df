"""What a population, a classifier and a model must offer, and the exact shortcuts that they may.

Methods work on one point and trust their arguments; the public functions check input and batch the points.
"""

import abc
import dataclasses
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.regions import Region
from jaxobc.base.types import Sampling, Tensor, pytree, static


@dataclasses.dataclass(frozen=True)
class Space:
    """Where points live: real vectors of shape (D,), or bins of shape ()."""

    shape: tuple[int, ...]
    bins: int | None = None

    def point(self, dtype: np.dtype) -> jax.ShapeDtypeStruct:
        """The shape and type of one point, among floats of this type."""
        return jax.ShapeDtypeStruct(self.shape, dtype if self.bins is None else jnp.int32)

    def __str__(self) -> str:
        return f"{self.shape[0]} features" if self.bins is None else f"{self.bins} bins"


@pytree
class Sample:
    """Checked training data: finite points, labels in range, and weights that are NaN if a check failed."""

    X: Array
    y: Array
    weights: Array
    classes: int = static()
    bins: int | None = static()

    @property
    def space(self) -> Space:
        return Space(self.X.shape[1:], self.bins)

    def bin_counts(self) -> Array:
        """(K, bins): the weight of each class in each bin."""
        counts = jnp.zeros((self.classes, self.bins), self.weights.dtype).at[self.y, self.X].add(self.weights)
        return counts * jnp.where(jnp.isnan(self.weights.sum()), np.nan, 1).astype(counts.dtype)

    def class_weights(self) -> Array:
        """(K, n): each row's weight in its own class, and 0 in the others."""
        member = self.y[None] == jnp.arange(self.classes, dtype=self.y.dtype)[:, None]
        return member.astype(self.weights.dtype) * self.weights[None]


class Needs(NamedTuple):
    """Which Gaussian sufficient statistics a consumer reads, beyond counts, means and pooled variances."""

    matrix: bool = False
    by_class: bool = False


class Thing(abc.ABC):
    """What populations, classifiers and models have in common."""

    @property
    @abc.abstractmethod
    def classes(self) -> int:
        """The number of classes."""

    @property
    @abc.abstractmethod
    def space(self) -> Space:
        """Where the points live."""

    @property
    def dtype(self) -> np.dtype:
        """The float type of the numbers held."""
        return checks.float_dtype(self)

    @abc.abstractmethod
    def is_batch(self) -> bool:
        """Whether the leaves have extra leading axes, as they do on coming out of ``vmap``."""

    def unrolled(self) -> Self:
        """The same thing in the form that computes fastest."""
        return self

    def select(self, features: Array) -> Any:
        """The marginal on these features."""
        raise ValueError(f"A {type(self).__name__} on {self.space} has no marginal.")

    def check_points(self, x: Array, observed: Array | None) -> None:
        """Raise a `ValueError` that says why these concrete points, (n, ...), cannot be handled, if they cannot."""

    def check(self) -> None:
        """Raise a `ValueError` that says what is wrong with the concrete values held, if anything is."""
        if any(np.isnan(leaf).any() for leaf in jax.tree.leaves(self)):
            raise ValueError(
                f"The {type(self).__name__} holds NaN, which marks bad input or an improper model under jit or "
                "vmap. Repeat the call that made it eagerly, on this one problem, to see the cause."
            )


class Population(Thing):
    """One joint distribution of features and labels."""

    c: Tensor  # class probabilities, (K,)

    @property
    def classes(self) -> int:
        return self.c.shape[-1]

    def is_batch(self) -> bool:
        return self.c.ndim > 1

    @abc.abstractmethod
    def log_density(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        """log f(x | y) for every class."""

    @abc.abstractmethod
    def noise(self) -> Any:
        """The noise requests behind one point."""

    @abc.abstractmethod
    def point(self, y: Array, noise: Any) -> Tensor:
        """A draw from class y."""

    def relative_log_density(self, x: Tensor, observed: Tensor | None = None) -> Tensor:
        """`log_density` up to a term common to the classes, which can keep far points from cancelling."""
        return self.log_density(x, observed)

    def contains(self, x: Tensor, observed: Tensor | None = None) -> Array:
        """Whether a point is within the domain of some class. Outside, its log density is minus infinity."""
        return jnp.asarray(True)

    def supported(self) -> Self:
        """The population with a stand-in density for any undefined class of probability 0."""
        return self

    def table(self) -> Array | None:
        """Shortcut: P(bin | class), (K, bins), of a discrete population."""
        return None

    def boundary(self, threshold: Array) -> Region | None:
        """Shortcut: the region where log f(x | 1) - log f(x | 0) + threshold is positive."""
        return None

    def mistakes(self, region: Region) -> Tensor | None:
        """Shortcut: the exact chance that each of two classes falls in the other's region."""
        return None

    def untransformed(self) -> "Population":
        """Shortcut: a simpler population with the same Bayes error."""
        return self

    def views(self) -> "Population | None":
        """Shortcut: a stack whose y-th member has the classes y, y + 1, ... in coordinates where the first is cheap."""
        return None

    def outline(self) -> tuple[Array, Array]:
        """Each class's rough centre and scale matrix, if the error of a plane is exact or can be smoothed."""
        raise ValueError(f"The error of a linear rule under this {type(self).__name__} cannot be minimised.")

    def smoothing_noise(self) -> Any:
        """The noise that `smoothed` takes, or None if the error of a plane needs no smoothing."""
        return None

    def smoothed(self, noise: Any) -> "Population":
        """An approximation under which the error of a plane is exact. The last axis of the noise counts draws."""
        return self


class Classifier(Thing):
    """A map from points to classes."""

    on_host = False
    """Whether it decides in Python, so that it should be given all its points at once."""

    @abc.abstractmethod
    def discriminant(self, x: Tensor, observed: Tensor | None = None) -> Array:
        """With two classes, a score that is positive for class 1."""

    def decide(self, x: Tensor, observed: Tensor | None = None) -> Array:
        """The class, or -1 if it is undefined."""
        score = self.discriminant(x, observed)
        return jnp.where(jnp.isnan(score), -1, (score > 0).astype(jnp.int32))

    def narrowed(self, population: Population) -> tuple[Population, "Classifier"]:
        """Shortcut: a simpler population and classifier with the same errors, as on the features that are read."""
        return population, self

    def region(self) -> Region | None:
        """Shortcut: with two classes, where class 1 is decided."""
        return None

    def adapted(self, classes: int | None, space: Space) -> Self:
        """The classifier for such points and classes, if it left them open."""
        return self

    def scores(self, x: Tensor) -> Tensor | None:
        """A continuous score for each class, of which the highest wins; None if there are only labels."""
        if self.classes != 2:
            return None
        return jnp.pad(self.discriminant(x)[None], (1, 0))

    @property
    def may_jump(self) -> bool:
        """Whether `scores` might not be continuous after all."""
        return False

    def astype(self, dtype: np.dtype) -> Self:
        """The classifier in a population's precision."""
        return jax.tree.map(lambda leaf: leaf.astype(dtype) if leaf.dtype.kind == "f" else leaf, self)


class Model(Thing):
    """A belief about which population is true: a prior or a posterior."""

    @property
    def needs(self) -> Needs | None:
        """The Gaussian statistics that `condition` accepts in place of a sample; None if it needs points."""
        return None

    @property
    def learns_c(self) -> bool:
        """Whether class counts can be evidence, so that `condition` must know how the sample was drawn."""
        return False

    def check_sample(self, sample: Sample, sampling: Sampling | None) -> None:
        """Raise a `ValueError` if the model cannot weigh this concrete sample."""

    @abc.abstractmethod
    def condition(self, sample: Any, sampling: Sampling | None) -> Self:
        """The posterior, with the same structure, shapes and dtypes."""

    @abc.abstractmethod
    def log_evidence(self, sample: Sample, sampling: Sampling | None) -> Array:
        """The log marginal likelihood of the points: with their labels if these were random, else given them."""

    @abc.abstractmethod
    def expected_c(self) -> Tensor:
        """The expected class probabilities."""

    @abc.abstractmethod
    def effective(self) -> Population:
        """The population whose joint density is the expected one; NaN if the model is improper."""

    @abc.abstractmethod
    def noise(self) -> Any:
        """The noise requests behind one population."""

    @abc.abstractmethod
    def draw(self, noise: Any) -> Population:
        """A population drawn from the model; NaN if the model is improper."""

    def untransformed(self) -> "Model":
        """Shortcut: a simpler model whose OBC has the same errors."""
        return self

    def left_out(
        self, sample: Sample, removed: Array, sampling: Sampling | None, observed: Array | None
    ) -> Array | None:
        """Shortcut: each row's log joint densities, (n, K), given the sample less `removed` of that row's weight.

        They are of the `observed` features, and may be off by a term common to the classes.
        """
        return None

    def expected_population(self) -> Population:
        """The population whose parameters are the expected ones; NaN if they do not exist."""
        raise ValueError(f"A {type(self).__name__} has no parameters to average. Use obc.rules.optimal.")

    def member_weights(self) -> Array | None:
        """Shortcut: the probabilities of the members of a finite model."""
        return None

    def member(self, index: Array) -> Population:
        """One member of a finite model."""
        raise NotImplementedError

    def error_variance(self, classifier: Classifier, loss: Tensor) -> Array | None:
        """Shortcut: the exact variance of a classifier's true error."""
        return None


K = TypeVar("K", bound=Thing)

_MAKERS = {
    "Model": "gaussian_model or update",
    "Population": "gaussian_population, draw_population or effective",
    "Classifier": "optimal_classifier, bayes_classifier or linear_classifier",
}


def expect(name: str, value: K, *kinds: type) -> K:
    """Require an argument to be one model, population or classifier, and not a batch of them."""
    if not isinstance(value, kinds):
        wanted = " or ".join(f"a {kind.__name__.lower()} (from {_MAKERS[kind.__name__]})" for kind in kinds)
        raise ValueError(f"{name} must be {wanted}, not a {type(value).__name__}.")
    if value.is_batch():
        raise ValueError(f"{name} is a batch. A call takes one problem: map it over the batch with jax.vmap.")
    return value


def expect_match(name: str, value: Thing, other_name: str, other: Thing) -> None:
    """Require two things to agree on their classes and points."""
    if (value.classes, value.space) != (other.classes, other.space):
        raise ValueError(
            f"{name} has {value.classes} classes and {value.space}, "
            f"but {other_name} has {other.classes} classes and {other.space}."
        )


def check_defined(c: Array, parameters: Array) -> None:
    """Raise if a class of probability 0 has the NaN parameters that stand for an improper model."""
    checks.require(
        ~(np.isnan(parameters).all(-1) & (np.asarray(c) == 0)),
        lambda y: (
            f"Class {y} has no density: its model is improper, which is allowed only because its probability "
            "is 0. Give it training points or a proper prior."
        ),
    )
