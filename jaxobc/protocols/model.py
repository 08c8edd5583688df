"""The protocol of a model."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxobc.base import checks
from jaxobc.base.samples import Sample
from jaxobc.base.things import Thing, defines, hook, name_of, overridable, unwrapped, wrapped
from jaxobc.base.types import Sampling
from jaxobc.numerics.random.noise import Bits, fill, key_of, seed_of
from jaxobc.protocols import constraints
from jaxobc.protocols.constraints import Choices, Shapes
from jaxobc.protocols.population import Population

SAMPLING_IS_NEEDED = (
    "The model does not know its class probabilities, so it needs sampling='random' (the class counts are evidence "
    "about them) or sampling='stratified' (the experimenter chose the counts)."
)
_UNREAD = {"observed": "cannot learn from rows with gaps", "exposure": "has no size factors"}
UNCERTAIN_LABELS = "uncertain labels"
"""Among what a model `reads`, if its own update takes a sample's `labelled` and `recording`."""


class Model(Thing, is_protocol=True):
    """The base class of priors and posteriors over populations.

    A subclass has a `space`; a field `c` of known class probabilities, or else `classes`; `update`, `effective` and
    `log_evidence`; and `sample`, or else `declared_noise` and `sample_from`. It may add `marginal`, `project`,
    `at_exposure` and `expected_population`. Its fields, and methods that are left out, are as in `Population`.

    A `sample` argument has `X`, (n, D); `y` and `weights`, (n,); and `class_weights()`, each row's weight in each
    class, (K, n). Its `observed` and `exposure` are None unless they were given. A model that honours them names them
    in `reads`, as in ``reads = ("exposure",)``. Missing and wrong labels need nothing more: the library draws them,
    and calls `update` with completed samples.

    If the class probabilities are unknown, leave out `c` and define `classes`. `update` should then learn from the
    class counts if ``sample.sampling`` is "random", so pass ``sampling=`` to `jaxobc.update`. Such a model has an
    evidence only under stratified sampling.

    Examples:
        >>> class Gamma(obc.Model):  # a belief about Poisson rates
        ...     c: jax.Array
        ...     a: jax.Array = obc.field(constraint="positive")
        ...     b: jax.Array = obc.field(constraint="positive")
        ...     space = obc.Counts(1)
        ...
        ...     def update(self, sample, key):
        ...         weights = sample.class_weights()
        ...         return Gamma(self.c, self.a + weights @ sample.X, self.b + weights.sum(1, keepdims=True))
        ...
        ...     def expected_population(self):
        ...         return obc.poisson_population(c=self.c, rate=self.a / self.b)
        >>> posterior = obc.update(Gamma([0.5, 0.5], [[1], [1]], [[1], [1]]), [[3], [7]], [0, 1])
        >>> posterior.expected_population().rate.tolist()
        [[2.0], [4.0]]
    """

    @overridable
    def reads(self) -> tuple[str, ...]:
        """Which of a sample's "observed" and "exposure" its methods honour. A sample with any other is refused."""
        return ()

    # Learning

    @hook
    def update(self, sample: Sample, key: Array | None) -> Any:
        """The posterior, which may be another kind of model. A row of weight w counts as w copies of its point.

        `key` is None unless the caller gave one. A study always does, and the objectives `held_out` and
        `leave_one_out` never do. An update by MCMC can return a `drawn_model` of its draws.
        """
        self._absent("update(sample, key)", "to learn from data")

    @hook
    def update_in_chain(self, sample: Sample, population: Population | None, key: Array) -> Any:
        """`update`, within a Markov chain that is at this population, or None at its start.

        A model whose update is itself a chain takes one step of it, so that no chain runs inside another.
        """
        return posterior_of(self, sample, key)

    @hook
    def log_evidence(self, sample: Sample) -> Array:
        """The log marginal likelihood of the points given their labels, a scalar.

        If ``sample.sampling`` is "random" it is that of the labels too. For your model the library adds their term.
        """
        self._absent("log_evidence(sample)", "to weigh, check or tune a model by its evidence")

    @hook
    def learns_c(self) -> bool:
        """Whether class counts can be evidence, so that an update must know how the sample was drawn."""
        return False

    @hook
    def for_pattern(self, observed: Any, **options: int) -> Any:
        """The model to update by rows with this mask, which is a NumPy array if it is concrete.

        Args:
            options: `chains` and `draws`, if the caller gave them.
        """
        return self

    @hook
    def keeps_its_form(self, sample: Sample) -> bool:
        """Whether its update by such rows is exact and cheap, and any after the first leaves its shapes as they are."""
        return False

    @hook
    def is_ruled_out(self, sample: Sample) -> Array | bool:
        """Whether the sample is impossible, for a model that then has NaN as its evidence and posterior."""
        return False

    @hook
    def diagnose_sample(self, sample: Sample) -> None:
        """Raise a `ValueError` if the model cannot weigh this concrete sample."""

    @hook
    def with_drift(self, variance: Array) -> Any:
        """The belief after each class's mean has moved by N(0, variance Sigma)."""
        raise ValueError(f"tau is for the means of a Gaussian model, so a {name_of(self)} takes none.")

    @hook
    def project(self, A: Array) -> Any:
        """The belief about the population of A x, for a traced matrix (d, D) of rank d. `jaxobc.project` calls it.

        The result may be of another class. A `ValueError` is raised unless it has the same classes and d features.
        """
        raise ValueError(
            f"A {name_of(self)} has no exact projection. Project the populations that it draws, as a finite_model of "
            "them; or project the rows, and give their features a model of their own."
        )

    # Averaging

    @hook
    def effective(self) -> Population:
        """The population whose joint density c[y] f(x | y) is the average of those that `sample` draws."""
        self._absent("effective()", "for the optimal classifier and the error estimate")

    @hook
    def expected_c(self) -> Array:
        """The expected class probabilities, (K,)."""
        c = known_c(self)
        return self.effective().c if c is None else c

    @hook
    def expected_population(self) -> Population:
        """The population whose parameters are the expected ones, or NaN if those do not exist.

        `rules.plug_in` takes it for the truth. A `ValueError` is raised unless it has the model's classes and space.
        """
        raise ValueError(f"A {name_of(self)} has no parameters to average. Use obc.rules.optimal.")

    @hook
    def for_expected_rates(self, effective: Population, positive: int | None) -> Population:
        """The population whose rates are the expected ones: within each class, or within one class and the rest.

        It is the effective one where c is independent of the densities. Otherwise that favours, in each class, the
        populations in which the class is common.
        """
        return effective

    @hook
    def has_independent_classes(self) -> bool:
        """Whether the classes' densities are known to be independent, so that the effective AUC is the expected one."""
        return False

    # Drawing

    @hook
    def sample(self, key: Array) -> Population:
        """One population, drawn from the belief."""
        if not defines(self, "sample_from"):
            self._absent("sample(key)", "to draw populations, as a study's truth and an estimate's RMS do")
        return drawn_population(self, key)

    @hook
    def declared_noise(self) -> Any:
        """The random numbers behind one population, as in `Population.declared_noise`."""
        return Bits((2,))

    @hook
    def sample_from(self, noise: Any) -> Population:
        """One population, made from the noise that was declared. It is NaN if the model is improper.

        `noise` is the pytree of `declared_noise`, with an array of draws in place of each request.
        """
        return self.sample(key_of(noise))

    @hook
    def scored_draw(self, noise: Any) -> tuple[Population, Array | None]:
        """A drawn population; and, if a member was chosen, a factor of 1 that carries the derivative of that choice."""
        return self.sample_from(noise), None

    @hook
    def guard_boundary_gradient(self) -> Any:
        """The model, marked where the derivatives of its draws do not average to that of their mean."""
        return self

    @hook
    def member_weights(self) -> Array | None:
        """The probabilities of its populations, if they are few enough to enumerate."""
        return None

    @hook
    def member_at(self, index: Array) -> Population:
        """One of those populations."""
        self._absent("member_at(index)", "beside member_weights")

    @hook
    def chain_at(self, index: Array) -> Any:
        """The model that one batch of its draws alone would give, such as one Markov chain."""
        return self

    # Tuning

    @hook
    def hyperparameters(self) -> list[str]:
        """The names of the fields that can be tuned. By default they are all the arrays of floats."""
        return constraints.float_fields(self)

    @hook
    def as_free(self, choices: Choices) -> tuple[dict[str, Any], Any, Shapes]:
        """The real form of each hyperparameter that is not frozen, the model without them, and their shapes."""
        return constraints.fields_to_real(self, self.hyperparameters(), choices)

    @hook
    def from_free(self, free: dict[str, Any], shapes: Shapes) -> tuple[Any, Array | float]:
        """The model that `as_free` took apart, and the log Jacobian of its hyperparameters."""
        return constraints.fields_from_real(self, free, shapes)

    @hook
    def natural_steps(self, free: dict[str, Any]) -> dict[str, Any]:
        """A step in each free number that changes the model about as much as any other."""
        return jax.tree.map(jnp.ones_like, free)


