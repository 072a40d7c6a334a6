import numpy as np
import pandas as pd
import pytest
import torch

import fastrl

CLEAN = {
    "states": [0, 1, 0],
    "actions": [1, 0, 1],
    "rewards": [1.0, 2.0, 4.0],
    "next_states": [1, 0, 1],
    "terminated": [False, False, True],
    "alpha": 0.5,
    "gamma": 0.5,
}
COLUMNS = list(CLEAN)[:5]
EXPECTED = [[0, 2.25], [1.125, 0]]  # 0.5, then (2 + 0.5·0.5) / 2, then (0.5 + 4) / 2


def updated(**changes):
    q = np.zeros((2, 2))
    fastrl.q_learning_update(q, **CLEAN | changes)
    return q.tolist()


def read_only(values):
    array = np.array(values)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        read_only,
        pd.Series,
        torch.tensor,
        lambda x: pd.Series(x, index=[9, 3, 5]).convert_dtypes(),
        lambda x: pd.Series(x, dtype="category"),
        lambda x: np.repeat(x, 2)[::2],
        lambda x: np.array(x)[:, None],
        lambda x: torch.tensor(x, dtype=torch.float32, requires_grad=True),
        *(
            lambda x, dtype=dtype: np.array(x).astype(dtype)
            for dtype in ["i1", "u2", "i4", "u8", ">i8", "f2", "f4", ">f8", "O"]
        ),
    ],
)
def test_input_as_people_hold_it(form):
    assert updated(**{name: form(CLEAN[name]) for name in COLUMNS}) == EXPECTED


def test_one_transition_or_none():
    assert updated(**{name: CLEAN[name][0] for name in COLUMNS}) == [[0, 0.5], [0, 0]]
    assert updated(**{name: [] for name in COLUMNS}) == [[0, 0], [0, 0]]


def test_rates_may_be_numpy_or_torch_scalars():
    assert updated(alpha=np.float32(0.5), gamma=torch.tensor(0.5)) == EXPECTED


@pytest.mark.parametrize("nowhere", [-1, 99, np.nan, None, pd.NA])
def test_the_state_after_termination_is_ignored(nowhere):
    assert updated(next_states=[1, 0, nowhere]) == EXPECTED


def test_a_tensor_is_updated_in_place():
    q = torch.zeros(2, 2)
    fastrl.q_learning_update(q, **CLEAN)
    assert q.tolist() == EXPECTED


def test_minus_infinity_masks_an_action():
    q = np.array([[-np.inf, 0], [0, -np.inf]])
    fastrl.q_learning_update(q, **CLEAN)
    assert q.tolist() == [[-np.inf, 2.25], [1.125, -np.inf]]


@pytest.mark.parametrize(("terminated", "target"), [(False, 10), (True, 1)])
def test_only_termination_stops_the_bootstrap(terminated, target):
    v = np.array([0.0, 10.0])
    fastrl.td_update(v, [0], [1], [1], [terminated], alpha=1, gamma=0.9)
    assert v[0] == target


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"states": [0, 1, 2]}, IndexError, r"states\[2\] is 2; expected an index from 0 to 1"),
        ({"states": [0, 1, -1]}, IndexError, r"states\[2\] is -1"),
        ({"states": np.int32([0, 1, -1])}, IndexError, r"states\[2\] is -1"),
        ({"states": np.uint64([0, 1, 2**64 - 1])}, IndexError, r"\[2\] is 18446744073709551615"),
        ({"states": [0, 1, 2**70]}, IndexError, r"states\[2\] is 1.18"),
        ({"states": [0, 1, 0.5]}, ValueError, r"states\[2\] is 0.5; expected a whole number"),
        ({"states": [True, False, True]}, TypeError, "states holds booleans"),
        ({"states": ["0", "1", "0"]}, TypeError, r"states\[0\] is '0'; expected a number"),
        ({"states": [[0, 1], [0, 1]]}, ValueError, r"states has shape \(2, 2\)"),
        ({"states": [[0, 1], 0]}, ValueError, "states cannot be read as an array"),
        ({"actions": [1, 0, 2]}, IndexError, r"actions\[2\] is 2"),
        ({"actions": None}, TypeError, "actions is None"),
        ({"next_states": [1, -1, 1]}, IndexError, r"next_states\[1\] is -1"),
        ({"next_states": [1, np.nan, 1]}, ValueError, r"next_states\[1\] is nan"),
        ({"rewards": [1, 2, np.nan]}, ValueError, r"rewards\[2\] is nan"),
        ({"rewards": [1, 2, -np.inf], "alpha": 0}, ValueError, r"rewards\[2\] is -inf"),
        ({"rewards": np.ma.array([1, 2, 3], mask=[0, 1, 0])}, ValueError, r"rewards\[1\] is nan"),
        ({"rewards": [1, 2, 3j]}, TypeError, r"rewards\[2\] is 3j"),
        ({"rewards": [1, 2, "x"]}, TypeError, r"rewards\[2\] is 'x'"),
        ({"terminated": None}, TypeError, "terminated is None"),
        ({"alpha": [0.1] * 10**5}, TypeError, r"^alpha is \[0.1, .{,99}$"),
        ({"rewards": [1, 2]}, ValueError, "rewards has 2 rows but states has 3"),
        ({"terminated": [0, 0, 2]}, ValueError, r"terminated\[2\] is 2"),
        ({"terminated": [0, 0, 0.99]}, ValueError, r"terminated\[2\] is 0.99"),
        ({"alpha": 1.5}, ValueError, "alpha is 1.5"),
        ({"alpha": -0.1}, ValueError, "alpha is -0.1"),
        ({"alpha": "0.1"}, TypeError, "alpha is '0.1'"),
        ({"gamma": np.nan}, ValueError, "gamma is nan"),
        ({"gamma": 99}, ValueError, "gamma is 99"),
        ({"gamma": [1, 1, 1.5]}, ValueError, r"gamma\[2\] is 1.5"),
        ({"gamma": [1, 1]}, ValueError, "gamma has 2 rows"),
        ({"valid": [1, 1]}, ValueError, r"valid has shape \(2,\); expected \(2, 2\)"),
        ({"valid": [[1, 1], [0, 1]]}, ValueError, r"actions\[1\] is 0; expected one that is valid"),
        ({"valid": [[1, 1], [0, 0]]}, ValueError, r"next_states\[0\] is 1; expected a state with"),
        ({"rewards": [1.7e308] * 3, "alpha": 1}, FloatingPointError, "row 1 overflows float64"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(change, error, message):
    q = np.arange(4.0).reshape(2, 2)
    with pytest.raises(error, match=message):
        fastrl.q_learning_update(q, **CLEAN | change)
    assert q.tolist() == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (np.zeros((2, 2), int), TypeError, "q has dtype int64"),
        (np.zeros((2, 2), ">f8"), TypeError, "q has dtype >f8"),
        (read_only(np.zeros((2, 2))), ValueError, "q is read-only"),
        (np.zeros(2), ValueError, r"q has shape \(2,\)"),
        (np.zeros((2, 0)), IndexError, r"actions\[0\] is 1"),
        ([[0.0, 0.0], [0.0, 0.0]], TypeError, "q is a list"),
        (pd.DataFrame(np.zeros((2, 2))), TypeError, "q is a DataFrame"),
    ],
)
def test_a_table_that_cannot_be_updated_in_place(table, error, message):
    with pytest.raises(error, match=message):
        fastrl.q_learning_update(table, **CLEAN)


