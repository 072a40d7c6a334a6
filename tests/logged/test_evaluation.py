import pickle

import numpy as np
import pytest

import fastrl

from . import reference
from .tasks import clicks, frozen_lake, random_model

METHODS = "auto", "model", "importance_sampling", "doubly_robust"
each_method = pytest.mark.parametrize("method", METHODS)

rng = np.random.default_rng(0)
P = rng.dirichlet([2, 2, 2, 3], (3, 2))
SMALL = fastrl.MDP.from_outcomes(
    **dict(zip(["state", "action", "next_state"], np.indices(P.shape).reshape(3, -1), strict=True)),
    probability=P.ravel(),
    reward=rng.normal(size=P.size),
    terminated=np.arange(P.size) % 4 == 3,
    n_states=3,
)
LOGGED, TARGET = np.full((3, 2), 0.5), np.array([[0.7, 0.3], [0.4, 0.6], [0.3, 0.7]])


def small_log(episodes=200, **options):
    return fastrl.simulate(SMALL, LOGGED, episodes=episodes, **{"seed": 0} | options)


def exact(policy, gamma=0.9):
    return fastrl.evaluate_policy(SMALL, policy, gamma=gamma).v @ SMALL.start


def estimate(data, policy=TARGET, method="auto", **options):
    return fastrl.evaluate_offline(
        data, policy, method=method, **{"gamma": 0.9, "seed": 0} | options
    )


def as_table(data, **options):
    return fastrl.Dataset(data.to_frame().drop(columns="next_state"), **options)


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_each_estimator_matches_its_reference(gamma):
    episodes = reference.episodes_of(data := small_log())
    fold = np.random.default_rng(0).permutation(200) % 2
    others = ([e for e, k in zip(episodes, fold, strict=True) if k != own] for own in (0, 1))
    qs = np.array([reference.fitted_q(part, TARGET, gamma) for part in others])[fold]
    expected = {
        "model": reference.model_based(episodes, TARGET, gamma),
        "importance_sampling": reference.weighted_doubly_robust(episodes, TARGET, gamma),
        "doubly_robust": reference.weighted_doubly_robust(episodes, TARGET, gamma, qs),
    }
    for method, value in expected.items():
        assert estimate(data, method=method, gamma=gamma).value == pytest.approx(value, abs=1e-8)


def test_probabilities_that_were_not_logged_are_frequencies():
    data = small_log()
    chance = data.counts / data.counts.sum(axis=1, keepdims=True)
    episodes = [[(s, a, r, chance[s, a]) for s, a, r, _ in e] for e in reference.episodes_of(data)]
    found = estimate(as_table(data), method="importance_sampling").value
    assert found == pytest.approx(reference.weighted_doubly_robust(episodes, TARGET, 0.9))


@pytest.mark.parametrize(
    ("method", "refit"),
    [("model", reference.model_based), ("importance_sampling", reference.weighted_doubly_robust)],
)
def test_the_interval_is_as_wide_as_that_of_fitting_each_resample_anew(method, refit):
    episodes, rng = reference.episodes_of(data := small_log(300)), np.random.default_rng(0)
    values = [
        refit([episodes[k] for k in rng.integers(300, size=300)], TARGET, 0.9) for _ in range(200)
    ]
    low, high = estimate(data, method=method).interval
    assert high - low == pytest.approx(2 * 1.96 * np.std(values), rel=0.15)


@each_method
def test_the_logged_policy_earns_the_mean_return(method):
    data = small_log(3000)
    returns = data.to_frame().groupby("episode").reward.sum()
    found = estimate(data, None, method, gamma=1)
    assert found.value == pytest.approx(returns.mean())
    assert np.ptp(found.interval) == pytest.approx(2 * 1.96 * returns.sem(), rel=0.12)
    assert found.effective_sample_size == pytest.approx(3000)


