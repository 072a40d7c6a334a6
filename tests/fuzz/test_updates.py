import inspect

import numpy as np
import pytest

import fastrl

from .harness import fuzz
from .meanings import BATCH

rng = np.random.default_rng(0)
POLICY = np.array([[0.5, 0.25, 0.25]] * 5)
GOOD = {
    **{name: rng.random((5, 3)) for name in ("q", "q1", "q2")},
    "v": rng.random(5),
    "states": np.array([0, 1, 2, 4, 3, 1]),
    "actions": np.array([2, 0, 1, 1, 0, 2]),
    "rewards": rng.random(6),
    "next_states": np.array([1, 2, 3, 3, 1, 0]),
    "next_actions": np.array([0, 1, 0, 0, 2, 1]),
    "next_values": rng.random(6),
    "terminated": np.arange(6) == 2,
    "truncated": np.arange(6) == 5,
    "alpha": 0.25,
    "gamma": 0.9,
    "lam": 0.5,
    "n_steps": 2,
    "trace": "replacing",
    "view": "backward",
    "valid": np.ones((5, 3), bool),
    "policy": POLICY,
    "target_policy": POLICY[:, ::-1].copy(),
    "first_visit": True,
    "importance": "ordinary",
    "resample_next_action": False,
    "seed": 1,
}
# These decide what the others must be, so a fault of theirs can show in another's name.
TABLES = "v", "q", "q1", "q2", "counts", "traces"
LEADING = *TABLES, "valid", "terminated", "truncated", "resample_next_action"
ACCEPTS = {
    "v": "length",  # There may be states that the batch does not name.
    "q q1 q2": "-inf kept",  # It bars an action.
    "next_values": "fill unused",
    "traces": "length negative nan inf -inf kept",  # They are only scaled and added to.
    "visits": BATCH,
}


def fuzz_update(name, without=(), accepts=None, **more):
    function = getattr(fastrl, name)
    wanted = inspect.signature(function).parameters.keys() - set(without)
    arguments = {key: value for key, value in GOOD.items() if key in wanted} | more
    in_place, unnamed = ([key for key in keys if key in arguments] for keys in (TABLES, LEADING))
    if "v" in arguments and "policy" in arguments:  # it tells how many actions there are
        unnamed.append("policy")
    accepts = ACCEPTS | (accepts or {}) | ({"rewards": "axes"} if name.endswith("returns") else {})
    fuzz(function, arguments, accepts=accepts, in_place=in_place, unnamed=unnamed)


def test_td_update():
    fuzz_update("td_update")


@pytest.mark.long  # each layout of each column is a compilation
@pytest.mark.parametrize(
    ("name", "without", "more"),
    [
        ("q_learning_update", [], {}),
        ("sarsa_update", [], {"gamma": np.full(6, 0.5)}),
        ("expected_sarsa_update", [], {}),
        ("expected_sarsa_update", ["policy", "valid"], {"epsilon": 0.25}),
        ("expected_sarsa_update", ["valid"], {"q": np.ones((50, 3)), "policy": np.ones(50, int)}),
    ],
)
def test_one_step_updates(name, without, more):
    # These check only the entries that they read, so that a call's time does not grow with q.
    unread = {"q": "length nan inf", "policy": "unused", "gamma": "fill"}
    fuzz_update(name, without, unread, **more)


@pytest.mark.parametrize(
    "name",
    [
        "double_q_learning_update",
        *(f"{rule}_lambda_update" for rule in ("td", "sarsa", "expected_sarsa", "q")),
        *(f"n_step_{rule}_update" for rule in ("td", "sarsa", "expected_sarsa", "q_learning")),
        "monte_carlo_update",
        "monte_carlo_q_update",
        "discounted_returns",
        "lambda_returns",
        "n_step_returns",
    ],
)
def test_updates_and_returns_over_episodes(name):
    fuzz_update(name)


@pytest.mark.parametrize("name", ["expected_sarsa_lambda_update", "n_step_expected_sarsa_update"])
def test_an_epsilon_in_place_of_a_policy(name):
    function = getattr(fastrl, name)
    wanted = inspect.signature(function).parameters.keys() - {"q", "policy", "target_policy"}

    def updated(epsilon):
        function(
            q := GOOD["q"].copy(), **{k: GOOD[k] for k in wanted & GOOD.keys()}, epsilon=epsilon
        )
        return q

    fuzz(updated, {"epsilon": 0.25}, of=function)


def test_sample_averages():
    fuzz_update("monte_carlo_update", ["alpha"], counts=np.ones(5))
    fuzz_update("monte_carlo_q_update", ["alpha"], counts=np.ones((5, 3)))


@pytest.mark.parametrize(
    ("traces", "visits"),
    [(np.ones(4), np.array([1, 3, 1])), (np.ones((4, 3)), np.eye(3, 2, dtype=int))],
)
def test_update_traces(traces, visits):
    fuzz_update("update_traces", traces=traces, visits=visits, trace="dutch")
