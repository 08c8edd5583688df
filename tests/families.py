"""Families as a user writes them, with public names alone. The Poisson-gamma one and `Waits` are the manual's."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

import jaxobc as obc

_PAGE = {"__name__": __name__}
_TEXT = (Path(__file__).parents[1] / "docs/your-own-family.md").read_text()
exec(re.findall(r"```python\n(.*?)```", _TEXT, re.S)[0], _PAGE)
exec(re.findall(r"```python\n(class Waits.*?)\n\n\n", _TEXT, re.S)[0], _PAGE)
Rates = _PAGE["Rates"]
NegativeBinomial = _PAGE["NegativeBinomial"]
Belief = _PAGE["Belief"]
Waits = _PAGE["Waits"]


class Normal(obc.Population):
    c: jax.Array
    mean: jax.Array
    variance: jax.Array

    @property
    def space(self):
        return obc.Reals(self.mean.shape[-1])

    def log_density(self, x):
        assert isinstance(x, jax.Array) and isinstance(self.mean, jax.Array)
        return norm.logpdf(x[None], self.mean, jnp.sqrt(self.variance)[:, None]).sum(1)

    def sample(self, key, y):
        return self.mean[y] + jnp.sqrt(self.variance[y]) * jax.random.normal(key, self.space.shape, self.mean.dtype)


class Means(obc.Model):
    """The library's model with Sigma = I."""

    c: jax.Array
    m: jax.Array = obc.field(constraint="real")
    nu: jax.Array = obc.field(constraint="positive")

    @property
    def space(self):
        return obc.Reals(self.m.shape[-1])

    def update(self, sample, key):
        weights = sample.class_weights()
        nu = self.nu + weights.sum(1)
        return type(self)(self.c, (self.nu[:, None] * self.m + weights @ sample.X) / nu[:, None], nu)

    def effective(self):
        return Normal(self.c, self.m, 1 + 1 / self.nu)

    def sample(self, key):
        mean = self.m + jax.random.normal(key, self.m.shape, self.m.dtype) / jnp.sqrt(self.nu)[:, None]
        return Normal(self.c, mean, jnp.ones_like(self.nu))

    def log_evidence(self, sample):
        def log_integral(model):
            return (model.nu[:, None] * model.m**2 - jnp.log(model.nu)[:, None]).sum() / 2

        at_zero = sample.weights @ norm.logpdf(sample.X).sum(1)
        return log_integral(Means.update(self, sample, None)) - log_integral(self) + at_zero


class Drawn(Means):
    """Its posterior is a set of draws, as an MCMC update's is."""

    def update(self, sample, key):
        exact = Means(self.c, self.m, self.nu).update(sample, None)
        return obc.finite_model(jax.vmap(exact.sample)(jax.random.split(key, 256)))


class FullNormal(Normal):
    """With all the optional methods, and no `sample` of its own."""

    sample = obc.Population.sample

    def declared_noise(self):
        return obc.NormalNoise(self.space.shape)

    def sample_from(self, y, noise):
        return self.mean[y] + jnp.sqrt(self.variance[y]) * noise

    def marginal(self, features):
        return type(self)(self.c, self.mean[:, features], self.variance)


class FullMeans(Means):
    """With all the optional methods, and no `sample` of its own."""

    sample = obc.Model.sample

    def effective(self):
        return FullNormal(self.c, self.m, 1 + 1 / self.nu)

    def expected_population(self):
        return FullNormal(self.c, self.m, jnp.ones_like(self.nu))

    def declared_noise(self):
        return {"mean": obc.NormalNoise(self.m.shape)}

    def sample_from(self, noise):
        return FullNormal(self.c, self.m + noise["mean"] / jnp.sqrt(self.nu)[:, None], jnp.ones_like(self.nu))

    def marginal(self, features):
        return type(self)(self.c, self.m[:, features], self.nu)


class Table(obc.Population):
    c: jax.Array
    p: jax.Array = obc.field(constraint="simplex")

    @property
    def space(self):
        return obc.Bins(self.p.shape[-1])

    def log_density(self, x):
        return jnp.log(self.p[:, x])

    def sample(self, key, y):
        return jax.random.categorical(key, jnp.log(self.p[y]))


class Net(obc.Classifier):
    W: jax.Array
    b: jax.Array

    @property
    def classes(self):
        return len(self.b)

    @property
    def space(self):
        return obc.Reals(self.W.shape[1])

    def scores(self, x):
        return self.W @ x + self.b


MEANS = {"c": [0.4, 0.6], "m": [[0.0, 0.0], [1.0, 0.5]], "nu": [2.0, 3.0]}
