"""Robust classifiers: chosen from a model alone, among all classifiers or within a family."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.expect import expect
from jaxobc.base.poison import poison_all
from jaxobc.base.things import name_of
from jaxobc.base.types import Data
from jaxobc.classifiers.bayes import best_for
from jaxobc.compiler.batching import varying_as
from jaxobc.compiler.calls import jit
from jaxobc.inference.classification import optimal_classifier
from jaxobc.inference.spread import by_index, on_members
from jaxobc.numerics.derivatives import no_derivative
from jaxobc.numerics.random.noise import fill, seed_of
from jaxobc.numerics.special import divide
from jaxobc.populations.exposed import if_exposed
from jaxobc.populations.mixture import mixture
from jaxobc.protocols import Classifier, Model, Population
from jaxobc.risk import routes
from jaxobc.risk.errors import as_options
from jaxobc.risk.routes import SAMPLES, Route

_ROUNDS = 200


def intrinsically_robust_classifier(model: Model, *, loss: Data = None) -> Classifier:
    """The classifier with the least expected error under a prior alone.

    This is the intrinsically Bayesian robust classifier, which is the OBC of the prior.

    Raises:
        ValueError: If the model is improper.

    Examples:
        >>> model = obc.discrete_model(beta=[[8, 2], [3, 7]])
        >>> obc.predict(obc.intrinsically_robust_classifier(model), [0, 1]).tolist()
        [0, 1]
    """
    return optimal_classifier(model, loss=loss)


def _nan_if_unscored(classifier: Classifier, scores: Array) -> Classifier:
    return poison_all(classifier, jnp.isfinite(scores).all())


@jit(3, 4)
def _model_constrained(model: Model, loss: Array | None, key: Array | None, route: Route, draws: int) -> Classifier:
    weights = model.member_weights()

    def candidate(model: Model, index: Array) -> Population:
        if weights is not None:
            return model.member_at(index)
        seed = seed_of(routes.key_for_sampling(f"candidates from a {name_of(model)}", key, route))
        return model.sample_from(fill({"candidate": model.declared_noise()}, seed, model.dtype, index)["candidate"])

    fixed, fixed_loss = jax.lax.stop_gradient((model, loss))  # the winner moves with the model; the choice does not
    effective = fixed.effective()

    def score(index: Array) -> Array:
        return routes.error(effective, best_for(candidate(fixed, index), fixed_loss), fixed_loss, key, route).value

    indices = jnp.arange(draws if weights is None else len(weights), dtype=jnp.uint32)
    scores = by_index(fixed, score, indices, route.samples * (1 if weights is None else len(weights)))
    return _nan_if_unscored(best_for(candidate(model, indices[jnp.argmin(scores)]), loss), scores)


def model_constrained_classifier(
    model: Model,
    *,
    loss: Data = None,
    key: Array | None = None,
    samples: int = SAMPLES,
    draws: int = 256,
    exposure: Data = None,
) -> Classifier:
    """The best on average among the Bayes classifiers of a model's populations.

    Its expected error is never lower than that of the intrinsically robust classifier.

    Args:
        model: A finite model's members are all tried; any other's are drawn.
        loss: As in `true_error`, and so are `key`, `samples` and `exposure`.
        draws: The number of members to draw.

    Raises:
        ValueError: If the model is improper, or something must be sampled and there is no `key`.

    Examples:
        >>> pair = [obc.discrete_population(p=[[a, 1 - a], [0.3, 0.7]]) for a in (0.9, 0.2)]
        >>> obc.predict(obc.model_constrained_classifier(obc.finite_model(pair)), [0, 1]).tolist()
        [0, 1]
    """
    model = if_exposed(expect("model", model, Model), exposure)
    options = as_options(model, loss, key, samples, "auto")
    draws = checks.whole_number("draws", draws, 1, 2**24)
    classifier = _model_constrained(model, *options, draws)
    return checks.explained(classifier, model)


@jit(3, 4)
def _minimax(model: Model, loss: Array | None, key: Array | None, route: Route, among: str) -> Classifier:
    fixed, fixed_loss = jax.lax.stop_gradient((model, loss))
    prior = fixed.member_weights()
    assert prior is not None
    indices = jnp.arange(len(prior), dtype=jnp.int32)

    def errors(population: Population) -> Array:
        rule = best_for(population, fixed_loss)
        spread = on_members(fixed, lambda member, *rest: routes.error(member, rule, fixed_loss, *rest), key, route)
        return spread.values.value

    worst = jax.lax.map(lambda index: errors(fixed.member_at(index)).max(), indices)
    if among == "members":
        return _nan_if_unscored(best_for(model.member_at(jnp.argmin(worst)), loss), worst + prior)
    message = "The minimax classifier among mixtures is found by a search that has no derivative. Stop its gradient."
    model, loss = no_derivative((model, loss), message)
    members = jax.vmap(fixed.member_at)(indices)

    def play(logits: Array, round_: Array) -> tuple[Array, Any]:
        """Nature moves weight to the members that hurt. The first two rounds try the prior and the best member."""
        opening = jnp.where(round_ == 0, prior, jax.nn.one_hot(jnp.argmin(worst), len(prior), dtype=prior.dtype))
        weights = jnp.where(round_ < 2, opening, jax.nn.softmax(logits))
        suffered = errors(mixture(members, weights))
        step = divide(suffered - suffered.max(), jnp.ptp(suffered)) * jnp.where(round_ >= 2, 0.97**round_, 0)
        return logits + step, (weights, suffered.max())

    start = varying_as(jnp.zeros_like(prior), worst)
    _, (weights, worst) = jax.lax.scan(play, start, jnp.arange(_ROUNDS, dtype=prior.dtype))
    least_favourable = mixture(jax.vmap(model.member_at)(indices), weights[jnp.argmin(worst)])
    return _nan_if_unscored(best_for(least_favourable, loss), worst)


def minimax_classifier(
    model: Model,
    *,
    among: Literal["members", "mixtures"] = "members",
    loss: Data = None,
    key: Array | None = None,
    samples: int = SAMPLES,
    exposure: Data = None,
) -> Classifier:
    """The classifier whose worst error over a finite model's populations is least.

    The worst case is over all the members, whatever their weights.

    Args:
        model: A finite model.
        among: "members" chooses among the members' own Bayes classifiers, as Dalton and Dougherty do. "mixtures"
            tries the Bayes classifiers of 200 weightings of the members, in a search for the least favourable one. Its
            worst error is no higher than with "members", or than the OBC's.
        loss: As in `true_error`, and so are `key`, `samples` and `exposure`.

    Raises:
        ValueError: If the model is not a finite one.

    Examples:
        >>> pair = [obc.discrete_population(p=[[a, 1 - a], [0.3, 0.7]]) for a in (0.9, 0.2)]
        >>> obc.predict(obc.minimax_classifier(obc.finite_model(pair)), [0, 1]).tolist()
        [0, 1]
    """
    if expect("model", model, Model).member_weights() is None:
        raise ValueError("minimax_classifier needs a finite set of populations: make the model with finite_model.")
    model = if_exposed(model, exposure)
    options = as_options(model, loss, key, samples, "auto")
    return checks.explained(_minimax(model, *options, checks.one_of("among", among, ("members", "mixtures"))), model)
