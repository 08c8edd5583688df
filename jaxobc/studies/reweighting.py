"""Guards for users' code where a weight of 0 is all that leaves a row out."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base.expect import expect
from jaxobc.base.samples import Sample
from jaxobc.base.spaces import Space
from jaxobc.base.things import holds_users_thing, is_users_thing
from jaxobc.base.types import Data, pytree
from jaxobc.compiler.closures import explicit
from jaxobc.compiler.jaxprs import inputs_read
from jaxobc.models.mixture import MixtureModel
from jaxobc.populations.members import member_of
from jaxobc.protocols import Classifier, Model
from jaxobc.studies.protocols import Rule
from jaxobc.studies.users import UserRule

_NEED = "but resampling and rules.complete_rows leave a row out by giving it weight 0"
_RULE_IGNORES = (
    f"Your rule reads X or y and ignores weights, {_NEED}. Count each row as many times as its weight: for one, pass "
    "weights on to obc.update or to the rule that you call."
)
_MODEL_IGNORES = (
    f"{{}}.update reads the sample and ignores its weights, {_NEED}. Count each row as many times as its weight, with "
    "sample.weights or sample.class_weights()."
)


def _require_weights(fit: Callable[[Array, Array, Array], Any], X: Any, y: Any, weights: Any, message: str) -> None:
    reads_X, reads_y, reads_weights = inputs_read(jax.make_jaxpr(fit)(X, y, weights))
    if (reads_X or reads_y) and not reads_weights:
        raise ValueError(message)


@pytree
class _CheckedRule(UserRule):
    """A user's rule that is refused if its classifier depends on the rows and not on their weights."""

    def __call__(self, key: Any, X: Data, y: Data, weights: Data = None, loss: Data = None) -> Classifier:
        def fit(X: Array, y: Array, weights: Array) -> Classifier:
            classifier = expect("What a rule returns", self.function(key, X, y, weights, loss), Classifier)
            space = Space(X.shape[1:], None if X.ndim > 1 else 1)
            return explicit(classifier, space, weights.dtype)

        _require_weights(fit, X, y, weights, _RULE_IGNORES)
        return self.function(key, X, y, weights, loss)


def _check_model(model: Model, rows: int) -> None:
    def fit(X: Array, y: Array, weights: Array) -> Model:
        return model.update(Sample(X, y, weights, model.classes, model.space.bins, "stratified"), jax.random.key(0))

    point = model.space.point(model.dtype)
    X = jax.ShapeDtypeStruct((rows, *point.shape), point.dtype)
    y = jax.ShapeDtypeStruct((rows,), jnp.int32)
    weights = jax.ShapeDtypeStruct((rows,), model.dtype)
    _require_weights(fit, X, y, weights, _MODEL_IGNORES.format(type(model).__name__))


def check_models(tree: Any, rows: int) -> None:
    """Refuse a user's model in a pytree, if its update ignores the weights of so many rows."""
    stops = UserRule, MixtureModel
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, stops) or is_users_thing(node)):
        if isinstance(node, MixtureModel):
            members = node.members
            if holds_users_thing(members):
                check_models(members if isinstance(members, tuple) else member_of(members, 0), rows)
        elif isinstance(node, Model):
            _check_model(node, rows)


def checked_for_weights(rule: Rule, rows: int) -> Rule:
    """The rule, refused here or when it is fitted if a user's model or function in it ignores the weights."""

    def is_users(node: Any) -> bool:
        return isinstance(node, UserRule)

    check_models(rule, rows)
    return jax.tree.map(lambda node: _CheckedRule(node.function) if is_users(node) else node, rule, is_leaf=is_users)


def _without_left_out(sample: Sample) -> Sample:
    """The sample with each row of weight 0 overwritten by a kept row. Those are taken at even steps."""
    is_out = sample.weights == 0
    outs = is_out.sum(dtype=jnp.float32)
    ranks = (jnp.cumsum(is_out, dtype=jnp.float32) - 0.5) * (len(is_out) - outs) / jnp.maximum(outs, 1)
    kept = jnp.argsort(is_out, stable=True)[ranks.astype(jnp.int32)]
    rows = jnp.where(is_out, kept, jnp.arange(len(is_out), dtype=kept.dtype))
    fields: dict[str, Any] = {name: each[rows] for name, each in sample.rows.items() if name != "weights"}
    return dataclasses.replace(sample, **fields)


def fit_on_kept_rows(rule: Rule, key: Array, sample: Sample, loss: Array | None) -> Classifier:
    """A rule's classifier, on which rows of weight 0 have no bearing.

    Users' code may weigh the rows in one step and not in another, which its trace does not tell apart. So it never
    sees those rows.
    """
    if rule.takes_padding:
        return rule.fit(key, sample, loss)
    return checked_for_weights(rule, len(sample.y)).fit(key, _without_left_out(sample), loss)
