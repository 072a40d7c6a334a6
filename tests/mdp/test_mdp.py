import copy
import pickle
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

import fastrl
from fastrl.kernels.dp import model, sweeps

# The forest of pymdptoolbox: wait or cut, in three ages.
P = np.array([[[0.1, 0.9, 0], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]]])
R = np.array([[0.0, 0], [0, 1], [4, 2]])
FOREST = [26.244, 29.484, 33.484]
FLAT, BY_TRANSITION = P.reshape(6, 3), np.repeat(R[..., None], 3, axis=2)


def values(mdp):
    return fastrl.value_iteration(mdp, gamma=0.9, tol=1e-9).v


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("transitions", "rewards"),
    [
        (P, R),
        (P.tolist(), R.astype(int).tolist()),
        (P.astype(np.float32), pd.DataFrame(R)),
        (np.asfortranarray(P), BY_TRANSITION),
        (torch.tensor(P), torch.tensor(R)),
        (sp.csr_matrix(FLAT), sp.csr_matrix(R)),
        (sp.coo_array(FLAT), BY_TRANSITION.reshape(6, 3)),
        (sp.csc_array(FLAT), sp.lil_array(BY_TRANSITION.reshape(6, 3))),
        (sp.dok_array(FLAT), R),
        (changed(P, (0, 0, 2), 1 - 0.9 - 0.1), R),
    ],
)
def test_every_layout_is_the_same_model(transitions, rewards):
    np.testing.assert_allclose(values(fastrl.MDP(transitions, rewards)), FOREST, rtol=1e-6)


def test_outcomes_in_any_order():
    s, a, s2 = (x[::-1] for x in np.nonzero(P))
    mdp = fastrl.MDP.from_outcomes(
        state=s, action=a, probability=P[s, a, s2], reward=R[s, a], next_state=s2
    )
    np.testing.assert_allclose(values(mdp), FOREST)


def test_outcomes_leave_unlisted_actions_invalid_and_unlisted_states_terminal():
    rows = {"state": [0, 1], "action": [0, 1], "probability": [1, 1], "reward": [1, 10]}
    mdp = fastrl.MDP.from_outcomes(**rows, next_state=[1, 2], terminated=[0, 1])
    assert mdp.valid[:2].tolist() == [[True, False], [False, True]]
    assert mdp.terminal.tolist() == [False, False, True]
    np.testing.assert_allclose(values(mdp), [10, 10, 0])
    with pytest.raises(ValueError, match=r"next_state\[1\] is 2; expected a state with outcomes"):
        fastrl.MDP.from_outcomes(**rows, next_state=[1, 2])


def test_a_state_reward_is_paid_on_leaving():
    mdp = fastrl.MDP([[[0, 1]], [[0, 1]]], [3, 100], terminal=[False, True])
    assert values(mdp).tolist() == [3, 0]


def test_rows_of_terminal_states_and_invalid_actions_are_not_read():
    transitions, rewards = changed(P, 2, 0), changed(R, 2, np.nan)
    transitions[1, 0], rewards[1, 0] = np.nan, -np.inf
    mdp = fastrl.MDP(transitions, rewards, terminal=[0, 0, 1], valid=[[1, 1], [0, 1], [0, 0]])
    np.testing.assert_allclose(values(mdp), [0.81 / 0.181, 1 + 0.9 * 0.81 / 0.181, 0])


def test_start():
    assert fastrl.MDP(P, R, terminal=[0, 1, 0]).start.tolist() == [0.5, 0, 0.5]
    assert fastrl.MDP(P, R, start=np.int8(1)).start.tolist() == [0, 1, 0]
    assert fastrl.MDP(P, R, start=[0.25, 0, 0.75]).start.tolist() == [0.25, 0, 0.75]


def test_a_model_never_changes():
    sparse, rewards, valid = sp.csr_array(FLAT), R.copy(), np.ones((3, 2), bool)
    mdp = fastrl.MDP(sparse, rewards, valid=valid)
    sparse.data[:], sparse.indices[:], rewards[:], valid[:] = 0, 99, 0, False
    np.testing.assert_allclose(values(mdp), FOREST)
    assert mdp.valid.all()
    with pytest.raises(ValueError, match="read-only"):
        mdp.start[0] = 1


