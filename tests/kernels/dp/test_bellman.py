"""The Bellman forms, and the kernels that solvers are built from, against dense NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrl
from fastrl._planning import graph
from fastrl._planning.iteration import Iteration
from fastrl._planning.policy_evaluation import PolicyEvaluator
from fastrl.kernels.dp import sweeps

from ... import reference
from ...models import generators, models, random_mask

any_models = models(most_states=20)


def dense(model):
    P = model.P.astype(float) / model.P.astype(float).sum(axis=2, keepdims=True)
    R = (
        (P * model.R).sum(axis=2)
        if model.R.ndim == 3
        else model.R.reshape(len(P), -1) + 0 * P[..., 0]
    )
    return P * ~model.terminal[:, None, None], R * ~model.terminal[:, None]


def random_values(model, rng):
    return np.append(rng.normal(size=len(model.P)) * ~model.terminal, 0)


def close(actual, expected, model):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9 * (1 + abs(model.R).max()))


@given(any_models, generators, st.floats(0, 1), st.sampled_from(["best", "actions", "mixed"]))
def test_the_eight_forms(model, rng, gamma, kind):
    (P, R), mdp, valid = dense(model), model.mdp(), model.valid
    v, q = rng.normal(size=len(P)), np.where(valid, rng.normal(size=R.shape), -np.inf)
    weights = (rng.random(R.shape) + 0.1) * valid
    weights = np.eye(R.shape[1])[weights.argmax(1)] if kind == "actions" else weights
    weights /= weights.sum(axis=1, keepdims=True)
    policy = {"best": None, "actions": weights.argmax(axis=1), "mixed": weights}[kind]

    def to_q(v):
        return np.where(valid, R + gamma * P @ (v * ~model.terminal), -np.inf)

    def to_v(q):
        return q.max(axis=1) if policy is None else (weights * np.where(valid, q, 0)).sum(axis=1)

    close(fastrl.q_from_v(mdp, v, gamma=gamma), to_q(v), model)
    close(fastrl.v_from_q(q, policy), to_v(q), model)
    close(fastrl.v_from_q(np.where(valid, q, 99), policy, valid=valid), to_v(q), model)
    close(fastrl.bellman_backup(mdp, v, gamma=gamma, policy=policy), to_v(to_q(v)), model)
    close(fastrl.bellman_backup(mdp, q, gamma=gamma, policy=policy), to_q(to_v(q)), model)


@given(generators, st.floats(0, 1))
def test_improvement(rng, epsilon):
    q, valid = rng.integers(3, size=(5, 4)), random_mask(rng, (5, 4))
    soft = fastrl.epsilon_greedy_policy(q, epsilon=epsilon, valid=valid)
    for state, action in enumerate(fastrl.greedy_policy(q, valid=valid)):
        assert action == max(np.flatnonzero(valid[state]), key=lambda a: q[state, a])
        expected = reference.epsilon_greedy(q[state], epsilon, valid[state])
        np.testing.assert_allclose(soft[state], [expected.get(a, 0) for a in range(4)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mdp: fastrl.q_from_v(mdp, [np.nan], gamma=1), r"v\[0\] is nan"),
        (lambda mdp: fastrl.bellman_backup(mdp, [1, 2], gamma=1), r"values has shape \(2,\)"),
        (lambda mdp: fastrl.bellman_backup(mdp, [[np.inf, 0]], gamma=1), r"values\[0, 0\] is inf"),
        (lambda mdp: fastrl.bellman_backup(mdp, [0], gamma=1, policy=[1]), "a valid action"),
        (lambda mdp: fastrl.v_from_q([[0, np.nan]]), r"q\[0, 1\] is nan"),
        (lambda mdp: fastrl.v_from_q([[0, -np.inf]], [[0.5, 0.5]]), r"policy\[0, 1\] is 0.5"),
        (lambda mdp: fastrl.greedy_policy([1, 2]), r"q has shape \(2,\)"),
        (lambda mdp: fastrl.epsilon_greedy_policy([[0]], epsilon=2), "epsilon is 2"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(fastrl.MDP([[[1], [1]]], [0], valid=[[True, False]]))


@given(any_models, generators, st.booleans())
def test_gauss_seidel_sweep(model, rng, backwards):
    (P, R), values = dense(model), random_values(model, rng)
    v = values[:-1].copy()
    for s in np.flatnonzero(~model.terminal)[:: -1 if backwards else 1]:
        v[s] = 0
        v[s] = ((R[s] + 0.9 * P[s] @ v) / (1 - 0.9 * P[s, :, s]))[model.valid[s]].max()
    before = values.copy()
    change = sweeps.gauss_seidel_sweep(model.mdp()._dynamics.model, values, 0.9, backwards)
    close(values[:-1], v, model)
    assert change == abs(values - before).max()


@given(models(), generators)
def test_advantages_enclose_the_exact_ones(model, rng):
    (P, R), values = model.exact(), random_values(model, rng) * 1e6
    v = reference.exact(values[:-1])
    truth = (R + P.dot(v) / 2 - v[:, None])[model.valid & ~model.terminal[:, None]]
    upper, width = map(reference.exact, model.mdp()._dynamics.advantages(values, 0.5))
    assert ((upper - width <= truth) & (truth <= upper) & (width < 1e-6)).all()


@pytest.mark.parametrize("way", ["sweeps", "solver"])
@given(any_models, generators)
def test_each_way_to_evaluate_a_chain(way, model, rng):
    (P, R), mdp = dense(model), model.mdp()
    run = Iteration(mdp._dynamics, 0.9)
    chain = PolicyEvaluator(run, pack=rng.random() < 0.5)
    for _ in range(2):  # the second policy overwrites the first
        run.values[:] = random_values(model, rng) * abs(model.R).max()
        run.sweep()
        chain.load_policy()
        chain.sweep(301) if way == "sweeps" else chain.solve(1e-13, 0)
        taken = np.arange(len(P)), mdp._actions(run.policy)
        close(run.values[:-1], np.linalg.solve(np.eye(len(P)) - 0.9 * P[taken], R[taken]), model)


def reachable(edges):
    return np.linalg.matrix_power(np.eye(len(edges)) + edges, len(edges)) > 0


@given(models(most_states=12), generators)
def test_distances_and_the_way_to_a_goal(model, rng):
    mdp, goals = model.mdp(), np.append(rng.random(len(model.P)) < 0.2, False)
    edges = (dense(model)[0] > 0) & model.valid[..., None]
    expected = np.where(goals[:-1], 0, -1)
    for steps in range(len(edges)):
        expected[(expected < 0) & edges[..., expected == steps].any(axis=(1, 2))] = steps + 1
    assert (graph.distances(mdp._dynamics.model, goals)[:-1] == expected).all()
    policy = mdp._dynamics.model.rows[:-1].copy()
    graph.route_to(mdp._dynamics.model, goals, policy)
    followed = edges[np.arange(len(edges)), mdp._actions(policy)]
    assert (reachable(followed)[:, goals[:-1]].any(axis=1) == (expected >= 0)).all()


@given(models(most_states=8), generators)
def test_end_components_and_closed_classes(model, rng):
    mdp, edges = model.mdp(), (dense(model)[0] > 0) & model.valid[..., None]
    reaches = reachable(edges.any(axis=1))
    closed = graph.closed_classes(mdp._dynamics.model) >= 0
    assert (closed == (reaches <= reaches.T).all(axis=1)).all()

    kept = edges.any(axis=2) & (rng.random(model.valid.shape) < 0.8)
    rows, labels = graph.end_components(mdp._dynamics.model, np.flatnonzero(mdp._by_row(kept)))
    for _ in range(kept.size + 1):
        reaches = reachable((edges & kept[..., None]).any(axis=1))
        kept &= ~(edges & ~reaches.T[:, None]).any(axis=2)
    assert rows.tolist() == np.flatnonzero(mdp._by_row(kept)).tolist()
    assert ((labels == labels[:, None]) == (reaches & reaches.T)).all()
