"""A stage: a function of one trial, traced, and known by the program that it traces to."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
from jax.extend.core import Literal
from jax.interpreters.partial_eval import dce_jaxpr

from jaxobc.base.things import Thing, name_of
from jaxobc.compiler import disk, layout, names
from jaxobc.compiler.cache import Cache
from jaxobc.compiler.closures import users_code
from jaxobc.compiler.jaxprs import Footprint, dependencies, equation_count, footprint, operations
from jaxobc.compiler.programs import Code, Program, traced_afresh, without_collection
from jaxobc.studies.protocols import Part

Value = jax.ShapeDtypeStruct
"""What stands for one trial's array while a plan is made. Values are told apart by identity."""

TRACED = Cache(1024)


class Outline(NamedTuple):
    """All that a plan needs to know of a stage. It is kept on disk, so that the next process traces nothing.

    Attributes:
        program: Equal for stages that compute the same from the inputs that they read.
        reads: Which of its inputs it reads.
        structure: The tree structure of its result.
        sources: For each leaf of the result, its place among the inputs and then the outputs.
        outputs: The types of what it computes.
        depends: For each output, a bit for each input read, set if that bears on it.
        calls_python: Whether it has a callback.
    """

    program: Hashable
    reads: tuple[bool, ...]
    structure: Any
    sources: tuple[int, ...]
    outputs: tuple[tuple[tuple[int, ...], Any, bool], ...]
    depends: tuple[int, ...]
    footprint: Footprint
    operations: float
    equations: int
    calls_python: bool

    def result(self, inputs: list[Any], outputs: list[Any]) -> Any:
        known = inputs + outputs
        return self.structure.unflatten([known[place] for place in self.sources])


def _type_of(value: Any) -> tuple[tuple[int, ...], Any, bool]:
    return value.shape, value.dtype, value.weak_type


def value_of(shape: tuple[int, ...], dtype: Any, is_weak: bool = False) -> Value:
    return Value(shape, dtype, weak_type=is_weak)


def values_in(tree: Any) -> list[Value]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Value)]


def _title(function: Callable[..., Any], arguments: tuple[Any, ...]) -> str:
    kinds = [name_of(each) for each in arguments if isinstance(each, Part | Thing)]
    return f"{function.__name__.strip('_')}({', '.join(kinds)})"


class Stage:
    """``function(*arguments)``, whose inputs are the `Value`s among the arguments. Their other leaves are static."""

    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], name: str | None, is_users: bool
    ) -> None:
        self.is_users = is_users
        self.title = _title(function, arguments)
        self._function = function
        self._arguments = arguments
        self._repeats = layout.repeats.value
        self.outline: Outline = disk.kept(name, lambda: self._traced[1])
        self.identity = self.outline.program, None if name else names.USERS_CODE

    @functools.cached_property
    def _traced(self) -> tuple[Code, Outline]:
        leaves, structure = jax.tree.flatten(self._arguments)

        def flat(*inputs: Any) -> Any:
            given = iter(inputs)
            filled = (next(given) if isinstance(leaf, Value) else leaf for leaf in leaves)
            return self._function(*jax.tree.unflatten(structure, filled))

        with layout.repeats(self._repeats), without_collection():
            program, result = traced_afresh(flat, *values_in(leaves))
            return _outlined(program.code, result)

    @property
    def code(self) -> Code:
        """From the inputs that it reads to its outputs."""
        return self._traced[0]

    def __call__(self, *read: Any) -> list[Any]:
        return Program([], self.code)(*read)


def _outlined(whole: Code, structure: Any) -> tuple[Code, Outline]:
    """An input that is only handed on is neither read nor an output, and an output that is given twice is one."""
    places = {variable: place for place, variable in enumerate(whole.jaxpr.invars)}
    sources = []
    is_new = []
    for variable in whole.jaxpr.outvars:
        label = object() if isinstance(variable, Literal) else variable
        is_new.append(label not in places)
        sources.append(places.setdefault(label, len(places)))
    jaxpr, reads = dce_jaxpr(whole.jaxpr, is_new)
    code = Code(jaxpr, whole.constants)
    return code, Outline(
        code.evaluation,
        tuple(reads),
        structure,
        tuple(sources),
        tuple(_type_of(variable.aval) for variable in jaxpr.outvars),
        tuple(dependencies(jaxpr, [1 << place for place in range(sum(reads))], code.constants)),
        footprint(jaxpr),
        operations(jaxpr),
        equation_count(jaxpr),
        bool(code.summary.callbacks),
    )


def stage_of(function: Callable[..., Any], arguments: tuple[Any, ...], present: dict[Hashable, Stage]) -> Stage:
    """Users' code is traced again unless it is among the `present` stages, since what it reads may have changed."""
    leaves, structure = jax.tree.flatten(arguments)
    kinds = (jax.typeof(leaf) if isinstance(leaf, Value) else leaf for leaf in leaves)
    key = function, structure, *kinds, layout.repeats.value

    def kept() -> Stage:
        whole_key = key, names.settings()
        return TRACED.get(whole_key, lambda: Stage(function, arguments, names.name_of_program(whole_key), False))

    if key not in present:
        present[key] = Stage(function, arguments, None, True) if users_code(arguments) else kept()
    return present[key]
