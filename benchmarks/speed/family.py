"""A family as a user would write it, in plain JAX: Gaussian classes of unknown means and known covariances."""

import jax

import jaxobc as obc


class Gaussians(obc.Population):
    c: jax.Array
    mean: jax.Array
    cov: jax.Array

    @property
    def space(self):
        return obc.Reals(self.mean.shape[-1])

    def log_density(self, x):
        return jax.vmap(jax.scipy.stats.multivariate_normal.logpdf, (None, 0, 0))(x, self.mean, self.cov)

    def sample(self, key, y):
        return jax.random.multivariate_normal(key, self.mean[y], self.cov[y])


class UnknownMeans(obc.Model):
    c: jax.Array
    m: jax.Array
    nu: jax.Array
    cov: jax.Array

    @property
    def space(self):
        return obc.Reals(self.m.shape[-1])

    def update(self, sample, key):
        weights = sample.class_weights()
        nu = self.nu + weights.sum(1)
        m = (self.nu[:, None] * self.m + weights @ sample.X) / nu[:, None]
        return UnknownMeans(self.c, m, nu, self.cov)

    def effective(self):
        return Gaussians(self.c, self.m, self.cov * (1 + 1 / self.nu)[:, None, None])

    def sample(self, key):
        mean = jax.random.multivariate_normal(key, self.m, self.cov / self.nu[:, None, None])
        return Gaussians(self.c, mean, self.cov)
