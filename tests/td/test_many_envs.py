"""Several simulations of a model in the compiled loop."""

import gymnasium as gym
import numpy as np
import pytest

import fastrl

LAKE = fastrl.MDP.from_gymnasium("FrozenLake-v1")
CASES = [
    (fastrl.QLearning, LAKE, {}),
    (fastrl.QLearning, "Blackjack-v1", {}),
    (fastrl.Sarsa, fastrl.envs.cliff_walking(), {"lam": 0.8}),
]


@pytest.mark.parametrize("n_envs", [3, 40])
@pytest.mark.parametrize(("learner", "env", "options"), CASES)
def test_the_bits_do_not_depend_on_how_a_run_is_cut(learner, env, options, n_envs, tmp_path):
    whole, cut = (learner(env, n_envs=n_envs, initial_value=1, seed=0, **options) for _ in range(2))
    history = cut.learn(steps=101) + cut.learn(episodes=1)
    cut.evaluate(episodes=1, policy=np.full(cut.q.shape, 1 / cut.n_actions), max_steps=10**6)
    cut.save(tmp_path / "agent")
    cut = fastrl.load(tmp_path / "agent")
    history += cut.learn(steps=1000)
    np.testing.assert_array_equal(whole.learn(steps=cut.steps).returns, history.returns)
    np.testing.assert_array_equal(whole.q, cut.q)


def test_python_steps_give_the_same_bits_and_each_env_its_own_episodes():
    rows = []

    class Logging(fastrl.QLearning):
        def observe(self, *transition, env_index):
            rows.append((env_index, *transition))
            super().observe(*transition, env_index=env_index)

    logged, agent = (
        cls(LAKE, n_envs=5, initial_value=1, seed=0) for cls in (Logging, fastrl.QLearning)
    )
    np.testing.assert_array_equal(logged.learn(steps=2001).lengths, agent.learn(steps=2001).lengths)
    np.testing.assert_array_equal(logged.q, agent.q)
    assert [row[0] for row in rows] == [step % 5 for step in range(2001)]
    assert len({tuple(row[4] for row in rows[env:100:5]) for env in range(5)}) == 5
    for (_, _, _, _, reached, *ends), (_, state, *_) in zip(rows, rows[5:], strict=False):
        assert state == (0 if any(ends) else reached)
    q = np.where(LAKE.terminal[:, None], agent.q, 1.0)
    for _, state, action, reward, reached, terminated, _ in rows:
        target = reward if terminated else reward + 0.99 * q[reached].max()
        q[state, action] += 0.1 * (target - q[state, action])
    np.testing.assert_allclose(agent.q, q)


@pytest.mark.long
@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (fastrl.Sarsa, {"n_steps": 3}),
        (fastrl.ExpectedSarsa, {"policy": fastrl.Softmax(0.1)}),
        (fastrl.QLearning, {"policy": fastrl.UCB(1.0)}),
        (fastrl.QLearning, {"bootstrap": lambda values: values.mean()}),
        (fastrl.DoubleQLearning, {}),
        (fastrl.MonteCarlo, {"exploring_starts": True}),
        (fastrl.DynaQ, {"planning_steps": 2}),
        (fastrl.PrioritizedSweeping, {}),
    ],
)
def test_any_method_gives_the_bits_of_python_steps(learner, options):
    class Stepped(learner):
        def observe(self, *transition, **where):
            super().observe(*transition, **where)

    stepped, agent = (cls(LAKE, n_envs=5, seed=0, **options) for cls in (Stepped, learner))
    np.testing.assert_array_equal(
        stepped.learn(steps=5001).lengths, agent.learn(steps=5001).lengths
    )
    np.testing.assert_array_equal(stepped.q, agent.q)
    assert agent.q.any()


def test_it_learns_the_optimal_policy():
    agent = fastrl.QLearning("Taxi-v4", n_envs=16, seed=0)
    agent.learn(steps=1_000_000)
    best = fastrl.solve(fastrl.MDP.from_gymnasium("Taxi-v4"), gamma=0.99)
    assert agent.evaluate().mean() == pytest.approx(agent.evaluate(policy=best).mean(), abs=0.1)


def coin_model():
    """Its two actions are nearly tied, so the greedy one often changes."""
    return fastrl.MDP(np.full((2, 2, 2), 0.5), np.array([[1, 1.1], [0, 0.1]]))


OFF_POLICY = {"n_steps": 2, "gamma": 0.9, "target_policy": np.tile([0.8, 0.2], (2, 1)), "seed": 0}


@pytest.mark.parametrize("soft", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_ratio_has_the_chance_that_the_action_had_when_it_was_drawn(soft, tmp_path):
    options = OFF_POLICY | ({"policy": fastrl.Softmax(0.5)} if soft else {"epsilon": 0.2})
    target, q, chances, waiting = options["target_policy"], np.zeros((2, 2)), {}, {}

    class Textbook(fastrl.Sarsa):
        """Two-step SARSA with control variates (7.14), which reads values as it observes."""

        def act(self, state, env_index):
            action, best = super().act(state, env_index=env_index), q[state] == q[state].max()
            weights = np.exp(q[state] / 0.5) if soft else 0.1 + 0.8 * best / best.sum()
            chances[env_index] = weights[action] / weights.sum()
            return action

        def observe(self, state, action, reward, *rest, env_index):
            super().observe(state, action, reward, *rest, env_index=env_index)
            steps = waiting.setdefault(env_index, [])
            if steps:
                ratio = target[state, action] / chances[env_index]
                steps[-1] += [target[state] @ q[state], ratio, q[state, action]]
            if len(steps) == 2:
                (s, a, first, mean, ratio, taken), (_, _, second, last_mean, *_) = steps
                onward = second + 0.9 * last_mean
                q[s, a] += 0.1 * (first + 0.9 * (mean + ratio * (onward - taken)) - q[s, a])
                del steps[0]
            steps.append([state, action, reward])

    Textbook(coin_model(), n_envs=16, **options).learn(steps=3000)
    agent = fastrl.Sarsa(coin_model(), n_envs=16, **options)
    agent.learn(steps=1003)
    agent.save(tmp_path / "agent")
    agent = fastrl.load(tmp_path / "agent")
    agent.learn(steps=1997)
    np.testing.assert_allclose(agent.q, q)


@pytest.mark.parametrize("vector", [False, True])
def test_steps_of_a_replaced_policy_get_no_ratio(vector):
    env = {"env": gym.make_vec("FrozenLake-v1", 8)} if vector else {"env": LAKE, "n_envs": 8}
    policies = {"policy": np.full((16, 4), 0.25), "target_policy": np.zeros(16, int)}
    agent = fastrl.Sarsa(**env, n_steps=2, initial_value=1, seed=0, **policies)
    for _ in range(10):
        agent.learn(steps=101)
        agent.policy = np.zeros(16, int)
        agent.learn(steps=101)
        agent.policy = policies["policy"]
    assert agent.steps == 2020
    assert np.isfinite(agent.q).all()


def test_an_agent_that_is_loaded_into_several_envs_keeps_their_chances(tmp_path):
    def envs():
        return gym.make_vec("FrozenLake-v1", 8)

    options = {"n_steps": 2, "target_policy": np.full((16, 4), 0.25), "initial_value": 1, "seed": 0}
    agents = []
    for env in gym.make("FrozenLake-v1"), envs():
        fastrl.Sarsa(env, **options).save(tmp_path / "agent")
        agents.append(fastrl.load(tmp_path / "agent", env=envs()))
        agents[-1].learn(steps=500)
    np.testing.assert_array_equal(agents[0].q, agents[1].q)
