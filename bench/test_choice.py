"""Models whose pairs share their rows, beside a hand-written loop and QuantEcon."""

import importlib
from functools import partial

import numba
import numpy as np
import pytest

import fastrl
from fastrl.dropin.quantecon import DiscreteDP

from . import models
from .harness import Contender, Target, rival
from .test_dropins import problem

GAMMA, TOL = 0.98, 1e-6


def howard(reward, shock, gamma, tol):
    """Value iteration with 50 evaluation steps after each sweep, and BLAS for the shock."""
    X, Z, _ = reward.shape
    v, policy = np.zeros((X, Z)), np.zeros((X, Z), np.int64)
    while True:
        ahead, new = gamma * (shock @ v.T), np.empty((X, Z))
        for x in numba.prange(X):
            for z in range(Z):
                best, action = -np.inf, 0
                for k in range(X):
                    value = reward[x, z, k] + ahead[z, k]
                    if value > best:
                        best, action = value, k
                new[x, z], policy[x, z] = best, action
        if np.abs(new - v).max() * gamma / (1 - gamma) < tol:
            return new.ravel()
        v, paid = new, np.empty((X, Z))
        for x in range(X):
            for z in range(Z):
                paid[x, z] = reward[x, z, policy[x, z]]
        for _ in range(50):
            ahead = shock @ v.T
            for x in range(X):
                for z in range(Z):
                    v[x, z] = paid[x, z] + gamma * ahead[z, policy[x, z]]


HOWARD = {"Numba loop": numba.njit(howard), "Numba, parallel": numba.njit(howard, parallel=True)}


@pytest.mark.parametrize(("X", "Z"), [(150, 100), (1000, 7), (50, 300)])
def test_from_choice(race, quick, X, Z):
    X, Z = (12, 5) if quick else (X, Z)
    reward, shock = models.savings(X, Z)

    def run():
        return fastrl.solve(fastrl.MDP.from_choice(reward, shock), gamma=GAMMA, tol=TOL).v

    loops = list(HOWARD.items())[: 1 if quick else None]
    peers = [Contender(name, partial(loop, reward, shock, GAMMA, TOL)) for name, loop in loops]
    workload = f"M5 build and solve savings, {X * Z:,}×{X}"
    race(workload, Contender("fastrl", run), Target(peers, 2), rounds=7, rtol=0, atol=2 * TOL)


def quantecon(call, name="QuantEcon"):
    def build():
        return call(importlib.import_module("quantecon.markov").DiscreteDP)

    return rival(name, "quantecon", build)


def test_savings_as_a_matrix(race, quick):
    X, Z = (30, 20) if quick else (150, 100)
    arguments = models.choice_as_pairs(*models.savings(X, Z), GAMMA)

    def call(kind, k=20):
        return lambda: kind(*arguments).solve("mpi", epsilon=TOL, k=k).v

    peers = [quantecon(call), quantecon(partial(call, k=50), "QuantEcon, k=50")]
    sides = Contender("fastrl", call(DiscreteDP)), Target(peers, 5)
    race(f"M6 DiscreteDP mpi, savings {X * Z:,}×{X}", *sides, rounds=3, rtol=0, atol=TOL)


@pytest.mark.parametrize(
    ("kind", "size", "calls"),
    [
        ("wide", 100_000, 10),
        ("grid", 300, 30),
        ("narrow", 500, 1000),
        ("dense", 1000, 20),
        ("dense", 50, 1000),
    ],
)
def test_bellman_operator(race, quick, kind, size, calls):
    model, name = problem(kind, size, quick)

    def call(kind):
        ddp = kind(*models.as_pairs(model))

        def run():
            v = np.zeros(ddp.num_states)
            for _ in range(2 if quick else calls):
                v = ddp.bellman_operator(v)
            return v

        return run

    sides = Contender("fastrl", call(DiscreteDP)), Target([quantecon(call)], 1)
    race(f"M7 {calls:,} calls of bellman_operator, {name}", *sides, rounds=9, rtol=1e-9, atol=1e-9)
