"""Whether a model, population or classifier holds training rows, or gives them back.

Every type that a file may hold has an entry in `CHECKS`. `save` refuses one that has none. A check takes the thing and
its `levels`, which are what the features' values 0 and 1 become in the thing's own coordinates. It gives what it finds.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxobc.base.functions import is_library_type
from jaxobc.base.things import Thing, wrapped
from jaxobc.numerics.linalg.factors import Factor
from jaxobc.numerics.linalg.structured import LowRankFactor
from jaxobc.populations.bijectors.base import Transformed
from jaxobc.populations.blend import Blended
from jaxobc.populations.members import count_of, member_of
from jaxobc.storage import traces
from jaxobc.storage.things import SAVED_TYPES
from jaxobc.storage.traces import ClassMoments

Findings = Iterable[str | None]

# A larger stack is sampled. Its members are of one kind, and in a mixture they have seen the same rows.
_MOST_MEMBERS = 1024


def members_of(stack: Any) -> list[Any]:
    if isinstance(stack, tuple):
        return list(stack)
    count = count_of(stack)
    return [member_of(stack, index) for index in range(0, count, -(-count // _MOST_MEMBERS))]


def _is_stack(thing: Any) -> bool:
    if isinstance(thing, Transformed):
        return _is_stack(thing.base)
    if isinstance(thing, Blended):
        return thing.powers.ndim > 1
    return thing.m.ndim > 2 if hasattr(thing, "m") else isinstance(thing, Thing) and wrapped(thing).is_batch()


def _floats(array: Any) -> np.ndarray:
    return np.asarray(array, np.float64)


def _class_moments(sample_size: Any, m: np.ndarray, S: Any, variances: Any) -> ClassMoments:
    rounding = max(float(np.finfo(m.dtype).eps), 1e-13)
    sample_size = np.broadcast_to(
        _floats(sample_size).reshape(len(sample_size), -1), (len(m), np.size(sample_size) // len(sample_size))
    )
    return ClassMoments(sample_size, _floats(m), None if S is None else _floats(S), _floats(variances), rounding)


def _of_model(model: Any) -> ClassMoments:
    """The moments of a `GaussianModel`."""
    if model.covariance in ("known", "spherical"):
        return _class_moments(model.nu, model.m, None, np.nan)
    S = _floats(model.S[None] if model.shared else model.S)
    if hasattr(model, "S_factor"):
        return _with_factor(_class_moments(model.nu, model.m, S, np.nan), model.S_factor)
    variances = S.diagonal(0, 1, 2) if S.ndim == 3 else S
    return _class_moments(model.nu, model.m, S, variances / np.reshape(model.kappa, (-1, 1)))


def _sample_size(stretch: np.ndarray, dof: np.ndarray) -> np.ndarray:
    """nu, from a stretch of sqrt((1 + 1 / nu) / dof). That loses digits, which a round number near it restores."""
    nu = 1 / (_floats(stretch) ** 2 * dof - 1)
    return np.where(abs(nu - nu.round(1)) < 8 * np.finfo(stretch.dtype).eps * nu * nu, nu.round(1), nu)


def _of_population(population: Any) -> ClassMoments:
    """The posterior whose effective population is this Gaussian or Student one, as far as it can be recovered."""
    factor = population.factor
    dof = _floats(getattr(population, "dof", 1))
    sample_size = [np.nan] if factor.stretch is None else _sample_size(factor.stretch, dof)
    root = _floats(factor.root)
    if isinstance(factor, LowRankFactor):
        return _with_factor(
            _class_moments(sample_size, population.mean, root * root, np.nan), root[..., None] * factor.loadings
        )
    is_known = factor.stretch is not None and not hasattr(population, "dof")
    if is_known or not isinstance(factor, Factor):
        return _class_moments(sample_size, population.mean, None, np.nan)
    S = root @ root.mT if factor.full else root * root
    variances = (root * root).sum(-1) if factor.full else S
    is_spherical = not factor.full and root.shape[-1] < population.features
    return _class_moments(sample_size, population.mean, None if is_spherical else S, variances / np.max(dof))


def _with_factor(moments: ClassMoments, factor: Any) -> ClassMoments:
    """With a factor's product added to S. One with fewer columns than features is judged by that alone."""
    S: Any = moments.S
    factor = _floats(factor).reshape(len(S), *factor.shape[-2:])
    if factor.shape[-1] < S.shape[-1]:
        return moments
    return moments._replace(S=S[..., None] * np.eye(S.shape[-1]) + factor @ factor.mT)


def _moments(thing: Any) -> ClassMoments:
    return _of_population(thing) if hasattr(thing, "factor") else _of_model(thing)


