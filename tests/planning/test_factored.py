"""A choice under a shock, and shared rows, behave as the same model with a row for each pair."""

import copy
import pickle
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrl
from bench import models as structures
from fastrl import MDP
from fastrl._mdp import chance, factored, repeats, shifted
from fastrl._mdp.factored import SharedDynamics

from .. import reference
from ..io.helpers import edited, peak_of, reloaded
from ..models import generators
from .helpers import NAMED, SOLVERS, solved


class Case(NamedTuple):
    mdp: MDP
    plain: MDP  # It has a row for each pair.
    P: np.ndarray
    R: np.ndarray


def distributions(rng, n_rows, size, share):
    """Multiples of 1/64, so that exact arithmetic sees the rows that the model has."""
    weights = rng.random((n_rows, size)) * (rng.random((n_rows, size)) < share)
    weights[np.arange(n_rows), rng.integers(size, size=n_rows)] += 0.1
    return rng.multinomial(64, weights / weights.sum(axis=1, keepdims=True)) / 64


def choice(rng, X, Z, share=1.0, layout=np.asarray, holes=False, **options):
    reward, shock = rng.normal(size=(X, Z, X)).round(1), distributions(rng, Z, Z, share)
    barred = (
        rng.random(reward.shape) < 0.3 if holes else np.arange(X) > rng.integers(X, size=(X, Z, 1))
    )
    reward[barred & (np.arange(X) > 0)] = -np.inf
    P = np.einsum("x,zy,ab->xzaby", np.ones(X), shock, np.eye(X)).reshape(X * Z, X, X * Z)
    R = reward.reshape(X * Z, X)
    with mock.patch.object(repeats, "find", return_value=None):
        plain = MDP(P, R, **options)
    return Case(MDP.from_choice(reward, layout(shock), **options), plain, P, R)


def shared(rng, S, A, n_distinct=2, layout="dense", ends=False, **options):
    P = distributions(rng, n_distinct, S, 1.0)[rng.integers(n_distinct, size=(S, A))]
    R, terminal = rng.normal(size=(S, A)).round(1), ends & (np.arange(S) == 1)
    R[rng.integers(S), 1] = -np.inf
    paid = rng.integers(3, size=P.shape) * (layout == "outcomes")

    def build():
        if layout == "outcomes":
            return MDP(P, R[..., None] + paid, terminal=terminal, **options)
        matrix = P if layout == "dense" else sp.csr_array(P.reshape(-1, S))
        return MDP(matrix, R, terminal=terminal, **options)

    with mock.patch.object(repeats, "find", return_value=None):
        plain = build()
    with mock.patch.object(repeats, "_WORTH_A_SEARCH", 0):
        mdp = build()
    R = np.where(terminal[:, None] & plain.valid, 0.0, R + (P * paid).sum(axis=2))
    return Case(mdp, plain, P * ~terminal[:, None, None], np.where(plain.valid, R, -np.inf))


def as_a_matrix(rng, X=14, Z=16, spoil=lambda P: None, ends=False, **options):
    """A choice under a shock, which the model has to recognise."""
    _, _, P, R = choice(rng, X, Z)
    spoil(P)
    terminal = ends & (np.arange(X * Z) == 1)
    arguments = sp.csr_array(P.reshape(-1, X * Z)), R
    with mock.patch.object(repeats, "find", return_value=None):
        plain = MDP(*arguments, terminal=terminal, **options)
    with mock.patch.object(repeats, "_WORTH_A_SEARCH", 0):
        return Case(MDP(*arguments, terminal=terminal, **options), plain, P, R)


@st.composite
def cases(draw):
    rng = draw(generators)
    if draw(st.booleans()):
        X, Z = draw(st.sampled_from([(1, 1), (1, 4), (3, 1), (2, 3), (3, 2), (10, 1)]))
        layout = draw(st.sampled_from([np.asarray, sp.csr_array, sp.coo_array]))
        return choice(rng, X, Z, draw(st.sampled_from([0.0, 1.0])), layout, draw(st.booleans()))
    layout = draw(st.sampled_from(["dense", "sparse", "outcomes"]))
    return shared(rng, 6, 4, draw(st.integers(1, 3)), layout, draw(st.booleans()))


