"""What a population, a model and a classifier are. Their methods take plain arrays, for one point or one problem.

All else is a function of these. A shortcut is a ``singledispatch`` function whose default is right for any family.
"""

import abc
from typing import TYPE_CHECKING, Any, NoReturn, dataclass_transform

import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.fields import converting, field
from jaxobc.base.functions import is_library_type
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.base.types import pytree, static

if TYPE_CHECKING:
    overridable = property
else:

    class overridable:
        """A property that a subclass may replace by a field, which `property` would forbid."""

        def __init__(self, function: Any) -> None:
            self.function = function
            self.__doc__ = function.__doc__

        def __get__(self, thing: Any, owner: type) -> Any:
            if thing is None:  # or a dataclass would take it for the field's default
                raise AttributeError(self.function.__name__)
            return self.function(thing)


def _absent(thing: Any, member: str, purpose: str) -> NoReturn:
    raise NotImplementedError(f"{type(thing).__name__} does not define {member}, which is needed {purpose}.")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field, static))
class Thing(abc.ABC):  # noqa: B024 (an absent method raises only when it is needed)
    """What populations, classifiers and models have in common. Every subclass is a frozen dataclass and a pytree."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__ != __name__:
            pytree(cls)
        if not is_library_type(cls):
            cls.__init__ = converting(cls.__init__, not issubclass(cls, Classifier))  # type: ignore[method-assign]

    @overridable
    def classes(self) -> int:
        """The number of classes K: the length of `c`, unless it is overridden."""
        c = getattr(self, "c", None)
        return _absent(self, "c or classes", "to count the classes") if c is None else c.shape[-1]

    @overridable
    def space(self) -> Space:
        """Where the points live: `Reals`, `Counts` or `Bins`."""
        _absent(self, "space", "to know its points: obc.Reals(D), obc.Counts(D) or obc.Bins(n)")

    @property
    def dtype(self) -> np.dtype:
        """The float type of the numbers held."""
        return checks.float_dtype(self)


class Population(Thing):
    """One joint distribution of features and labels. Subclass it for a family of your own.

    A subclass has a field `c`, the class probabilities, (K,); a `space`; and the methods below.
    """

    if TYPE_CHECKING:

        @property
        def c(self) -> Any: ...

    def log_density(self, x: Array) -> Array:
        """log f(x | y) of one point for every class, (K,). Each density is normalised, and 0 gives minus infinity."""
        _absent(self, "log_density(x)", "for class probabilities, Bayes classifiers and derivatives")

    def sample(self, key: Array, y: Array) -> Array:
        """One point of class y, whose density is that of `log_density`. y is a traced integer."""
        _absent(self, "sample(key, y)", "to draw points and to sample errors")


class Model(Thing):
    """A belief about which population is true: a prior or a posterior. Subclass it for a family of your own.

    A subclass has a `space`; a field `c` of known class probabilities, or else `classes`; and the methods below.
    """

    @overridable
    def reads(self) -> tuple[str, ...]:
        """Which of a sample's "observed" and "exposure" its methods honour. A sample with any other is refused."""
        return ()

    def update(self, sample: Sample, key: Array | None) -> "Model":
        """The posterior, which may be another kind of model. A row of weight w counts as w copies of its point.

        `key` is None unless the caller gave one. A study always does.
        """
        _absent(self, "update(sample, key)", "to learn from data")

    def effective(self) -> Population:
        """The population whose joint density c[y] f(x | y) is the average of those that `sample` draws."""
        _absent(self, "effective()", "for the optimal classifier and the error estimate")

    def sample(self, key: Array) -> Population:
        """One population, drawn from the belief."""
        _absent(self, "sample(key)", "to draw populations, as a study's truth and an estimate's RMS do")

    def log_evidence(self, sample: Sample) -> Array:
        """The log marginal likelihood of the points given their labels, a scalar."""
        _absent(self, "log_evidence(sample)", "to weigh, check or tune a model by its evidence")


class Classifier(Thing):
    """A map from points to classes. A subclass of your own has `classes`, a `space` and `scores`."""

    def scores(self, x: Array) -> Array:
        """A score of one point for every class, (K,). The highest wins, and a tie goes to the lowest class."""
        _absent(self, "scores(x)", "to classify")
