import inspect
from functools import partial, wraps

import numba
import numpy as np
import pytest
import scipy.sparse as sp

import fastrl
from fastrl import MDP

from .harness import fuzz
from .meanings import LABEL

rng = np.random.default_rng(0)
P, R = rng.dirichlet(np.ones(4), (4, 3)), rng.random((4, 3))
VALID, TERMINAL = np.arange(12).reshape(4, 3) != 4, np.arange(4) == 3
OPTIONS = {"terminal": TERMINAL, "start": np.array([0.5, 0.25, 0.25, 0]), "time_limit": 9}
SWITCHES = {"copy": True, "normalize": False}
PAIRS = np.array([5, 2, 0, 3, 7, 11])
LOG = np.array([1, 0, 2, 0, 1]), np.array([0, 1, 1, 1, 2]), rng.random(5), np.array([2, 1, 3, 0, 0])
ENDED, SIZES = np.arange(5) == 2, {"n_states": 4, "n_actions": 3}
MODEL = {
    "R reward rewards": "-inf kept",  # It bars an action.
    "P R matrices": "unused",  # Terminal states and barred actions need no numbers.
    "start": "number dict",
}
TABLE = MODEL | {
    "state states action actions next_state next_states": LABEL,
    "reward rewards probability terminated": "text",
}
BY_STATE = {"v v0 v_final values policy q": "unused", "q": "-inf"}


def described(mdp):
    q = fastrl.q_from_v(mdp, np.arange(mdp.n_states), gamma=0.5)
    return q, mdp.start, mdp.terminal, mdp.valid, mdp.time_limit


def solved(solution):
    return solution.v, solution.q, solution.policy, solution.error_bound, solution.iterations


def used(make):
    """A model that is accepted must be one that can be solved and simulated."""

    @wraps(make)
    def call(**arguments):
        mdp = make(**arguments)
        if mdp.n_states < 1000:
            fastrl.solve(mdp, gamma=0.5)
            mdp.to_gymnasium().reset()
        return mdp

    return call


@pytest.mark.parametrize("rewards", [R[:, 0].copy(), R, P[::-1].copy()], ids=lambda R: R.ndim)
@pytest.mark.parametrize("copy", [True, False])
def test_a_dense_model(rewards, copy):
    more = (
        {"valid": VALID, **OPTIONS, **SWITCHES, "copy": copy}
        if rewards.ndim == 2
        else {"copy": copy}
    )
    fuzz(used(MDP), {"P": P, "R": rewards, **more}, result=described, accepts=MODEL)


@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_array, sp.bsr_array])
def test_the_parts_of_a_sparse_model(layout):
    """SciPy does not check them, and follows them wherever they lead."""
    good = layout(P.reshape(12, 4))

    def make(**parts):
        matrix = good.copy()
        vars(matrix).update({name: np.asarray(part) for name, part in parts.items()})
        return MDP(matrix, R)

    parts = {name: getattr(good, name) for name in ("indices", "indptr")}
    parts |= {"data": good.data} if layout is sp.csr_array else {}
    options = {"in_place": ["indices", "indptr"], "unnamed": parts}
    accepts = dict.fromkeys(parts, "unused")  # `make` itself drops a mask.
    fuzz(used(make), parts, result=described, accepts=accepts, **options)


def test_action_matrices():
    arguments = {"matrices": P.swapaxes(0, 1).copy(), "R": R, "valid": VALID, **OPTIONS}
    arguments |= SWITCHES
    fuzz(
        used(MDP.from_action_matrices),
        arguments,
        result=described,
        accepts=MODEL,
        unnamed=["matrices"],
    )


@pytest.mark.parametrize("options", [{}, {"start": 3, "time_limit": 9, "normalize": True}], ids=len)
def test_a_choice(options):
    arguments = {"reward": P[::-1].copy(), "shock": rng.dirichlet(np.ones(3), 3), **options}
    fuzz(
        used(MDP.from_choice),
        arguments,
        result=described,
        accepts=MODEL | {"start": "sequence dict"},
    )


