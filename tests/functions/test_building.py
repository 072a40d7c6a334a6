"""What `from_function` finds, and how it refuses a function that is wrong."""

import collections
import dataclasses
import enum
import itertools
import math
import pickle
import signal
import threading
import tracemalloc

import numba
import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys

import fastrl
from bench.test_functions import own_loop, shop
from fastrl import MDP


def backups(mdp):
    return fastrl.q_from_v(mdp, np.arange(mdp.n_states), gamma=1)


def test_any_hashable_is_a_state_or_an_action():
    Move = enum.Enum("Move", "WAIT FIX")

    def outcomes(state, action):
        if action is Move.FIX:
            return [(1, frozenset(), -9)]
        if len(state) == 2:
            return [[1, None, 0, True]]
        return [(0.5, state | {part}, 2 - len(state)) for part in "ab"]

    mdp = MDP.from_function(outcomes, actions=Move, start=frozenset(), time_limit=7)
    assert list(mdp.states) == [frozenset(parts) for parts in ("", "a", "b", "ab")]
    assert (list(mdp.actions), mdp.time_limit) == (list(Move), 7)
    assert fastrl.solve(mdp, gamma=1).v[0] == pytest.approx(2 + 1 / 0.5)


def test_numpys_integers_are_pythons():
    def outcomes(state, action):
        assert {type(state[0]), type(state[1][0]), type(action)} == {int}
        yield 0.5, (np.int8((state[0] + action) % 3), (np.uint64(1),)), 0
        yield 0.5, ((state[0] + action) % 3, (1,)), 0

    mdp = MDP.from_function(outcomes, actions=np.arange(2), start=(np.int64(0), (np.int32(1),)))
    assert repr(list(mdp.states)) == "[(0, (1,)), (1, (1,)), (2, (1,))]"


@pytest.mark.parametrize("jit", [lambda function: function, numba.njit], ids=["plain", "njit"])
@pytest.mark.parametrize("least", [0, -3])
def test_states_that_are_integers_are_sorted(jit, least):
    def outcomes(state, step):
        yield 0.25, state, 1.0 * state, step == 2
        yield 0.75, (state - least + step) % 7 + least, 1.0 * step, False

    def listed(state):
        return list(range(1, 2 + state % 3))

    start = {least + 5: 0.75, least + 2: 0.25}
    mdp = MDP.from_function(jit(outcomes), actions=jit(listed), start=start)
    assert list(mdp.states) == list(range(least, least + 7))
    assert mdp.start.tolist() == [0, 0, 0.25, 0, 0, 0.75, 0]
    expected = np.full((7, 3), -np.inf)
    for state in mdp.states:
        for step in listed(state):
            terms = (p * (r + (s - least) * (not end)) for p, s, r, end in outcomes(state, step))
            expected[state - least, step - 1] = sum(terms)
    assert backups(mdp) == pytest.approx(expected)


def test_states_are_numbered_breadth_first_whatever_runs_the_function():
    outcomes, actions, start = shop(150)
    (P, R), before = own_loop(outcomes, actions, start), fastrl.get_num_threads()
    expected = MDP.from_function(outcomes, actions=actions, start=start)
    assert backups(expected).ravel() == pytest.approx(R + P @ np.arange(P.shape[1]))
    assert expected._dynamics.n_outcomes < P.nnz  # Demand beyond the stock makes no difference.
    try:
        for count in 1, 2, 5:
            fastrl.set_num_threads(count)
            mdp = MDP.from_function(numba.njit(outcomes), actions=actions, start=start)
            assert list(mdp.states) == list(expected.states)
            assert (backups(mdp) == backups(expected)).all()
    finally:
        fastrl.set_num_threads(before)


def wide(state, action):
    """State 1 has more outcomes than a batch holds at first."""
    count = 200_000 if state == 1 else 2
    for k in range(count):
        yield 1 / count, (state + action + k) % 3000, float(k)


def some(state):
    return range(state % 3 + 1, -1, -1)


