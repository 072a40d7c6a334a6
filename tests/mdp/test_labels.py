"""Labels in models, solutions, policies, messages and files."""

import collections
import copy
import dataclasses
import datetime as dt
import enum
import pickle
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import numba
import numpy as np
import pandas as pd
import pytest

import fastrl
from fastrl import MDP
from fastrl._mdp.labels import Numbers, Objects, Shaped, as_labels

COLUMNS = "state", "action", "probability", "reward", "next_state"
ROWS = [
    ("new", "run", 0.75, 4, "new"),
    ("new", "run", 0.25, 4, "worn"),
    ("worn", "run", 0.5, 0.5, "worn"),
    ("worn", "run", 0.5, 0.5, "scrap"),
    ("worn", "fix", 1.0, -2, "new"),
]
BEST, VALUES = {"new": "run", "worn": "fix"}, [20 / 3, 4 / 3, 0]  # at γ = 0.5


def table(rows, **options):
    return MDP.from_outcomes(**dict(zip(COLUMNS, zip(*rows, strict=True), strict=True)), **options)


def machine(rows=ROWS, **options):
    return table(rows, **{"terminal": ["scrap"], **options})


def with_labels(states, actions=("stay",)):
    mdp = MDP(np.eye(len(states))[:, None].repeat(len(actions), 1), np.arange(len(states)))
    return mdp._replace(_labels=(Objects(list(states)), Objects(list(actions))))


