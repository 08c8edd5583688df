"""A fitted classifier as plain data for `jaxobc.save`: its model and its report, without its table of rows."""

from typing import Any

import numpy as np

from jaxobc.empirical.counts import LogCounts
from jaxobc.empirical.indicators import Indicators
from jaxobc.empirical.posteriors import ErrorPosterior
from jaxobc.inference.model_check import ModelCheck
from jaxobc.sklearn._features import feature_names
from jaxobc.sklearn._fits import BlendFit, Fit, Recipe
from jaxobc.sklearn._leverage import disclosed_subject
from jaxobc.storage.rows import given_away
from jaxobc.storage.tags import BY_TYPE

_MERGE = ". A level that few subjects of a class have can be merged with another"


def _given_away(estimator: Any) -> str | None:
    """How its file would give away training data. A loaded one has the answer, unless its file is of 0.2.0."""
    fit = estimator._fit
    if "given away" in estimator._cache:
        return estimator._cache["given away"]
    with estimator._computing():
        if estimator._table is None:
            return given_away(fit.posterior)
        if found := given_away(estimator._recipe.prior):
            return f"in its prior, {found}"
        table = estimator._rows()
        places = np.arange(len(table.y))[estimator._order]
        rows = estimator._distinct()
        modelled = fit.as_modelled(table)
        found = disclosed_subject(modelled, rows, places, fit, _modelled_names(estimator))
        found = found or _level_of_copies(estimator, table.without_zero_weights().X[rows.first])
    return found and found + ("" if fit.indicators is None else _MERGE)


def _modelled_names(estimator: Any) -> list[str]:
    names = feature_names(estimator)
    if (indicators := estimator._fit.indicators) is None:
        return names
    columns = zip(indicators.sources(len(names)), indicators.levels(len(names)), strict=True)
    return [
        names[place] + ("" if level < 0 else f" (level {[*estimator._levels[place]][level]!r})")
        for place, level in columns
    ]


def _level_of_copies(estimator: Any, distinct: np.ndarray) -> str | None:
    """Among coarse columns, weights and equal rows count as further subjects, and yet may be one patient's."""
    for place, levels in zip(estimator._levels, _common_levels(estimator), strict=True):
        for level, number in levels.items():
            if np.count_nonzero(distinct[:, place] == number) < min(3, distinct.shape[1]):
                return f"the level {level!r} of {feature_names(estimator)[place]} has only one or two distinct rows"
    return None


def _common_levels(estimator: Any) -> list[dict[str, int]]:
    """The name of a rare level could point to a patient."""
    if (indicators := estimator._fit.indicators) is None:
        return []
    return [
        {level: number for level, number in estimator._levels[place].items() if number in common}
        for place, common in zip(indicators.places.tolist(), indicators.common, strict=True)
    ]


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def stored(estimator: Any) -> dict[str, Any]:
    recipe = estimator._recipe
    fit = estimator._fit
    cache = estimator._cache
    parameters = {name: _plain(value) for name, value in estimator.get_params(deep=False).items()}
    parameters |= {"prior": recipe.prior, "c": recipe.c, "loss": None if estimator.loss is None else estimator._loss}
    check = fit.check or cache.get("check")
    return {
        "given away": _given_away(estimator),
        "parameters": parameters | {"device": None},
        "recipe": {name: _plain(value) for name, value in recipe._asdict().items() if name != "prior"},
        "fit": {name: getattr(fit, name) for name in ("prior", "posterior", "selected", "usable", "limits")},
        "log_counts": fit.log_counts and fit.log_counts._asdict(),
        "indicators": fit.indicators and fit.indicators._asdict(),
        "levels": _common_levels(estimator),
        "blended": isinstance(fit, BlendFit),
        "check": None if check is None else {"p_value": check.p_value, "scores": check.scores},
        "loss": estimator._loss,
        "classes": [*map(_plain, estimator.classes_.tolist())],
        "further": [*map(_plain, estimator._further)],
        "label_type": estimator.classes_.dtype.str,
        "width": int(estimator.n_features_in_),
        "names": [*map(str, getattr(estimator, "feature_names_in_", ()))],
        "other_names": getattr(estimator, "_other_names", []),
        "refusal": estimator._refusal(),
        "scope": cache.get("scope", {}),
        "summaries": {kept: text for kept, text in cache.items() if kept.startswith("summary")},
        "tallies": {kept: tally for kept, tally in cache.items() if kept.startswith("tally")},
        "error": _packed(cache["error"]) if "error" in cache else None,
        "diagnostics": {
            kept: {name: _packed(each) for name, each in posteriors.items()}
            for kept, posteriors in cache.items()
            if kept.startswith("diagnostics")
        },
    }


def _packed(posterior: ErrorPosterior) -> np.ndarray:
    """A row for each field, and for each of the four counted numbers."""
    counted = () if posterior.counted is None else posterior.counted.ravel()
    return np.stack(np.broadcast_arrays(*posterior[:5], *counted))


def _unpacked(table: np.ndarray) -> ErrorPosterior:
    counted = table[5:, 0].reshape(2, 2) if len(table) > 5 else None
    return ErrorPosterior(table[0], table[1], table[2], float(table[3, 0]), float(table[4, 0]), counted)


def restored(kind: Any, fields: dict[str, Any]) -> Any:
    estimator = kind(**fields["parameters"])
    check = fields["check"]
    estimator._recipe = BY_TYPE[Recipe].built(fields["recipe"] | {"prior": estimator.prior})
    estimator._loss = fields["loss"]
    estimator._further = fields.get("further", [])
    estimator._fit = (BlendFit if fields["blended"] else Fit)(**fields["fit"], check=check and ModelCheck(**check))
    estimator._fit.log_counts = fields.get("log_counts") and LogCounts(**fields["log_counts"])
    if indicators := fields.get("indicators"):
        estimator._fit.indicators = Indicators(**indicators)
        estimator._levels = dict(zip(indicators["places"].tolist(), fields["levels"], strict=True))
    estimator._table = None
    estimator._cache = {"check": None, "refusal": fields.get("refusal"), "scope": fields.get("scope", {})}
    estimator._cache |= fields["summaries"] | fields.get("tallies", {})
    if fields["summaries"]:  # of two classes, a file of 0.2.0 has no summary of both, and the second's stands in
        estimator._cache.setdefault("summary None", fields["summaries"]["summary 1"])
    if "given away" in fields:
        estimator._cache["given away"] = fields["given away"]
    for kept, posteriors in fields["diagnostics"].items():
        estimator._cache[kept] = {name: _unpacked(each) for name, each in posteriors.items()}
    if fields["error"] is not None:
        estimator._cache["error"] = _unpacked(fields["error"])
    estimator.classes_ = np.array(fields["classes"], fields["label_type"])
    estimator.features_ = estimator._fit.columns(fields["width"])
    estimator.n_features_in_ = fields["width"]
    estimator._other_names = fields.get("other_names", [])
    if fields["names"]:
        estimator.feature_names_in_ = np.array(fields["names"], object)
    return estimator
