"""A caller's loop over a vector env that resets itself."""

from functools import partial

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit

import fastrl

from ..io.helpers import reloaded
from .helpers import BRISK, Counter, assert_same_bits

KINDS = [partial(fastrl.DQN, **BRISK), fastrl.DeepSarsa, partial(fastrl.DeepTD, n_steps=2)]


def played(mode, n_steps, env=Counter):
    """Each step as the env gives it, and which of its rows are transitions in NextStep mode."""
    envs, rng = SyncVectorEnv([env] * 3, autoreset_mode=mode), np.random.default_rng(0)
    obs, real = envs.reset()[0], np.ones(3, bool)
    for actions in rng.integers(2, size=(n_steps, 3)):
        next_obs, rewards, terminated, truncated, _ = envs.step(actions + 5)
        yield (obs, actions, rewards - 0.5, next_obs, terminated, truncated), np.flatnonzero(real)
        obs, real = next_obs, ~(terminated | truncated)


def new(kind, mode):
    return kind(obs_shape=1, n_actions=2, n_envs=3, autoreset_mode=mode, seed=0)


@pytest.mark.parametrize("kind", KINDS)
def test_reset_steps_are_dropped_also_after_loading(kind, tmp_path):
    plain, careful = new(kind, "NextStep"), new(kind, None)
    for t, (step, real) in enumerate(played("NextStep", 24)):
        plain.observe(*step)
        careful.observe(*(column[real] for column in step), env_index=real)
        plain = reloaded(plain, tmp_path) if t in (2, 3) else plain
    assert careful.steps < 3 * 24
    assert_same_bits(plain, careful)


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
def test_a_file_keeps_the_mode(mode, tmp_path):
    assert reloaded(new(fastrl.DeepTD, mode), tmp_path).autoreset_mode == mode


def test_an_agent_with_a_vector_env_has_its_mode():
    envs = {mode: SyncVectorEnv([Counter] * 3, autoreset_mode=mode) for mode in AutoresetMode}
    assert all(fastrl.DQN(env).autoreset_mode == mode.value for mode, env in envs.items())
    agent, n_real = fastrl.DQN(envs[AutoresetMode.NEXT_STEP]), 0
    for (obs, actions, *outcome), real in played("NextStep", 12):
        agent.observe(obs, actions + 5, *outcome)
        n_real += len(real)
    assert agent.steps == n_real < 36


@pytest.mark.parametrize("kind", KINDS)
def test_without_a_mode_the_first_reset_step_is_refused(kind):
    agent = new(kind, None)
    for step, real in played("NextStep", 9):
        if len(real) < 3:
            break
        agent.observe(*step)
    before = agent.steps
    for _ in range(2):
        with pytest.raises(ValueError, match="autoreset_mode is None"):
            agent.observe(*step)
    assert agent.steps == before > 0


def test_no_reset_step_is_awaited_after_end_episode():
    ones, zeros = [1] * 3, [0] * 3
    ending, going_on = (
        ([[0]] * 3, ones, ones, None, ones, zeros),
        ([[5]] * 3, ones, ones, [[6]] * 3, zeros, zeros),
    )
    agent = new(fastrl.DQN, "NextStep")
    agent.observe(*ending)
    agent.end_episode(1)  # after a reset of the caller's own
    agent.observe(*going_on)
    assert agent.steps == 4


def test_a_file_keeps_that_the_steps_have_passed_the_check(tmp_path):
    agent, no = fastrl.DQN(n_states=5, n_actions=2, n_envs=2, seed=0), [0, 0]
    agent.observe([0, 0], no, no, [3, 1], no, [1, 0])
    agent.observe([0, 1], no, no, [1, 2], no, no)
    agent = reloaded(agent, tmp_path)
    agent.observe([1, 2], no, no, [0, 1], no, [1, 0])
    agent.observe([0, 1], no, no, [1, 2], no, no)  # alone, this would pass for a reset step
    assert (agent.steps, agent.autoreset_mode) == (8, None)


@pytest.mark.parametrize("mode", [None, "SameStep"])
def test_same_step_mode_with_its_final_observations_needs_no_word(mode):
    agent = new(fastrl.DQN, mode)
    for (obs, actions, rewards, _, *flags), _ in played("SameStep", 120):
        agent.observe(obs, actions, rewards, obs + 1, *flags)
    assert agent.steps == 360


def test_same_step_mode_without_them_is_noticed_unless_disabled():
    def run(mode):
        agent = new(fastrl.DQN, mode)
        for step, _ in played("SameStep", 30, lambda: TimeLimit(Counter(), 2)):
            agent.observe(*step)
        return agent.steps

    with pytest.raises(ValueError, match="final_obs"):
        run("SameStep")
    assert run("Disabled") == 90
