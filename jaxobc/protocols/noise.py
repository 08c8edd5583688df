"""The random numbers that a user's family may declare."""

from jaxobc.base import checks
from jaxobc.numerics.random.noise import Normal, Request, Uniform


class _CheckedShape(Request):
    def __post_init__(self) -> None:
        name = f"Each size in the shape of {type(self).__name__}"
        sizes = self.shape if isinstance(self.shape, tuple | list) else (self.shape,)
        shape = tuple(checks.whole_number(name, size, 0, checks.MAX_ELEMENTS) for size in sizes)
        object.__setattr__(self, "shape", shape)


class NormalNoise(_CheckedShape, Normal):
    """A request for standard normal draws, in your own family's sampler.

    Return it from `declared_noise`, and `sample_from` gets an array of independent draws in its place. The library
    makes such noise quasi-random in an error's integral, so the standard error is smaller than with a key.

    Args:
        shape: That of the array: a size, or a tuple of sizes. By default it is a scalar.

    Raises:
        ValueError: If a size is negative, traced or not whole.

    Examples:
        >>> class Shifted(obc.Population):
        ...     c: jax.Array
        ...     mean: jax.Array
        ...     space = obc.Reals(2)
        ...
        ...     def declared_noise(self):
        ...         return obc.NormalNoise(2)
        ...
        ...     def sample_from(self, y, noise):
        ...         return self.mean[y] + noise
        >>> truth = Shifted([0.5, 0.5], [[-1.0, 0.0], [1.0, 0.0]])
        >>> print(f"{obc.true_error(truth, obc.linear_classifier([1, 0], 0), key=jax.random.key(0)).value:.2f}")
        0.16
    """


class UniformNoise(_CheckedShape, Uniform):
    """A request for uniform draws, in your own family's sampler.

    It is used as `NormalNoise` is. The draws are strictly between 0 and 1, so their logs are finite.

    Args:
        shape: That of the array: a size, or a tuple of sizes. By default it is a scalar.

    Raises:
        ValueError: If a size is negative, traced or not whole.

    Examples:
        >>> class Waits(obc.Population):
        ...     c: jax.Array
        ...     rate: jax.Array
        ...     space = obc.Reals(1)
        ...
        ...     def declared_noise(self):
        ...         return obc.UniformNoise(1)
        ...
        ...     def sample_from(self, y, noise):
        ...         return -jax.numpy.log(noise) / self.rate[y]
        >>> X, y = obc.draw_sample(jax.random.key(0), Waits([0.5, 0.5], [1.0, 4.0]), (3, 3))
        >>> X.shape, bool((X > 0).all())
        ((6, 1), True)
    """
