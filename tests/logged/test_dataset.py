import copy
import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import fastrl

from .tasks import frozen_lake, random_model

pl = pytest.importorskip("polars")

CSV = """\
patient,hour,s,a,r,next,done,p
bob,2,worse,treat,-1,worse,False,0.5
ann,1,ill,treat,-1,better,False,0.25
cy,5,ill,wait,0,better,False,0.75
bob,1,ill,wait,0,worse,False,0.75
ann,7,better,wait,10,home,True,1
bob,3,worse,wait,-10,,True,0.5
cy,6,better,wait,0,better,False,1
"""
NAMES = {"episode": "patient", "time": "hour", "state": "s", "action": "a", "reward": "r"}
NAMES |= {"terminated": "done", "probability": "p"}


def table(**changes):
    frame = pd.read_csv(io.StringIO(CSV))
    for name, (row, value) in changes.items():
        cells = frame[name].tolist()
        frame[name] = pd.Series([*cells[:row], value, *cells[row + 1 :]])
    return frame


def read(frame, **options):
    return fastrl.Dataset(frame, **NAMES | options)


def test_rows_are_put_in_order_and_lead_to_the_next():
    data = read(table())
    found = data.to_frame()
    assert found.episode.tolist() == ["ann"] * 2 + ["bob"] * 3 + ["cy"] * 2
    assert found.reward.tolist() == [-1, 10, 0, -1, -10, 0, 0]
    assert found.next_state.fillna("").tolist() == [
        "better",
        "",
        "worse",
        "worse",
        "",
        "better",
        "",
    ]
    assert (data.states, data.actions) == (["better", "ill", "worse"], ["treat", "wait"])
    assert data.counts.tolist() == [[0, 2], [1, 2], [1, 1]]
    assert "7 rows, 3 episodes of 2 to 3 steps, 2 terminated and 1 cut" in repr(data)


def test_a_cut_episode_bootstraps():
    steps = read(table()).transitions
    assert steps.truncated.tolist() == [False] * 5 + [True]
    assert (steps.state[-1], steps.next_state[-1]) == (1, 0)
    assert read(table(), next_state="next").transitions.truncated.tolist() == [False] * 6 + [True]


def hours(frame):
    return pd.Timestamp("2024-02-28 21:00") + pd.to_timedelta(frame.hour, "h")


