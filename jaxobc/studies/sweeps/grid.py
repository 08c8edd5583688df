"""The studies at the points of a grid, and what identifies them."""

import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxobc.base.functions import lasting_text
from jaxobc.storage.descriptions import digest, listed_parts, redacted, redacted_label
from jaxobc.studies.description import Digests, without_contents
from jaxobc.studies.design import skipped, totals
from jaxobc.studies.simulation import expect_study
from jaxobc.studies.study import Study, as_name
from jaxobc.studies.sweeps import hosts
from jaxobc.studies.sweeps.results import is_reserved
from jaxobc.studies.sweeps.tally import SweepDefinition

MAX_POINTS = 2**16

Grid = Mapping[str, Iterable[Any]]


def _text(value: Any) -> str:
    return redacted_label(value if isinstance(value, str) else lasting_text(getattr(value, "__name__", value)))


def _labels(name: str, values: list[Any]) -> list[Any]:
    """Numbers, flags and text label themselves; anything else, or a mixture, goes by its text."""
    plain = [
        value.item() if isinstance(value, np.generic | np.ndarray | Array) and not value.ndim else value
        for value in values
    ]
    kinds = {float if type(value) is int else type(value) for value in plain}
    labels = (
        np.array(plain).tolist() if kinds in ({float}, {bool}) else [as_name(name, _text(value)) for value in plain]
    )
    if len({label for label in labels if label == label}) < len(labels):
        raise ValueError(f"The values of {name} label the results, so they must be distinct and not NaN.")
    return labels


def as_grid(grid: Grid | None) -> dict[str, list[Any]]:
    """The checked values along each dimension."""
    if grid is None:
        return {}
    if not isinstance(grid, Mapping):
        raise ValueError("grid must be a dict of lists, such as {'kappa': [4, 8, 16]}.")
    axes = {}
    for name, values in grid.items():
        if not (isinstance(name, str) and name.isidentifier() and name.isascii()) or is_reserved(name):
            raise ValueError(f"grid has the name {name!r}. Use an ASCII identifier that the results do not use.")
        name = str(name)
        is_list = np.iterable(values) and not isinstance(values, str)
        axes[name] = list(itertools.islice(values, MAX_POINTS + 1)) if is_list else []
        if not axes[name]:
            raise ValueError(f"grid[{name!r}] must be a list of at least one value.")
    if math.prod(map(len, axes.values())) > MAX_POINTS:
        raise ValueError(f"grid has more than {MAX_POINTS:,} points. Split it over several sweeps.")
    return axes


def studies_at(study: Study | Callable[..., Study], axes: dict[str, list[Any]]) -> Iterator[Study]:
    """The study at each point, in row-major order, each made only when the one before it has been dealt with."""
    if not axes and callable(study):
        raise ValueError("study is a function, so sweep needs grid= to give its arguments. Or pass a jaxobc.Study.")
    if not axes:
        yield expect_study(study)
        return
    if not callable(study):
        raise ValueError("With grid=, study must be a function that takes the grid's names and returns a Study.")
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        try:
            made = expect_study(study(**point))
        except ValueError as error:
            raise ValueError(f"At the grid point {point}: {error}") from error
        yield made


def _names(study: Study) -> dict[str, list[Any]]:
    return {"rule": [*study.rules], **study.series, "n": totals(study)}


def _listed(digests: list[dict[str, str]]) -> str:
    names = dict.fromkeys(itertools.chain(*digests))
    return listed_parts({name: [each.get(name, "") for each in digests] for name in names})


def definition_of(
    key: Array, studies: list[Study], descriptions: list[Any], digests: list[Digests], axes: dict[str, list[Any]]
) -> SweepDefinition:
    labels, *others = map(_names, studies)
    for other in others:
        if changed := [name for name in labels if other[name] != labels[name]]:
            name = changed[0]
            raise ValueError(f"Every study of a grid must have the same {name}, not {labels[name]} and {other[name]}.")
    if len({*map(skipped, studies)}) > 1:
        raise ValueError("Every study of a grid must have the same estimate_on.")
    descriptions = [*map(without_contents, descriptions)]
    # Users' code may name a variable that differs between processes and yet bears on no result.
    members = hosts.by_leader(lambda: _listed([each.members for each in digests]).encode())
    identity = {
        "study": json.dumps(redacted(descriptions[0])),
        "study_digest": digest(descriptions),
        "study_parts": _listed([each.parts for each in digests]),
        "study_members": members.decode(),
        "key": json.dumps(jax.random.key_data(key).tolist()),
        "key_impl": str(jax.random.key_impl(key)),
    }
    grid = {name: _labels(f"grid[{name!r}]", values) for name, values in axes.items()}
    return SweepDefinition(grid, labels, identity, skipped(studies[0]))
