"""Every call that takes a log applies the same rules, and words its errors in the same way."""

import tracemalloc

import numpy as np
import pytest

import fastrl

LOG = {
    "states": [0, 1, 2],
    "actions": [1, 0, 1],
    "rewards": [1.0, 2.0, 3.0],
    "next_states": [1, 2, 0],
    "terminated": [False, False, True],
    "gamma": 0.5,
}


def one_step(**log):
    fastrl.q_learning_update(q := np.zeros((3, 2)), **log, alpha=0.5)
    return q


def episodes(**log):
    fastrl.q_lambda_update(q := np.zeros((3, 2)), **log, alpha=0.5, lam=0.5)
    return q


def estimate(gamma, **log):
    model = fastrl.MDP.estimate(**log, n_states=3, n_actions=2)
    return fastrl.q_from_v(model, [1.0, 2.0, 3.0], gamma=gamma)


def lstd(states, actions, next_states, **log):
    return fastrl.lstd(states, next_features=next_states, **log, lam=0.5, basis=np.eye(3))


def lspi(states, next_states, **log):
    return fastrl.lspi(
        states, next_features=next_states, **log, n_actions=2, basis=np.eye(3)
    ).weights


def returns(rewards, terminated, gamma, **_):
    return fastrl.discounted_returns(rewards, terminated, gamma=gamma)


TABULAR = [one_step, episodes, estimate]
IN_COLUMNS = [*TABULAR, lstd, lspi]
ALL = [*IN_COLUMNS, returns]
ACTING, GAMMA_BY_ROW = [*TABULAR, lspi], [one_step, lstd, lspi, returns]
FAULTS = [
    ("rewards", [1, np.nan, 3], "rewards[1] is nan; expected a finite number", ALL),
    ("terminated", [0, 2, 1], "terminated[1] is 2; expected True, False, 0 or 1", ALL),
    ("terminated", None, "terminated is None; expected an array", ALL),
    ("gamma", [1, 1.5, 1], "gamma[1] is 1.5; expected a number from 0 to 1", GAMMA_BY_ROW),
    (
        "rewards",
        np.eye(3),
        "rewards has shape (3, 3); expected one value per row, as (n,)",
        IN_COLUMNS,
    ),
    ("rewards", [1, 2], "rewards has 2 rows but states has 3", TABULAR),
    ("actions", [0, 2, 0], "actions[1] is 2; expected an index from 0 to 1", ACTING),
    ("actions", None, "actions is None; expected an array", ACTING),
    ("actions", [True] * 3, "actions holds booleans; expected integer indices", ACTING),
    ("next_states", [1, 0.5, 0], "next_states[1] is 0.5; expected a whole number", TABULAR),
]


@pytest.mark.parametrize(("name", "values", "message", "calls"), FAULTS)
def test_a_fault_has_one_message(name, values, message, calls):
    for call in calls:
        with pytest.raises((ValueError, IndexError, TypeError)) as raised:
            call(**LOG | {name: values})
        assert str(raised.value) == message, call.__name__


@pytest.mark.parametrize("call", IN_COLUMNS)
@pytest.mark.parametrize("nowhere", [-1, 99, 0.5, np.nan])
def test_the_next_state_of_a_terminated_row_is_ignored(call, nowhere):
    np.testing.assert_array_equal(call(**LOG | {"next_states": [1, 2, nowhere]}), call(**LOG))


@pytest.mark.parametrize("call", [episodes, lstd])
def test_rows_must_continue_each_other_unless_an_episode_ends(call):
    broken = LOG | {"next_states": [1, 0, 0]}
    with pytest.raises(ValueError, match=r"\[2\].*; each row must continue the row before it"):
        call(**broken)
    call(**broken, truncated=[False, True, False])


@pytest.mark.parametrize(("index", "real"), [(np.int64, np.float64), (np.int32, np.float32)])
def test_a_one_step_update_copies_no_column(index, real):
    n, q = 1_000_000, np.zeros((3, 2), real)
    zeros = np.zeros(n, index)
    log = zeros, zeros, np.ones(n, real), zeros, np.zeros(n, bool)
    fastrl.q_learning_update(q, *log, alpha=0.5, gamma=0.5)  # This one may compile.
    tracemalloc.start()
    fastrl.q_learning_update(q, *log, alpha=0.5, gamma=0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n / 10
