import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_importing_loads_no_heavy_library():
    program = "import sys, fastrl; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "fastrl.kernels.offline.one_step" in loaded
    heavy = {"torch", "matplotlib", "gymnasium", "scipy.sparse", "tqdm", "joblib", "pandas"}
    assert not heavy & set(loaded)


def test_kernels_give_the_same_bits_without_wide_vectors():
    program = """
import numpy as np, fastrl
agent = fastrl.QLearning("Taxi-v4", seed=0)
agent.learn(steps=50_000)
q, rows = agent.q.copy(), np.arange(500)
batch = rows, rows % 6, rows, 499 - rows, 0 * rows
fastrl.expected_sarsa_update(q, *batch, alpha=1, gamma=1, epsilon=0.5)
print(q.tobytes().hex())
"""
    generic = {"NUMBA_CPU_NAME": "generic"}
    here, anywhere = (
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | variables)
        for variables in ({}, generic)
    )
    assert here == anywhere


def test_the_demo():
    output = subprocess.check_output([sys.executable, ROOT / "examples/demo.py"], text=True)
    assert re.findall(r"value +(\d\.\d+)", output) == ["6.327464", "6.327464"]
    assert "steps per second" in output
    assert "QLearning: return -13" in output
    assert "Sarsa: return -17" in output
