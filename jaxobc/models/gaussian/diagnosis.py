"""Why a concrete Gaussian model is improper, and what would mend it."""

import math

import jax
import numpy as np
from jax import Array

from jaxobc.compiler.calls import jit
from jaxobc.models.class_probabilities import check_class_prior
from jaxobc.models.gaussian.conjugate import NormalInverseWishart


def _explanation(model: NormalInverseWishart, improper: np.ndarray, dof: np.ndarray | None) -> str:
    """The message for the first class marked `improper`. `dof` is k for each group."""
    y = int(improper.argmax())
    members = np.flatnonzero(improper) if model.shared else np.array([y])
    unseen = [int(member) for member in members if model.nu[member] <= 0]
    causes = [f"class {member} has nu = 0 and no points" for member in unseen]
    needed = len(unseen)
    if dof is not None:
        group = 0 if model.shared else y
        k = float(dof[group])
        missing = math.ceil(np.ravel(model.missing_rank)[group])
        if missing > 0:
            causes.append(f"S lacks rank {missing}")
            needed += missing
        if k <= 0:
            causes.append(f"the degrees of freedom are k = {k:g}, not above 0")
            needed = max(needed, math.floor(-k / model.structure.dof_per_point) + 1)
    whose = "its shared covariance" if model.shared and not unseen else f"class {unseen[0] if unseen else y}"
    if needed:
        where = "in all" if model.shared else f"of class {y}"
        return (
            f"The model is improper in {whose}: {'; '.join(causes)}. It needs at least {needed} more "
            f"point{'s' * (needed > 1)} {where}, or a proper prior."
        )
    return (
        f"The model is improper in {whose}: {'Sigma' if dof is None else 'S'} is singular in {model.dtype}. "
        "Features that are constant or collinear do this, as do data far from the prior's m on the scale of S, "
        "and units so large or small that their squares are out of range. "
        "Drop such features, centre and rescale the data, give the prior a larger S, or turn on x64."
    )


@jit()
def _propriety(model: NormalInverseWishart) -> tuple[Array, Array | None, Array]:
    return model.belief().proper, model.effective_dof(), model.expected_c() > 0


def check_proper(model: NormalInverseWishart, every_class: bool = False) -> None:
    """Raise unless it is proper in each class that can occur, or else in every class, as the evidence needs."""
    check_class_prior(model)
    proper, dof, possible = jax.device_get(_propriety(model))
    if (improper := ~proper & (possible | every_class)).any():
        raise ValueError(_explanation(jax.device_get(model), improper, dof))
