"""A thing that holds another answers every hook by choice, and never by a default that nobody thought about."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxobc as obc
from jaxobc.base.functions import is_library_type
from jaxobc.base.samples import Sample
from jaxobc.base.things import PUBLIC_HOOKS, Thing, Wrapper, hook, is_hook
from jaxobc.base.types import with_fields
from jaxobc.classifiers.bayes import BayesClassifier
from jaxobc.populations.mixture import MixturePopulation
from jaxobc.protocols.wrappers import ClassifierWrapper, ModelWrapper, PopulationWrapper

KINDS = obc.Population, obc.Model, obc.Classifier
BASES = PopulationWrapper, ModelWrapper, ClassifierWrapper


def descendants(kind):
    below = filter(is_library_type, kind.__subclasses__())
    return {kind}.union(*map(descendants, below))


HOLDERS = sorted(descendants(Wrapper) | descendants(MixturePopulation) | descendants(BayesClassifier), key=str)


def hooks_of(kind):
    protocols = [each for each in (Thing, *KINDS) if issubclass(kind, each)]
    return sorted({name for each in protocols for name, member in vars(each).items() if is_hook(member)})


def unstated(kind):
    """The hooks that it gets straight from a protocol."""

    def owner(name):
        return next(each for each in kind.__mro__ if name in vars(each))

    return [name for name in hooks_of(kind) if owner(name) in (Thing, *KINDS)]


def test_every_hook_is_a_stated_choice():
    assert {*BASES, type(obc.transform(obc.linear_classifier([1], 0), obc.log_scale()))} < {*HOLDERS}
    assert {kind.__name__: names for kind in HOLDERS if (names := unstated(kind))} == {}


@pytest.mark.parametrize("protocol", [Thing, *KINDS])
def test_a_new_hook_is_missed_by_every_holder(protocol, monkeypatch):
    monkeypatch.setattr(protocol, "is_new", hook(lambda self: False), raising=False)
    holders = [kind for kind in HOLDERS if issubclass(kind, protocol)]
    assert len(holders) > 2 and all(unstated(kind) == ["is_new"] for kind in holders)


def test_every_method_of_a_protocol_is_a_hook():
    methods = {name: member for kind in (Thing, *KINDS) for name, member in vars(kind).items()}
    public = {name for name, member in methods.items() if inspect.isfunction(member) and not name.startswith("_")}
    assert public == {name for kind in KINDS for name in hooks_of(kind)} > PUBLIC_HOOKS


@jax.tree_util.register_static
class Spy:
    """Notes each call, and answers with a token."""

    reads = ()

    def __init__(self):
        self.calls = {}

    def __getattr__(self, name):
        if name.startswith("_") or name == "dtype":
            raise AttributeError(name)

        def method(*arguments, **options):
            self.calls[name] = arguments, options
            sizes = {"scored_draw": 2, "from_free": 2, "as_free": 3}
            return tuple(f"{name} {i}" for i in range(sizes[name])) if name in sizes else f"{name} 0"

        return method


SAMPLE = Sample(np.zeros((1, 1)), np.zeros(1, int), np.ones(1), 2, None)


@pytest.mark.parametrize("kind", BASES)
def test_a_wrapper_base_hands_on_every_argument_and_answer(kind):
    for name in sorted({*hooks_of(kind)} - {"sample"}):
        parameters = [*inspect.signature(getattr(kind, name)).parameters.values()][1:]
        names = [each.name for each in parameters if each.kind != each.VAR_KEYWORD]
        arguments = tuple(SAMPLE if each == "sample" else each for each in names)
        options = {"chains": 2} if len(names) < len(parameters) else {}
        spy = Spy()
        answer = getattr(kind(spy), name)(*arguments, **options)
        if name == "for_expected_rates":  # the base is given its own effective population
            arguments = "effective 0", *arguments[1:]
        assert spy.calls[name] == (arguments, options), name
        tokens = jax.tree.leaves(answer)
        assert tokens == sorted(tokens) and all(each.startswith(name) for each in tokens), name
        assert tokens or name.startswith("diagnose"), name


def test_a_wrapper_base_draws_as_its_base_does(key):
    model = obc.discrete_model(beta=[[8, 2], [3, 7]])
    population = model.sample(key)
    np.testing.assert_array_equal(ModelWrapper(model).sample(key).p, population.p)
    certain = with_fields(population, p=jnp.eye(2)[::-1])
    assert [PopulationWrapper(certain).sample(key, y) for y in (0, 1)] == [1, 0]