@pytest.mark.parametrize(
    "log",
    [
        lambda seed: small_log(seed=seed),
        lambda seed: small_log(400, max_steps=2, seed=seed),
        lambda seed: as_table(small_log(400, max_steps=2, seed=seed)),
    ],
    ids=["whole", "cut", "cut without next states"],
)
def test_the_default_interval_covers_and_is_not_idle(log):
    found = np.array([estimate(log(seed), resamples=200).interval for seed in range(100)])
    truth = exact(TARGET)
    assert np.mean((found[:, 0] <= truth) & (truth <= found[:, 1])) >= 0.88
    assert np.ptp(found, axis=1).mean() < 5 * found.mean(axis=1).std()


def test_one_long_episode_has_an_interval():
    mdp = fastrl.MDP(P[..., :3], np.arange(6).reshape(3, 2), start=0, normalize=True)
    truth = fastrl.evaluate_policy(mdp, TARGET, gamma=0.9).v[0]
    logs = (fastrl.simulate(mdp, episodes=1, max_steps=2000, seed=seed) for seed in range(50))
    found = np.array([estimate(data, resamples=200).interval for data in logs])
    assert np.mean((found[:, 0] <= truth) & (truth <= found[:, 1])) >= 0.88
    assert np.ptp(found, axis=1).max() < 2


def ward(**options):
    """A quarter of the patients are severe, and none of those was operated on."""
    table = {"episode": range(4000), "state": ["mild", "mild", "mild", "severe"] * 1000}
    table |= {"action": ["wait"] * 4000, "reward": [1, 1, 1, 0] * 1000, "p": [1] * 4000}
    return fastrl.Dataset(table, time=None, terminated=True, **options)


@each_method
@pytest.mark.parametrize("probability", ["p", None])
def test_an_action_that_the_log_never_shows_widens_the_interval(method, probability):
    policy, data = {"mild": "wait", "severe": "operate"}, ward(probability=probability)
    found = estimate(data, policy, method, gamma=1)
    assert found.unsupported == pytest.approx(0.25)
    assert found.interval[0] < 0.75
    assert found.interval[1] >= 0.93
    assert "never shows, most often in state 'severe'" in repr(found)
    assert estimate(data, policy, method, gamma=1, value_range=(-4, 1)).interval[0] < -0.2


def test_a_loop_that_the_log_never_leaves_is_unsupported():
    table = {"episode": [0, 0], "state": [0, 0], "action": [0, 1], "reward": [0, 1]}
    found = estimate(fastrl.Dataset(table, time=None, terminated=True), [0], gamma=1)
    assert (found.unsupported, found.interval) == (1, (0, 1))


