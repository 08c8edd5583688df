"""Priors from knowledge, against the checked cases, drawn populations and SciPy's optimiser."""

import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import jaxobc as obc
from jaxobc import knowledge
from jaxobc.models.discrete import information as dirichlet
from jaxobc.models.gaussian import information as wishart
from jaxobc.studies import builtin

FLAT = obc.discrete_model(beta=np.full((2, 4), 2.5))
GENES = obc.gaussian_model(nu=2, m=np.eye(2, 3), dof=8, S=np.diag([1, 4, 9]))
SHARED = obc.gaussian_model(nu=2, m=np.eye(2, 3), kappa=8, S=1, shared=True)
slow = pytest.mark.slow


def test_the_checked_entropies(x64):
    beta = jnp.array([[1.0, 2, 3, 4]])
    both, first = (dirichlet.merged_entropy(beta, np.arange(4) // size) for size in (1, 2))
    found = dirichlet.prior_entropy(beta), dirichlet.data_entropy(beta), both - first
    np.testing.assert_allclose(np.ravel(found), [-2.8431113065, 1.1456349206, 0.5816666667], atol=1e-10)
    belief, nu = (jnp.array([[[4.0, 1, 1], [1, 3, -1], [1, -1, 5]]]), jnp.array([7.0])), jnp.array([2.0])
    found = (
        wishart.prior_entropy(*belief, nu),
        wishart.expected_log_densities(*belief, nu, jnp.zeros((1, 3)), jnp.array([1.0, 0, -1])),
        wishart.conditional_entropy(*belief, np.array([1, 2, 0]), jnp.array(2)),
        wishart.chance_positive(*belief, np.arange(3), jnp.array(0)),
    )
    np.testing.assert_allclose(np.ravel(found), [9.5309982959, -5.5277362840, 1.1155786560, 0.7559736545], atol=1e-9)


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        ("entropy", [2.035188, 2.035188, 0.592962, 5.336661]),
        pytest.param("mdip", [1.828661, 1.828661, 0.634268, 5.708410], marks=slow),
    ],
)
def test_the_checked_priors(cost, expected):
    statement = knowledge.probability({"b": 1}, given={"a": 1}, at_least=0.9, weight=20, classes=[0])
    prior = obc.knowledge_prior(FLAT, [statement], cost=cost, features=["a", "b"])
    np.testing.assert_allclose(prior.beta, [expected, [2.5] * 4], atol=1e-5)
    assert prior.dtype == np.float32


@pytest.mark.parametrize("names", [[1, 0], np.array([7157, 4193]), [1, "b"], [("a", 1), ("a", 2)]])
def test_a_name_that_is_a_number_is_no_position(names):
    statement = knowledge.probability({names[1]: 1}, given={names[0]: 1}, at_least=0.9, weight=20, classes=[0])
    prior = obc.knowledge_prior(FLAT, [statement], features=names)
    np.testing.assert_allclose(prior.beta[0], [2.035188, 2.035188, 0.592962, 5.336661], atol=1e-5)
    for statement in (knowledge.activates(*names), knowledge.regulate([names[1]], names[0])):
        assert statement.indexed([*names], 2).features == (0, 1)


@slow
@pytest.mark.parametrize("weight", [0.2, None])
def test_remlp_with_three_levels_is_scipys_minimum(weight):
    X, start = np.array([0, 1, 2, 3, 4, 4, 5, 5, 5]), obc.discrete_model(beta=np.full((1, 6), 2))
    statement = knowledge.inhibits(0, 1, probability=0.6, weight=weight)
    prior = obc.knowledge_prior(start, [statement], cost="remlp", X=X, y=0 * X, levels=(2, 3))
    limits = [
        {"type": "eq", "fun": lambda v: v[:6].sum() - 12},
        {"type": "ineq", "fun": lambda v: v[3] / v[3:6].sum() - 0.6 + v[6]},
    ]
    best = optimize.minimize(
        lambda v: -special.digamma(v[X]).mean() + (weight or 100) * v[6],
        [2] * 6 + [0.5],
        bounds=[(0.01, None)] * 6 + [(0, None)],
        constraints=limits,
        tol=1e-13,
    )
    np.testing.assert_allclose(prior.beta[0], best.x[:6], atol=1e-4)
    assert (best.x[6] > 0.1) == bool(weight)


@slow
def test_a_gaussian_prior_holds_its_statements_in_its_draws():
    statements = [
        knowledge.activates(0, 1, classes=0),
        knowledge.inhibits(1, 2, given=0, probability=0.8, classes=0),
        knowledge.regulate([0, 1], 2, explained=0.7, classes=1),
    ]
    prior = obc.knowledge_prior(GENES, statements)
    np.testing.assert_allclose(np.diagonal(prior.S, 0, 1, 2), [[1, 4, 9]] * 2, rtol=1e-6)
    first, second = (stats.invwishart(float(k), S).rvs(40_000, 0) for k, S in zip(prior.kappa, prior.S, strict=True))
    assert (first[:, 0, 1] > 0).mean() == pytest.approx(0.9, abs=0.006)
    assert (np.linalg.inv(first)[:, 1, 2] > 0).mean() == pytest.approx(0.8, abs=0.008)
    logs = np.log(second[:, 2, 2] * np.linalg.inv(second)[:, 2, 2])
    assert logs.mean() == pytest.approx(-np.log(0.3), abs=4 * logs.std() / 200)