def test_a_large_sparse_model_stays_sparse():
    mdp = fastrl.MDP(sp.eye_array(1_000_000), np.ones(1_000_000))
    assert repr(mdp) == "MDP(1,000,000 states, 1 actions, 1,000,000 outcomes)"
    np.testing.assert_allclose(values(mdp), 10)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.4, 0.5, 0], "P sums to 0.9 at state 2, action 1"),
        ([0, 0, 0], "P sums to 0 at state 2, action 1"),
        ([0, np.inf, 0], "P sums to inf at state 2, action 1"),
        ([0, 1.5, -0.5], "P is -0.5 at state 2, action 1, next state 2"),
        ([0, np.nan, 1], "P is nan at state 2, action 1, next state 1"),
    ],
)
def test_a_row_that_is_no_distribution(sparse, row, message):
    bad = changed(P, (2, 1), row)
    with pytest.raises(ValueError, match=message):
        fastrl.MDP(sp.csr_array(bad.reshape(6, 3)) if sparse else bad, R)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"P": P.transpose(1, 0, 2)}, ValueError, r"P has shape \(2, 3, 3\)"),
        ({"P": FLAT}, ValueError, r"P has shape \(6, 3\)"),
        ({"P": sp.csr_array(FLAT[:5])}, ValueError, r"P has shape \(5, 3\)"),
        ({"P": np.zeros((0, 2, 0))}, ValueError, "0 states"),
        ({"P": sp.coo_array((2**31, 2**31))}, ValueError, "expected 1 to 1,073,741,824"),
        ({"P": sp.csr_array(([1.0] * 6, [3] * 6, range(7)), (6, 3))}, ValueError, "well-formed"),
        ({"R": R.T}, ValueError, r"R has shape \(2, 3\); expected \(3,\) or \(3, 2\) or"),
        ({"R": changed(R, (2, 1), np.inf)}, ValueError, r"R\[2, 1\] is inf"),
        ({"R": [0, np.nan, 0]}, ValueError, r"R\[1\] is nan"),
        ({"R": changed(BY_TRANSITION, (1, 0, 2), np.nan)}, ValueError, r"R\[1, 0, 2\] is nan"),
        (
            {"P": sp.csr_array(FLAT), "R": sp.csr_array(changed(FLAT, (4, 2), np.inf))},
            ValueError,
            r"R\[4, 2\] is inf",
        ),
        ({"terminal": [2]}, ValueError, r"terminal has shape \(1,\); expected \(3,\)"),
        ({"terminal": [1, 1, 1]}, ValueError, "every state is terminal"),
        ({"valid": [[1, 1], [0, 0], [1, 1]]}, ValueError, "state 1 has no valid action"),
        ({"start": 3}, IndexError, "start is 3"),
        ({"start": -1}, IndexError, "start is -1"),
        ({"start": [0.5, 0.4, 0]}, ValueError, "the sum of start is 0.9"),
        ({"start": 2, "terminal": [0, 0, 1]}, ValueError, "start is 2; expected a state that"),
        ({"start": [0, 0.5, 0.5], "terminal": [0, 0, 1]}, ValueError, r"start\[2\] is 0.5"),
        ({"time_limit": 0}, ValueError, "time_limit is 0"),
    ],
)
def test_bad_models(change, error, message):
    with pytest.raises(error, match=message):
        fastrl.MDP(**{"P": P, "R": R} | change)


BY_ACTION = P.swapaxes(0, 1)


@pytest.mark.parametrize(
    ("matrices", "rewards"),
    [
        (BY_ACTION, R),
        (BY_ACTION.tolist(), BY_TRANSITION.swapaxes(0, 1)),
        ([sp.csr_matrix(BY_ACTION[0]), BY_ACTION[1]], R),
        ([sp.coo_array(x) for x in BY_ACTION], [sp.csr_array(BY_TRANSITION[:, a]) for a in (0, 1)]),
        (BY_ACTION, [sp.csr_array(BY_TRANSITION[:, a]) for a in (0, 1)]),
    ],
)
def test_one_matrix_per_action(matrices, rewards):
    np.testing.assert_allclose(values(fastrl.MDP.from_action_matrices(matrices, rewards)), FOREST)


def test_a_square_layout_is_never_guessed():
    rng = np.random.default_rng(0)
    square, rewards = rng.dirichlet(np.ones(3), (3, 3)), rng.random((3, 3))
    by_action = values(fastrl.MDP.from_action_matrices(square, rewards))
    np.testing.assert_allclose(by_action, values(fastrl.MDP(square.swapaxes(0, 1), rewards)))
    assert abs(by_action - values(fastrl.MDP(square, rewards))).max() > 0.01


