"""The names under which types and their fields are stored, in files, pickles and the digests of studies.

A tag and its fields' names are part of the format. To rename a class, change only the code that pins it; to rename a
field, pin it as ``stored=attribute``; to remove one, list it as `dropped`.
"""

import copyreg
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxobc.base.types import is_key

FORMAT_VERSION = 1


class Pinned(NamedTuple):
    """A type's tag, and the attribute that holds each stored field. Earlier releases also stored the `dropped` ones."""

    tag: str
    kind: Any
    attributes: dict[str, str]
    dropped: tuple[str, ...] = ()

    def fields(self, value: Any) -> dict[str, Any]:
        return {name: getattr(value, attribute) for name, attribute in self.attributes.items()}

    def built(self, fields: dict[str, Any]) -> Any:
        """Without the checks of its constructor. A field that an earlier release lacked takes the class's default."""
        values = {self.attributes[name]: value for name, value in fields.items() if name not in self.dropped}
        if issubclass(self.kind, tuple):
            return self.kind(**values)
        value = object.__new__(self.kind)
        value.__dict__.update(values)
        return value


BY_TAG: dict[str, Pinned] = {}
BY_TYPE: dict[type, Pinned] = {}
RETIRED: dict[str, Callable[..., Any]] = {}
"""For each tag that is read and never written, in files or in pickles, what builds its value from its fields."""


def pin(kind: type, tag: str, fields: str, dropped: tuple[str, ...] = ()) -> None:
    """Store a type under a tag, with these fields, which are separated by spaces."""
    attributes = {name.partition("=")[0]: name.rpartition("=")[2] for name in fields.split()}
    pinned = Pinned(tag, kind, attributes, dropped)
    BY_TAG[tag] = pinned
    BY_TYPE[kind] = pinned
    copyreg.pickle(kind, lambda value: (restore, (FORMAT_VERSION, tag, *_without_keys(pinned.fields(value)))))


def _without_keys(fields: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Fields with each key's bits in its place, and the keys' generators. JAX's pickle of a key suits few versions."""
    keys = {name: each for name, each in fields.items() if is_key(each)}
    bits = {name: jax.random.key_data(key) for name, key in keys.items()}
    return fields | bits, {name: str(jax.random.key_impl(key)) for name, key in keys.items()}


def pin_with_state(kind: Any, tag: str, private: str = "") -> None:
    """As `pin`, for an estimator, whose state is its parameters, what it has learned, and these private fields."""
    pin(kind, tag, private)
    stored = {attribute: name for name, attribute in BY_TAG[tag].attributes.items()}

    def reduced(value: Any) -> Any:
        state = value.__getstate__()
        fields = {stored[name]: each for name, each in state.items() if name in stored}
        return (
            restore,
            (FORMAT_VERSION, tag, fields),
            {name: each for name, each in state.items() if name not in stored},
        )

    copyreg.pickle(kind, reduced)


def check_version(what: object, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(f"{what} has format version {version}, from a later jaxobc. Upgrade to open it.")


def restore(version: int, tag: str, fields: dict[str, Any], generators: dict[str, str] | None = None) -> Any:
    """What pickles call. They hold this function's name and module, so neither may change."""
    check_version("The pickle", version)
    if "." in tag:  # of a front, which is imported only on use
        importlib.import_module(f"jaxobc.{tag.partition('.')[0]}")
    keys = {name: jax.random.wrap_key_data(fields[name], impl=impl) for name, impl in (generators or {}).items()}
    return RETIRED[tag](**fields) if tag in RETIRED else BY_TAG[tag].built(fields | keys)
