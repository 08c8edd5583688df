"""Which model learns from a Gaussian sample with gaps: an exact one where there is one."""

from typing import Any

import numpy as np

from jaxobc.base import checks
from jaxobc.models.gaussian.gaps.completions import room_for_gaps
from jaxobc.models.gaussian.gaps.gibbs import CHAINS, DRAWS, GibbsRoute
from jaxobc.models.gaussian.gaps.known import as_known
from jaxobc.models.gaussian.gaps.monotone import MonotoneGaussianModel, as_one_stage, refined
from jaxobc.models.gaussian.gaps.uneven import as_uneven
from jaxobc.models.gaussian.low_rank import LowRankGaussianModel
from jaxobc.models.gaussian.model import GaussianModel
from jaxobc.protocols import Model


def _general(model: Any, staged: MonotoneGaussianModel, observed: Any, chains: int | None, draws: int | None) -> Model:
    if len(staged.order) == 1:
        return staged
    room = None
    if not checks.is_traced(observed):
        observed = np.asarray(observed)
        if (exact := refined(staged, observed.reshape(-1, observed.shape[-1]))) is not None:
            return exact
        room = room_for_gaps(observed)
    return GibbsRoute(model, chains or CHAINS, draws or DRAWS, room)


def _for_pattern(model: GaussianModel, observed: Any, chains: int | None = None, draws: int | None = None) -> Model:
    if observed is None:
        return model
    if model.covariance != "general":
        return (as_known if model.covariance == "known" else as_uneven)(model)
    model = model.dense() if isinstance(model, LowRankGaussianModel) else model
    return _general(model, as_one_stage(model), observed, chains, draws)


GaussianModel.for_pattern = _for_pattern  # TODO


def _for_pattern(
    model: MonotoneGaussianModel, observed: Any, chains: int | None = None, draws: int | None = None
) -> Model:
    return model if observed is None else _general(model, model, observed, chains, draws)


MonotoneGaussianModel.for_pattern = _for_pattern  # TODO