@pytest.fixture(params=["small", "large", "too large to store"], scope="module")
def size(request):
    """Send small models down the paths of larger ones."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param != "small":
            patch.setattr(
                chance.Chance, "sweep_cost", property(lambda self: -len(self.lengths) // 2)
            )
            patch.setattr(chance, "OUTCOMES_PER_THREAD", 0)
        if request.param == "too large to store":
            patch.setattr(factored, "_MOST_STORED", 0)
        yield


def exactly(case):
    return reference.exact(case.P), reference.exact(np.where(case.plain.valid, case.R, 0))


def random_policy(rng, mdp):
    weights = (rng.random(mdp.valid.shape) + 0.01) * mdp.valid
    return rng.multinomial(16, weights / weights.sum(axis=1, keepdims=True)) / 16


gammas, tolerances = st.sampled_from([0, 0.5, 0.95, 0.999]), st.sampled_from([0.1, 1e-6, 1e-12])


@pytest.mark.usefixtures("size")
@settings(max_examples=60)
@given(cases(), st.sampled_from(SOLVERS), gammas, tolerances)
def test_both_bounds_hold_in_exact_arithmetic(case, solver, gamma, tol):
    solution, (P, R) = solved(solver, case.mdp, gamma=gamma, tol=tol), exactly(case)
    truth = reference.optimal_values(P, R, case.plain.valid, gamma)
    earned = reference.policy_values(
        P, R, reference.exact(np.eye(len(R.T))[solution.policy]), gamma
    )
    # The reference's rewards were rounded when they were averaged.
    slack = 1e-15 / (1 - gamma) * (case.mdp._outcome_rewards is not None)
    assert reference.distance(solution.v, truth) <= solution.error_bound + slack
    assert (truth - earned).max() <= solution.policy_bound + slack
    assert solution.converged or tol < 1e-6


@pytest.mark.usefixtures("size")
@settings(max_examples=40)
@given(cases(), gammas, tolerances, generators, st.booleans())
def test_a_policys_values(case, gamma, tol, rng, single):
    policy = random_policy(rng, case.mdp)
    policy = policy.argmax(axis=1) if single else policy
    ours, plain = (
        solved(fastrl.evaluate_policy, m, policy, gamma=gamma, tol=tol) for m in case[:2]
    )
    assert abs(ours.v - plain.v).max() <= ours.error_bound + plain.error_bound
    assert ours.converged or tol < 1e-6
    loss = (fastrl.solve(case.plain, gamma=gamma).v - plain.v).max()
    assert ours.policy_bound >= loss - 1e-6 - plain.error_bound


@given(cases(), generators)
def test_the_operators_and_iterates_are_those_of_the_matrix(case, rng):
    v, policy = rng.normal(size=len(case.P)) * ~case.mdp.terminal, random_policy(rng, case.mdp)
    q = case.R + 0.9 * case.P @ v
    np.testing.assert_allclose(fastrl.q_from_v(case.mdp, v, gamma=0.9), q, atol=1e-13)

    def results(mdp):
        yield fastrl.bellman_backup(mdp, v, gamma=0.9)
        yield fastrl.bellman_backup(mdp, v, gamma=0.9, policy=policy)
        yield fastrl.bellman_backup(mdp, q, gamma=0.9)
        yield fastrl.backward_induction(mdp, 4, gamma=1, v_final=v).v
        for solver in NAMED[:1] + NAMED[2:]:
            cut = solved(solver, mdp, gamma=0.9, tol=1e-9, v0=v, max_iterations=2)
            yield np.append(cut.v, [cut.error_bound, cut.policy_bound])

    for ours, plain in zip(results(case.mdp), results(case.plain), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-10)


@settings(max_examples=60)
@given(cases())
def test_undiscounted_criteria(case):
    def total(mdp):
        try:
            return fastrl.solve(mdp, gamma=1).v
        except fastrl.NoFiniteValueError:
            return np.nan

    np.testing.assert_allclose(total(case.mdp), total(case.plain), atol=2e-6)
    ours, plain = (solved(fastrl.relative_value_iteration, m, tol=1e-6) for m in case[:2])
    assert ours.converged == plain.converged
    assert abs(ours.gain - plain.gain) <= ours.error_bound + plain.error_bound


LARGER = {
    "dense shock": lambda rng, **options: choice(rng, 21, 12, **options),
    "sparse shock": lambda rng, **options: choice(rng, 9, 80, 0.01, sp.csc_array, **options),
    "holes": lambda rng, **options: choice(rng, 30, 3, holes=True, **options),
    "shock in a matrix": lambda rng, **options: as_a_matrix(rng, ends=True, **options),
    "no shock": lambda rng, **options: choice(rng, 40, 1, **options),
    **{
        layout: lambda rng, layout=layout, **options: shared(
            rng, 60, 9, 25, layout, True, **options
        )
        for layout in ("dense", "sparse", "outcomes")
    },
}


@pytest.fixture(params=LARGER, scope="module")
def larger(request):
    return LARGER[request.param](np.random.default_rng(0), start=2, time_limit=50)


@pytest.mark.usefixtures("size")
@pytest.mark.parametrize("solver", SOLVERS)
def test_larger_models(larger, solver):
    assert type(larger.mdp._dynamics) is not type(larger.plain._dynamics)
    ours, plain = (solver(mdp, gamma=0.99, tol=1e-8) for mdp in larger[:2])
    np.testing.assert_allclose(ours.v, plain.v, atol=2e-8)
    np.testing.assert_allclose(ours.q, plain.q, atol=1e-7)


def test_ties_go_to_the_first_action(larger):
    policies = (fastrl.backward_induction(mdp, 1, gamma=1).policy for mdp in larger[:2])
    np.testing.assert_array_equal(*policies)


def walk(mdp):
    env, rng = mdp.to_gymnasium(), np.random.default_rng(0)
    _, info = env.reset(seed=0)
    for _ in range(300):
        *step, info = env.step(rng.choice(np.flatnonzero(info["action_mask"])))
        yield step
        if any(step[2:]):
            _, info = env.reset()


def test_episodes_are_those_of_the_matrix(larger):
    assert list(walk(larger.mdp)) == list(walk(larger.plain))
    agents = [fastrl.QLearning(mdp, seed=0) for mdp in larger[:2]]
    for agent in agents:
        agent.learn(steps=5000)
    np.testing.assert_array_equal(agents[0].q, agents[1].q)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["DoubleQLearning", "Sarsa", "ExpectedSarsa", "MonteCarlo", "TDPrediction"]
)
def test_every_learner_runs_on_shared_slots(larger, name):
    predicts = name == "TDPrediction"
    policy = {"policy": random_policy(np.random.default_rng(0), larger.mdp)} if predicts else {}
    agents = [getattr(fastrl, name)(mdp, **policy, seed=0) for mdp in larger[:2]]
    for agent in agents:
        agent.learn(steps=3000)
    np.testing.assert_array_equal(*(agent.v if predicts else agent.q for agent in agents))


@pytest.mark.parametrize("how", ["file", "pickle", "copy"])
def test_a_saved_model_keeps_its_form_and_its_bits(larger, how, tmp_path):
    mdp = larger.mdp
    with mock.patch.object(
        repeats, "_WORTH_A_SEARCH", 0 if mdp._outcome_rewards is not None else 1e9
    ):
        again = {"file": lambda x: reloaded(x, tmp_path), "copy": copy.copy}.get(
            how, lambda x: pickle.loads(pickle.dumps(x))
        )(mdp)
    assert (type(again._dynamics), repr(again)) == (type(mdp._dynamics), repr(mdp))
    np.testing.assert_array_equal(fastrl.solve(again, gamma=0.9).q, fastrl.solve(mdp, gamma=0.9).q)
    assert list(walk(again)) == list(walk(mdp))
    if mdp._outcome_rewards is None:
        assert len(pickle.dumps(mdp)) < 0.6 * len(pickle.dumps(larger.plain))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("length", [5, 8, 13])
def test_only_equal_rows_are_merged(threads, length, monkeypatch):
    monkeypatch.setattr("fastrl._utils.threads._count", threads)
    rng, S, A = np.random.default_rng(0), 1000, 100
    probability = np.tile(distributions(rng, 1, length, 1.0) / 2 + 0.5 / length, (3 * length, 1))
    successor = np.tile(2 * np.arange(length), (3 * length, 1))
    for k in range(length):  # The rows differ in one successor, or in one bit.
        successor[k, k] += 1
        probability[length + k, k] = np.nextafter(probability[k, k], 1)
    row = rng.integers(3 * length, size=S * A)
    first = np.arange(S * A + 1) * length
    P = sp.csr_array((probability[row].ravel(), successor[row].ravel(), first), (S * A, S))
    mdp, v = MDP(P, np.zeros(S)), rng.random(S)
    assert len(mdp._dynamics.model.probability) == (2 * length + 1) * length
    np.testing.assert_allclose(fastrl.q_from_v(mdp, v, gamma=1).ravel(), P @ v, atol=1e-15)
    P.data[-1] += 0.5
    with pytest.raises(ValueError, match=r"P sums to 1\.5 at state 999, action 99"):
        MDP(P, np.zeros(S))


@pytest.mark.parametrize(
    ("name", "field", "change", "message"),
    [
        ("sparse", "row", lambda x: x + 1, "offsets is"),
        ("sparse", "row", lambda x: x + 999, r"row\[0\] is"),
        ("dense", "probability", lambda x: x / 2, "sums to 0.5"),
        ("dense shock", "next_shock", lambda x: x + 1, r"next_shock\[\d+\] is 12"),
        ("dense shock", "next_shock", np.zeros_like, "does not rise"),
        ("dense shock", "probability", lambda x: x / 2, "row 0 of shock sums to 0.5"),
        ("dense shock", "pair_reward", lambda x: x + np.nan, r"pair_reward\[0\] is nan"),
        ("dense shock", "valid", lambda x: x[:, 1:], "valid has shape"),
    ],
)
def test_a_damaged_file_is_refused(name, field, change, message, tmp_path):
    LARGER[name](np.random.default_rng(0)).mdp.save(tmp_path / "model")
    with pytest.raises(fastrl.FileFormatError, match=message):
        fastrl.load(edited(tmp_path / "model", tmp_path / "edited", **{field: change}))


def test_any_number_of_threads_gives_the_same_bits(monkeypatch):
    reward, shock = structures.savings(70, 301)
    pairs = structures.choice_as_pairs(*structures.savings(90, 71), 0.9)
    found = []
    for threads in 1, 3:
        monkeypatch.setattr("fastrl._utils.threads._count", threads)
        models = MDP.from_choice(reward, shock), MDP.from_pairs(*pairs[3:], pairs[1], pairs[0])
        found.append([fastrl.solve(mdp, gamma=0.9).v.tobytes() for mdp in models])
    assert found[0] == found[1]


def another_row(P):
    P[0, 0, :16] = 1 / 16


def across_blocks(P):
    P[0, 0] = np.roll(P[0, 0], 8)


def independent(P):
    P[:] = P[0]


@pytest.mark.parametrize(
    ("spoil", "found"),
    [(lambda P: None, True), (another_row, False), (across_blocks, False), (independent, False)],
)
def test_a_shock_is_found_only_in_a_matrix_that_has_one(spoil, found):
    rng = np.random.default_rng(0)
    case, v = as_a_matrix(rng, spoil=spoil), rng.normal(size=14 * 16)
    assert isinstance(case.mdp._dynamics.factored.chance, shifted.ShiftedChance) == found
    np.testing.assert_allclose(fastrl.q_from_v(case.mdp, v, gamma=1), case.R + case.P @ v)


def test_rows_that_do_not_repeat_cost_only_a_sample():
    problem = structures.random_sparse(5000, 8, 10)
    with mock.patch.object(repeats, "first_of_each", wraps=repeats.first_of_each) as search:
        assert not isinstance(MDP(problem.P, problem.R)._dynamics, SharedDynamics)
    assert [len(call.args[0].start) <= 600 for call in search.call_args_list] == [True]


REWARD, SHOCK = np.zeros((3, 2, 3)), np.full((2, 2), 0.5)


def changed(array, position, value):
    array = array.copy()
    array[position] = value
    return array


@pytest.mark.parametrize(
    ("reward", "shock", "message"),
    [
        (changed(REWARD, (2, 1, 0), np.nan), SHOCK, r"reward is nan at state \(2, 1\), action 0"),
        (changed(REWARD, (0, 1, 2), np.inf), SHOCK, r"reward is inf at state \(0, 1\), action 2"),
        (changed(REWARD, (2, 0), -np.inf), SHOCK, r"state \(2, 0\) has no valid action"),
        (REWARD[:2], SHOCK, r"reward has shape \(2, 2, 3\); expected \(X, Z, X\)"),
        (REWARD, np.eye(3), r"shock has shape \(3, 3\); expected \(2, 2\)"),
        (REWARD, [[1, 0], [1.5, -0.5]], r"shock\[1, 1\] is -0.5; expected a probability"),
        (REWARD, sp.csr_array([[1, 0], [np.nan, 1]]), r"shock\[1, 0\] is nan"),
        (REWARD, [[1, 0], [0.33, 0.66]], "row 1 of shock sums to 0.99;.* normalize=True"),
        (REWARD, [[0, 0], [0, 1]], "row 0 of shock sums to 0; expected 1$"),
    ],
)
def test_bad_input_is_named(reward, shock, message):
    with pytest.raises(ValueError, match=message):
        MDP.from_choice(reward, shock)


def test_options_and_ownership():
    reward, shock = REWARD.copy(), np.array([[0.33, 0.66], [0.5, 0.5]])
    mdp = MDP.from_choice(reward, shock, normalize=True, start=(2, 1), time_limit=3)
    reward[:], shock[:] = 9, 0
    assert (mdp.start.argmax(), mdp.time_limit) == (5, 3)
    assert mdp.states[5] == copy.copy(mdp).states[5] == (2, 1)
    np.testing.assert_allclose(
        fastrl.q_from_v(mdp, np.arange(6), gamma=1)[0], np.arange(3) * 2 + 2 / 3
    )
    assert MDP.from_choice(REWARD, SHOCK, start=np.eye(3, 2) / 2).start.tolist() == [
        0.5,
        0,
        0,
        0.5,
        0,
        0,
    ]
    with pytest.raises(IndexError, match=r"start\[1\] is 2"):
        MDP.from_choice(REWARD, SHOCK, start=(0, 2))


@pytest.mark.usefixtures("size")
def test_an_overflow_is_an_error():
    with pytest.raises(FloatingPointError):
        fastrl.solve(
            MDP.from_choice(np.full((12, 9, 12), 1e307), np.full((9, 9), 1 / 9)), gamma=0.99
        )


def test_no_call_forms_the_matrix_of_the_pairs():
    """It would take 1.7 GB."""
    reward, shock = structures.savings()

    def use():
        mdp = MDP.from_choice(reward, shock)
        solution = fastrl.solve(mdp, gamma=0.98)
        fastrl.evaluate_policy(
            mdp, fastrl.epsilon_greedy_policy(solution.q, epsilon=0.1), gamma=0.9
        )
        fastrl.relative_value_iteration(mdp)
        pickle.loads(pickle.dumps(mdp)).to_gymnasium().reset()

    assert peak_of(use)[1] < 250e6


@pytest.mark.parametrize("sizes", [(30, 10), pytest.param((150, 100), marks=pytest.mark.long)])
def test_savings_as_quantecon_solves_it(sizes):
    quantecon = pytest.importorskip("quantecon")
    reward, shock = structures.savings(*sizes)
    np.testing.assert_allclose(shock, quantecon.tauchen(sizes[1], 0.9, 0.1).P, atol=1e-14)
    pairs = structures.choice_as_pairs(reward, shock, 0.98)
    theirs = quantecon.markov.DiscreteDP(*pairs).solve("mpi", epsilon=1e-9, k=100)
    as_pairs = MDP.from_pairs(*pairs[3:], pairs[1], pairs[0])
    for mdp in MDP.from_choice(reward, shock), as_pairs:
        ours = fastrl.solve(mdp, gamma=0.98)
        np.testing.assert_array_equal(ours.policy, theirs.sigma)
        np.testing.assert_allclose(ours.v, theirs.v, rtol=0, atol=1e-6)
