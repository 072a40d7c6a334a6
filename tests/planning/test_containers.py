"""Models from the containers in which people hold their matrices."""

import numpy as np
import pytest
import scipy.sparse as sp

import fastrl


@pytest.mark.parametrize(
    "hold", [iter, lambda x: map(sp.csr_array, x), lambda x: dict(enumerate(x)).values()]
)
def test_action_matrices_from_an_iterator_or_a_dict(hold):
    mdp = fastrl.MDP.from_action_matrices(hold([np.eye(2)] * 2), hold([np.eye(2), 3 * np.eye(2)]))
    assert fastrl.solve(mdp, gamma=0).q.tolist() == [[1, 3], [1, 3]]


def test_a_list_of_sparse_matrices_is_sent_to_its_constructor():
    with pytest.raises(TypeError, match="from_action_matrices"):
        fastrl.MDP([sp.eye_array(2)] * 2, [0, 1])


def test_the_rewards_of_a_terminal_states_pairs_are_not_read():
    pairs = [1, 0], [0, 0], [[0, 1], [0, 1]], [np.nan, 2]
    assert fastrl.solve(fastrl.MDP.from_pairs(*pairs, terminal=[0, 1]), gamma=1).v[0] == 2
    with pytest.raises(ValueError, match=r"R\[0\] is nan"):
        fastrl.MDP.from_pairs(*pairs)
