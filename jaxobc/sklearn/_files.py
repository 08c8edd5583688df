"""A fitted classifier as plain data for `jaxobc.save`: its model and its report, and nothing that is a row's own."""

import warnings
from typing import Any

import numpy as np

from jaxobc.empirical.left_out_error import ErrorPosterior
from jaxobc.inference.model_check import ModelCheck
from jaxobc.sklearn._fits import BlendFit, Fit, Recipe
from jaxobc.sklearn._tables import Table


def _reveals_rows(recipe: Recipe, table: Table, fit: Fit) -> bool:
    """Whether a class has so few rows that its mean and scatter come near to giving them away."""
    rows, side = table.counted().distinct(), len(fit.features)
    covariance = "general" if recipe.blends else getattr(getattr(fit.prior, "base", fit.prior), "covariance", "general")
    counts = np.bincount(rows.y)
    return bool(side) and counts[counts > 0].min() <= 1 + (side if covariance == "general" else 1)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def stored(estimator: Any) -> dict[str, Any]:
    recipe, fit, cache = estimator._recipe, estimator._fit, estimator._cache
    if estimator._table is not None and _reveals_rows(recipe, estimator._table, fit):
        warnings.warn(
            "The file holds no training rows, but a class has too few rows for its features to hide them: whoever has "
            "a patient's measurements can tell from the model whether they were used, and can partly rebuild rows. "
            "Share the file only as you would share the data.",
            stacklevel=4,
        )
    parameters = {name: _plain(value) for name, value in estimator.get_params(deep=False).items()}
    parameters |= {"prior": recipe.prior, "c": recipe.c, "loss": None if estimator.loss is None else estimator._loss}
    check = fit.check or cache.get("check")
    return {
        "parameters": parameters | {"device": None},
        "recipe": {name: _plain(value) for name, value in recipe._asdict().items() if name != "prior"},
        "fit": {name: getattr(fit, name) for name in ("prior", "posterior", "selected", "usable")},
        "blended": isinstance(fit, BlendFit),
        "check": None if check is None else {"p_value": check.p_value, "scores": check.scores},
        "loss": estimator._loss,
        "classes": [*map(_plain, estimator.classes_.tolist())],
        "label_type": estimator.classes_.dtype.str,
        "width": int(estimator.n_features_in_),
        "names": [*map(str, getattr(estimator, "feature_names_in_", ()))],
        "other_names": getattr(estimator, "_other_names", []),
        "summaries": {kept: text for kept, text in cache.items() if kept.startswith("summary")},
        "error": _packed(cache["error"]) if "error" in cache else None,
        "diagnostics": {
            kept: {name: _packed(each) for name, each in beliefs.items()}
            for kept, beliefs in cache.items()
            if kept.startswith("diagnostics")
        },
    }


def _packed(belief: ErrorPosterior) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*belief))


def _unpacked(table: np.ndarray) -> ErrorPosterior:
    return ErrorPosterior(table[0], table[1], table[2], float(table[3, 0]), float(table[4, 0]))


def restored(kind: Any, fields: dict[str, Any]) -> Any:
    estimator, check = kind(**fields["parameters"]), fields["check"]
    estimator._recipe, estimator._loss = Recipe(estimator.prior, **fields["recipe"]), fields["loss"]
    estimator._fit = (BlendFit if fields["blended"] else Fit)(**fields["fit"], check=check and ModelCheck(**check))
    estimator._table, estimator._cache = None, fields["summaries"] | {"check": None}
    for kept, beliefs in fields["diagnostics"].items():
        estimator._cache[kept] = {name: _unpacked(each) for name, each in beliefs.items()}
    if fields["error"] is not None:
        estimator._cache["error"] = _unpacked(fields["error"])
    estimator.classes_, estimator.features_ = np.array(fields["classes"], fields["label_type"]), estimator._fit.features
    estimator.n_features_in_ = fields["width"]
    estimator._other_names = fields.get("other_names", [])
    if fields["names"]:
        estimator.feature_names_in_ = np.array(fields["names"], object)
    return estimator