@pytest.mark.parametrize(
    "given",
    [
        [0, 1, 2],
        [5, -1, 2],
        [(1, 2), (0, 7), (1, -3)],
        ["a", (1, "b"), None, 2.5, 2**70],
        [(k % 150, k // 150) for k in range(15_000)],
    ],
    ids=len,
)
def test_labels_behave_as_a_list(given):
    labels = as_labels(given)
    assert (list(labels), labels[-1], labels[1:3]) == (given, given[-1], given[1:3])
    assert labels == given == pickle.loads(pickle.dumps(labels))
    assert labels[np.array([2, 0])] == [given[2], given[0]]
    assert all(labels.index(given[k]) == k for k in range(0, len(given), len(given) // 50 + 1))
    assert not any(x in labels for x in ["b", (1,), (1, 200), 0.5, 2**64, np.nan, {}, [[1]]])


def test_numpy_and_python_integers_are_one_label():
    for labels in as_labels([(np.int8(1), 2), (0, 0)]), Shaped((2, 3)), as_labels([(1, 2), "a"]):
        places = {labels.find(x) for x in [(1, 2), (np.uint64(1), np.int32(2)), np.array([1, 2])]}
        assert [repr(labels[k]) for k in places] == ["(1, 2)"]


def test_shapes_and_numbers_take_no_memory():
    tracemalloc.start()
    states = Shaped((1000, 1000, 1000))
    found = states.index((1, 2, 3)), states[-1], Numbers(10**9)[-1], repr(states)[:10]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == (1_002_003, (999, 999, 999), 10**9 - 1, "[(0, 0, 0)")
    assert peak < 10**5


@pytest.mark.parametrize(
    ("labels", "unknown", "offered"),
    [
        (as_labels(["high", "medium", "low"]), "Lwo", "such as 'low'"),
        (as_labels([(0, 0), (9, 9), (5, 5)]), (9, 8), r"such as \(9, 9\), \(5, 5\)"),
        (as_labels([0.9, 0.1 + 0.2]), 0.3, "such as 0.30000000000000004"),
        (Shaped((2, 3)), (2, 0), r"from \(0, 0\) to \(1, 2\)"),
    ],
)
def test_an_unknown_label_gets_near_ones(labels, unknown, offered):
    with pytest.raises(ValueError, match=f"state is .*{offered}"):
        labels.number("state", unknown)


def test_a_solution_by_label():
    mdp = machine(start="worn")
    assert (mdp.states, mdp.actions) == (["new", "worn", "scrap"], ["run", "fix"])
    assert mdp.start[mdp.state_index("worn")] == 1
    solution = fastrl.solve(mdp, gamma=0.5, tol=1e-10)
    assert {s: solution.action(s) for s in mdp.states} == BEST | {"scrap": None}
    assert [solution.value(s) for s in mdp.states] == pytest.approx(VALUES)
    frame = solution.to_frame()
    assert frame.dropna().set_index("state")["action"].to_dict() == BEST
    assert frame["value"].tolist() == solution.v.tolist()
    assert "states ['new', 'worn', 'scrap'] (1 terminal), 2 actions ['run', 'fix']" in repr(mdp)
    assert "v from 0 at 'scrap' to 6.667 at 'new'" in repr(solution)


def test_a_finite_horizon_by_label():
    solution = fastrl.backward_induction(machine(), 4, gamma=1)
    assert [solution.action("worn", time) for time in range(4)] == ["fix", "fix", "fix", "run"]
    assert (solution.value("worn", 3), solution.value("worn", 4)) == (0.5, 0)
    frame = solution.to_frame().set_index(["time", "state"])
    assert frame.loc[3, "worn"].tolist() == ["run", 0.5]
    assert frame.loc[4]["action"].isna().all()
    with pytest.raises(ValueError, match="time is 4; expected a whole number from 0 to 3"):
        solution.action("worn", 4)
    with pytest.raises(ValueError, match="policy changes with time"):
        fastrl.evaluate_policy(machine(), solution, gamma=0.5)


def test_a_stochastic_policy_by_label():
    policy = {"new": "run", "worn": {"run": 0.25, "fix": 0.75}}
    solution = fastrl.evaluate_policy(machine(), policy, gamma=0.5)
    assert solution.policy[:2].tolist() == [[1, 0], [0.25, 0.75]]
    assert solution.action("worn") == policy["worn"]
    frame = solution.to_frame()
    assert frame["state"].tolist() == ["new", "worn", "worn", "scrap"]
    assert frame["probability"].tolist()[:3] == [1, 0.25, 0.75]


def test_a_frame_keeps_integers_and_tuples():
    numbered = fastrl.solve(MDP([[[0, 1]], [[0, 1]]], [1, 0], terminal=[0, 1]), gamma=1)
    assert numbered.to_frame()["action"].tolist() == [0, pd.NA]
    choice = fastrl.solve(MDP.from_choice(np.zeros((2, 1, 2)), [[1]]), gamma=0.5)
    assert choice.to_frame()["state"].tolist() == [(0, 0), (1, 0)]


POLICIES = {
    "dict": BEST | {"unreached": "run"},
    "function": lambda state: BEST[state],
    "probabilities": lambda state: [state == "new", state == "worn"],
    "numbers": [0, 1, 0],
    "series": pd.Series({"worn": "fix", "new": "run"}),
    "column": pd.Series(["run", "fix", None]),
    "frame": pd.crosstab(pd.Series(["worn", "new"]), pd.Series(["fix", "run"]))[::-1],
    "solution": lambda: fastrl.solve(machine(), gamma=0.5),
    "reordered": lambda: fastrl.solve(machine(ROWS[::-1]), gamma=0.5),
    "reordered soft": lambda: fastrl.evaluate_policy(
        machine(ROWS[::-1]), {s: {a: 1} for s, a in BEST.items()}, gamma=0.5
    ),
    "method": lambda: fastrl.solve(machine(ROWS[::-1]), gamma=0.5).action,
}


@pytest.mark.parametrize("form", POLICIES)
def test_every_form_of_a_policy(form):
    mdp, policy = machine(time_limit=50), POLICIES[form]
    policy = policy() if form.startswith(("solution", "reordered", "method")) else policy
    assert fastrl.evaluate_policy(mdp, policy, gamma=0.5).v == pytest.approx(VALUES, abs=1e-6)
    assert fastrl.bellman_backup(mdp, [0, 0, 0], gamma=1, policy=policy).tolist() == [4, -2, 0]
    for env in mdp, mdp.to_gymnasium():
        agent = fastrl.TDPrediction(env, policy=policy, gamma=0.5, alpha=0.01, seed=0)
        agent.learn(steps=3000)
        assert agent.v == pytest.approx(VALUES, abs=0.4)


def test_a_column_of_actions_that_are_integers_holds_labels():
    mdp = MDP.from_function(lambda s, a: [(1, s, a)], actions=[1, 2, 0], shape=3)
    column = fastrl.solve(mdp, gamma=0).to_frame().set_index("state")["action"]
    assert fastrl.evaluate_policy(mdp, column, gamma=0).v.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "values",
    [
        {"worn": 8, "new": 4},
        lambda state: {"worn": 8, "new": 4}[state],
        pd.Series({"scrap": 5, "worn": 8, "new": 4}),
        pd.Series([4, 8, 0]),
    ],
    ids=["dict", "function", "series", "column"],
)
def test_values_by_label(values):
    mdp = machine()
    assert fastrl.backward_induction(mdp, 1, gamma=1, v_final=values).v[1].tolist() == [4, 8, 0]
    assert fastrl.bellman_backup(mdp, values, gamma=1).tolist() == [9, 4.5, 0]
    assert fastrl.q_from_v(mdp, values, gamma=1)[1].tolist() == [4.5, 2]
    first = fastrl.value_iteration(mdp, gamma=0.5, v0=values).errors[0]
    assert first == fastrl.value_iteration(mdp, gamma=0.5, v0=[4, 8, 0]).errors[0]


def test_start_and_terminal_go_by_the_index_of_a_series():
    start, terminal = pd.Series({"worn": 0.75, "new": 0.25}), {"scrap": True, "new": False}
    mdp = machine(start=start, terminal=pd.Series(terminal))
    assert (mdp.start.tolist(), mdp.terminal.tolist()) == ([0.25, 0.75, 0], [False, False, True])
    start = pd.Series({(1, 0): 0.75, (0, 0): 0.25})
    for mdp in (
        MDP.from_choice(np.zeros((2, 1, 2)), [[1]], start=start),
        MDP.from_function(moves, actions=[0], start=start, shape=(2, 1)),
    ):
        assert mdp.start.tolist() == [0.25, 0.75]


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (
            pd.Series([0.0, 1.0]),
            r"may be positions or labels, as the model has the order \[1.0, 0.0\]",
        ),
        (pd.Series([0.0, 1.0, 2.0], [0, 1, 1]), "1 occurs twice in the index of v"),
        ({1: 0.0}, "v has no value for state 0"),
    ],
)
def test_values_whose_states_are_unclear(values, text):
    mdp = MDP.from_function(lambda s, a: [(1, 0.0, 0)], actions=[0], start=1.0)
    with pytest.raises(ValueError, match=text):
        fastrl.q_from_v(mdp, values, gamma=1)


@pytest.mark.parametrize("terminal", [[2], [0], [0, 2]])
def test_a_list_of_numbered_terminal_states_is_told_from_flags(terminal):
    with pytest.raises(ValueError, match="a flag for each state, or a set of states"):
        table([(0, 0, 1, 0, 1), (1, 0, 1, 0, 2)], terminal=terminal)


Stock = collections.namedtuple("Stock", "level age")


def restock(state, order):
    yield 1.0, Stock(min(state.level + order, 1), 0), 1.0 * state.level


@pytest.mark.parametrize("function", [restock, numba.njit(restock)], ids=["plain", "compiled"])
@pytest.mark.parametrize("shape", [None, (2, 1)])
def test_named_tuples_keep_their_names(function, shape):
    mdp = MDP.from_function(function, actions=[0, 1], start=Stock(0, 0), shape=shape)
    for model in mdp, pickle.loads(pickle.dumps(mdp)):
        found = fastrl.evaluate_policy(model, lambda state: 1 - state.level, gamma=0.5)
        assert found.v == pytest.approx([1, 2])


def moves(state, action):
    """Go to the place `action`, which pays its number. The second part of a state never changes."""
    yield 1.0, (action, state[1]), 1.0 * action


def with_moves(function, **options):
    return MDP.from_function(function, actions=[1, 0], start={(0, 1): 0.5, (0, 0): 0.5}, **options)


COMPILED = numba.njit(moves)
MOVES = [((x, z), a, 1.0, a, (a, z)) for x in range(2) for z in range(2) for a in range(2)]
FORMS = {
    "plain": lambda: with_moves(moves),
    "compiled": lambda: with_moves(COMPILED),
    "unstored": lambda: with_moves(COMPILED, shape=(2, 2), store=False),
    "choice": lambda: MDP.from_choice(
        np.tile([0, 1], (2, 2, 1)), np.eye(2), start={(0, 1): 0.33, (0, 0): 0.33}, normalize=True
    ),
    "table": lambda: table(MOVES, start={(0, 1): 0.5, (0, 0): 0.5}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_model(form, tmp_path):
    mdp, states = FORMS[form](), [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [mdp.start[mdp.state_index(state)] for state in states] == [0.5, 0.5, 0, 0]
    assert "(0, 1)" in repr(mdp)
    fastrl.solve(mdp, gamma=0.5).save(tmp_path / "file")
    best = fastrl.load(tmp_path / "file")
    assert [best.action(state) for state in states] == [1] * 4
    assert sorted(best.to_frame()["state"]) == states
    elsewhere = fastrl.solve(table(MOVES[::-1]), gamma=0.5)
    for policy, values in [
        (best, [2] * 4),
        (elsewhere, [2] * 4),
        (lambda state: state[1], [0, 2, 0, 2]),
        (dict.fromkeys(states, {0: 0.75, 1: 0.25}), [0.5] * 4),  # noqa: RUF024
    ]:
        found = fastrl.evaluate_policy(mdp, policy, gamma=0.5)
        assert [found.value(state) for state in states] == pytest.approx(values, abs=1e-6)
    with pytest.raises(ValueError, match=r"policy has no action for state \(1, 1\)"):
        fastrl.evaluate_policy(mdp, dict.fromkeys(states[:3], 0), gamma=0.5)
    with pytest.raises(ValueError, match=r"v0\[.\] is nan at state \(1, 0\)"):
        fastrl.value_iteration(
            mdp, gamma=0.5, v0=[np.nan if s == (1, 0) else 0 for s in mdp.states]
        )
    with pytest.warns(RuntimeWarning, match="cut at max_steps"):
        returns = fastrl.QLearning(mdp).evaluate(episodes=1, policy=lambda state: 1, max_steps=3)
    assert returns.tolist() == [3]


def test_integer_labels_are_not_taken_for_numbers():
    rows = [(s, a, 1.0, a * s, s) for s in (-1, 1) for a in (-1, 1)]
    solution = fastrl.evaluate_policy(table(rows, start=1), lambda state: state, gamma=0)
    assert (solution.v.tolist(), solution.policy.tolist()) == ([1, 1], [0, 1])
    assert table(rows, start=-1).start.tolist() == [1, 0]


def test_a_dict_on_an_env_with_tuple_observations():
    stick = collections.defaultdict(int)
    returns = [
        fastrl.QLearning("Blackjack-v1", seed=0).evaluate(episodes=20, policy=policy, seed=0)
        for policy in (stick, lambda observation: 0)
    ]
    assert returns[0].tolist() == returns[1].tolist()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"new": "run"}, "policy has no action for state 'worn'"),
        (BEST | {"worn": "fixx"}, r"policy\('worn'\) is 'fixx'; .* such as 'fix'"),
        (BEST | {"new": "fix"}, "at state 'new'; expected a valid action"),
        (BEST | {"worn": {"run": 0.5}}, "is 0.5 at state 'worn'; expected 1"),
        (lambda state: 0, r"policy\('new'\) is 0; .* such as 'run', 'fix'"),
        (np.full((3, 2), 0.5), "at state 'new', action 'fix'; expected 0"),
    ],
)
def test_a_bad_policy_is_named_by_label(policy, message):
    with pytest.raises(ValueError, match=message):
        fastrl.evaluate_policy(machine(), policy, gamma=0.5)


