"""What tuning achieves, which the tests hold to its targets. Usage: python benchmarks/quality/tuning.py"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxobc as obc

TRUE = {"nu": 4.0, "m": [[0, 0], [1.0, 0.5]], "kappa": 8.0, "S": [[5.0, 2.0], [2.0, 4.0]]}


def recovery(sets=500):
    """True values, evidence estimates and their standard errors, for nu, kappa and the three entries of S.

    The prior has two features and a shared covariance. The standard errors are from the observed information.
    """
    true = obc.gaussian_model(**TRUE, shared=True)

    def data_set(key):
        first, second = jax.random.split(key)
        return obc.draw_sample(second, obc.draw_population(first, true), (6, 6))

    objective = obc.objectives.evidence(*jax.jit(jax.vmap(data_set))(jax.random.split(jax.random.key(0), sets)))
    start = obc.gaussian_model(nu=0.5, m=TRUE["m"], kappa=3, S=1, shared=True)
    result = obc.tune(start, objective, freeze="m", tie="nu", progress=False)

    def numbers(model):
        return np.array([model.nu[0], model.kappa, *model.S.ravel()[np.array([0, 1, 3])]])

    @jax.jit
    @jax.grad
    def slope(v):
        S = jnp.array([[v[2], v[3]], [v[3], v[4]]])
        return sets * objective(obc.gaussian_model(nu=v[0], m=TRUE["m"], kappa=v[1], S=S, shared=True))

    found = numbers(result.model)
    information = np.array([slope(found + 0.02 * e) - slope(found - 0.02 * e) for e in np.eye(5)]) / 0.04
    return numbers(true), found, np.sqrt(np.diag(np.linalg.inv(information))), result.converged


def gap_closed(shared, trials=20_000, steps=600):
    """Fresh trials' mean errors for the wrong, tuned and true priors; the share of the gap closed, and its stderr."""
    true = obc.gaussian_model(**TRUE, shared=shared)
    wrong = obc.gaussian_model(nu=[30, 10], m=[[1, -1], [-0.5, 1]], kappa=30, S=[[1, 0], [0, 30]], shared=shared)
    objective = obc.objectives.expected_error(true, [(3, 5)], trials=128, samples=64)
    tuned = obc.tune(wrong, objective, steps=steps, key=jax.random.key(0), progress=False).model

    def errors(prior):
        study = obc.Study(truth=true, rules={"obc": obc.rules.optimal(prior)}, sizes=[(3, 5)], samples=64)
        return np.asarray(obc.simulate(jax.random.key(1), study, trials).error, float).ravel()

    before, after, least = map(errors, (wrong, tuned, true))
    gap = (before - least).mean()
    return (
        before.mean(),
        after.mean(),
        least.mean(),
        (before - after).mean() / gap,
        (after - least).std() / trials**0.5 / gap,
    )


def few_shot(steps=600, shots=5, queries=10, tasks=500):
    """Each held-out task's error for an OBC head on raw pixels, and on a network that is trained with it.

    Tasks are three-way. Training and testing share no image, and both heads have their prior trained in the same way.
    Each head has a shared diagonal covariance, and the network's layers have 64, 64 and 16 units.
    """
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    X, rng = (X / 16).astype(np.float32), np.random.default_rng(0)
    pools = [np.split(rng.permutation(np.flatnonzero(y == digit)), [110]) for digit in range(10)]

    def episodes(part, count):
        ways = [rng.choice(10, 3, replace=False) for _ in range(count)]
        return X[np.array([[rng.choice(pools[d][part], shots + queries, replace=False) for d in way] for way in ways])]

    def log_probabilities(parameters, task):
        """(class, query, class) for images laid out as (class, image, pixel)."""
        layers, prior = parameters
        z = jnp.tanh(task @ layers[0] + layers[1]) @ layers[2] if layers else task
        posterior = obc.update(obc.constrain(prior), z[:, :shots].reshape(3 * shots, -1), np.repeat([0, 1, 2], shots))
        return obc.predict_log_proba(posterior, z[:, shots:])

    def log_loss(parameters, batch):
        return -jnp.diagonal(jax.vmap(log_probabilities, (None, 0))(parameters, batch), axis1=1, axis2=3).mean()

    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, steps))

    @jax.jit
    def step(parameters, state, batch):
        updates, state = optimizer.update(jax.grad(log_loss)(parameters, batch), state)
        return optax.apply_updates(parameters, updates), state

    network = [rng.normal(size=(64, 64)) / 8, np.zeros((1, 1, 64)), rng.normal(size=(64, 16)) / 8]
    test, results = episodes(1, tasks), []
    for layers, side in (([], 64), (network, 16)):
        prior = obc.gaussian_model(nu=1, m=np.zeros((3, side)), kappa=5, S=0.5, covariance="diagonal", shared=True)
        parameters = [jnp.asarray(layer, jnp.float32) for layer in layers], obc.unconstrain(prior, tie=["nu", "m", "c"])
        state = optimizer.init(parameters)
        for _ in range(steps):
            parameters, state = step(parameters, state, episodes(0, 8))
        decided = np.asarray(jax.jit(jax.vmap(log_probabilities, (None, 0)))(parameters, test)).argmax(-1)
        results.append((decided != np.arange(3)[:, None]).mean((1, 2)))
    return results


if __name__ == "__main__":
    print("| | true | tuned |\n|---|--:|--:|")
    for name, true, found, stderr in zip(
        ["nu", "kappa", "S[0, 0]", "S[0, 1]", "S[1, 1]"], *recovery()[:3], strict=True
    ):
        print(f"| {name} | {true:g} | {found:.2f} ± {stderr:.2f} |")
    print("\n| covariance | wrong prior | tuned | true prior | gap closed |\n|---|--:|--:|--:|--:|")
    for name in ("shared", "separate"):
        print("| {} | {:.4f} | {:.4f} | {:.4f} | {:.1%} ± {:.1%} |".format(name, *gap_closed(name == "shared")))
    raw, learned = few_shot()
    print(f"\nFew-shot error: {raw.mean():.4f} on pixels, {learned.mean():.4f} on learned features; ", end="")
    print(f"the difference has a standard error of {(raw - learned).std() / len(raw) ** 0.5:.4f}.")