@pytest.mark.parametrize("jit", [lambda f: f, numba.njit], ids=["plain", "compiled"])
def test_long_rows_and_listed_actions(jit):
    mdp = MDP.from_function(jit(wide), actions=some, start={1: 0.75, 0: 0.25})
    assert (mdp.start[:3].tolist(), list(mdp.actions)) == ([0.25, 0.75, 0], [0, 1, 2, 3])
    q, states = fastrl.q_from_v(mdp, list(mdp.states), gamma=1), np.array(list(mdp.states))
    assert (mdp.valid.sum(axis=1) == states % 3 + 2).all()
    for state, action in (1, 2), (2999, 3), (0, 0):
        expected = sum(p * (r + to) for p, to, r in wide(state, action))
        assert q[mdp.state_index(state), action] == pytest.approx(expected)


def test_a_compiled_function_may_return_a_list_and_actions_may_be_tuples():
    @numba.njit
    def outcomes(state, move):
        return [(1.0, (min(state[0] + move[0], 2), not state[1]), move[1])]

    @numba.njit
    def moves(state):
        return [(k, -k) for k in range(2 - state[1])]

    mdp = MDP.from_function(outcomes, actions=moves, start=(0, 0))
    assert list(mdp.states) == [(0, 0), (0, 1), (1, 1), (1, 0), (2, 1), (2, 0)]
    assert list(mdp.actions) == [(0, 0), (1, -1)]


Stock = collections.namedtuple("Stock", "left season")


def sell(stock, price):
    chance = math.exp(-price / (1 + stock.season))
    yield chance, Stock(max(stock.left - 1, 0), stock.season), price * (stock.left > 0)
    yield 1 - chance, Stock(stock.left, 1 - stock.season), 0.0


@pytest.mark.parametrize("options", [{}, {"shape": (4, 2), "store": False}], ids=len)
def test_a_compiled_function_takes_named_tuples_and_float_actions(options):
    shared = {"start": Stock(3, 0), "shape": options.get("shape")}
    expected = MDP.from_function(sell, actions=[0.5, 1, 2.25], **shared)
    mdp = MDP.from_function(numba.njit(sell), actions=[0.5, 1, 2.25], **shared | options)
    assert (mdp.states, mdp.actions) == (expected.states, [0.5, 1, 2.25])
    np.testing.assert_allclose(backups(mdp), backups(expected), rtol=1e-13)
    with pytest.raises(ValueError, match=r"state=Stock\(left=\d, season=0\), action=-0.5\) gives"):
        MDP.from_function(numba.njit(sell), actions=[0.5, -0.5], **shared | options)


def test_a_set_of_actions_has_one_order_in_every_process():
    mdp = MDP.from_function(lambda *_: [(1, 0, 0)], actions=lambda _: set("qwertyuiop"), start=0)
    assert mdp.actions == sorted("qwertyuiop")