def drawn_population(model: Model, key: Array) -> Population:
    return model.sample_from(fill({"population": model.declared_noise()}, seed_of(key), model.dtype)["population"])


def known_c(model: Model) -> Array | None:
    """Its field c, or None. A property of that name does not count, since it may be the mean of an uncertain c."""
    return vars(unwrapped(model)).get("c")


def log_label_probability(c: Array, counts: Array) -> Array:
    """The log probability of a sequence of labels with these counts, under known class probabilities."""
    return (counts * jnp.log(jnp.where(counts == 0, 1, c))).sum()


def as_sampling(model: Model, sampling: Sampling | None) -> Sampling | None:
    """How a sample was drawn, if that matters to the model."""
    sampling = checks.one_of("sampling", sampling, ("random", "stratified", None))
    if sampling is None and wrapped(model).learns_c():
        raise ValueError(SAMPLING_IS_NEEDED)
    return sampling


def _readable(model: Model, sample: Any) -> Any:
    for name, lack in _UNREAD.items():
        if getattr(sample, name, None) is not None and name not in model.reads:
            raise ValueError(f"A {name_of(model)} {lack}, so it takes no {name}=.")
    if getattr(sample, "has_uncertain_labels", False) and UNCERTAIN_LABELS not in model.reads:
        raise ValueError(f"A {name_of(model)} takes labels for certain. Draw them first, as obc.update does.")
    return sample


def posterior_of(model: Model, sample: Any, key: Array | None = None) -> Any:
    """`Model.update`, which refuses a sample that holds more than the model `reads`."""
    return model.update(_readable(model, sample), key)


def evidence_of(model: Model, sample: Any) -> Array:
    """`Model.log_evidence`, which refuses the same."""
    return model.log_evidence(_readable(model, sample))