def _traces_in(moments: ClassMoments, levels: np.ndarray) -> Findings:
    yield traces.mean_of_few_rows(moments)
    yield traces.single_row(moments)
    yield traces.low_rank_scatter(moments)
    yield traces.lone_flag(moments, levels)


def _gaussian(thing: Any, levels: np.ndarray) -> Findings:
    """A stated low-rank covariance has no stretch, and independent columns. Rows less their mean are dependent."""
    factor = getattr(thing, "factor", None)
    if isinstance(factor, LowRankFactor):
        loadings = np.nan_to_num(factor.loadings)[:, :, factor.loadings.any((0, 1))]
        rank = loadings.shape[-1]
        if rank and (factor.stretch is not None or (np.linalg.matrix_rank(loadings) < rank).all()):
            return ["the columns of its low-rank factor are the rows, less their mean"]
        return []
    return _traces_in(_moments(thing), levels)


def _low_rank(model: Any, levels: np.ndarray) -> Findings:
    return ["the columns of its S_factor are the rows, less their mean"] if model.S_factor.any() else []


def _uneven(model: Any, levels: np.ndarray) -> Findings:
    return [traces.mean_of_few_rows(_class_moments(model.nu, model.m, None if model.spherical else model.S, np.nan))]


def _known(model: Any, levels: np.ndarray) -> Findings:
    sample_size = (_floats(model.precision) * model.Sigma).sum(-1)  # each row adds 1 for each feature that it has
    return [traces.mean_of_few_rows(_class_moments(sample_size, model.m, None, np.nan))]


def _at_columns(levels: np.ndarray, columns: Any) -> np.ndarray:
    return levels if levels.shape[1] == 1 else levels[:, np.asarray(columns)]


def _staged(thing: Any, levels: np.ndarray) -> Findings:
    stages = [*map(_moments, thing.stages)]
    yield traces.few_between_stages(stages)
    for stage in stages:
        yield from _traces_in(stage, _at_columns(levels, thing.order[: stage.m.shape[1]]))


def _blend(blend: Any, levels: np.ndarray) -> Findings:
    """A learned member's factor is of eigenvectors, and not of rows."""
    for member, columns in zip(blend.members, blend.columns, strict=True):
        factor = getattr(member, "S_factor", getattr(getattr(member, "factor", None), "loadings", None))
        moments = _moments(member)
        rank = 0 if factor is None else factor.shape[-1]
        if rank or moments.is_general:
            yield traces.few_in_a_blend(moments, rank)
            yield from _traces_in(moments, _at_columns(levels, columns))


def _class_totals(member: Any) -> Any:
    """Sums over each class's rows, (K, ...), if it holds any. Those of bins give back no more than their table does."""
    if isinstance(member, Transformed):
        return _class_totals(member.base)
    if (parts := getattr(member, "stages", getattr(member, "members", None))) is not None:
        return _class_totals(members_of(parts)[0])
    if hasattr(member, "domains"):
        return member.domains.target.nu
    if _check_of(member) is _gaussian:
        return _moments(member).sample_size
    names = () if _check_of(member) is _table else ("nu", "precision", "a", "beta", "size")
    return next((getattr(member, name) for name in names if hasattr(member, name)), None)


def _mixture(mixture: Any, levels: np.ndarray) -> Findings:
    members = members_of(mixture.members)
    if not isinstance(mixture.members, tuple) and _check_of(members[0]) is _gaussian:
        yield traces.few_completed([*map(_moments, members)])
    if not isinstance(mixture.members, tuple) and np.ndim(_class_totals(members[0])):
        yield traces.relabelled(_floats([*map(_class_totals, members)]))
    yield from _findings(members, levels)


def _transformed(thing: Any, levels: np.ndarray) -> Findings:
    with jax.enable_x64():
        bijector = jax.tree.map(_floats, thing.bijector)
        base_levels = [bijector.inverse(np.broadcast_to(level, thing.space.shape), 0) for level in levels]
    return _findings(thing.base, _floats(base_levels))


def _selected(classifier: Any, levels: np.ndarray) -> Findings:
    return _findings(classifier.base, _at_columns(levels, classifier.selected))


def _domains(domains: Any, levels: np.ndarray) -> Findings:
    """These hold their priors, so kappa counts the rows."""
    for model in (domains.target, domains.source):
        moments = _of_model(model)
        rows = np.reshape(model.kappa, -1) - domains.kappa
        means = len(model.m) if model.shared else 1
        if ((rows > 0) & (rows <= means + (model.features if moments.is_general else 1))).any():
            yield "a domain has so few rows that its moments give them back"
        yield from _traces_in(moments, levels)