def test_start_and_terminal_by_label():
    for terminal in "scrap", {"scrap"}, [False, False, True], np.array(["scrap"]):
        assert machine(terminal=terminal).terminal.tolist() == [False, False, True]
    for start in {"worn": 0.75, "new": 0.25}, [0.25, 0.75, 0]:
        assert machine(start=start).start.tolist() == [0.25, 0.75, 0]
    assert MDP([[[1, 0]], [[0, 1]]], [0, 0], start={1: 1}).start.tolist() == [0, 1]
    assert MDP.from_gymnasium(machine().to_gymnasium(), start="worn").start[1] == 1
    for options, message in [
        ({"start": "scrap"}, "start is 'scrap'; expected a state that is not terminal"),
        ({"start": 0}, "start is 0; expected one of the model's 3 states"),
        ({"start": {"scrap": 1}}, "at state 'scrap'; expected 0 for a terminal state"),
        ({"terminal": ["scrapp"]}, "a state of terminal is 'scrapp'; .* such as 'scrap'"),
    ]:
        with pytest.raises(ValueError, match=message):
            machine(**options)


def test_solvers_name_states_by_label():
    with pytest.raises(fastrl.NoFiniteValueError, match="state 'b' has no finite") as caught:
        fastrl.solve(with_labels("ab"), gamma=1)
    assert pickle.loads(pickle.dumps(caught.value)).state == "b"
    with pytest.warns(fastrl.ConvergenceWarning, match="at state 'b' and 0 or less at state 'a'"):
        fastrl.relative_value_iteration(with_labels("ab"))
    cycle = [("a", "on", 1, 1, "b"), ("b", "on", 1, -1, "a"), ("b", "off", 1, -1, "scrap")]
    with pytest.warns(fastrl.ConvergenceWarning, match="cycle through state '[ab]'"):
        fastrl.solve(machine(cycle), gamma=1)