def test_pairs():
    rows = {"P": P.reshape(12, 4)[PAIRS], "R": R.ravel()[PAIRS]}
    arguments = {"states": PAIRS // 3, "actions": PAIRS % 3, **rows, **OPTIONS, **SWITCHES}
    fuzz(
        used(MDP.from_pairs),
        arguments,
        result=described,
        accepts=MODEL | {"actions": LABEL},
        unnamed=["P"],
    )


@pytest.mark.parametrize(
    "sizes", [{}, SIZES | OPTIONS | {"normalize": False}], ids=["counted", "given"]
)
def test_outcomes(sizes):
    columns = dict(zip(("state", "action", "reward", "next_state"), LOG, strict=True))
    columns |= {"probability": np.array([1, 0.25, 1, 0.75, 1]), "terminated": ENDED}
    fuzz(used(MDP.from_outcomes), columns | sizes, result=described, accepts=TABLE)


@pytest.mark.parametrize("sizes", [{}, {**SIZES, "start": 0, "time_limit": 9}], ids=len)
def test_an_estimate(sizes):
    columns = dict(zip(("states", "actions", "rewards", "next_states"), LOG, strict=True))
    fuzz(
        used(MDP.estimate),
        {**columns, "terminated": ENDED, **sizes},
        result=described,
        accepts=TABLE,
        unnamed=["states"] if sizes else [],
    )


def test_from_gymnasium():
    fuzz(
        MDP.from_gymnasium,
        {"env": "FrozenLake-v1", "start": 1, "normalize": False},
        result=described,
        accepts=MODEL,
        unnamed=["env"],
    )


GOOD = {
    "mdp": MDP(P, R, terminal=TERMINAL, valid=VALID),
    "gamma": 0.75,
    "tol": 2.0**-20,
    "horizon": 3,
    "sweeps": 2,
    "max_iterations": 50,
    "progress": False,
    "epsilon": 0.25,
    "policy": np.array([1, 2, 0, 0]),
    "q": R,
    "valid": VALID,
    **dict.fromkeys(["v", "v0", "v_final", "values"], rng.random(4)),
}
SOFT = VALID / VALID.sum(axis=1, keepdims=True)


def arguments_of(function):
    return {name: GOOD[name] for name in inspect.signature(function).parameters}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("solve", {}),
        ("value_iteration", {}),
        ("policy_iteration", {}),
        ("modified_policy_iteration", {}),
        ("evaluate_policy", {}),
        ("evaluate_policy", {"policy": SOFT}),
        ("backward_induction", {}),
        ("relative_value_iteration", {"policy": None}),
        ("relative_value_iteration", {"policy": SOFT}),
        ("solve", {"gamma": 1.0}),
        ("policy_iteration", {"gamma": 1.0}),
        ("value_iteration", {"gamma": 1.0}),
    ],
)
def test_solvers(name, changes):
    solver = getattr(fastrl, name)
    arguments = arguments_of(solver) | changes
    fuzz(solver, arguments, result=solved, accepts=BY_STATE, costly={"sweeps"} & arguments.keys())


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("q_from_v", {}),
        ("v_from_q", {}),
        ("v_from_q", {"policy": SOFT}),
        ("bellman_backup", {}),
        ("bellman_backup", {"policy": None}),
        ("bellman_backup", {"values": R, "policy": SOFT}),
        ("greedy_policy", {}),
        ("epsilon_greedy_policy", {}),
    ],
)
def test_bellman_equations(name, changes):
    function = getattr(fastrl, name)
    arguments = arguments_of(function) | changes
    unnamed = {"q"} & arguments.keys()  # It sets the others' shapes.
    fuzz(function, arguments, accepts=BY_STATE, unnamed=unnamed)


@pytest.mark.parametrize("policy", [GOOD["policy"], SOFT], ids=np.ndim)
def test_the_long_run(policy):
    arguments = {"mdp": GOOD["mdp"], "policy": policy}
    fuzz(
        fastrl.transition_matrix,
        arguments,
        result=lambda matrix: matrix.toarray(),
        accepts=BY_STATE,
    )
    fuzz(fastrl.stationary_distribution, arguments | {"restart": True}, accepts=BY_STATE)


def test_a_solution_by_label():
    solution = fastrl.backward_induction(GOOD["mdp"], 3, gamma=0.5)
    accepts = {"state": "boolean"}  # True finds 1, as in a dict.
    fuzz(GOOD["mdp"].state_index, {"state": 2}, accepts=accepts)
    for method in solution.action, solution.value:
        fuzz(method, {"state": 2, "time": 1}, accepts=accepts)


def walks(state, action):
    yield 0.5, ((state[0] + action) % 3, state[1]), 1.0 * state[0]
    yield 0.5, (state[0], state[1] % 2), -1.0, state[0] == 2


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("states", [{"start": (1, 0)}, {"shape": (3, 2)}], ids=str)
def test_a_function(states, compiled):
    function = numba.njit(walks) if compiled else walks
    arguments = {"actions": np.arange(2), "max_states": 50, "time_limit": 9, **states}
    arguments |= {"store": True, "normalize": False, "progress": False}
    unnamed = {"actions", "start"} & arguments.keys()  # An odd label fails in the function.
    options = {"accepts": {"actions": f"{LABEL} length iterator"}}
    make = used(partial(MDP.from_function, function))
    fuzz(make, arguments, result=described, unnamed=unnamed, **options)


def test_the_function_itself():
    make = used(partial(MDP.from_function, actions=range(2), start=(1, 0)))
    fuzz(make, {"outcomes": walks}, result=described)


def test_the_number_of_threads():
    def limited(count):
        before = fastrl.get_num_threads()
        fastrl.set_num_threads(count)
        try:
            return fastrl.get_num_threads()
        finally:
            fastrl.set_num_threads(before)

    fuzz(limited, {"count": 2}, of=fastrl.set_num_threads, accepts={"count": "huge"})
