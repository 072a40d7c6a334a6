"""Windows and stacks at the boundaries where replay buffers are known to leak."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import FrameStackObservation, TimeAwareObservation

from fastrl import PrioritizedReplayBuffer, ReplayBuffer

from .helpers import assert_same, counted, everything

STACK = partial(FrameStackObservation, stack_size=3)


def three_step(*steps):
    buffer = ReplayBuffer(10, (), n_steps=3, gamma=0.5)
    for obs, reward, next_obs, terminated, truncated in steps:
        buffer.add(obs, 0, reward, next_obs, terminated, truncated)
    return buffer


def windows(buffer):
    batch = everything(buffer)
    return np.column_stack([batch.rewards, batch.discounts, batch.next_obs]).tolist()


def test_a_window_stops_at_truncation_and_bootstraps_from_the_final_observation():
    buffer = three_step((0, 1, 1, 0, 0), (1, 1, 2, 0, 1), (2, 100, 3, 0, 0))
    assert windows(buffer) == [[1.5, 0.25, 2], [1, 0.5, 2], [100, 0.5, 3]]
    assert not everything(buffer).terminated.any()


def test_a_window_stops_at_termination_and_does_not_bootstrap():
    buffer = three_step((0, 1, 1, 0, 0), (1, 1, 2, 1, 0), (2, 100, 3, 0, 0))
    assert windows(buffer) == [[1.5, 0, 2], [1, 0, 2], [100, 0.5, 3]]
    assert everything(buffer).terminated.tolist() == [True, True, False]


def test_a_window_stops_at_a_reset_that_no_flag_announced():
    buffer = three_step((0, 1, 1, 0, 0), (1, 1, 2, 0, 0), (0, 100, 1, 0, 0))
    assert windows(buffer) == [[1.5, 0.25, 2], [1, 0.5, 2], [100, 0.5, 1]]


def test_end_episode_marks_a_reset_to_the_same_observation():
    buffer = three_step((0, 1, 1, 0, 0))
    buffer.end_episode()
    buffer.add(1, 0, 100, 2, False, False)
    assert windows(buffer) == [[1, 0.5, 1], [100, 0.5, 2]]


def test_a_window_stops_at_the_write_position_even_if_the_oldest_row_would_fit():
    buffer = ReplayBuffer(3, (), n_steps=3, gamma=0.5)
    for reward in 1, 2, 4, 8:
        buffer.add(0, 0, reward, 0, False, False)
    assert windows(buffer) == [[6, 0.125, 0], [8, 0.25, 0], [8, 0.5, 0]]


def test_envs_with_equal_observations_keep_their_windows_apart():
    buffer = ReplayBuffer(10, (), n_envs=2, n_steps=2, gamma=0.5)
    for _ in range(2):
        buffer.add([0, 0], [0, 0], [1, 100], [0, 0], [0, 0], [0, 0])
    assert everything(buffer).rewards.tolist() == [1.5, 150, 1, 100]


@pytest.mark.parametrize(("terminated", "target"), [(False, 10), (True, 1)])
def test_a_time_limit_is_not_termination(terminated, target):
    buffer = ReplayBuffer(1, (), gamma=0.9)
    buffer.add(0, 0, 1, 1, terminated, True)
    batch = buffer.sample(1)
    assert batch.rewards + batch.discounts * 10 == pytest.approx(target)


def test_without_gamma_there_are_no_discounts():
    assert counted(4, 4).sample(2).discounts is None


def play(env, buffer, n_steps):
    """Feed the buffer from a plain Gymnasium loop, and return copies of its steps."""
    (obs, _), steps = env.reset(seed=0), []
    env.action_space.seed(0)
    for _ in range(n_steps):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        steps.append((obs, action, reward, next_obs, terminated, truncated))
        buffer.add(*steps[-1])
        single = not isinstance(env, gym.vector.VectorEnv)
        obs = env.reset()[0] if single and (terminated or truncated) else next_obs
    return steps


@pytest.mark.parametrize("padding", ["zero", "reset", np.full(4, 0.1, np.float32)])
@pytest.mark.parametrize("limit", [1, 3, 15])
def test_gymnasium_stacks_come_back_byte_for_byte(padding, limit):
    env = gym.make("CartPole-v1", max_episode_steps=limit)
    env = gym.wrappers.RecordEpisodeStatistics(FrameStackObservation(env, 4, padding_type=padding))
    buffer = ReplayBuffer.for_env(env, 100)
    steps = play(env, buffer, 250)[-100:]
    batch = everything(buffer)
    assert buffer.frame_stack == 4
    assert_same(batch.obs, np.array([step[0] for step in steps]))
    assert_same(batch.next_obs, np.array([step[3] for step in steps]))


@pytest.mark.parametrize("zero_padded", [False, True])
def test_an_atari_transition_takes_under_7500_bytes(zero_padded):
    buffer, rng = ReplayBuffer(2000, (4, 84, 84), "uint8", frame_stack=4), np.random.default_rng(0)
    ends = np.arange(100) == 99
    for _ in range(45):
        frames = rng.integers(256, size=(104, 84, 84), dtype=np.uint8)
        frames[:3] = 0 if zero_padded else frames[3]
        stacks = frames[np.arange(101)[:, None] + np.arange(4)]
        buffer.extend(stacks[:-1], 0 * ends, 0 * ends, stacks[1:], 0 * ends, ends)
    assert len(buffer) == 2000
    assert buffer.nbytes < 7500 * 2000
    assert_same(buffer.take(buffer.indices[-100:]).next_obs, stacks[1:])


def test_large_observations_are_stored_once_without_a_stack():
    assert counted(1000, 3000, width=1000).nbytes < 1.1 * 1000 * 4000


def cartpoles(n_envs, mode=AutoresetMode.NEXT_STEP):
    options = {"autoreset_mode": mode}
    return gym.make_vec("CartPole-v1", n_envs, "sync", options, max_episode_steps=15)


@pytest.mark.parametrize("n_envs", [1, 3])
def test_the_step_in_which_a_vector_env_resets_is_not_a_transition(n_envs):
    envs = cartpoles(n_envs)
    buffer = PrioritizedReplayBuffer.for_env(envs, 1000, priority_exponent=1)
    obs, _, rewards, next_obs, *_ = map(np.concatenate, zip(*play(envs, buffer, 200), strict=True))
    real = rewards == 1  # CartPole pays 1 for every step
    assert not real.all()
    assert_same(everything(buffer).obs, obs[real])
    assert_same(everything(buffer).next_obs, next_obs[real])


def test_a_manual_reset_of_a_vector_env_loses_no_transition():
    envs = cartpoles(1)
    buffer, n_real = ReplayBuffer.for_env(envs, 1000), 0
    for n_steps in range(1, 20):  # one of these runs stops just as an episode ends
        n_real += sum(step[2][0] for step in play(envs, buffer, n_steps))
        buffer.end_episode()
    assert len(buffer) == n_real


def test_same_step_mode_needs_the_final_observations():
    envs = cartpoles(2, AutoresetMode.SAME_STEP)
    buffer, (obs, _) = ReplayBuffer.for_env(envs, 1000), envs.reset(seed=0)
    for actions in np.arange(400).reshape(200, 2) // 2 % 2:
        following, rewards, terminated, truncated, info = envs.step(actions)
        next_obs = following.copy()
        for env in np.flatnonzero(terminated | truncated):
            next_obs[env] = info["final_obs"][env]
        buffer.add(obs, actions, rewards, next_obs, terminated, truncated)
        obs = following
    assert len(buffer) == 400
    with pytest.raises(ValueError, match="final_obs"):
        play(envs, ReplayBuffer.for_env(envs, 1000), 600)
    with pytest.raises(ValueError, match="final_obs"):
        play(envs, ReplayBuffer(1000, 4, n_envs=2), 600)


def test_envs_that_rest_in_their_first_state_have_not_lost_their_final_observations():
    buffer, zeros = ReplayBuffer(1000, (), n_envs=2, autoreset_mode="SameStep"), np.zeros((300, 2))
    buffer.extend(zeros, zeros, zeros, zeros, zeros, zeros + np.arange(300)[:, None] % 2)
    assert len(buffer) == 600


def test_end_episode_counts_the_episodes_that_were_open():
    buffer = ReplayBuffer(10, (), n_envs=4, autoreset_mode=AutoresetMode.DISABLED)
    assert (buffer.autoreset_mode, buffer.end_episode()) == ("Disabled", 0)
    buffer.add([0] * 4, [0] * 4, [0] * 4, [1] * 4, [1, 0, 0, 0], [0] * 4)
    assert [buffer.end_episode([0, 1, 1]), buffer.end_episode(), buffer.end_episode()] == [1, 2, 0]


def test_end_episode_cancels_the_reset_step_of_its_envs():
    buffer = ReplayBuffer(10, (), n_envs=2, autoreset_mode="NextStep")
    buffer.add([0, 0], [0, 0], [1, 2], [1, 1], [1, 1], [0, 0])
    buffer.end_episode(1)
    buffer.add([1, 5], [0, 0], [0, 3], [0, 6], [0, 0], [0, 0])
    assert everything(buffer).rewards.tolist() == [1, 2, 3]


def by_add(buffer, steps):
    for step in steps:
        buffer.add(*step)


def by_extend(buffer, steps):
    buffer.extend(*zip(*steps, strict=True))


def by_add_from(buffer, steps):
    columns = [np.concatenate(column) for column in zip(*steps, strict=True)]
    buffer.add_from(np.arange(len(columns[0])) % buffer.n_envs, *columns)


FEEDS = pytest.mark.parametrize("feed", [by_add, by_extend, by_add_from])


@FEEDS
@pytest.mark.parametrize(
    ("obs", "ends", "message"), [(1, 1, "ends an episode"), (7, 0, "does not start from the final")]
)
def test_a_row_that_cannot_be_a_reset_step_is_refused_before_anything_is_stored(
    feed, obs, ends, message
):
    buffer = ReplayBuffer(10, (), n_envs=2, autoreset_mode="NextStep")
    first = [0, 0], [0, 0], [1, 2], [1, 1], [0, 0], [0, 1]
    second = [1, obs], [0, 0], [3, 4], [2, 2], [0, ends], [0, 0]
    with pytest.raises(ValueError, match=f"should only reset env 1, but it {message}"):
        feed(buffer, [first, second])
    assert len(buffer) == (2 if feed is by_add else 0)
    if not buffer:
        feed(buffer, [first])
    buffer.end_episode(1)
    feed(buffer, [second])
    assert everything(buffer).rewards.tolist() == [1, 2, 3, 4]


def test_next_step_mode_needs_no_observation_at_termination():
    buffer = ReplayBuffer(10, (), autoreset_mode="NextStep")
    by_add(buffer, [(0, 0, 1, None, True, False), (9, 0, 0, 0, False, False)] * 2)
    assert everything(buffer).rewards.tolist() == [1, 1]


def test_a_reset_step_is_dropped_even_if_the_end_was_overwritten():
    buffer = ReplayBuffer(2, (), n_envs=2, autoreset_mode="NextStep")
    buffer.add_from(0, 0, 0, 1, 1, True, False)
    buffer.add_from([1, 1, 1], [0, 1, 2], [0] * 3, [2, 3, 4], [1, 2, 3], [0] * 3, [0] * 3)
    buffer.add_from(0, 1, 0, 0, 0, False, False)
    assert everything(buffer).rewards.tolist() == [3, 4]


def test_for_env_finds_the_stacks_of_a_vector_env():
    envs = gym.make_vec("CartPole-v1", 2, "sync", wrappers=[lambda e: FrameStackObservation(e, 3)])
    assert ReplayBuffer.for_env(envs, 10).frame_stack == 3


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1"])
def test_a_reset_step_that_was_not_declared_is_never_stored(name, n_envs):
    envs = gym.make_vec(name, n_envs, "sync")
    buffer, declared = (
        ReplayBuffer.for_env(envs, 999, autoreset_mode=m) for m in (None, "NextStep")
    )
    with pytest.raises(ValueError, match="autoreset_mode is None"):
        play(envs, buffer, 600)
    play(envs, declared, len(buffer) // n_envs)
    assert_same(everything(buffer), everything(declared))


@pytest.mark.parametrize("feed", [by_extend, by_add_from])
def test_a_log_with_undeclared_reset_steps_is_refused_whole(feed):
    steps = play(cartpoles(3), ReplayBuffer.for_env(cartpoles(3), 10), 300)
    buffer = ReplayBuffer(1000, 4, n_envs=3)
    with pytest.raises(ValueError, match="autoreset_mode is None"):
        feed(buffer, steps)
    assert len(buffer) == 0
    feed(buffer, steps[:5])
    assert len(buffer) == 15


@pytest.mark.parametrize("changing", ["x", "y"])
def test_the_checks_compare_every_key_of_a_dict(changing):
    def obs(t):
        return {"x": [0, 0], "y": [0, 0]} | {changing: [t, t]}

    buffer, zeros = ReplayBuffer(10, {"x": (), "y": ()}, n_envs=2), [0, 0]
    buffer.add(obs(0), zeros, zeros, obs(1), [0, 1], zeros)
    with pytest.raises(ValueError, match="the row after env 1's first episode"):
        buffer.add(obs(1), zeros, zeros, obs(0), zeros, zeros)
    buffer.add(obs(0), zeros, zeros, obs(1), zeros, zeros)


@FEEDS
def test_lost_final_observations_are_refused_at_the_32nd_until_the_buffer_is_cleared(feed):
    buffer = ReplayBuffer(1000, (), n_envs=2, autoreset_mode="SameStep")
    steps = [([t, t], [0, 0], [1, 1], [t + 1, t + 1], [0, 0], [0, 1]) for t in range(33)]
    feed(buffer, steps[:32])
    for _ in range(2):
        with pytest.raises(ValueError, match="final_obs"):
            feed(buffer, steps[32:])
    assert len(buffer) == 64
    buffer.clear()
    feed(buffer, steps[1:])


def test_a_lone_env_may_carry_on_where_its_episode_ended():
    buffer, steps = ReplayBuffer(1000, ()), np.arange(200)
    buffer.extend(steps, steps, 0 * steps, steps + 1, 0 * steps, steps % 2)
    assert len(buffer.sample(5).obs) == 5


def test_observations_are_copied_out_of_an_array_that_the_env_reuses():
    buffer, shared = ReplayBuffer(10, 1, n_steps=2, gamma=1), np.zeros(1, np.float32)
    for _ in range(4):
        obs = shared.copy()
        shared += 1
        buffer.add(obs, 0, 1, shared, False, False)
    assert everything(buffer).next_obs.ravel().tolist() == [2, 3, 4, 4]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_observation_that_the_env_overwrote_is_refused(dtype):
    buffer, shared = ReplayBuffer(10, 1), np.zeros(1, dtype)

    def loop(change):
        for _ in range(5):
            shared[0] += change
            buffer.add(shared, 0, 1, shared[:], False, False)

    loop(change=0)
    for _ in range(2):
        with pytest.raises(ValueError, match="overwrites its observation"):
            loop(change=1)
        assert len(buffer) == 7
    buffer.add(shared.copy(), 0, 1, shared, False, False)


def test_a_constant_goal_may_be_one_array_in_shuffled_transitions():
    buffer, goal = ReplayBuffer(10, {"x": (), "goal": 2}), np.ones(2, np.float32)
    for x in range(0, 20, 2):
        buffer.add({"x": x, "goal": goal}, 0, 0, {"x": x + 1, "goal": goal}, False, False)
    assert len(buffer) == 10


@pytest.mark.parametrize("name", ["Taxi-v4", "Pendulum-v1"])
def test_for_env_takes_shapes_and_dtypes_from_the_spaces(name):
    env, buffer = gym.make(name), ReplayBuffer.for_env(name, 10)
    obs, actions, *_ = zip(*play(env, buffer, 10), strict=True)
    assert_same(everything(buffer)[:2], (np.array(obs), np.array(actions)))


def test_for_env_with_stacked_dict_observations():
    env = FrameStackObservation(TimeAwareObservation(gym.make("CartPole-v1"), flatten=False), 3)
    buffer = ReplayBuffer.for_env(env, 50)
    steps = play(env, buffer, 50)
    expected = {key: np.array([step[3][key] for step in steps]) for key in env.observation_space}
    assert buffer.frame_stack == 3
    assert_same(everything(buffer).next_obs, expected)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize(
    ("wrappers", "depth"),
    [([], 1), ([STACK], 3), ([STACK, gym.wrappers.FlattenObservation], 1)],
    ids=["plain", "stacked", "flattened"],
)
def test_a_stack_is_seen_inside_a_vector_env(mode, wrappers, depth):
    with closing(gym.make_vec("CartPole-v1", 2, mode, wrappers=wrappers)) as envs:
        assert ReplayBuffer.for_env(envs, 10).frame_stack == depth
        envs.reset()  # Its workers are still alive.


def test_a_stack_that_a_later_wrapper_reshapes_is_stored_whole():
    env = gym.wrappers.FlattenObservation(FrameStackObservation(gym.make("CartPole-v1"), 3))
    assert ReplayBuffer.for_env(env, 5).frame_stack == 1


def test_for_env_refuses_what_is_no_array():
    with pytest.raises(TypeError, match="FlattenObservation"):
        ReplayBuffer.for_env("Blackjack-v1", 10)
    with pytest.raises(TypeError, match="env is 10"):
        ReplayBuffer.for_env(10, "CartPole-v1")


def test_one_env_can_step_alone():
    buffer = ReplayBuffer(10, (), n_envs=2, n_steps=2, gamma=0.5)
    buffer.add_from(1, 10, 0, 1, 11, False, False)
    buffer.add_from([0, 0], [0, 1], [0, 0], [100, 200], [1, 2], [0, 0], [0, 0])
    buffer.add_from(1, 11, 0, 2, None, True, False)
    assert buffer.take([0, 1]).rewards.tolist() == [2, 200]
    buffer.gamma = 0.25
    assert buffer.take([0, 1]).rewards.tolist() == [1.5, 150]
    with pytest.raises(IndexError, match=r"env_index\[1\] is 2"):
        buffer.add_from([0, 2], [0, 1], [0, 0], [0, 0], [1, 2], [0, 0], [0, 0])
    with pytest.raises(ValueError, match=r"reward has shape \(1,\); expected \(2,\)"):
        buffer.add_from([0, 1], [0, 1], [0, 0], [0], [1, 2], [0, 0], [0, 0])
    assert len(buffer) == 4
