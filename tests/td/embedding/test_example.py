import re
import runpy
from pathlib import Path


def test_each_simulator_learns_the_optimal_admission_policy(capsys):
    runpy.run_path(Path(__file__).parents[3] / "examples/admission.py", run_name="__main__")
    shares = dict(re.findall(r"(.+): ([\d.]+)%", capsys.readouterr().out))
    assert float(shares.pop("Admitting every job")) < 95
    assert {name: float(x) > 99 for name, x in shares.items()} == dict.fromkeys(
        ["Python", "Numba", "C"], True
    )