@pytest.mark.parametrize(
    ("matrices", "message"),
    [
        (P, r"matrices\[0\] has shape \(2, 3\)"),
        (FLAT, "one .* matrix per action"),
        (changed(BY_ACTION, (1, 0, 0), 0.9), "sums to 0.9 at state 0, action 1"),
        (changed(BY_ACTION, (1, 2, 0), 0.9), r"matrices\[1\] sums to 0.9 at state 2, action 1"),
    ],
)
def test_bad_action_matrices(matrices, message):
    with pytest.raises(ValueError, match=message):
        fastrl.MDP.from_action_matrices(matrices, R)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_listed_pairs(layout):
    rows = np.array([5, 2, 0, 3])
    mdp = fastrl.MDP.from_pairs(rows // 2, rows % 2, layout(FLAT[rows]), R.ravel()[rows])
    assert mdp.valid.tolist() == [[True, False], [True, True], [False, True]]
    np.testing.assert_allclose(values(mdp), values(fastrl.MDP(P, R, valid=mdp.valid)))
    with pytest.raises(ValueError, match="state 1 and action 0 are listed more than once"):
        fastrl.MDP.from_pairs([0, 1, 2, 1], [0, 0, 0, 0], layout(FLAT[:4]), np.zeros(4))


def test_an_estimate_has_the_logs_frequencies_and_mean_rewards():
    log = [(0, 0, 1, 1, 0), (0, 0, 3, 1, 0), (0, 0, 8, -1, 1), (0, 0, 0, 2, 0), (1, 1, 10, 0, 1)]
    mdp = fastrl.MDP.estimate(*zip(*log, strict=True))
    assert mdp.valid.tolist() == [[True, False], [False, True], [False, False]]
    assert mdp.terminal.tolist() == [False, False, True]
    np.testing.assert_allclose(values(mdp), [12 / 4 + 0.9 * 10 * 3 / 4, 10, 0])


def from_outcomes(P, R):
    s, a, s2 = np.indices(P.shape).reshape(3, -1)
    columns = {"probability": P.ravel(), "reward": R.ravel(), "next_state": s2}
    return fastrl.MDP.from_outcomes(state=s, action=a, **columns)


def from_table(P, R):
    rows = np.stack([P, np.indices(P.shape)[2], R, 0 * P], axis=-1)
    return fastrl.MDP.from_gymnasium(rows.tolist())


def flat(array):
    return sp.csr_array(array.reshape(6, 3))


def by_action(array):
    return [sp.csr_matrix(matrix) for matrix in array.swapaxes(0, 1)]


BY_PAIR = {
    "dense": fastrl.MDP,
    "sparse": lambda P, R: fastrl.MDP(flat(P), sp.csr_array(R)),
    "matrices": lambda P, R: fastrl.MDP.from_action_matrices(by_action(P), R),
    "pairs": lambda P, R: fastrl.MDP.from_pairs(*np.divmod(range(6), 2), flat(P), R.ravel()),
}
BY_OUTCOME = {
    "dense": fastrl.MDP,
    "sparse P": lambda P, R: fastrl.MDP(flat(P), R.reshape(6, 3)),
    "sparse": lambda P, R: fastrl.MDP(flat(P), flat(R)),
    "dense matrices": lambda P, R: fastrl.MDP.from_action_matrices(P.swapaxes(0, 1), by_action(R)),
    "matrices": lambda P, R: fastrl.MDP.from_action_matrices(by_action(P), by_action(R)),
    "outcomes": from_outcomes,
    "table": from_table,
}


@pytest.mark.parametrize("row", [P[2, 0], 0], ids=["filled", "empty"])
@pytest.mark.parametrize(
    ("make", "rewards"),
    [(make, changed(R, (2, 0), -np.inf)) for make in BY_PAIR.values()]
    + [(make, changed(BY_TRANSITION, (2, 0, 2), -np.inf)) for make in BY_OUTCOME.values()],
    ids=[*BY_PAIR, *BY_OUTCOME],
)
def test_an_action_that_can_pay_minus_infinity_is_not_valid(make, rewards, row):
    expected = fastrl.MDP(P, R, valid=[[1, 1], [1, 1], [0, 1]])
    mdp = make(changed(P, (2, 0), row), rewards)
    for each in mdp, pickle.loads(pickle.dumps(mdp)):
        np.testing.assert_array_equal(each.valid, expected.valid)
        np.testing.assert_allclose(values(each), values(expected))
    with pytest.raises(ValueError, match=r"state 2 has no valid action with \w+ above -inf"):
        make(P, changed(rewards, 2, -np.inf))


@pytest.mark.parametrize("make", BY_OUTCOME.values(), ids=BY_OUTCOME)
def test_minus_infinity_on_an_impossible_transition_bars_nothing(make):
    mdp = make(P, np.where(P > 0, BY_TRANSITION, -np.inf))
    np.testing.assert_allclose(values(pickle.loads(pickle.dumps(mdp))), FOREST)


@pytest.mark.parametrize("scale", [1, 1 + 1e-6])
@pytest.mark.parametrize("layout", [P.copy, lambda: sp.csr_array(FLAT), lambda: sp.coo_array(FLAT)])
def test_a_model_that_shares_its_arrays_never_writes_to_them(layout, scale):
    given = pickle.loads(pickle.dumps(layout() * scale))  # whose dtype is not NumPy's own object
    before = given.copy()
    np.testing.assert_allclose(values(fastrl.MDP(given, R, copy=False)), FOREST)
    assert (given != before).sum() == 0


def test_an_array_from_a_pickle_is_copied_too():
    given = pickle.loads(pickle.dumps(P))
    mdp = fastrl.MDP(given, R)
    given[:] = 0
    np.testing.assert_allclose(values(mdp), FOREST)


@pytest.mark.parametrize("scale", [1, 1 + 1e-6])
def test_arrays_that_are_mapped_read_only_compile_nothing(scale, tmp_path):
    mdp = fastrl.MDP(sp.csr_array(FLAT), R)
    values(mdp)
    before = [*model.check_rows.signatures, *sweeps.greedy_sweep.signatures]
    joblib.dump((mdp, sp.csr_array(FLAT * scale), R), tmp_path / "all")
    mapped, *arrays = joblib.load(tmp_path / "all", mmap_mode="r")
    for each in mapped, fastrl.MDP(*arrays, copy=False):
        np.testing.assert_allclose(values(each), FOREST)
    assert [*model.check_rows.signatures, *sweeps.greedy_sweep.signatures] == before


class Forest(fastrl.MDP):
    def __init__(self, owner):
        super().__init__(P, R, start=1, time_limit=5)
        self.owner = owner


@pytest.mark.parametrize("clone", [copy.copy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_subclass_keeps_its_class_and_attributes(clone):
    other = clone(Forest("Ada"))
    assert (type(other), other.owner, other.time_limit) == (Forest, "Ada", 5)
    assert other.start.tolist() == [0, 1, 0]
    np.testing.assert_allclose(values(other), FOREST)


def test_a_pickle_leaves_out_the_tables_that_simulation_builds():
    mdp = fastrl.MDP(P, R)
    before = pickle.dumps(mdp)
    mdp.to_gymnasium().reset()
    fastrl.QLearning(mdp).learn(steps=1)
    assert pickle.dumps(mdp) == before


def test_a_deep_copy_of_an_agent_shares_its_model():
    mdp = fastrl.MDP(P, R)
    agent = fastrl.QLearning(mdp)
    references = sys.getrefcount(mdp)
    clone = copy.deepcopy(agent)
    assert clone is not agent
    assert sys.getrefcount(mdp) > references


def test_a_long_log_in_any_order():
    rng, n = np.random.default_rng(0), 5000
    s, a, s2, r = *rng.integers([[30], [3], [30]], size=(3, n)), rng.normal(size=n)
    ended, v = rng.random(n) < 0.1, rng.normal(size=30)
    expected = pd.Series(r + v[s2] * ~ended).groupby([s, a]).mean().unstack()
    listed = fastrl.MDP.from_outcomes(
        state=s,
        action=a,
        probability=1 / np.bincount(3 * s + a)[3 * s + a],
        reward=r,
        next_state=s2,
        terminated=ended,
    )
    estimated = fastrl.MDP.estimate(s, a, r, s2, ended)
    for mdp in listed, estimated:
        np.testing.assert_allclose(fastrl.q_from_v(mdp, v, gamma=1), expected, atol=1e-12)
    distinct = len(set(zip(s, a, np.where(ended, -1, s2), strict=True)))
    assert f"{distinct:,} outcomes" in repr(estimated)


@pytest.mark.parametrize("layout", [np.asarray, lambda P: sp.csr_array(P.reshape(-1, len(P)))])
@pytest.mark.parametrize("random", [True, False])
def test_the_simulator_does_not_depend_on_its_blocks(layout, random, monkeypatch):
    chances = P if random else P.round()
    arguments = layout(chances), layout(np.arange(18.0).reshape(P.shape))
    options = {"terminal": [0, 0, 1], "valid": [[1, 1], [1, 0], [1, 1]]}
    whole = fastrl.MDP(*arguments, **options)._simulator
    monkeypatch.setattr("fastrl._mdp.simulation._BLOCK", 1)
    in_blocks = fastrl.MDP(*arguments, **options)._simulator
    assert type(whole).__name__ == ("Stochastic" if random else "Deterministic")
    assert all(map(np.array_equal, whole, in_blocks))
