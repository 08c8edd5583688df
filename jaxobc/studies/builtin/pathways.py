"""Priors from a known pathway of four genes, against a flat prior, and what wrong knowledge costs."""

import numpy as np

import jaxobc as obc

trials = 50_000

# A signal turns on a kinase. In healthy cells that turns growth off and repair on; in tumours it does the opposite.
genes = ["signal", "kinase", "growth", "repair"]
signal, kinase, growth, repair = np.indices((2, 2, 2, 2)).reshape(4, -1)


def follows(gene: np.ndarray, level: np.ndarray) -> np.ndarray:
    return np.where(gene == level, 0.8, 0.2)


healthy = follows(kinase, signal) * follows(growth, 1 - kinase) * follows(repair, kinase) / 2
tumour = follows(kinase, signal) * follows(growth, kinase) * follows(repair, 1 - kinase) / 2
truth = obc.discrete_model(beta=32 * np.array([healthy, tumour]))
flat = obc.discrete_model(beta=np.ones((2, 16)))


def pathway(grows: int, repairs: int) -> list:
    """In which class the kinase is said to turn growth on, and in which repair."""
    knowledge = obc.knowledge
    effects = [("growth", grows), ("repair", repairs)]
    return [
        knowledge.activates("signal", "kinase", probability=0.8),
        *(knowledge.activates("kinase", gene, probability=0.8, classes=y) for gene, y in effects),
        *(knowledge.inhibits("kinase", gene, probability=0.8, classes=1 - y) for gene, y in effects),
    ]


priors = {
    "flat": flat,
    "entropy": obc.knowledge_prior(flat, pathway(1, 0), features=genes),
    "mdip": obc.knowledge_prior(flat, pathway(1, 0), features=genes, cost="mdip"),
    "one edge wrong": obc.knowledge_prior(flat, pathway(1, 1), features=genes),
    "both wrong": obc.knowledge_prior(flat, pathway(0, 1), features=genes),
}
rules = {name: obc.rules.optimal(prior) for name, prior in priors.items()}
study = obc.Study(truth=truth, rules=rules, metrics={"bayes": obc.metrics.bayes_error()}, sizes=[4, 10, 20, 40, 160])