def test_overflow_of_a_float32_table():
    v = np.zeros(1, np.float32)
    with pytest.raises(FloatingPointError, match="row 1 overflows float32"):
        fastrl.td_update(v, [0, 0], [1, 1e39], [0, 0], [1, 1], alpha=1, gamma=1)
    assert v[0] == 0


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        ({}, TypeError, "exactly one of"),
        ({"epsilon": 0.1, "policy": [0, 0]}, TypeError, "exactly one of"),
        ({"epsilon": 2}, ValueError, "epsilon is 2"),
        ({"policy": [0, 2]}, IndexError, r"policy\[1\] is 2"),
        ({"policy": [[1, 0], [0.4, 0.5]]}, ValueError, r"the sum of policy\[1\] is 0.9"),
        ({"policy": [[1, 0], [1.5, -0.5]]}, ValueError, r"policy\[1, 1\] is -0.5"),
        ({"policy": [0, 0, 0]}, ValueError, r"policy has shape \(3,\)"),
        ({"policy": [0, 0], "valid": [[0, 1], [1, 1]]}, ValueError, r"policy\[0\] is 0"),
    ],
)
def test_bad_target_policy(target, error, message):
    with pytest.raises(error, match=message):
        fastrl.expected_sarsa_update(np.zeros((2, 2)), **CLEAN, **target)


@pytest.mark.parametrize("form", ["probabilities", "actions", "function"])
@pytest.mark.parametrize("n_steps", [None, 1])
def test_a_short_batch_reads_only_its_rows_of_a_policy(form, n_steps):
    rng = np.random.default_rng(0)
    start, chances = rng.random((100, 3)), rng.dirichlet(np.ones(3), 100)
    if form == "actions":
        chances = np.eye(3)[chances.argmax(axis=1)]
    rows = [70, 80, 60], [0, 1, 2], [1.0, 2.0, 3.0], [80, 60, 999], [False, False, True]
    expected = start.copy()
    for s, a, r, reached, ended in zip(*rows, strict=True):
        value = 0 if ended else chances[reached] @ expected[reached]
        expected[s, a] += 0.5 * (r + 0.9 * value - expected[s, a])
    table = chances.argmax(axis=1).astype(float) if form == "actions" else chances
    table[:50] = np.nan

    def update(q):
        given = {
            "alpha": 0.5,
            "gamma": 0.9,
            "policy": table.__getitem__ if form == "function" else table,
        }
        if n_steps is None:
            fastrl.expected_sarsa_update(q, *rows, **given)
        else:
            fastrl.n_step_expected_sarsa_update(q, *rows, n_steps=n_steps, **given)
        return q

    np.testing.assert_allclose(update(start.copy()), expected, rtol=1e-14)
    table[:50], table[80] = table[50:], np.nan
    with pytest.raises(ValueError, match=r"policy\[80"):
        update(start)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_long_batch_on_wide_rows_equals_a_plain_loop(dtype):
    rng, n = np.random.default_rng(0), 2**15
    q = rng.integers(3, size=(6, 40)).astype(dtype)  # Whole numbers make ties.
    q[:, -1] = -np.inf
    (s, s2), a, ends = rng.integers(6, size=(2, n)), rng.integers(39, size=n), rng.random(n) < 0.1
    r, expected = rng.integers(-2, 2, size=n).astype(float), q.copy()
    for k in range(n):
        target = r[k] + (0 if ends[k] else 0.5 * float(expected[s2[k]].max()))
        old = float(expected[s[k], a[k]])
        expected[s[k], a[k]] = old + 0.5 * (target - old)
    fastrl.q_learning_update(q, s, a, r, s2, ends, alpha=0.5, gamma=0.5)
    np.testing.assert_array_equal(q, expected)

    r[-5] = np.nan
    with pytest.raises(ValueError, match=rf"rewards\[{n - 5}\]"):
        fastrl.q_learning_update(q, s, a, r, s2, ends, alpha=0.5, gamma=0.5)
    np.testing.assert_array_equal(q, expected)
