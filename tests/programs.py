"""The programs that a sweep would compile."""

import jax

from jaxobc.compiler import shortcuts
from jaxobc.studies.sweeps.points import point_of


def traces(study, trials):
    point = point_of(study, tuple(jax.devices()[:1]), trials)
    with shortcuts.turned_off("caches"):
        return [each.trace()[0] for each in point.engine(trials, 1, False).executables]


def text(study, trials):
    return "".join(str(each.jaxpr) for each in traces(study, trials))