def test_the_default_leaves_a_model_that_importance_sampling_contradicts():
    """The first action decides the reward, but the state in between does not record it."""
    first = np.random.default_rng(0).integers(2, size=2000)
    table = {"episode": np.arange(4000) % 2000, "state": np.arange(4000) // 2000}
    table |= {"action": np.append(first, 0 * first), "reward": np.append(0 * first, first)}
    data = fastrl.Dataset(table, time=None, terminated=True)
    assert estimate(data, [1, 0], "model", gamma=1).interval[1] < 0.6
    assert estimate(data, [1, 0], gamma=1).value == pytest.approx(1)


def test_every_form_of_a_policy_gives_one_estimate():
    frame = small_log().to_frame().drop(columns="next_state")
    frame = frame.assign(state=frame.state.map("zyx".__getitem__), action=frame.action + 0.5)
    data = fastrl.Dataset(frame, terminated="terminated")
    by_label = {"z": 0.5, "y": 1.5, "x": 1.5}
    expected = estimate(small_log(), [0, 1, 1], "model").value
    other = fastrl.MDP.from_outcomes(
        state=[*by_label], action=[*by_label.values()], probability=[1] * 3, reward=[0] * 3,
        next_state=[*by_label],
    )  # fmt: skip
    forms = by_label, by_label.get, lambda s: {by_label[s]: 1}, [1, 1, 0], np.eye(2)[[1, 1, 0]]
    for policy in *forms, fastrl.solve(other, gamma=0.5):
        assert estimate(data, policy, "model").value == pytest.approx(expected)
    with pytest.raises(ValueError, match="no action for state 'x'"):
        estimate(data, {"z": 0.5, "y": 1.5})


@pytest.mark.parametrize(
    "fit",
    [
        lambda data: fastrl.improve_policy(data, gamma=0.9),
        lambda data: fastrl.solve(data.model(), gamma=0.9),
    ],
)
def test_a_policy_is_refused_on_the_episodes_that_it_was_fitted_on(fit):
    data = as_table(small_log())
    train, test = data.split(seed=0)
    fitted = fit(train)
    for policy in fitted, fitted.policy, fitted.action, pickle.loads(pickle.dumps(fitted)):
        for seen in train, data, as_table(small_log()):
            with pytest.raises(ValueError, match=r"fitted on 100 of the .*split"):
                estimate(seen, policy)
        for unseen in test, as_table(small_log(seed=1)):
            low, high = estimate(unseen, policy, confidence=0.999).interval
            assert low < exact(fitted) < high


def bandit(reward, action=None):
    table = {"episode": range(len(reward)), "state": [0] * len(reward), "reward": reward}
    table["action"] = table["state"] if action is None else action.astype(int)
    return fastrl.Dataset(table, time=None, terminated=True)


def test_another_log_with_the_same_names_and_mostly_the_same_steps_is_not_refused():
    one, other = (bandit(*np.random.default_rng(k).random((2, 2000)) < 0.02) for k in (0, 1))
    better = fastrl.improve_policy(one, gamma=1)
    assert estimate(other, better).value < 0.2
    with pytest.raises(ValueError, match="fitted on 2,000"):
        estimate(one, better)


@each_method
def test_an_outcome_that_never_occurred_is_not_ruled_out(method):
    """All 30 patients survived. The exact binomial interval then begins at 0.05 ** (1 / 30)."""
    data = bandit([1] * 30)
    assert estimate(data, None, method, value_range=(0, 1)).interval == pytest.approx(
        (0.05 ** (1 / 30), 1)
    )
    assert estimate(data, None, method).interval == (-np.inf, np.inf)
    assert "value_range=" in repr(estimate(data, None, method))


def test_without_any_termination_gamma_must_be_below_one():
    with pytest.raises(ValueError, match="terminated=True"):
        estimate(fastrl.Dataset(small_log().to_frame(), terminated=False), gamma=1)


@pytest.mark.parametrize("task", [frozen_lake, random_model])
def test_improvement_closes_most_of_the_gap(task):
    task = task()
    logged, best = task.value(task.logged), task.value(task.far)
    for seed in range(5):
        data = fastrl.simulate(task.mdp, task.logged, episodes=2000, seed=seed)
        earned = task.value(fastrl.improve_policy(data, gamma=task.gamma))
        assert earned > logged + 0.8 * (best - logged)


def test_improvement_keeps_the_logged_policy_where_the_data_is_thin():
    table = {"episode": range(44), "state": ["common"] * 40 + ["rare"] * 4}
    table |= {"action": ["wait", "treat"] * 22, "reward": [0, 1] * 22}
    better = fastrl.improve_policy(fastrl.Dataset(table, time=None, terminated=True), gamma=1)
    assert better.action("common") == "treat"
    assert better.action("rare") == {"treat": 0.5, "wait": 0.5}
    assert better.to_frame()["count"].tolist() == [20, 2, 2]
    assert "in 1 of 2 states, which have 91% of the rows" in repr(better)


def test_improvement_does_not_walk_into_a_wall_for_ever():
    cliff = fastrl.envs.cliff_walking()
    logged = 0.7 * np.eye(4)[fastrl.solve(cliff, gamma=0.99).policy] + 0.3 / 4
    for seed in range(10):
        better = fastrl.improve_policy(
            fastrl.simulate(cliff, logged, episodes=200, seed=seed), gamma=0.99
        )
        assert fastrl.evaluate_policy(cliff, better, gamma=0.99).value(36) > -20


def test_the_interval_covers_where_a_few_rows_may_have_missed_the_bad_outcome():
    """Random walks on the lake seldom come near the goal."""
    task = frozen_lake()
    logs = (fastrl.simulate(task.mdp, episodes=500, seed=seed) for seed in range(100))
    low, high = np.transpose(
        [estimate(data, task.far, gamma=0.99, resamples=200).interval for data in logs]
    )
    truth = task.value(task.far)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.9


def test_improvement_does_not_chase_noise_where_actions_hardly_differ():
    task = clicks()
    for seed in range(10):
        data = fastrl.simulate(task.mdp, task.logged, episodes=20_000, seed=seed)
        assert task.value(fastrl.improve_policy(data, gamma=1)) > task.value(task.logged)


def test_improvement_finds_one_clear_lead_among_many_ties():
    """Elsewhere the two actions have the very same rewards, so the log shows no spread at all."""
    state, action, row = np.indices((200, 2, 40)).reshape(3, -1)
    table = {"episode": range(len(row)), "state": state, "action": action}
    table["reward"] = np.where(state == 0, action, row % 2)
    better = fastrl.improve_policy(fastrl.Dataset(table, time=None, terminated=True), gamma=1)
    assert better.action(0) == 1
    assert better.changed.sum() == 1


def test_a_state_without_data_gets_only_logged_actions():
    table = {"episode": [1, 2], "state": [101, 101], "action": [10, 20], "reward": [0, 0]}
    data = fastrl.Dataset(table, time=None, terminated=True, n_states=206)
    assert fastrl.improve_policy(data, gamma=1).action(205) == {10: 0.5, 20: 0.5}


def test_a_policy_that_the_log_seldom_sees_finish_may_last_longer_than_any_logged_episode():
    cliff = fastrl.envs.cliff_walking()
    best, uniform = np.eye(4)[fastrl.solve(cliff, gamma=0.99).policy], np.full((48, 4), 0.25)
    data = fastrl.simulate(cliff, 0.8 * best + 0.2 * uniform, episodes=300, seed=0)
    truth = fastrl.evaluate_policy(cliff, uniform, gamma=1).value(36)
    low, high = estimate(data, uniform, gamma=1).interval
    assert low < truth < high < 0
    into_the_wall = estimate(data, np.full(48, 3), gamma=1)
    assert into_the_wall.interval[0] == -np.inf
    assert "value_range=" in repr(into_the_wall)


def test_an_unknown_future_outlasts_episodes_that_were_cut():
    """A subscriber pays 1 a month and stays for 50 months, of which the log shows 5."""
    model = fastrl.MDP([[[0.98, 0.02]] * 2, [[0, 1]] * 2], [1, 0], terminal=[False, True])
    data = fastrl.simulate(model, [0, 0], episodes=2000, max_steps=5, seed=0)
    found = estimate(data, np.array([[0.99, 0.01]] * 2), gamma=1)
    assert found.value == pytest.approx(estimate(data, None, gamma=1).value)
    assert found.interval[0] < 50 < found.interval[1] < np.inf


@pytest.mark.parametrize("method", ["auto", "importance_sampling", "doubly_robust"])
def test_discounts_may_underflow_where_numpy_is_told_to_raise(method):
    data = fastrl.simulate(fastrl.MDP([[[1]]], [[1]]), episodes=3, max_steps=2000, seed=0)
    with np.errstate(all="raise"):
        found = fastrl.evaluate_offline(data, gamma=0.5, method=method, seed=0)
    assert found.value == pytest.approx(2)
