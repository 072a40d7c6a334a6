"""Planning at γ = 1 beside Storm's sound mode, in which it too guarantees its precision."""

import numpy as np
import pytest
import scipy.sparse as sp

import fastrl

from . import protocols
from .harness import Contender, Target

PRECISION = 1e-6  # Storm's default, relative to the answer


def as_mdp(model, query, goal):
    """Storm's model for fastrl, whose values are Storm's, or for a minimum their negatives."""
    matrix, first = model.transition_matrix, np.array(model.nondeterministic_choice_indices)
    lengths = [len(matrix.get_row(row)) for row in range(matrix.nr_rows)]
    columns, chances = zip(*((entry.column, entry.get_value()) for entry in matrix), strict=True)
    P = sp.csr_array((chances, columns, np.cumsum([0, *lengths])), (first[-1], len(goal)))
    states = np.repeat(np.arange(len(goal)), np.diff(first))
    R = {"Rmax": np.ones(len(states)), "Rmin": -np.ones(len(states)), "Pmax": P @ (1.0 * goal)}
    actions = np.arange(len(states)) - first[states]
    return fastrl.MDP.from_pairs(states, actions, P, R[query], terminal=goal)


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (protocols.voting, 20),
        (protocols.jobs, 14),
        (protocols.backoff, 40),
        (protocols.transfer, 999),
    ],
    ids=["voting", "jobs", "backoff", "transfer"],
)
def test_storm(race, quick, tmp_path, make, size):
    stormpy = pytest.importorskip("stormpy")
    text, query, goal = make(3 if quick else size)
    (tmp_path / "model.prism").write_text(text)
    program = stormpy.parse_prism_program(str(tmp_path / "model.prism"))
    wanted, reached = stormpy.parse_properties(f"{query}=? [F {goal}]; {goal}", program)
    model, sound = stormpy.build_model(program, [wanted]), stormpy.Environment()
    sound.solver().force_soundness = True
    flags = stormpy.model_checking(model, reached).get_truth_values_vector()
    mdp = as_mdp(model, query, np.isin(np.arange(model.nr_states), list(flags)))
    start = model.initial_states[0]

    def storm():
        return stormpy.model_checking(model, wanted, environment=sound).get_value(start)

    tol = PRECISION * storm()
    ours = Contender("fastrl", lambda: abs(fastrl.solve(mdp, gamma=1, tol=tol).v[start]))
    workload = f"M1 {make.__name__}, {model.nr_states:,} states"
    race(workload, ours, Target([Contender("Storm", storm)], 2), rounds=5, atol=2 * tol)