def _transfer(model: Any, levels: np.ndarray) -> Findings:
    return _findings(model.domains, levels)


def _neighbours(classifier: Any, levels: np.ndarray) -> Findings:
    return ["a vote of neighbours is its rows"]


def _rates(thing: Any, levels: np.ndarray) -> Findings:
    if getattr(thing, "rows", None) is not None and thing.rows[0].size:
        return ["a negative binomial model keeps every row that came with an exposure"]
    return [traces.single_count(_floats(thing.a), _floats(thing.b))]


def _effective_rates(population: Any, levels: np.ndarray) -> Findings:
    """The effective population of a Poisson model has the size a and the rate a / b."""
    a = np.broadcast_to(_floats(population.size), population.rate.shape)
    return [traces.single_count(a, (a / population.rate).round(4))]


def _shares(model: Any, levels: np.ndarray) -> Findings:
    """Only a belief about the class probabilities counts the rows."""
    return [] if model.alpha is None else [traces.single_count(_floats(model.beta), _floats(model.alpha)[:, None])]


def _categories(model: Any, levels: np.ndarray) -> Findings:
    beta = _floats(model.beta)
    least = beta.min(-1, where=np.arange(beta.shape[-1]) < model.categories[:, None], initial=np.inf)
    rows = beta.sum(-1) - model.categories * least
    is_single = (abs(rows - 1) < 1e-3).all(1) & (np.ptp(beta.sum(-1), axis=0) >= 1).all()
    return [f"the categories of class {is_single.argmax()} are those of a single row"] if is_single.any() else []


def _table(model: Any, levels: np.ndarray) -> Findings:
    return [traces.sparse_counts(_floats(model.beta))]


def _bins(thing: Any, levels: np.ndarray) -> Findings:
    tables = [thing.p] if hasattr(thing, "p") else [thing.regrets.T, thing.joint]
    return [traces.sparse_shares(_floats(table)) for table in tables if table is not None]


def _fields(value: Any, levels: np.ndarray) -> Findings:
    """For what holds only parameters that do not count their rows, and other things."""
    return _findings([getattr(value, each.name) for each in dataclasses.fields(value)], levels)


_TAGS: dict[Callable[[Any, np.ndarray], Findings], str] = {
    _gaussian: "gaussian model, gaussian population, student population, independent student population",
    _low_rank: "low-rank gaussian model",
    _uneven: "uneven gaussian model",
    _known: "known-covariance model",
    _staged: "monotone gaussian model, chained population",
    _blend: "blend model, blend population",
    _mixture: "mixture model, drawn models, mixture population",
    _transformed: "transformed model, transformed population, transformed classifier",
    _selected: "selected classifier",
    _domains: "domains",
    _transfer: "transfer model, drawn transfer model",
    _neighbours: "neighbours classifier",
    _rates: "poisson model, negative binomial model, beta negative binomial",
    _effective_rates: "negative binomial population",
    _shares: "multinomial model",
    _categories: "categorical model",
    _table: "discrete model",
    _bins: "discrete population, table classifier",
    _fields: (
        "finite model, drawn populations, poisson-lognormal model, poisson-lognormal population, poisson population, "
        "tabulated negative binomial, multinomial population, dirichlet-multinomial population, "
        "categorical population, uneven student population, scale mixture population, linear classifier, "
        "quadratic classifier, bayes classifier, ratio classifier, classifier at a threshold, factor, "
        "block factor, low-rank factor, affine, johnson, reals, counts, bins"
    ),
}
CHECKS = {tag: check for check, tags in _TAGS.items() for tag in tags.split(", ")}
"""What to ask of each of the library's types, by its tag in files."""


def _check_of(value: Any) -> Callable[[Any, np.ndarray], Findings] | None:
    return CHECKS.get(SAVED_TYPES[type(value)].tag)


def _findings(value: Any, levels: np.ndarray) -> Iterator[str | None]:
    if isinstance(value, tuple | list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _findings(each, levels)
    elif type(value) not in SAVED_TYPES:
        return
    elif not is_library_type(type(value)):
        yield from _fields(value, levels)
    elif (check := _check_of(value)) is None:
        yield f"nothing is known of what a {type(value).__name__} holds"
    elif _is_stack(value):
        yield from _findings(members_of(value), levels)
    else:
        yield from check(value, levels)


def given_away(thing: Any) -> str | None:
    """How a file of this would give away training data, if it would."""
    with np.errstate(all="ignore"):
        return next(filter(None, _findings(jax.device_get(thing), np.array([[0.0], [1.0]]))), None)
