"""The manual's table of what differentiates, row by row."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import jaxobc as obc
from tests import oracle

pytestmark = pytest.mark.slow

X, y = oracle.random_sample(8)
KEY = {"key": jax.random.PRNGKey(0), "samples": 16}


def model(t, **options):
    return obc.gaussian_model(**{"nu": t, "m": [[0, 0], [1, 1]], "kappa": 5, "S": 2} | options)


def truth(t=1.0):
    return obc.gaussian_population(mean=[[0, 0], [1, 1]], cov=t)


def line(t=1.0):
    return obc.linear_classifier([1, t], -1)


def simulated(source, t=1.0, **options):
    study = obc.Study(truth=source, rules={"obc": obc.rules.optimal(model(t))}, sizes=[4], samples=16, **options)
    return obc.simulate(KEY["key"], study, trials=2).error.mean()


def bent(t):
    return obc.transform(truth(), obc.bijector(lambda z: t * jnp.sinh(z), lambda x: jnp.arcsinh(x / t)))


DATASET = obc.Dataset(X, y)
ROWS = {
    "Densities": [
        lambda t: obc.predict_proba(model(t), X)[0, 0] + obc.log_evidence(model(t), X, y),
        lambda t: obc.objectives.leave_one_out(X, y)(model(t)) + obc.objectives.held_out(X, y, X, y)(model(t)),
    ],
    "Errors and MSEs": [
        lambda t: obc.estimate_error(model(t), line(t)).value + obc.estimate_rms(model(t), line(t)).value,
        lambda t: obc.estimate_rms(obc.discrete_model(beta=[[t, 1], [1, 2]])).value,
    ],
    "Exact errors on one feature": [lambda t: obc.estimate_error(model(t, m=[[0], [1]])).value],
    "Errors by the contour": [lambda t: obc.estimate_error(model(t, shared=True)).value],
    "A sampled `bayes_error`": [lambda t: obc.estimate_error(model(t), **KEY).value],
    "Any other sampled": [
        lambda t: obc.true_error(truth(t), obc.function_classifier(lambda x: x[0] > 0), **KEY).value,
        lambda t: obc.class_errors(truth(), obc.optimal_classifier(model(t)), **KEY).value[0],
        lambda t: obc.true_error(bent(t), line(), **KEY).value,
    ],
    "A sampled MSE": [lambda t: obc.estimate_rms(model(t), draws=4, **KEY).value],
    "`auc`": [lambda t: obc.auc(truth(t), line(t), method="sampled", **KEY).value],
    "`mocu`": [lambda t: obc.mocu(model(t, m=[[0], [1]]), draws=4, **KEY).value],
    "`sample_size`": [lambda t: obc.label_gain(model(t), X, **KEY).value[0]],
    "The results of `simulate`": [lambda t: simulated(model(t), t)],
    "A count on given points": [
        lambda t: simulated(DATASET, t),
        *(
            lambda t, make=make: simulated(truth(), t, estimators={"count": make()})
            for make in (obc.estimators.cross_validation, obc.estimators.bolstered, obc.estimators.bootstrap632)
        ),
    ],
    "A sampled error, in the parameters": [
        lambda t: obc.true_error(truth(), obc.function_classifier(lambda x: x[0] > t), **KEY).value
    ],
    "The probabilities": [
        lambda t: simulated(model(1, c=[t / 2, 1 - t / 2]), sampling="random"),
        lambda t: simulated(model(1, alpha=t), sampling="random", draw="points"),
    ],
    "`rules.filtered`": [lambda t: obc.rules.filtered(1, obc.rules.lda())(None, t * X, y).base.population.mean[0, 0]],
    "`error_interval`": [lambda t: obc.error_interval(model(t), line(), **KEY).low],
    "`best_linear_classifier`": [
        lambda t: obc.best_linear_classifier(truth(t)).b,
        lambda t: obc.with_bayes_error(truth(t), 0.1).mean[0, 0],
        lambda t: obc.check_model(model(t), X, y, key=KEY["key"]).p_value,
    ],
    "`objectives.expected_error`": [
        lambda t: obc.objectives.expected_error(obc.discrete_model(beta=[[1, 2], [2, 1]]), 4, key=KEY["key"])(
            obc.discrete_model(beta=[[t, 1], [1, 1]])
        )
    ],
}
TEXT = (Path(__file__).parent.parent / "docs/gradients.md").read_text()
TABLE = dict(re.findall(r"^\| (.+?) \| (any|second|first|raises) \|", TEXT, re.M))


def test_every_row_has_its_cases():
    assert sorted(start for row in TABLE for start in ROWS if row.startswith(start)) == sorted(ROWS)
    assert len(TABLE) == len(ROWS)


@pytest.mark.exhaustive
@pytest.mark.parametrize("start", ROWS)
def test_row(start):
    (order,) = (order for row, order in TABLE.items() if row.startswith(start))
    for function in ROWS[start]:
        offered = {"first": jax.jacfwd(function), "raises": function}.get(order, jax.hessian(function))
        assert jax.eval_shape(offered, 1.0).shape == ()
        if order != "any":
            with pytest.raises(NotImplementedError, match=r"\. (Take|Differentiate|Let|Stop|Use|Tune) "):
                jax.eval_shape(jax.grad(offered), 1.0)
