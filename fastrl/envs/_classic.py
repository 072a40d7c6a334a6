"""Compiled versions of Gymnasium's classic control tasks."""

from __future__ import annotations

import numpy as np

from .._compiled_env.compiled_env import CompiledEnv
from .._utils import checks as check
from ..kernels.envs import classic
from ._building import amount


def mountain_car(*, goal_velocity: float = 0.0, time_limit: int | None = 200) -> CompiledEnv:
    """Gymnasium's MountainCar-v0, compiled: drive to the top of the right hill, at −1 a step.

    Parameters
    ----------
    goal_velocity : float, default 0.0
        The least velocity at which reaching the top ends the episode.
    time_limit : int or None, default 200
        The number of steps after which an episode is truncated.

    Returns
    -------
    CompiledEnv
        The observation is the position and the velocity. The actions push left, coast and push
        right.

    Examples
    --------
    >>> car = fastrl.envs.mountain_car()
    >>> car.n_actions, car.low.round(2)
    (3, array([-1.2 , -0.07]))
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
    """Gymnasium's CartPole-v1, compiled: keep a pole upright on a cart, at +1 a step.

    Parameters
    ----------
    sutton_barto_reward : bool, default False
        If True, the step that terminates pays −1 and all others pay 0.
    time_limit : int or None, default 500
        The number of steps after which an episode is truncated.

    Returns
    -------
    CompiledEnv
        The observation is the cart's position and velocity, and the pole's angle and angular
        velocity. The actions push left and push right.

    Examples
    --------
    >>> env = fastrl.envs.cart_pole().to_gymnasium()
    >>> observation, info = env.reset(seed=0)
    >>> observation.shape, env.step(1)[1]
    ((4,), 1.0)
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
    """Gymnasium's Acrobot-v1, compiled: swing two links above the bar, at −1 a step.

    Parameters
    ----------
    time_limit : int or None, default 500
        The number of steps after which an episode is truncated.

    Returns
    -------
    CompiledEnv
        The observation is each joint's cosine and sine, and then the two angular velocities. The
        actions apply a torque of −1, 0 and 1.

    Examples
    --------
    >>> env = fastrl.envs.acrobot()
    >>> env.n_actions, len(env.low)
    (3, 6)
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
