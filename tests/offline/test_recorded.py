"""Input and errors of the batched multi-step updates and of the array functions."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch

import fastrl

ROWS = {
    "states": [0, 1, 2, 0],
    "actions": [1, 0, 1, 0],
    "rewards": [1, 2, 3, 4],
    "next_states": [1, 2, -1, 1],
    "next_actions": [0, 1, -1, 0],
    "terminated": [0, 0, 1, 0],
}
RULE = {"alpha": 0.5, "gamma": 0.5, "lam": 0.5}


def updated(q, **changes):
    fastrl.sarsa_lambda_update(q, **ROWS | RULE | changes)
    return np.asarray(q)[:3]


@pytest.mark.parametrize(
    "form",
    [pd.Series, torch.tensor, np.float32, np.int8, lambda x: np.repeat(x, 2)[::2], np.vstack],
)
@pytest.mark.parametrize(
    "table",
    [
        lambda: np.zeros((3, 2), np.float32, "F"),
        lambda: np.zeros((99, 4))[:, ::2],
        lambda: torch.zeros(3, 2),
    ],
)
def test_any_form_gives_the_same_result(form, table):
    q = updated(table(), **{name: form(column) for name, column in ROWS.items()})
    assert q.tolist() == [[2.34375, 0.84375], [1.375, 0], [0, 1.5]]


def test_what_is_not_valid_or_not_visited_is_neither_read_nor_written():
    q = np.array([[0, 0], [0, np.nan], [-np.inf, 0], [np.nan, np.inf]])
    updated(q, valid=[[1, 1], [1, 0], [1, 1], [1, 1]])
    expected = [[2.34375, 0.84375], [1.375, np.nan], [-np.inf, 1.5], [np.nan, np.inf]]
    np.testing.assert_array_equal(q, expected)


@pytest.mark.parametrize("masked", [False, True])
def test_a_short_episode_costs_no_copy_of_a_large_table(masked):
    q = np.zeros((1_000_000, 2))
    valid = np.ones(q.shape, bool) if masked else None
    updated(q, valid=valid)
    tracemalloc.start()
    updated(q, valid=valid)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


HALF = np.full((3, 2), 0.5)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"next_states": [1, 0, 0, 1]}, ValueError, r"next_states\[1\] is 0 but states\[2\] is 2"),
        ({"next_actions": [1, 1, 0, 0]}, ValueError, r"next_actions\[0\] is 1 but actions\[1\]"),
        ({"next_actions": None}, ValueError, r"terminated\[3\] is False; expected next_actions"),
        ({"next_states": [1, 2, 0, 3]}, IndexError, r"next_states\[3\] is 3"),
        ({"actions": None}, TypeError, "actions is None"),
        ({"rewards": [1, 2, 3, np.nan]}, ValueError, r"rewards\[3\] is nan"),
        ({"rewards": [1, 2, 3, 1e39]}, FloatingPointError, "overflows float32"),
        ({"rewards": [1e308] * 4}, FloatingPointError, "diverge"),
        ({"truncated": [0, 0]}, ValueError, "truncated has 2 rows"),
        ({"alpha": None}, TypeError, "alpha is None"),
        ({"lam": -1}, ValueError, "lam is -1"),
        ({"valid": [[0, 1], [1, 1], [1, 1]]}, ValueError, r"actions\[3\] is 0; expected one that"),
        ({"target_policy": HALF}, TypeError, "needs policy="),
        ({"policy": HALF}, TypeError, "policy is used only for importance sampling"),
        ({"policy": [1, 0, 1], "target_policy": [1, 0, 1]}, ValueError, r"actions\[3\] is 0"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(change, error, message):
    q = np.ones((3, 2), np.float32)
    with pytest.raises(error, match=message):
        updated(q, **change)
    assert (q == 1).all()


def test_bad_tables():
    with pytest.raises(ValueError, match=r"q\[2, 0\] is nan"):
        updated(np.array([[0, 0], [0, 0], [np.nan, 0]]))
    v, rows = np.zeros(2), ([0], [1], [1], [True])
    with pytest.raises(TypeError, match="exactly one of alpha"):
        fastrl.monte_carlo_update(v, *rows, gamma=1)
    with pytest.raises(ValueError, match="counts shares memory with v"):
        fastrl.monte_carlo_update(v, *rows, gamma=1, counts=v)
    with pytest.raises(TypeError, match="counts has dtype int64"):
        fastrl.monte_carlo_update(v, *rows, gamma=1, counts=np.zeros(2, np.int64))
    with pytest.raises(ValueError, match=r"counts\[0\] is -1"):
        fastrl.monte_carlo_update(v, *rows, gamma=1, counts=-np.ones(2))


@pytest.mark.parametrize("name", ["policy", "target_policy"])
def test_a_policy_must_not_take_an_action_worth_minus_infinity(name):
    q, rule = np.array([[0, 0], [0, 0], [0, -np.inf]]), RULE | {name: HALF}
    with pytest.raises(ValueError, match=rf"^{name}\[2, 1\] is 0.5; expected 0"):
        fastrl.expected_sarsa_lambda_update(q, [0], [0], [1], [2], [False], **rule)


def test_discounted_returns_need_next_values_only_where_they_go_on():
    given = [1, 1, 1], [0, 0, 1], [0, 1, 0]
    returns = fastrl.discounted_returns(*given, gamma=0.5, next_values=[None, 8, None])
    assert returns.tolist() == [3.5, 5, 1]
    with pytest.raises(ValueError, match=r"next_values\[1\] is nan"):
        fastrl.discounted_returns(*given, gamma=0.5, next_values=[None] * 3)


def test_a_truncation_stops_an_n_step_return_and_bootstraps():
    given = [1, 1, 100], [0, 8, 0], [0, 0, 1], [0, 1, 0]
    assert fastrl.n_step_returns(*given, gamma=0.5, n_steps=3).tolist() == [1.5 + 0.25 * 8, 5, 100]


@pytest.mark.parametrize(("trace", "first"), [("accumulating", 1.611648), ("replacing", 0.72)])
def test_the_traces_of_four_visits(trace, first):
    at_once, one_by_one = np.zeros((2, 2))
    fastrl.update_traces(at_once, [0, 0, 0, 1], gamma=0.8, lam=0.9, trace=trace)
    for state in 0, 0, 0, 1:
        fastrl.update_traces(one_by_one, state, gamma=0.8, lam=0.9, trace=trace)
    np.testing.assert_allclose([at_once, one_by_one], [[first, 1]] * 2)


@pytest.mark.parametrize("visits", [[(0, 1), (2, 0)], ([0, 2], [1, 0]), np.array([[0, 1], [2, 0]])])
def test_visits_to_pairs(visits):
    traces = np.zeros((3, 2), np.float32)
    fastrl.update_traces(traces, visits, gamma=1, lam=0.5)
    fastrl.update_traces(traces, (1, 1), gamma=1, lam=0.5)
    assert traces.tolist() == [[0, 0.25], [0, 1], [0.5, 0]]


@pytest.mark.parametrize(
    ("visits", "error", "message"),
    [
        (((0, 1), (1, 0)), ValueError, "is ambiguous"),
        ([(0, 1), (1, 2)], IndexError, r"visits\[1, 1\] is 2"),
        ([0, 1, 2], ValueError, "expected pairs"),
    ],
)
def test_bad_visits_change_nothing(visits, error, message):
    traces = np.ones((3, 2))
    with pytest.raises(error, match=message):
        fastrl.update_traces(traces, visits, gamma=0.5, lam=0.5)
    assert (traces == 1).all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"next_values": [0, 0, 0]}, ValueError, r"next_values has shape \(3,\)"),
        ({"next_values": [np.inf, 0], "truncated": [1, 0]}, ValueError, r"values\[0\] is inf"),
        ({"gamma": [0.5, 2]}, ValueError, r"gamma\[1\] is 2"),
        ({"terminated": [0, 2]}, ValueError, r"terminated\[1\] is 2"),
        ({"rewards": [1e308] * 2}, FloatingPointError, "overflow"),
    ],
)
def test_bad_returns(change, error, message):
    given = {"rewards": [1, 1], "next_values": [0, 0], "terminated": [0, 1], "gamma": 1} | change
    with pytest.raises(error, match=message):
        fastrl.lambda_returns(**given, lam=1)
    with pytest.raises(error, match=message):
        fastrl.n_step_returns(**given, n_steps=2)


@pytest.mark.parametrize(
    ("update", "options"),
    [(fastrl.n_step_sarsa_update, {"n_steps": 2}), (fastrl.sarsa_lambda_update, {"lam": 0.5})],
)
def test_resampled_targets_are_draws_from_the_policy(update, options):
    n = 4000
    q = np.tile([0.0, 1.0], (n + 1, 1))
    rows = range(n), [0] * n, [0] * n, [n] * n, None, [False] * n, [True] * n
    policy = np.tile([0.7, 0.3], (n + 1, 1))
    update(q, *rows, alpha=1, gamma=1, policy=policy, resample_next_action=True, seed=0, **options)
    assert set(q[:n, 0]) == {0, 1}
    assert q[:n, 0].mean() == pytest.approx(0.3, abs=0.03)
    with pytest.raises(TypeError, match="needs a policy="):
        update(q, *rows, alpha=1, gamma=1, resample_next_action=True, **options)


def test_n_step_returns_of_many_envs_are_those_of_each():
    rng = np.random.default_rng(0)
    columns = *rng.random((2, 45, 5)), *(rng.random((2, 45, 5)) < 0.05)
    each = [
        fastrl.n_step_returns(*(c[:, k] for c in columns), gamma=0.9, n_steps=11) for k in range(5)
    ]
    together = fastrl.n_step_returns(*columns, gamma=0.9, n_steps=11)
    np.testing.assert_array_equal(together, np.transpose(each))
