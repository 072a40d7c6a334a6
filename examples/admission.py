"""Admission control, with the learner inside a simulator: in Python, in Numba and in C.

Jobs of four prices arrive at random at a few servers. One that is turned away is lost, so it can
pay to keep servers free for dearer jobs. Each learned policy is scored exactly, against `solve`.
"""

import ctypes
import math
import subprocess
import tempfile
import time
from pathlib import Path

import numba
import numpy as np

import fastrl

SERVERS, PRICES = 10, (1.0, 2.0, 4.0, 8.0)
ARRIVAL_RATE, SERVICE_RATE = 1.0, 0.06
GAMMA = 0.95  # per unit of time
N_STATES = (SERVERS + 1) * len(PRICES)  # state = busy servers * 4 + the waiting job's kind


def simulate(agent, rng, steps):
    """Action 1 admits the job. Numba compiles this as it stands."""
    busy = kind = 0
    for _ in range(steps):
        state = busy * len(PRICES) + kind
        action = agent.act(state, valid=(True, busy < SERVERS))
        reward, busy, gap = action * PRICES[kind], busy + action, 0.0
        while True:  # jobs finish until the next one arrives
            rate = ARRIVAL_RATE + busy * SERVICE_RATE
            gap -= math.log1p(-rng.random()) / rate
            if rng.random() * rate < ARRIVAL_RATE:
                break
            busy -= 1
        kind = int(rng.random() * len(PRICES))
        reached, valid = busy * len(PRICES) + kind, (True, busy < SERVERS)
        agent.observe(state, action, reward, reached, False, next_valid=valid, duration=gap)


def built_in_c():
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), Path(folder, "admission.so")
        flags = "-O2", "-shared", "-fPIC", f"-I{fastrl.get_include()}"
        subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
        function = ctypes.CDLL(library).simulate

    def run(agent, rng, steps):
        seed = int(rng.integers(2**31))
        if fault := function(ctypes.c_void_p(agent.address), seed, ctypes.c_int64(steps)):
            raise RuntimeError(f"the simulator stopped with fault {fault}")

    return run


def exact_model():
    """Discounting in continuous time is one more exponential clock, which ends the gap early."""
    clock = ARRIVAL_RATE - math.log(GAMMA)
    finishes = np.arange(SERVERS + 1) * SERVICE_RATE
    finishes /= finishes + clock
    left = np.zeros((SERVERS + 1, SERVERS + 1))
    for busy, later in zip(*np.tril_indices(SERVERS + 1), strict=True):
        left[busy, later] = finishes[later + 1 : busy + 1].prod() * (1 - finishes[later])
    busy, kind = np.divmod(np.arange(N_STATES), len(PRICES))
    after = np.minimum(busy[:, None] + [0, 1], SERVERS)
    P, R = left[after][..., busy] / len(PRICES), np.take(PRICES, kind)[:, None] * [0, 1]
    return fastrl.MDP(P, R, valid=busy[:, None] + [0, 1] <= SERVERS), ARRIVAL_RATE / clock


def new_agent(steps):
    alpha = fastrl.Exponential(0.1, 0.001, steps)
    return fastrl.QLearning(
        n_states=N_STATES, n_actions=2, alpha=alpha, gamma=GAMMA, epsilon=0.3, seed=0
    )


def main():
    mdp, gamma = exact_model()
    best = mdp.start @ fastrl.solve(mdp, gamma=gamma).v

    def share(policy):
        return mdp.start @ fastrl.evaluate_policy(mdp, policy, gamma=gamma).v / best

    print(f"Admitting every job: {share(mdp.valid[:, 1].astype(int)):.2%} of the optimum")
    runs = {"Python": simulate, "Numba": numba.njit(simulate), "C": built_in_c()}
    for name, run in runs.items():
        steps, rng = 500_000 if name == "Python" else 10_000_000, np.random.default_rng(0)
        run(new_agent(1), rng, 1)  # compiles
        agent, began = new_agent(steps), time.perf_counter()
        run(agent, rng, steps)
        rate = steps / (time.perf_counter() - began) / 1e6
        policy = agent.act(range(N_STATES), greedy=True, valid=mdp.valid)
        print(f"{name}: {share(policy):.2%} of the optimum, at {rate:.1f}M steps a second")


if __name__ == "__main__":
    main()