Pair = collections.namedtuple("Pair", "x y")
Level, Word = enum.IntEnum("Level", {"LOW": 77}), enum.StrEnum("Word", ["up"])
Colour = enum.Enum("Colour", ["RED"])
Point = dataclasses.make_dataclass("Point", ["x"], frozen=True)
Point.__module__ = __name__
SAME = [
    *(
        "1",
        "",
        "é\0\ud800",
        1,
        2**80,
        2.0,
        0.1,
        -np.inf,
        False,
        None,
        b"\xff1",
        (),
        (1, ("a", None)),
    ),
    *(frozenset([1, (2, "x")]), dt.date(2020, 2, 29), dt.datetime(2020, 2, 29), dt.time(1, 2)),
    *(
        dt.datetime(2020, 1, 1, tzinfo=dt.UTC),
        dt.timedelta(-1, 5),
        Fraction(1, 3),
        Decimal("0.7"),
        2j,
    ),
]
EQUAL = [Pair(8, 9), Level.LOW, Word.up, pd.Timestamp("2021-03-04 05:06")]


@pytest.mark.parametrize(
    "make",
    [
        lambda: with_labels(SAME + EQUAL, ["a", (0, 1)]),
        lambda: table([((0, 5), -1, 1, 0, (2, 1)), ((2, 1), 1, 1, 1, (0, 5))]),
        lambda: MDP.from_choice(np.zeros((2, 3, 2)), np.eye(3)),
        machine,
    ],
)
def test_labels_survive_saving(make, tmp_path):
    mdp = make()

    def copies(value):
        value.save(tmp_path / "file")
        return fastrl.load(tmp_path / "file"), pickle.loads(pickle.dumps(value)), copy.copy(value)

    for again in copies(mdp):
        assert (again.states, again.actions) == (mdp.states, mdp.actions)
        assert list(map(type, again.states[: len(SAME)])) == list(
            map(type, mdp.states[: len(SAME)])
        )
    for solution in fastrl.solve(mdp, gamma=0.5), fastrl.backward_induction(mdp, 2, gamma=1):
        for again in copies(solution):
            assert all(again.action(s) == solution.action(s) for s in mdp.states)
            assert all(again.value(s) == solution.value(s) for s in mdp.states)
    policy = {state: solution.action(state) for state in mdp.states}
    for again in copies(fastrl.TDPrediction(mdp, seed=0)):
        again.policy = policy
        assert np.array_equal(again.policy[~mdp.terminal], solution.policy[0, ~mdp.terminal])


