"""Robust classifiers: chosen from a model alone, among all classifiers or within a family."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.protocols import Classifier, Model, Population, expect
from jaxobc.base.types import Data
from jaxobc.classifiers.bayes import best_for
from jaxobc.inference.classification import optimal_classifier
from jaxobc.inference.posterior_errors import batch_size, member_errors
from jaxobc.numerics import tensors as tx
from jaxobc.numerics.batching import in_batches, varying_as
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.noise import fill, seed_of
from jaxobc.populations.mixture import mixture
from jaxobc.risk import routes
from jaxobc.risk.errors import as_options
from jaxobc.risk.routes import SAMPLES, Route

_ROUNDS = 200


def intrinsically_robust_classifier(model: Model, *, loss: Data = None) -> Classifier:
    """The intrinsically Bayesian robust classifier: the least expected error of all. It is the OBC of the prior."""
    return optimal_classifier(model, loss=loss)


def _marked(classifier: Classifier, scores: Array) -> Classifier:
    return tx.poison_all(tx.pack(classifier), jnp.isfinite(scores).all())


@functools.partial(jax.jit, static_argnums=(3, 4))
def _model_constrained(model: Model, loss: Array | None, key: Array | None, route: Route, draws: int) -> Classifier:
    weights = model.member_weights()

    def candidate(model: Model, index: Array) -> Population:
        if weights is not None:
            return model.member(index).unrolled()
        seed = seed_of(routes.key_for_sampling(f"candidates from a {type(model).__name__}", key, route))
        return model.unrolled().draw(fill({"candidate": model.noise()}, seed, model.dtype, index)["candidate"])

    fixed, fixed_loss = jax.lax.stop_gradient((model, loss))  # the winner moves with the model; the choice does not
    effective = fixed.unrolled().effective()

    def score(index: Array) -> Array:
        return routes.error(effective, best_for(candidate(fixed, index), fixed_loss), fixed_loss, key, route).value

    indices = jnp.arange(draws if weights is None else len(weights), dtype=jnp.uint32)
    scores = in_batches(score, indices, batch_size(model, route.samples * (1 if weights is None else len(weights))))
    return _marked(best_for(candidate(model, indices[jnp.argmin(scores)]), loss), scores)


def model_constrained_classifier(
    model: Model, *, loss: Data = None, key: Array | None = None, samples: int = SAMPLES, draws: int = 256
) -> Classifier:
    """The Bayes classifier of one of a model's members that has the least expected error.

    It is never better than the intrinsically robust classifier.

    Args:
        model: A finite model's members are all tried; any other's are drawn.
        loss: As in `true_error`, and so are `key` and `samples`.
        draws: The number of members to draw.
    """
    options = as_options(expect("model", model, Model), loss, key, samples, "auto")
    draws = checks.whole_number("draws", draws, 1, 2**24)
    classifier = _model_constrained(model, *options, draws)
    return checks.explained(classifier, model)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _minimax(model: Model, loss: Array | None, key: Array | None, route: Route, among: str) -> Classifier:
    fixed, fixed_loss = jax.lax.stop_gradient((model, loss))
    prior = fixed.member_weights()
    assert prior is not None
    indices = jnp.arange(len(prior), dtype=jnp.int32)

    def errors(population: Population) -> Array:
        return member_errors(fixed, best_for(population, fixed_loss), fixed_loss, key, route).errors.value

    worst = jax.lax.map(lambda index: errors(fixed.member(index).unrolled()).max(), indices)
    if among == "members":
        return _marked(best_for(model.member(jnp.argmin(worst)), loss), worst + prior)
    message = "The minimax classifier among mixtures is found by a search that has no derivative. Stop its gradient."
    model, loss = no_derivative((model, loss), message)
    members = jax.vmap(fixed.member)(indices)

    def play(logits: Array, round_: Array) -> tuple[Array, Any]:
        """Nature moves weight to the members that hurt. The first two rounds try the prior and the best member."""
        opening = jnp.where(round_ == 0, prior, indices == jnp.argmin(worst))
        weights = jnp.where(round_ < 2, opening, jax.nn.softmax(logits))
        suffered = errors(mixture(members, weights))
        step = tx.divide(suffered - suffered.max(), jnp.ptp(suffered)) * (round_ >= 2) * 0.97**round_
        return logits + step, (weights, suffered.max())

    _, (weights, worst) = jax.lax.scan(
        play, varying_as(jnp.zeros_like(prior), worst), jnp.arange(_ROUNDS, dtype=prior.dtype)
    )
    return _marked(best_for(mixture(jax.vmap(model.member)(indices), weights[jnp.argmin(worst)]), loss), worst)


def minimax_classifier(
    model: Model,
    *,
    among: Literal["members", "mixtures"] = "members",
    loss: Data = None,
    key: Array | None = None,
    samples: int = SAMPLES,
) -> Classifier:
    """The classifier whose worst error over the members of a finite model is least, whatever their weights.

    Args:
        model: A finite model.
        among: "members" chooses among the members' own Bayes classifiers, as Dalton and Dougherty do. "mixtures"
            searches the Bayes classifiers of all weightings of the members for the least favourable one; its worst
            case is no higher than that, or than the OBC's.
        loss: As in `true_error`, and so are `key` and `samples`.
    """
    if expect("model", model, Model).member_weights() is None:
        raise ValueError("minimax_classifier needs a finite set of populations: make the model with finite_model.")
    options = as_options(model, loss, key, samples, "auto")
    return checks.explained(_minimax(model, *options, checks.one_of("among", among, ("members", "mixtures"))), model)
