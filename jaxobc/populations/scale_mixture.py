"""Classes of independent features, each a mixture of t densities about one centre."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.spaces import Space
from jaxobc.numerics.derivatives import no_derivative_of_choice
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.random.counts import category
from jaxobc.numerics.random.gamma import gamma_noise
from jaxobc.numerics.random.noise import Position, Uniform
from jaxobc.numerics.special import student
from jaxobc.populations.mixture import MixturePopulation
from jaxobc.populations.student import StudentPopulation, studentised
from jaxobc.protocols import Population


def drawn_dofs(dof: Array, log_shares: Array, uniform: Array) -> Array:
    """One of each last axis's dofs, for each uniform draw."""
    shares = no_derivative_of_choice(jnp.exp(log_shares)).reshape(uniform.size, -1)
    index = jax.vmap(category)(shares, uniform.ravel()).reshape(*uniform.shape, 1)
    return jnp.take_along_axis(dof, index, -1)[..., 0]


class ScaleMixturePopulation(Population):
    """A feature is mean + width Z / chi(dof), for a normal Z and a dof drawn from its own list.

    Attributes:
        c: Class probabilities, (K,).
        mean: (K, D), and so is `width`.
        dof: (K, D, terms).
        log_shares: The log probability of each dof, (K, D, terms).
    """

    c: Array
    mean: Array
    width: Array
    dof: Array
    log_shares: Array

    @property
    def space(self) -> Space:
        return Space(self.mean.shape[-1:])

    def simplest(self) -> Population:
        """With one feature, a mixture of Student populations, under which a cut has an exact error."""
        if self.space.shape != (1,):
            return self

        def member(dof: Array) -> StudentPopulation:
            return StudentPopulation(self.c, self.mean, Factor(self.width / jnp.sqrt(dof)[:, None], full=False), dof)

        return MixturePopulation(self.c, jax.vmap(member)(self.dof[:, 0].T), jnp.exp(self.log_shares[:, 0].T))

    def log_density(self, x: Array, observed: Array | None = None) -> Array:
        offset = x[None] - self.mean
        seen = True if observed is None else observed[None]
        u = jnp.where(seen, offset, 0) / self.width
        far = abs(u) > 1e9  # the square may be past the float range
        kernel = jnp.where(far, 2 * jnp.log(abs(jnp.where(far, u, 1))), jnp.log1p(jnp.where(far, 0, u) ** 2))
        peaks = self.log_shares + student.log_normaliser(self.dof, 1) + jnp.log(self.dof) / 2
        logs = jax.nn.logsumexp(peaks - (self.dof + 1) / 2 * kernel[..., None], -1) - jnp.log(self.width)
        return jnp.where(seen, logs, 0).sum(-1)

    def declared_noise(self) -> Any:
        shape = self.space.shape
        return {"normal": Position(shape), "radius": gamma_noise(*shape), "term": Uniform(shape)}

    def sample_from(self, y: Array, noise: Any) -> Array:
        dofs = jax.vmap(drawn_dofs, (0, 0, None))(self.dof, self.log_shares, noise["term"])[y]
        return self.mean[y] + self.width[y] * studentised(dofs, noise) / jnp.sqrt(dofs)

    def marginal(self, features: Array) -> Population:
        kept = {name: getattr(self, name)[:, features] for name in ("mean", "width", "dof", "log_shares")}
        return dataclasses.replace(self, **kept).simplest()