@slow
def test_gaussian_remlp_without_statements_fits_the_moments():
    X, y = np.random.default_rng(0).normal(size=(12, 3)), np.arange(12) % 2
    prior = obc.knowledge_prior(SHARED, [], cost="remlp", X=X, y=y)
    np.testing.assert_allclose(prior.m, [X[y == 0].mean(0), X[y == 1].mean(0)], atol=1e-5)
    np.testing.assert_allclose(prior.S, 8 * np.cov((X - np.asarray(prior.m)[y]).T, ddof=0), atol=1e-4)


@slow
def test_discrete_regulators_leave_the_stated_entropy():
    prior = obc.knowledge_prior(FLAT, [knowledge.regulate(0, 1, explained=0.6)])
    p = np.random.default_rng(0).dirichlet(prior.beta[0], 100_000).reshape(-1, 2, 2)
    left = stats.entropy(p, axis=(1, 2)) - stats.entropy(p.sum(2), axis=1)
    assert left.mean() == pytest.approx(0.4 * np.log(2), abs=4 * left.std() / 100_000**0.5)


@pytest.mark.parametrize("start", [FLAT, pytest.param(GENES, marks=slow)], ids=["bins", "reals"])
def test_a_contradiction_names_its_statements_and_no_other(start):
    statements = [
        knowledge.activates(0, 1),
        knowledge.inhibits(1, 0, classes=0, probability=0.01),
        knowledge.inhibits(0, 1, classes=1),
    ]
    message = r"contradict each other, in class 1: 0 activates 1 with probability 0.9; 0 inhibits 1 [^;]* in class 1\."
    with pytest.raises(ValueError, match=message):
        obc.knowledge_prior(start, statements)


@pytest.mark.long
def test_the_built_in_study(key):
    study = runpy.run_path(str(builtin.files()["pathways"]))["study"]
    gaps = obc.sweep(key, study, 2000, progress=False).sel(versus="flat", n=10)
    z = gaps.error_difference / gaps.error_difference_stderr
    assert z.sel(rule="entropy") < -4 and z.sel(rule="both wrong") > 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: knowledge.activates(0, 1, probability=90), "probability must be strictly between"),
        (lambda: knowledge.activates(0, 1, weight=0), "weight must be positive"),
        (lambda: knowledge.regulate([], 1), "at least one feature"),
        (lambda: knowledge.probability({0: 1}), "at_least, at_most or both"),
        (lambda: knowledge.probability({0: 1}, at_least=0.9, at_most=0.5), "contradicts"),
        (lambda: obc.knowledge_prior(FLAT, [knowledge.activates("p53", 1)]), "'p53' is not among the names"),
        (lambda: obc.knowledge_prior(FLAT, [knowledge.activates(0, 2)]), "0 activates 2 .*index must be from 0 to 1"),
        (lambda: obc.knowledge_prior(FLAT, [knowledge.activates(0, 0)]), "one feature twice"),
        (lambda: obc.knowledge_prior(FLAT, [knowledge.activates(0, 1, classes=2)]), "class must be from 0 to 1"),
        (
            lambda: obc.knowledge_prior(FLAT, [knowledge.probability({0: 2}, at_most=0.5)]),
            "feature 0 has only the levels 0 to 1",
        ),
        (lambda: obc.knowledge_prior(GENES, [knowledge.probability({0: 1}, at_most=0.5)]), "needs a discrete model"),
        (lambda: obc.knowledge_prior(SHARED, [knowledge.activates(0, 1, classes=0)]), "share one covariance"),
        (lambda: obc.knowledge_prior(FLAT, [], levels=(2, 3)), "6 joint states, but start has 4 bins"),
        (lambda: obc.knowledge_prior(FLAT, [], features=["a"]), "2 distinct names"),
        (lambda: obc.knowledge_prior(FLAT, [], features={"a", "b"}), "in their order"),
        (lambda: obc.knowledge_prior(FLAT, [knowledge.activates(0, 1)], features=[1, 2]), "0 is not among the names"),
        (lambda: obc.knowledge_prior(FLAT, [], features=["a", "b"], levels=pd.Series(2, ["b", "a"])), "another order"),
        (
            lambda: obc.knowledge_prior(
                GENES, [], cost="remlp", X=pd.DataFrame(np.eye(3), columns=[3, 2, 1]), y=[0, 1, 1], features=[1, 2, 3]
            ),
            "the features in another order",
        ),
        (lambda: obc.knowledge_prior(FLAT, ["0 activates 1"]), "statements must be a list"),
        (lambda: obc.knowledge_prior(FLAT, [], cost="remlp"), "needs rows X"),
        (lambda: obc.knowledge_prior(FLAT, [], cost="remlp", X=[0], y=[0]), "class 1 has none"),
        (lambda: obc.knowledge_prior(GENES, [], cost="remlp", X=np.eye(4, 3), y=[0, 1] * 2), "span only 1"),
        (lambda: obc.knowledge_prior(obc.mixture_model([FLAT]), []), "start must be a discrete_model"),
        (lambda: jax.jit(lambda: obc.knowledge_prior(FLAT, []))(), "cannot be traced"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
