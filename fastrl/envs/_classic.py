"""Compiled twins of Gymnasium's classic control tasks."""

import numpy as np

from .._compiled_env.compiled_env import CompiledEnv
from .._utils import checks as check
from ..kernels.envs import classic
from ._building import amount


def mountain_car(*, goal_velocity: float = 0.0, time_limit: int | None = 200) -> CompiledEnv:
    """MountainCar-v0: push left, coast or push right, at −1 a step, to the top of the right hill.

    The observation is the position and the velocity.
    """
    goal = amount("goal_velocity", goal_velocity)
    return CompiledEnv(
        classic.reset_mountain_car,
        classic.step_mountain_car,
        state=np.array([0, 0, goal]),
        n_actions=3,
        low=np.array([classic.LEFT_WALL, -classic.TOP_SPEED], np.float32),
        high=np.array([classic.RIGHT_WALL, classic.TOP_SPEED], np.float32),
        time_limit=time_limit,
    )


def cart_pole(*, sutton_barto_reward: bool = False, time_limit: int | None = 500) -> CompiledEnv:
    """CartPole-v1: push left or right to keep a pole upright, at +1 a step.

    The observation is the cart's position and velocity, and the pole's angle and its velocity.
    `sutton_barto_reward` pays −1 for the fall, and 0 before it.
    """
    sparse = check.switch("sutton_barto_reward", sutton_barto_reward)
    high = np.array([2 * classic.TRACK_END, np.inf, 2 * classic.FALLEN_ANGLE, np.inf], np.float32)
    return CompiledEnv(
        classic.reset_cart_pole,
        classic.step_cart_pole,
        state=np.array([0, 0, 0, 0, *((0, -1) if sparse else (1, 1))], float),
        n_actions=2,
        low=-high,
        high=high,
        time_limit=time_limit,
    )


def acrobot(*, time_limit: int | None = 500) -> CompiledEnv:
    """Acrobot-v1: swing two links above the bar with a torque of −1, 0 or 1, at −1 a step.

    The observation is each joint's cosine and sine, and then the two angular velocities.
    """
    high = np.array([1, 1, 1, 1, *classic.TOP_SPIN], np.float32)
    return CompiledEnv(
        classic.reset_acrobot,
        classic.step_acrobot,
        state=np.zeros(8),
        n_actions=3,
        low=-high,
        high=high,
        time_limit=time_limit,
    )