def test_actions_that_name_the_next_state_take_a_byte_for_each_pair():
    def roads(size):
        def moves(town):
            return [(town + 1) % size, town // 2, town // 2]

        return MDP.from_function(lambda _, to: [(1, to, -1, to == 0)], actions=moves, start=0)

    roads(9)
    tracemalloc.start()
    try:
        mdp = roads(8000)
        assert tracemalloc.get_traced_memory()[1] < 2 * 8000**2
    finally:
        tracemalloc.stop()
    assert fastrl.solve(mdp, gamma=1).value(1000) == pytest.approx(-10)
    with pytest.raises(ValueError, match="number each state's moves instead"):
        roads(40_000)


# The action says what goes wrong in state (2, 1).
SOUND, ROUNDED, NAN, BARRED, NEGATIVE, EMPTY, OUTSIDE, RAISES, INDEX, ENDLESS, STUCK = range(11)
PRICES = np.ones(3)


def faulty(state, action):
    fault = action if state == (2, 1) else SOUND
    if fault == RAISES:
        raise KeyError("no such price")
    while fault == ENDLESS:
        yield 0.0, state, 0.0
    if fault != EMPTY:
        reward = math.nan if fault == NAN else -math.inf if fault == BARRED else 1.0
        yield 0.0, (9, 9), math.nan  # It cannot happen, so it does not count.
        yield (-0.5 if fault == NEGATIVE else 0.5), ((state[0] + 1) % 4, state[1]), reward
        following = state[0], (2 if fault == OUTSIDE else 1 - state[1])
        yield (0.49 if fault == ROUNDED else 0.5), following, PRICES[3 if fault == INDEX else 0]


SHAPED = {"shape": (4, 2)}
FORMS = {
    "plain": (faulty, {"start": (0, 0)}),
    "plain with a shape": (faulty, SHAPED),
    "compiled": (numba.njit(faulty), {"start": (0, 0)}),
    "compiled with a shape": (numba.njit(faulty), SHAPED),
    "unstored": (numba.njit(faulty), SHAPED | {"store": False}),
}


@pytest.fixture(params=FORMS)
def build(request, monkeypatch):
    # The sample from which the size is estimated would find every fault before the survey does.
    monkeypatch.setattr("fastrl._mdp.functions.compiled._SAMPLE", 1)
    function, options = FORMS[request.param]

    def call(actions, **more):
        return MDP.from_function(function, actions=actions, **options, **more)

    call.options = options
    return call


@pytest.mark.parametrize(
    ("fault", "error", "text"),
    [
        (ROUNDED, ValueError, " gives probabilities that sum to 0.99; .* normalize=True"),
        (NAN, ValueError, " gives the reward nan"),
        (BARRED, ValueError, " gives the reward -inf; .* actions="),
        (NEGATIVE, ValueError, " gives the probability -0.5"),
        (EMPTY, ValueError, " gives no outcome"),
        (ENDLESS, ValueError, " gives over 1,048,576 items"),
        (RAISES, KeyError, "$"),
        (INDEX, IndexError, "$"),
    ],
)
def test_a_fault_is_named_by_its_state_and_action(build, fault, error, text):
    with pytest.raises(error, match=rf"outcomes\(state=\(2, 1\), action={fault}\){text}"):
        build([SOUND, fault])


def test_a_next_state_outside_the_shape(build):
    if "shape" not in build.options:
        assert (2, 2) in list(build([SOUND, OUTSIDE]).states)
        return
    with pytest.raises(ValueError, match=r"\(2, 1\), action=6\) .* \(2, 2\); .* shape=\(4, 2\)"):
        build([SOUND, OUTSIDE])


def test_rounded_probabilities_are_rescaled_on_request(build):
    mdp = build([ROUNDED], normalize=True)
    v = np.arange(8) == mdp.state_index((3, 1))
    assert fastrl.q_from_v(mdp, v, gamma=1)[mdp.state_index((2, 1))] == pytest.approx(1 + 50 / 99)


def faulty_actions(state):
    if state[0] == 3:
        raise ZeroDivisionError
    yield SOUND


def no_actions(state):
    return range(0 if state == (1, 1) else 1)


def endless_actions(state):
    while True:
        yield SOUND


@pytest.mark.parametrize(
    ("actions", "error", "text"),
    [
        (faulty_actions, ZeroDivisionError, r"raised by actions\(state=\(3, 0\)\)"),
        (no_actions, ValueError, r"actions\(state=\(1, 1\)\) gives no action"),
        (endless_actions, ValueError, r"actions\(state=.*\) gives over 1,048,576 items"),
    ],
)
def test_a_fault_of_the_actions_is_named_by_its_state(build, actions, error, text):
    with pytest.raises(error, match=text):
        build(actions)


@pytest.mark.parametrize("outcome", [(1, 0), 1.0, (1, [0], 0), ("1", 0, 0), (1, 0, 0, 0.5)])
def test_a_plain_outcome_of_the_wrong_form(outcome):
    with pytest.raises(TypeError, match=r"state='a', action=0\) gives .* expected \(probability"):
        MDP.from_function(lambda state, action: [outcome], actions=[0], start="a")


@pytest.mark.parametrize(
    ("outcome", "text"),
    [
        ((1.0, 0), "expected .probability, next_state, reward."),
        ((1.0, 0.5, 0), "next state of type float64; expected an integer"),
        ((1.0, (0, 1), 0), "next state of type .*; expected an integer"),
    ],
)
def test_a_compiled_outcome_of_the_wrong_form(outcome, text):
    @numba.njit
    def outcomes(state, action):
        yield outcome

    with pytest.raises(TypeError, match=text) as caught:
        MDP.from_function(outcomes, actions=[0], start=0)
    assert len(str(caught.value)) < 200


def test_a_function_that_numba_cannot_compile():
    with pytest.raises(
        TypeError, match=r'compile outcomes.* getitem\(int64.*test_building.py", line'
    ):
        MDP.from_function(numba.njit(grows), actions=[0], start=0)


def test_lists_of_two_types():
    @numba.njit
    def outcomes(state, action):
        if action:
            return [(0.5, state, 1.5), (0.5, 0, 2)]
        return [(1, state, 0)]

    with pytest.raises(TypeError, match="yield the items instead"):
        MDP.from_function(outcomes, actions=[0, 1], start=0)


def shares(state, action):
    yield 1.0, state, 6 // state


def listed_shares(state, action):
    return [(1.0, state, min(1.0, 6 / state))]


@pytest.mark.parametrize("function", [shares, listed_shares])
@pytest.mark.parametrize("store", [True, False])
def test_a_compiled_division_by_zero_raises(function, store):
    with pytest.raises(ZeroDivisionError, match=r"outcomes\(state=0, action=0\)"):
        MDP.from_function(numba.njit(function), actions=[0], shape=2, store=store)


@pytest.mark.parametrize(
    ("form", "options", "error", "text"),
    [
        ("plain", {}, TypeError, "expected start=, .* or shape="),
        ("plain", SHAPED | {"store": False}, ValueError, "needs an @njit function and shape="),
        ("plain", SHAPED | {"start": (4, 0)}, ValueError, r"state \(4, 0\); .* shape=\(4, 2\)"),
        ("plain", SHAPED | {"max_states": 7}, ValueError, "at most 7 states"),
        ("plain", {"start": {(0, 0): 0.5}}, ValueError, "start has probabilities that sum to 0.5"),
        ("plain", SHAPED | {"actions": [0, 1, 0]}, ValueError, r"actions\[2\] is 0, as is actions"),
        ("plain", SHAPED | {"actions": {"a"}}, TypeError, "a set, which has no order"),
        ("plain", SHAPED | {"actions": {0: [1]}}, TypeError, "a dict; pass list.* or actions.get"),
        ("compiled", SHAPED | {"actions": ["a"]}, TypeError, "actions has 'a'; an @njit function"),
        ("compiled", {"start": (0, 0.5)}, TypeError, r"start has \(0, 0.5\); an @njit function"),
    ],
)
def test_bad_arguments(form, options, error, text):
    with pytest.raises(error, match=text):
        MDP.from_function(FORMS[form][0], **{"actions": [0]} | options)


def grows(state, action):
    for k in range(action + 1):
        yield 1 / (action + 1), (state[0] + 1, state[1] // 2), float(k)


@pytest.mark.parametrize("function", [grows, numba.njit(grows)], ids=["plain", "compiled"])
def test_a_state_space_that_never_closes(function, monkeypatch):
    latest = r"the latest are (\(\d+, 0\), ){2}\(\d+, 0\)\. Bound"
    with pytest.raises(ValueError, match=f"more than max_states=5,000; {latest}"):
        MDP.from_function(function, actions=[0], start=(0, 9), max_states=5000)
    monkeypatch.setattr("fastrl._mdp.functions.space._UNASKED_OUTCOMES", 300_000)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"more than the 300,000 outcomes .*; {latest}"):
            MDP.from_function(function, actions=[999], start=(0, 9))
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()


@dataclasses.dataclass(frozen=True)
class Queue:
    jobs: tuple


@pytest.mark.parametrize(
    ("start", "longer"),
    [
        ((), lambda state: (*state, 0)),
        ("", lambda state: state + "x"),
        (1, lambda state: 256 * state),
        (Queue(()), lambda state: Queue((*state.jobs, 0))),
    ],
    ids=["tuple", "text", "integer", "dataclass"],
)
def test_states_that_grow_themselves_stop_within_the_memory_cap(start, longer, monkeypatch):
    monkeypatch.setattr("fastrl._mdp.functions.space._UNASKED_OUTCOMES", 100_000)
    with pytest.raises(ValueError, match="take more than 2 MB; the latest"):
        MDP.from_function(lambda s, a: [(1, longer(s), 0)], actions=[0], start=start)


def test_a_part_that_all_states_share_counts_once(monkeypatch):
    monkeypatch.setattr("fastrl._mdp.functions.space._UNASKED_OUTCOMES", 100_000)
    mdp = MDP.from_function(
        lambda s, a: [(1, ((s[0] + 1) % 1000, s[1]), 0)], actions=[0], start=(0, "x" * 10**5)
    )
    assert mdp.n_states == 1000


def slow(state, action):
    total = 0.0
    for k in range(100_000):
        total += math.sin(k + state)
    yield 1.0, (state + 1) % 10**8, total


@pytest.mark.parametrize("form", ["plain", "compiled", "unstored"])
def test_ctrl_c_stops_a_build(form, monkeypatch):
    """Left alone, each would take days."""
    function = slow if form == "plain" else numba.njit(slow)
    options = {"shape": 10**8, "store": False} if form == "unstored" else {"start": 0}
    updates = itertools.count()

    def update(*_):
        if next(updates) == 1:
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()

    monkeypatch.setattr("fastrl._utils.terminal.Progress.update", update)
    with pytest.raises(KeyboardInterrupt):
        MDP.from_function(function, actions=[0], **options)


def test_progress_is_shown(build, capsys):
    build([SOUND], progress=True)
    assert "state" in capsys.readouterr().err


@pytest.mark.parametrize("store", [True, False])
def test_a_model_keeps_the_values_that_its_function_read(store):
    prices = np.ones(1)

    @numba.njit
    def outcomes(state, action):
        yield 1.0, state, prices[0]

    first = MDP.from_function(outcomes, actions=[0], shape=1, store=store)
    prices[0] = 2
    second = MDP.from_function(outcomes, actions=[0], shape=1, store=store)
    prices[0] = 3
    models = first, second, pickle.loads(pickle.dumps(first))
    assert [backups(mdp).item() for mdp in models] == [1, 2, 1]


def test_arrays_that_a_function_makes_are_freed():
    @numba.njit
    def outcomes(state, action):
        chances = np.full(4, 0.25)
        for k, chance in enumerate(chances):
            yield chance, (state + k) % 50, 1.0

    _nrt_python.memsys_enable_stats()
    try:
        mdp = MDP.from_function(outcomes, actions=[0], shape=50, store=False)
        before = rtsys.get_allocation_stats()
        backups(mdp), backups(MDP.from_function(outcomes, actions=[0], shape=50))
        env = mdp.to_gymnasium()
        env.reset(seed=0), [env.step(0) for _ in range(20)]
        after = rtsys.get_allocation_stats()
    finally:
        _nrt_python.memsys_disable_stats()
    assert after.alloc - before.alloc == after.free - before.free >= 120


def test_a_function_that_changes_its_answers_reads_no_foreign_memory():
    @numba.njit
    def outcomes(state, action):
        yield 1.0, state if np.random.random() < 1 - 1e-3 else -(10**12), 1.0  # noqa: NPY002

    for _ in range(100):
        try:
            mdp = MDP.from_function(outcomes, actions=[0], shape=2, store=False)
        except (ValueError, RuntimeError):
            continue
        assert np.isfinite([backups(mdp) for _ in range(5000)]).all()
        return
    pytest.fail("no model was built")
