"""The protocol of a population."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.things import Thing, defines, hook, name_of, unwrapped
from jaxobc.numerics.random.noise import Bits, fill, key_of, seed_of


class Population(Thing, is_protocol=True):
    """The base class of joint distributions of features and labels.

    A subclass has a field `c`, the class probabilities, (K,); a `space`; `log_density`; and `sample`, or else
    `declared_noise` and `sample_from`. It may add `marginal`, `project` and `at_exposure`. A method that is left out
    raises when it is needed: `NotImplementedError`, or `ValueError` for one of those last three.

    It is a frozen dataclass and a pytree, and turns lists into arrays. A Series or frame labelled 0, 1, ... is read in
    that order. A field may also be a pytree, such as a network's parameters, or one of the library's objects. Counts
    are held as floats, and a bin is one integer.

    Integers in a field stay integers, and so cannot be tuned or differentiated, unless its `field` has a constraint.
    The class probabilities `c` always become floats.

    For positive or bounded features, use `Reals` and a `log_density` of minus infinity elsewhere. The Bayes classifier
    is undefined where every class has density 0, so `estimators.bolstered`, whose kernels reach there, fails. To use
    it, describe the logs of the features instead.

    Examples:
        >>> class Laplace(obc.Population):
        ...     c: jax.Array
        ...     centre: jax.Array
        ...     space = obc.Reals(1)
        ...
        ...     def log_density(self, x):
        ...         return jax.scipy.stats.laplace.logpdf(x[0], self.centre)
        ...
        ...     def sample(self, key, y):
        ...         return self.centre[y] + jax.random.laplace(key, (1,))
        >>> print(f"{obc.predict_proba(Laplace([0.5, 0.5], [0.0, 1.0]), [2.0])[1]:.3f}")
        0.731
    """

    if TYPE_CHECKING:

        @property
        def c(self) -> Any: ...

    @hook
    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        """log f(x | y) of one point for every class, (K,). Each density is normalised, and 0 gives minus infinity.

        The library's families integrate out the features that are not `observed`. Yours is called with x alone.
        """
        self._absent("log_density(x)", "for class probabilities, Bayes classifiers and derivatives")

    @hook
    def sample(self, key: Array, y: Array) -> Array:
        """One point of class y, whose density is that of `log_density`. y is a traced integer."""
        if not defines(self, "sample_from"):
            self._absent("sample(key, y)", "to draw points and to sample errors")
        return self.sample_from(jnp.asarray(y, jnp.int32), fill(self.declared_noise(), seed_of(key), self.dtype))

    @hook
    def declared_noise(self) -> Any:
        """The random numbers behind one point: a `NormalNoise`, a `UniformNoise`, or a pytree of them.

        Define it with `sample_from`, in place of `sample`, and the library can make them quasi-random. `NormalNoise`
        has an example. Anything else that it returns, or one method without the other, raises a `ValueError`.
        """
        return Bits((2,))

    @hook
    def sample_from(self, y: Array, noise: Any) -> Array:
        """One point of class y, (D,) or one bin, made from the noise that was declared.

        `noise` is the pytree of `declared_noise`, with an array of draws in place of each request. A point of NaN, or
        the bin -1, marks a failure.
        """
        return self.sample(key_of(noise), y)

    @hook
    def is_pathwise(self) -> bool:
        """Whether its points are known to be smooth in its parameters. If not, a derivative uses the score function."""
        return False

    @hook
    def relative_log_density(self, x: Array, observed: Array | None = None) -> Array:
        """`log_density` up to a term common to the classes, which can keep far points from cancelling."""
        return self.log_density(x, observed)

    @hook
    def in_support(self, x: Array, observed: Array | None = None) -> Array:
        """Whether a point is within the domain of some class. Outside, its log density is minus infinity."""
        return jnp.asarray(True)

    @hook
    def project(self, A: Array) -> Any:
        """The population of A x, for a traced matrix (d, D) of rank d. `jaxobc.project` calls it.

        The result may be of another class. A `ValueError` is raised unless it has the same classes and d features.
        """
        raise ValueError(
            f"A {name_of(self)} has no exact projection. Draw points from it and project those, or use marginal to "
            "keep some features, or transform for a square A."
        )

    @hook
    def fill_empty_classes(self) -> Any:
        """The population with a stand-in density for any undefined class of probability 0."""
        return self

    @hook
    def bin_table(self) -> Array | None:
        """P(bin | class), (K, bins), or None if the points are not bins."""
        if self.space.bins is None or not defines(unwrapped(self), "log_density"):
            return None
        return jnp.exp(jax.vmap(self.log_density, out_axes=1)(jnp.arange(self.space.bins, dtype=jnp.int32)))

    @hook
    def has_rows(self) -> bool:
        """Whether its real points are confined to some rows. Its `log_density` is then the probability of a row."""
        return False

    @hook
    def support_rows(self) -> Array:
        """Those rows, (n, D). Equal ones each count."""
        self._absent("support_rows()", "beside has_rows")


def check_densities(population: Population, x: Array) -> None:
    """Raise for the first of these concrete points at which a user's densities are undefined, or all 0."""
    logs = np.asarray(jax.vmap(population.log_density)(x))
    checks.require(~np.isnan(logs), lambda row, _: f"log_density gives NaN at the point {np.asarray(x[row])}.")
    checks.require(
        ((logs > -np.inf) & (np.asarray(population.c) > 0)[None]).any(1),
        lambda row: f"The point {np.asarray(x[row])} has density 0 in every class, so it has no class.",
    )
