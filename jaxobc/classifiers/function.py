"""A user's own function as a classifier."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxobc.base import checks
from jaxobc.base.checks import require_no_nan
from jaxobc.base.poison import poison
from jaxobc.base.spaces import Space, is_point
from jaxobc.base.things import unwrapped
from jaxobc.base.types import is_float, static
from jaxobc.compiler.closures import PointFunctions, hoisted
from jaxobc.numerics import extremes
from jaxobc.protocols import Classifier
from jaxobc.protocols.classifier import decision_by_sign, indicator, is_binary, refuse_missing, two_scores

ANY_LABEL = 2**31 - 1
"""Stands for the number of classes of a function that returns labels, until that is known."""


class FunctionClassifier(Classifier, PointFunctions):
    """``function(x)`` or ``function(params, x)``, which gives a label, one score, or a score for each decision."""

    params: Any
    function: Callable[..., Any] = static()
    stated_classes: int | None = static(default=None)
    stated_space: Space | None = static(default=None)
    stated_decisions: int | None = static(default=None)

    @property
    def classes(self) -> int:
        return self.stated_classes or ANY_LABEL

    @property
    def decisions(self) -> int:
        return self.stated_decisions or self.classes

    @property
    def space(self) -> Space:
        if self.stated_space is None:
            raise ValueError("This use needs the size of a point: pass features= or bins= to function_classifier.")
        return self.stated_space

    @property
    def domain(self) -> Space | None:
        return self.stated_space

    def explicit(self, point: Array) -> Self:
        return dataclasses.replace(self, params=hoisted(self.outputs, point), function=operator.call)

    def outputs(self, x: Array) -> Array:
        output = jnp.asarray(self.function(x) if self.params is None else self.function(unwrapped(self.params), x))
        return output[0] if output.shape == (1,) else output

    def output_type(self, space: Space) -> jax.ShapeDtypeStruct:
        return jax.eval_shape(lambda x: self.outputs(x), space.point(self.dtype))  # a new function, so a new trace

    def scores(self, x: Array) -> Array:
        output = self.outputs(x)
        if not jnp.issubdtype(output.dtype, jnp.floating):
            return indicator(self.decide(x), self.decisions, self.dtype)
        scores = output if output.ndim else two_scores(output)
        return scores.astype(x.dtype if is_float(x.dtype) else self.dtype)

    def decide(self, x: Array, observed: Array | None = None) -> Array:
        refuse_missing(self, observed)
        output = self.outputs(x)
        if output.ndim:
            label = extremes.argmin(-output.astype(checks.float_dtype(output)))
        elif jnp.issubdtype(output.dtype, jnp.floating):
            label = decision_by_sign(output)
        else:
            label = output
        label = label.astype(jnp.int32)
        return jnp.where(is_point(x) & (label >= 0) & (label < self.decisions), label, -1)

    def discriminant(self, x: Array, observed: Array | None = None) -> Array:
        refuse_missing(self, observed)
        output = self.outputs(x)
        if output.ndim or jnp.issubdtype(output.dtype, jnp.floating):
            output = output.astype(checks.float_dtype(output))  # a difference of unsigned scores would wrap around
            return poison(output[1] - output[0] if output.ndim else output, is_point(x))
        label = self.decide(x)
        side = 2 * label.astype(self.dtype) - 1
        return poison(side if is_binary(self) else jnp.where(label < 2, side, 0), label >= 0)

    def log_probabilities(self, x: Array, observed: Array | None = None) -> Array:
        """Its scores are taken for logits, and a single one for the log odds of class 1."""
        refuse_missing(self, observed)
        output = self.outputs(x)
        if not is_float(output) or self.stated_decisions not in (None, self.stated_classes):
            raise ValueError(
                "The classifier's function returns labels, votes or the scores of further decisions, and so has no "
                "class probabilities. Let it return a float logit for each class, or subclass obc.Classifier and "
                "define log_probabilities(x)."
            )
        logits = output.astype(x.dtype if is_float(x.dtype) else self.dtype)
        logs = jax.nn.log_softmax(logits) if logits.ndim else jax.nn.log_sigmoid(jnp.stack([-logits, logits]))
        return poison(logs, is_point(x))

    def only_votes(self) -> bool:
        return not is_float(self.output_type(self.space))

    def may_jump(self) -> bool:
        return True

    def for_space(self, classes: int | None, space: Space, decisions: int | None = None) -> Self:
        space = self.stated_space or space
        output = self.output_type(space)
        if output.ndim > 1:
            raise ValueError(f"A classifier's function takes one point, and must not return shape {output.shape}.")
        implied = output.size if output.ndim else None if jnp.issubdtype(output.dtype, jnp.integer) else 2
        if self.stated_decisions:
            return self._with_decisions(self.stated_classes or classes, space, self.stated_decisions, implied)
        if classes and decisions and self.stated_classes in (None, classes, implied):
            made = implied or decisions
            if classes < made <= decisions:  # what goes beyond the classes is the loss's further decisions
                return self._with_decisions(classes, space, made, implied)
        if implied and self.stated_classes not in (None, implied):
            raise ValueError(
                f"The function's output suits {implied} classes, not {self.stated_classes}. If it scores further "
                "decisions too, pass decisions= to function_classifier."
            )
        return dataclasses.replace(self, stated_classes=implied or self.stated_classes or classes, stated_space=space)

    def _with_decisions(self, classes: int | None, space: Space, decisions: int, implied: int | None) -> Self:
        if implied not in (None, decisions):
            raise ValueError(f"The function's output suits {implied} decisions, not {decisions}.")
        if classes and classes > decisions:
            raise ValueError(f"Each class is a decision, so decisions must be at least {classes}, not {decisions}.")
        return dataclasses.replace(self, stated_classes=classes, stated_space=space, stated_decisions=decisions)

    def cast_to(self, dtype: np.dtype) -> Self:
        return self

    def is_batch(self) -> bool:
        return False

    def diagnose(self) -> None:
        require_no_nan(self)
        raise ValueError(
            "The classifier's function was given NaN, or returned NaN or a label that is not one of the classes. For "
            "further decisions, pass decisions= to function_classifier."
        )


def function_classifier(
    function: Callable[..., Any],
    params: Any = None,
    *,
    classes: int | None = None,
    decisions: int | None = None,
    features: int | None = None,
    bins: int | None = None,
) -> FunctionClassifier:
    """A classifier from your own function, such as a neural network.

    JAX must be able to trace the function.

    Args:
        function: ``function(x)``, or ``function(params, x)``, of one point. It returns an integer label; or a
            float that is positive for class 1; or a score for each class, of which the highest wins. For
            `predict_proba` and the metrics of probabilities, float scores are logits: one is the log odds of class 1.
        params: A pytree of arrays. New ones need no new compilation, unlike new values of anything else that
            `function` reads.
        classes: The number of classes. By default it follows from the output, or from the population.
        decisions: The number of decisions, if its labels or scores go beyond the classes. Where it is scored by a
            loss with more rows than classes, that follows from the loss. `predict` and `confusion_matrix` take no loss,
            and so need it.
        features: The number of features. By default it follows from the points or the population.
        bins: In place of `features`: the number of bins, which `predict` needs to tell bins from features.

    Raises:
        ValueError: If both `features` and `bins` are given.

    Examples:
        >>> truth = obc.discrete_population(p=[[0.7, 0.3], [0.2, 0.8]])
        >>> print(f"{obc.true_error(truth, obc.function_classifier(lambda x: x)).value:.2f}")
        0.25
    """
    if not callable(function):
        raise ValueError(f"function must be callable, not a {type(function).__name__}.")
    if features is not None and bins is not None:
        raise ValueError("Give features or bins, not both.")
    classes, decisions, features, bins = (
        None if value is None else checks.whole_number(name, value, 1, checks.MAX_ELEMENTS)
        for name, value in (("classes", classes), ("decisions", decisions), ("features", features), ("bins", bins))
    )
    params = jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, params)
    # A user's own jit knows a function by its identity, so give it a new one in case what it reads has changed.
    function = functools.partial(function) if params is None else function
    classifier = FunctionClassifier(params, function, classes, None, decisions)
    if features is None and bins is None:
        return classifier
    return classifier.for_space(None, Space(() if features is None else (features,), bins))