FORMS = {
    "reversed": lambda f: f[::-1],
    "dict": lambda f: f.to_dict("list"),
    "arrays": lambda f: {k: np.array(v.tolist()) for k, v in f.items()},
    "records": lambda f: f.to_records(),
    "polars": lambda f: pl.read_csv(CSV.encode()),
    "polars categories": lambda f: pl.read_csv(CSV.encode()).cast({"s": pl.Categorical}),
    "polars dates": lambda f: pl.read_csv(CSV.encode()).cast({"hour": pl.Date}),
    "text": lambda f: pd.read_csv(io.StringIO(CSV), dtype=str),
    "nullable": lambda f: f.convert_dtypes(),
    "categories": lambda f: f.astype(dict.fromkeys(["patient", "s", "a", "hour"], "category")),
    "spaces": lambda f: f.assign(patient=[" bob", *f.patient[1:]], s=[*f.s[:-1], "better "]),
    "dates": lambda f: f.assign(hour=hours(f)),
    "zoned dates": lambda f: f.assign(hour=hours(f).dt.tz_localize("Asia/Tokyo")),
    "dates as text": lambda f: f.assign(hour=hours(f).astype(str)),
    "numbers as text": lambda f: f.assign(hour=(f.hour * 5).astype(str)),
    "float times": lambda f: f.assign(hour=f.hour / 7 - 1),
    "flags as numbers": lambda f: f.assign(done=f.done.astype(int)),
    "flags as text": lambda f: f.assign(done=f.done.map({True: "true", False: "FALSE"})),
    "headings": lambda f: f.rename(columns=lambda heading: f" {heading.upper()}"),
    "spaces after commas": lambda f: pd.read_csv(io.StringIO(CSV.replace(",", ", "))),
    "dates with slashes": lambda f: f.assign(hour=hours(f).dt.strftime("%Y/%m/%d %H:%M")),
    "empty tail": lambda f: f.reindex(range(9)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_reads_alike(form):
    given = FORMS[form](table())
    before = repr(copy.deepcopy(given))
    pd.testing.assert_frame_equal(read(given).to_frame(), read(table()).to_frame())
    assert repr(given) == before


def test_a_long_shuffled_frame_of_text_is_what_pandas_sorts_it_into():
    task = random_model()
    frame = fastrl.simulate(task.mdp, task.logged, episodes=6000, seed=0).to_frame()
    frame = frame.assign(episode=frame.episode.map("e{:04}".format), state=frame.state.map(hex))
    frame["next_state"] = frame.next_state.astype(object).map(hex, na_action="ignore")
    shuffled = pd.read_csv(io.StringIO(frame.sample(frac=1, random_state=0).to_csv()))
    assert len(shuffled) > 50_000
    found = fastrl.Dataset(shuffled, terminated="terminated").to_frame()
    columns = ["episode", "time", "state", "action", "reward", "next_state", "terminated"]
    pd.testing.assert_frame_equal(found[columns], frame[columns])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"s": (2, None)}, r"state \(column 's'\) in row 2 of episode 'cy' is empty"),
        ({"a": (3, " ")}, "action .* in row 3 of episode 'bob' is empty"),
        ({"r": (4, np.nan)}, "reward .* in row 4 of episode 'ann' is nan"),
        ({"r": (4, "1,5")}, "row 4 of episode 'ann' is '1,5'.*decimal="),
        ({"done": (4, None)}, "terminated .* in row 4 of episode 'ann' is nan"),
        ({"hour": (1, np.nan)}, "time .* in row 1 of episode 'ann' is nan"),
        ({"hour": (1, "01/02/2024")}, "row 1 of episode 'ann' is '01/02/2024'.*to_datetime"),
        ({"patient": (1, None)}, "episode .* in row 1 is empty"),
        ({"hour": (5, 2)}, "row 5 of episode 'bob' is 2, as in row 0"),
        ({"done": (0, True)}, "row 0 of episode 'bob' is set, but row 5 comes later"),
        ({"next": (3, "ill")}, "row 3 of episode 'bob' is 'ill', but .* 'worse' in row 0"),
        ({"next": (3, None)}, "next_state .* row 3 of episode 'bob' is empty"),
        ({"p": (6, 0)}, "probability .* row 6 of episode 'cy' is 0"),
    ],
)
def test_a_fault_is_named_by_episode_and_row(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(table(**changes), next_state="next")


def test_a_missing_column_lists_those_that_exist():
    with pytest.raises(ValueError, match=r"reward is 'gain', .* 'patient', 'hour', 's'"):
        read(table(), reward="gain")


def test_a_wrong_separator_is_named():
    with pytest.raises(ValueError, match="sep="):
        read(pd.read_csv(io.StringIO(CSV.replace(",", ";"))))


def test_columns_with_the_arguments_names_are_not_overlooked():
    frame = read(table(), next_state="next").to_frame()
    assert fastrl.Dataset(frame, probability="probability").to_frame().equals(frame)


@pytest.mark.parametrize("as_column", [np.array, pd.Series])
def test_a_long_column_of_mixed_objects_reads_as_a_short_one(as_column):
    cells = ["é", "e", " e", 7, 7.0, "\U0001f600", np.str_("é"), "x" * 1000] * 7000
    column = as_column([x[:1] + x[1:] if type(x) is str else x for x in cells], dtype=object)
    zeros = np.zeros(len(cells), int)
    columns = {"episode": column, "state": column, "action": zeros, "reward": zeros}
    data = fastrl.Dataset(columns, time=None)
    assert data.n_episodes == 5
    assert dict(zip(data.states, data.counts[:, 0] // 7000, strict=True)) == {
        "é": 2, "e": 2, 7: 2, "\U0001f600": 1, "x" * 1000: 1,
    }  # fmt: skip
    column[50_001] = None
    with pytest.raises(ValueError, match="episode in row 50001 is empty"):
        fastrl.Dataset(columns, time=None)


@pytest.mark.parametrize("longest", [3, 30, 300])
def test_episodes_are_sorted_by_name(longest):
    rng, zeros = np.random.default_rng(0), [0] * 200
    names = ["".join(rng.choice([*"a9Zé"], size)) for size in rng.integers(1, longest + 1, 200)]
    columns = {"episode": names, "state": zeros, "action": zeros, "reward": zeros}
    assert fastrl.Dataset(columns, time=None).to_frame().episode.tolist() == sorted(names)


def test_several_columns_make_a_state_and_large_codes_are_labels():
    assert read(table(), state=["s", "hour"]).states[0] == ("better", 6)
    assert read(table().assign(s=[10**9, 5, 5, 5, 7, 7, 7])).states == [5, 7, 10**9]


def test_later_changes_to_the_table_do_not_reach_the_dataset():
    columns = {name: np.zeros(2, int) for name in ("state", "action", "reward", "episode")}
    data = fastrl.Dataset(columns, time=None, terminated=True)
    for column in [*columns.values(), data.transitions.reward]:
        column += 1
    assert not np.any(data.transitions[:3])


def test_a_split_keeps_episodes_whole_whatever_the_order_of_rows():
    parts = read(table()).split(0.67, seed=1)
    assert [part.n_episodes for part in parts] == [2, 1]
    joined = pd.concat([part.to_frame() for part in parts]).sort_values(["episode", "time"])
    pd.testing.assert_frame_equal(joined.reset_index(drop=True), read(table()).to_frame())
    assert read(table()[::-1]).split(0.67, seed=1)[1].to_frame().equals(parts[1].to_frame())


def test_the_model_counts_a_cut_row_as_one_that_went_on():
    mdp = read(table()).model()
    assert mdp.counts.tolist() == [[0, 2], [1, 2], [1, 1]]
    assert mdp.start.tolist() == [0, 1, 0]
    # Half of the rows of ("better", "wait") end with 10, and the other half go on.
    assert fastrl.solve(mdp, gamma=0.5).value("better") == pytest.approx(5 / 0.75)


@pytest.mark.parametrize(
    "solver",
    [
        lambda mdp: fastrl.solve(mdp, gamma=0.5),
        lambda mdp: fastrl.evaluate_policy(mdp, [[1.0], [1.0]], gamma=0.5),
        lambda mdp: fastrl.backward_induction(mdp, 5, gamma=0.5),
    ],
)
def test_a_solution_of_an_estimated_model_says_so(solver, tmp_path):
    """The first step has 12 rows behind it, and the second, which counts half, has 3."""
    columns = [0] * 12 + [1] * 3, [0] * 15, [1] * 15, [1] * 15, [0] * 12 + [1] * 3
    fastrl.MDP.estimate(*columns, start=0).save(tmp_path / "model")
    solver(fastrl.load(tmp_path / "model")).save(tmp_path / "solution")
    solution = pickle.loads(pickle.dumps(fastrl.load(tmp_path / "solution")))
    assert solution.support == pytest.approx((15, 12, 1 / 3))
    assert "about a model estimated from 15 transitions" in repr(solution)
    assert "33% of the policy's steps" in repr(solution)
    assert fastrl.solve(frozen_lake().mdp, gamma=0.5).support is None


def test_simulated_episodes_follow_the_policy_and_the_model():
    task = frozen_lake()
    data = fastrl.simulate(task.mdp, task.logged, episodes=20_000, seed=0)
    frame, rows = data.to_frame(), data.counts.sum(axis=1)
    np.testing.assert_allclose(frame.probability, task.logged[frame.state, frame.action])
    seen = rows > 0
    np.testing.assert_allclose(data.counts[seen] / rows[seen, None], task.logged[seen], atol=0.02)
    earned = (frame.reward * task.gamma**frame.time).sum() / 20_000
    assert earned == pytest.approx(task.value(task.logged), abs=0.006)
    assert frame.time.max() < task.mdp.time_limit
    again = fastrl.simulate(task.mdp, task.logged, episodes=20_000, seed=0)
    assert again.to_frame().equals(frame)


def test_an_endless_episode_is_cut_or_refused():
    mdp = fastrl.MDP.from_pairs([0], ["stay"], [[1]], [1])
    assert fastrl.simulate(mdp, episodes=2, max_steps=3).transitions.truncated.sum() == 2
    with pytest.raises(ValueError, match="no termination and no time_limit"):
        fastrl.simulate(mdp, episodes=2)


def test_transitions_feed_updates_least_squares_and_replay():
    cliff = fastrl.envs.cliff_walking()
    steps = fastrl.simulate(cliff, episodes=300, max_steps=500, seed=0).transitions
    best, q = fastrl.solve(cliff, gamma=0.9).v[36], np.zeros((48, 4))
    fastrl.q_learning_update(q, *steps[:5], alpha=1, gamma=0.9)
    assert q[36].max() == pytest.approx(best)
    found = fastrl.lspi(*steps[:5], gamma=0.9, basis=np.eye(48), ridge=1e-9)
    assert found.values(36).max() == pytest.approx(best, abs=1e-3)
    pytest.importorskip("torch")
    agent = fastrl.DQN(cliff.to_gymnasium(), learning_starts=1000, seed=0)
    agent.observe(*(column[:600] for column in steps))
    assert len(agent.buffer) == 600


@pytest.mark.parametrize(
    "held",
    [
        lambda frame: frame.set_index(["patient", "hour"]),
        lambda frame: frame.set_index("patient", drop=False),
        lambda frame: frame.assign(hour=[pd.Period("2024-01") + k for k in frame.hour]),
        lambda frame: frame.assign(hour=[str(17 * 10**17 + k) for k in frame.hour]),
        lambda frame: frame.assign(**{x: frame[x].map(Decimal) for x in ("hour", "r", "p")}),
    ],
)
def test_indexes_periods_and_decimals_are_read(held):
    pd.testing.assert_frame_equal(read(held(table())).to_frame(), read(table()).to_frame())


def test_codes_for_both_states_and_actions_do_not_make_a_huge_table():
    columns = {"episode": [1, 2], "state": [10001, 60601], "action": [250, 4010], "reward": [0, 1]}
    data = fastrl.Dataset(columns, time=None, terminated=True)
    assert list(data.actions) == [250, 4010]
    assert fastrl.improve_policy(data, gamma=1).action(60601) == 4010


def test_a_log_without_episodes_is_told_what_to_add():
    with pytest.raises(TypeError, match="numbers the rows if each stands alone"):
        read(table(), episode=None)


def test_a_finite_horizon_plan_is_followed_by_time():
    def outcomes(stock, action):
        if action == "sell":
            yield 1, stock, stock, True
        else:
            yield from [(0.5, min(stock + 2, 9), 0), (0.5, max(stock - 1, 0), 0)]

    mdp = fastrl.MDP.from_function(outcomes, actions=["sell", "hold"], start={3: 0.5, 8: 0.5})
    plan = fastrl.backward_induction(mdp, 6, gamma=1)
    data = fastrl.simulate(mdp, plan, episodes=20_000, seed=0)
    steps = data.transitions
    first = np.flatnonzero(np.append(True, steps.terminated | steps.truncated))
    time = np.arange(len(data)) - first[:-1].repeat(np.diff(first))
    assert (len(first), time.max()) == (20_001, 5)
    np.testing.assert_array_equal(steps.action, plan.policy[time, steps.state])
    np.testing.assert_array_equal(steps.state[time > 0], steps.next_state[:-1][time[1:] > 0])
    assert steps.reward.sum() / 20_000 == pytest.approx(mdp.start @ plan.v[0], abs=0.08)
    assert fastrl.simulate(mdp, plan, episodes=9, max_steps=1).transitions.truncated.any()
    with pytest.raises(ValueError, match="max_steps is 7, but the policy's horizon is 6"):
        fastrl.simulate(mdp, plan, episodes=1, max_steps=7)


def test_episodes_that_never_end_need_max_steps():
    endless = fastrl.MDP([[[1.0]]], [1.0])
    for mdp, policy in (endless, None), (fastrl.envs.cliff_walking(), lambda state: 0):
        with pytest.raises(ValueError, match="pass max_steps="):
            fastrl.simulate(mdp, policy, episodes=1)
    plan = fastrl.backward_induction(endless, 6, gamma=1)
    assert len(fastrl.simulate(endless, plan, episodes=1, max_steps=6)) == 6


DAYS = pd.Series(pd.date_range("2020-01-01", periods=60, freq="97h"))


@pytest.mark.parametrize(
    "bins",
    [
        pd.qcut(np.linspace(0, 1, 60), 3),
        pd.cut(np.arange(60), [0, 10, 60], right=False),
        pd.cut(np.arange(60), [-np.inf, 10, np.inf]),
        pd.qcut(DAYS, 3),
        pd.qcut(DAYS.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"), 3),
        pd.qcut(DAYS - DAYS[0], 3),
    ],
)
@pytest.mark.parametrize("columns", ["state", ["state", "episode"]])
def test_binned_states_are_saved(bins, columns, tmp_path):
    rows = np.arange(60)
    frame = pd.DataFrame({"episode": rows % 2, "time": rows, "action": rows // 2 % 2})
    data = fastrl.Dataset(frame.assign(state=bins, reward=rows % 3), time="time", state=columns)
    for result in fastrl.improve_policy(data, gamma=0.95), fastrl.solve(data.model(), gamma=0.9):
        result.save(tmp_path / "result")
        loaded = fastrl.load(tmp_path / "result")
        assert list(map(loaded.action, data.states)) == list(map(result.action, data.states))


@pytest.mark.parametrize("form", [pd.DataFrame, dict])
def test_several_columns_read_as_one_column_of_their_tuples(form):
    rng = np.random.default_rng(0)
    x, y = rng.integers(-3, 4, 200), rng.choice(np.array(["a", " a", "b", None, 2.0]), 200)
    pairs = np.fromiter(zip(x.tolist(), y, strict=True), object)
    table = {"x": x, "y": y, "state": pairs, "action": x % 2, "reward": rng.random(200)}
    table = form(table | {"episode": np.arange(200) // 10})
    apart = fastrl.Dataset(table, time=None, state=["x", "y"])
    together = fastrl.Dataset(table, time=None)
    assert list(apart.states) == list(together.states)
    np.testing.assert_array_equal(apart.transitions.state, together.transitions.state)
    table["y"] = np.where(np.arange(200) == 150, np.nan, y)
    with pytest.raises(ValueError, match="in row 150 of episode 15 is empty"):
        fastrl.Dataset(table, time=None, state=["x", "y"])
