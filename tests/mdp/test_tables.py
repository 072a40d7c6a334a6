"""Tables as people type them and as pandas reads them."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import fastrl
from fastrl import MDP

HEADER = "state,action,probability,reward,next_state,terminated\n"
NAMED = "low,wait,0.5,1,low,False\nlow,wait,0.5,1,high,False\nhigh,sell,1,-5,,True\n"
NUMBERED = "1,0,0.5,1,1,False\n1,0,0.5,1,2,False\n2,1,1,-5,-1,True\n"


def read(text, options=None, **more):
    return MDP.from_outcomes(**pd.read_csv(io.StringIO(HEADER + text), **options or {}), **more)


def described(mdp):
    q = fastrl.q_from_v(mdp, np.arange(mdp.n_states), gamma=0.5)
    return repr(mdp.states), repr(mdp.actions), q.tolist(), mdp.terminal.tolist()


def test_the_clean_tables():
    q = [[1.25, -np.inf], [-np.inf, -5]]
    assert described(read(NAMED)) == ("['low', 'high']", "['wait', 'sell']", q, [False, False])
    assert described(read(NUMBERED))[0] == "[0, 1, 2]"


@pytest.mark.parametrize("clean", [NAMED, NUMBERED], ids=["named", "numbered"])
@pytest.mark.parametrize(
    "options", [{}, {"keep_default_na": False}, {"dtype_backend": "numpy_nullable"}]
)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (",", " , "),
        ("True", "yes"),
        ("True", "1"),
        ("False", " no"),
        ("0.5", "1/2"),
        ("-5", "\N{MINUS SIGN}5"),
        (",-1,", ",,"),
        (",,", ",-1,"),
        (",,", ", ,"),
        (",2,", ",2.0,"),
        (",high", ",high\N{NO-BREAK SPACE}"),
    ],
)
def test_a_table_as_it_was_typed(clean, options, old, new):
    assert described(read(clean.replace(old, new), options)) == described(read(clean))


@pytest.mark.parametrize("clean", [NAMED, NUMBERED], ids=["named", "numbered"])
def test_empty_rows_at_the_end(clean):
    assert described(read(clean + ",,,,,\n" * 2)) == described(read(clean))


def test_numbers_in_one_column_and_text_in_the_other():
    mdp = read(NUMBERED.replace(",-1,", ",sold,"), start=1)
    assert described(mdp)[0] == "[1, 2, 'sold']"
    assert fastrl.solve(mdp, gamma=1).value(1) == pytest.approx(-3)
    assert read("True,a,1,0,False,0\nFalse,a,1,0,end,1\n").states == [False, True, "end"]
    assert read("007,a,1,0,8,0\n8,a,1,0,007,0\nx,a,1,0,8,0\n").states == [7, 8, "x"]


def test_categories_keep_their_order():
    frame = pd.read_csv(io.StringIO(HEADER + NAMED))
    levels = pd.CategoricalDtype(["high", "unused", "low"])
    mdp = MDP.from_outcomes(**frame.astype({"state": levels, "next_state": "category"}))
    assert mdp.states == ["high", "low"]
    assert fastrl.solve(mdp, gamma=1).value("low") == pytest.approx(-3)


@pytest.mark.parametrize(
    "form", [list, pd.Series, np.array, pd.DataFrame, pd.MultiIndex.from_tuples]
)
def test_tuples(form):
    state, later = form([(1, 0), (0, 2)]), form([(0, 2), (0, 2)])
    rest = {"action": [0.5, -1], "probability": [1, 1], "reward": [3, 0]}
    mdp = MDP.from_outcomes(state=state, next_state=later, start=(1, 0), **rest)
    assert described(mdp)[:2] == ("[(0, 2), (1, 0)]", "[-1, 0.5]")
    assert fastrl.solve(mdp, gamma=0.5).action((1, 0)) == 0.5


@pytest.mark.parametrize("form", [pd.Series, lambda x: x.astype("M8[ns]"), lambda x: x])
def test_dates(form):
    days = form(np.array(["2020-01-01", "2020-01-02"], "M8[D]"))
    mdp = MDP.estimate(days, ["a", "a"], [1, 2], days[::-1], [0, 0])
    assert [day.day for day in mdp.states] == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NAMED.replace("high", "NA"), r"state\[2\] is empty or NaN.*keep_default_na=False"),
        (NAMED + ",,,,,False\n", r"state\[3\] is empty"),
        (",,,,,\n" + NAMED, r"\[0\] is .*empty"),
        (NAMED.replace("wait", "Wait.", 1), "If 'Wait.' and 'wait' are one label"),
        (NAMED.replace("wait", "é", 1).replace("wait", "e\u0301"), r"'.xe9' and 'e.u0301' are one"),
        (NAMED.replace("True", "False"), r"next_state\[2\] is empty"),
        (NAMED.replace(",high", ",High"), r"next_state\[1\] is 'High'; .* include 'high'"),
        (NAMED.replace("-5", ""), r"reward\[2\] is nan at state 'high', action 'sell'"),
        (NAMED.replace("0.5", "50%"), r"probability\[0\] is '50%'; expected a number"),
        (NAMED.replace("0.5", '"0,5"'), r"probability\[0\] is '0,5'.* decimal="),
        (NAMED.replace("True", "maybe"), r"terminated\[2\] is 'maybe'"),
        (NAMED.replace("-5", "-inf"), "state 'high' has no valid action"),
        (NAMED.replace("0.5", "0.49"), "0.98 at state 'low', action 'wait'.* normalize=True"),
        ("1,a,1,0,01,0\n1,b,1,0,1,0\n1,c,1,0,x,1\n", "both '01' and '1'.* dtype=str"),
    ],
)
def test_a_fault_is_named(text, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(text)


def test_a_log_with_labels():
    log = ["a", "a", "b"], ["x", "x", "y"], [1, 3, 5], ["b", "b", None], [0, 0, 1]
    mdp = MDP.estimate(*log, start="b")
    assert fastrl.solve(mdp, gamma=1).value("a") == pytest.approx(7)
    assert mdp.start.tolist() == [0, 1]


def test_pairs_with_labels():
    P = pd.DataFrame([[0, 1], [1, 0], [1, 0]], columns=["on", "off"])
    mdp = MDP.from_pairs(
        ["on", "on", "off"], ["quit", "stay", "quit"], P, [9, 1, 0], terminal="off"
    )
    assert fastrl.solve(mdp, gamma=0.5).action("on") == "quit"
    with pytest.raises(ValueError, match="state 'on' and action 'a' are listed more than once"):
        MDP.from_pairs(["on", "on", "off"], ["a", "a", "a"], P, [9, 1, 0])


ROUNDED = np.array([[0.33, 0.33, 0.33], [0, 0.67, 0.34], [0, 0, 1]])
STATE, NEXT = np.nonzero(ROUNDED)
BUILDERS = {
    "dense": lambda P, **k: MDP(P[:, None], [1, 2, 3], copy=False, **k),
    "sparse": lambda P, **k: MDP(sp.csr_array(P), [1, 2, 3], copy=False, **k),
    "matrices": lambda P, **k: MDP.from_action_matrices([P], [1, 2, 3], **k),
    "pairs": lambda P, **k: MDP.from_pairs([2, 1, 0], [0, 0, 0], P[::-1], [3, 2, 1], **k),
    "outcomes": lambda P, **k: MDP.from_outcomes(
        state=STATE,
        action=0 * STATE,
        probability=P[STATE, NEXT],
        reward=STATE + 1,
        next_state=NEXT,
        **k,
    ),
    "gymnasium": lambda P, **k: MDP.from_gymnasium(
        [[[(p, j, s + 1, False) for j, p in enumerate(row)]] for s, row in enumerate(P)], **k
    ),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_rounded_rows(name):
    build, P = BUILDERS[name], ROUNDED.copy()
    with pytest.raises(
        ValueError, match=r"sums to (0.99|1.01) at state [01], action 0.* normalize=True"
    ):
        build(P)
    mdp = build(P, normalize=True, start=[0.33, 0.33, 0.33])
    expected = [1, 2, 3] + P / P.sum(axis=1, keepdims=True) @ [5, 6, 9]
    assert fastrl.q_from_v(mdp, [5, 6, 9], gamma=1)[:, 0] == pytest.approx(expected, rel=1e-14)
    assert np.array_equal(P, ROUNDED)
    for row in [0, 0, 0], [2, -0.5, 0], [np.nan, 1, 0]:
        P[0] = row
        with pytest.raises(ValueError, match="expected"):
            build(P, normalize=True)
