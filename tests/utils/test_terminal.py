import io
import signal
import sys
import threading
import time
from contextlib import suppress

import gymnasium as gym
import pytest

import fastrl
from fastrl._utils.terminal import insistent_interrupt


@pytest.mark.parametrize("make", [str, gym.make], ids=["compiled", "stepped"])
def test_after_ctrl_c_an_agent_carries_on_as_if_never_stopped(make):
    stopped, whole = (fastrl.Sarsa(make("FrozenLake-v1"), seed=0) for _ in range(2))
    whole.learn(steps=0)  # compiles
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        stopped.learn(steps=10**15)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    episodes = len(stopped.history) + len(stopped.learn(steps=1000))
    assert len(whole.learn(steps=stopped.steps)) == episodes
    assert whole.q.tobytes() == stopped.q.tobytes()


def test_a_second_ctrl_c_breaks_out_of_a_step_that_hangs():
    class Hanging(gym.Wrapper):
        presses = 0

        def step(self, action):
            while self.presses < 2:
                self.presses += 1
                signal.raise_signal(signal.SIGINT)
            return self.env.step(action)

    agent = fastrl.QLearning(Hanging(gym.make("Taxi-v4")))
    with pytest.raises(KeyboardInterrupt):
        agent.learn(steps=5)
    assert agent.steps == 0
    agent.learn(steps=5)
    assert agent.steps == 5


def test_a_ctrl_c_that_compilation_swallows_is_repeated():
    with pytest.raises(KeyboardInterrupt), insistent_interrupt(), suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("terminal", "progress", "long", "shown"),
    [
        (True, None, True, True),
        (True, None, False, False),
        (True, False, True, False),
        (False, None, True, False),
        (False, True, False, True),
    ],
)
def test_when_the_bar_shows(monkeypatch, terminal, progress, long, shown):
    agent, screen, now = fastrl.QLearning("Taxi-v4"), io.StringIO(), [0.0]

    def clock():
        now[0] += long
        return now[0]

    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(time, "monotonic", clock)
    agent.learn(steps=2_000_000, progress=progress)
    assert ("2.00M/2.00M" in screen.getvalue()) == ("return" in screen.getvalue()) == shown
    assert shown or not screen.getvalue()