@pytest.mark.parametrize("label", [Colour.RED, Point(1), (1, Point(1)), np.nan], ids=repr)
def test_a_file_refuses_a_label_that_would_change(label, tmp_path):
    mdp, path = with_labels(["a", label]), tmp_path / "file"
    path.write_text("before")
    for value in mdp, fastrl.solve(mdp, gamma=0.5), fastrl.QLearning(mdp):
        with pytest.raises(TypeError, match=r"states holds .* or use pickle"):
            value.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["before"]
    assert repr(pickle.loads(pickle.dumps(mdp)).states) == repr(mdp.states)


@pytest.mark.parametrize(
    "held",
    [
        *(b'["a", "a", "b"]', b'["a"]', b'"abc"', b"[1, 2, {}]", b'[1, 2, {"fraction": [1, 0]}]'),
        *({"shape": (2, 2)}, {"shape": ()}, {"integers": np.zeros((3, 2), int)}),
    ],
    ids=str,
)
def test_a_file_with_bad_labels_is_refused(held, tmp_path):
    class Damaged(MDP):
        def _state_dict(self):
            states = {"json": np.frombuffer(held, np.uint8)} if isinstance(held, bytes) else held
            return super()._state_dict() | {"states": states}

    Damaged(np.eye(3)[:, None], [0, 0, 0]).save(tmp_path / "file")
    with pytest.raises(fastrl.FileFormatError, match="states"):
        fastrl.load(tmp_path / "file")
