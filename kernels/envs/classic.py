"""The dynamics of Gymnasium's classic control tasks, written as a user writes a compiled env."""

import math
from typing import Any, TypeAlias

import numpy as np

from ..compiler.jit import Array, inline
from ..numerics.trig import sincos, small_sincos

Floats: TypeAlias = tuple[Any, ...]
Outcome: TypeAlias = tuple[Floats, float, bool]

LEFT_WALL, RIGHT_WALL, TOP_SPEED = -1.2, 0.6, 0.07
TRACK_END, FALLEN_ANGLE = 2.4, 12 * 2 * math.pi / 360
TOP_SPIN = 4 * math.pi, 9 * math.pi
_POLE_MASS, _TOTAL_MASS, _HALF_POLE, _DT, _GRAVITY = 0.1, 1.1, 0.5, 0.02, 9.8
_ACROBOT_DT = 0.2


@inline
def _clip(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)


@inline
def reset_mountain_car(state: Array, rng: np.random.Generator) -> Floats:
    """The state is the position, the velocity, and the velocity that the goal asks for."""
    state[0], state[1] = rng.uniform(-0.6, -0.4), 0
    return np.float32(state[0]), np.float32(0)


@inline
def step_mountain_car(state: Array, action: int, rng: np.random.Generator) -> Outcome:
    pull = (action - 1) * 0.001 - math.cos(3 * state[0]) * 0.0025
    velocity = _clip(state[1] + pull, -TOP_SPEED, TOP_SPEED)
    position = _clip(state[0] + velocity, LEFT_WALL, RIGHT_WALL)
    if position == LEFT_WALL and velocity < 0:
        velocity = 0.0
    state[0], state[1] = position, velocity
    arrived = position >= 0.5 and velocity >= state[2]
    return (np.float32(position), np.float32(velocity)), -1.0, arrived


@inline
def _rounded(state: Array) -> Floats:
    return np.float32(state[0]), np.float32(state[1]), np.float32(state[2]), np.float32(state[3])


@inline
def reset_cart_pole(state: Array, rng: np.random.Generator) -> Floats:
    """The state is the observation, then the rewards for standing and for falling."""
    for i in range(4):
        state[i] = rng.uniform(-0.05, 0.05)
    return _rounded(state)


@inline
def step_cart_pole(state: Array, action: int, rng: np.random.Generator) -> Outcome:
    position, velocity, angle, spin = state[0], state[1], state[2], state[3]
    sine, cosine = small_sincos(angle)
    lever = _POLE_MASS * _HALF_POLE / _TOTAL_MASS
    push = (2 * action - 1) * (10 / _TOTAL_MASS) + lever * spin * spin * sine
    inv = 1 / (_HALF_POLE * 4 / 3 - lever * cosine * cosine)
    spin_rate = (_GRAVITY * sine - cosine * push) * inv
    state[0] = position + _DT * velocity
    state[1] = velocity + _DT * (push - lever * cosine * spin_rate)
    state[2] = angle + _DT * spin
    state[3] = spin + _DT * spin_rate
    fallen = abs(state[0]) > TRACK_END or abs(state[2]) > FALLEN_ANGLE
    return _rounded(state), state[5] if fallen else state[4], fallen


@inline
def _observe_acrobot(state: Array) -> Floats:
    """Compute the sines and cosines that the observation and the next step share."""
    state[4], state[5] = sincos(state[0])
    state[6], state[7] = sincos(state[1])
    first = np.float32(state[5]), np.float32(state[4]), np.float32(state[7]), np.float32(state[6])
    return first + (np.float32(state[2]), np.float32(state[3]))  # noqa: RUF005 (Numba)


@inline
def reset_acrobot(state: Array, rng: np.random.Generator) -> Floats:
    """The state is two angles, their velocities, and each angle's sine and cosine."""
    for i in range(4):
        state[i] = np.float32(rng.uniform(-0.1, 0.1))
    return _observe_acrobot(state)


@inline
def _accelerations(first: Floats, second: Floats, spins: Floats, torque: float) -> Floats:
    """Angular accelerations of two unit links, given each joint's sine and cosine."""
    (sin1, cos1), (sin2, cos2), (spin1, spin2) = first, second, spins
    inertia, coupling = 3.5 + cos2, 1.25 + 0.5 * cos2
    outer_weight = 0.5 * _GRAVITY * (sin1 * cos2 + cos1 * sin2)
    load1 = 1.5 * _GRAVITY * sin1 + outer_weight - sin2 * spin2 * (0.5 * spin2 + spin1)
    load2 = torque - 0.5 * sin2 * spin1 * spin1 - outer_weight
    inv = 1 / (1.25 * inertia - coupling * coupling)
    return -(coupling * load2 + 1.25 * load1) * inv, (inertia * load2 + coupling * load1) * inv


@inline
def _derivative(state: Array, along: Floats, time: float, torque: float) -> Floats:
    """The derivative at state + time · along."""
    spins = state[2] + time * along[2], state[3] + time * along[3]
    first, second = sincos(state[0] + time * along[0]), sincos(state[1] + time * along[1])
    return spins + _accelerations(first, second, spins, torque)


@inline
def step_acrobot(state: Array, action: int, rng: np.random.Generator) -> Outcome:
    torque, spins = action - 1.0, (state[2], state[3])
    k1 = spins + _accelerations((state[4], state[5]), (state[6], state[7]), spins, torque)
    k2 = _derivative(state, k1, _ACROBOT_DT / 2, torque)
    k3 = _derivative(state, k2, _ACROBOT_DT / 2, torque)
    k4 = _derivative(state, k3, _ACROBOT_DT, torque)
    for i in range(4):  # fourth-order Runge-Kutta
        state[i] += _ACROBOT_DT / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i])
    for i in range(2):
        state[i] -= 2 * math.pi * np.rint(state[i] * (0.5 / math.pi))
        state[2 + i] = _clip(state[2 + i], -TOP_SPIN[i], TOP_SPIN[i])
    observation = _observe_acrobot(state)
    raised = state[4] * state[6] - state[5] * state[7] - state[5] > 1
    return observation, 0.0 if raised else -1.0, raised
