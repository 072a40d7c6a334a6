"""A file that is written in mid-episode holds true values, whatever form the kernels keep."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastrl
from fastrl import FileFormatError
from fastrl._td import credit_io

from .helpers import pack, peak_of, reloaded, unpacked
from .mid_episode import NAMES, SAVED_AT, advanced, file_of, make


def each(names):
    marked = [pytest.param(x, marks=[pytest.mark.long] * x.endswith("linear")) for x in names]
    return pytest.mark.parametrize("name", marked)


def learnt(agent):
    return agent.weights if agent.features else agent.q


def finished(agent):
    advanced(agent, SAVED_AT, 120).end_episode()
    return learnt(agent)


def fields_of(agent, folder):
    agent.save(folder / "saved")
    return unpacked(folder / "saved")


def walker(**options):
    """Five steps through the states 0, 1, 2, 0, 1 with the rewards 1 to 5."""
    agent = fastrl.TDPrediction(n_states=3, n_actions=1, alpha=0.25, gamma=0.5, **options)
    for t in range(5):
        agent.observe(t % 3, 0, t + 1, (t + 1) % 3, False)
    return agent


@each(NAMES)
def test_a_file_of_version_1_opens_and_goes_on_alike(name):
    assert unpacked(file_of(name))[0]["content"]["$version"] == 1
    loaded, whole = fastrl.load(file_of(name)), advanced(make(name), 0, SAVED_AT)
    assert_allclose(learnt(loaded), learnt(whole), rtol=0, atol=1e-12)
    assert_allclose(finished(loaded), finished(whole), rtol=0, atol=1e-12)


@each(NAMES)
def test_a_file_holds_the_true_values_and_resumes_to_the_bit(name, tmp_path, monkeypatch):
    monkeypatch.setattr(credit_io, "BLOCK_BYTES", 32)
    agent = advanced(make(name), 0, SAVED_AT)
    assert_array_equal(fields_of(agent, tmp_path)[1]["values.npy"], learnt(agent))
    assert_array_equal(finished(reloaded(agent, tmp_path)), finished(agent))


def test_a_file_holds_the_true_traces(tmp_path):
    arrays = fields_of(walker(lam=0.5), tmp_path)[1]
    assert arrays["episodes/traces/entry.npy"].tolist() == [0, 1, 2]
    expected = 0.25 * np.array([0.25**5 + 0.25**2, 0.25**4 + 0.25, 0.25**3])
    assert_allclose(arrays["episodes/traces/trace.npy"], expected)


def test_a_file_holds_the_returns_so_far(tmp_path):
    arrays = fields_of(walker(n_steps=4), tmp_path)[1]
    assert arrays["episodes/steps/state.npy"].tolist() == [2, 0, 1]
    assert arrays["episodes/steps/base.npy"].tolist() == [3 + 4 / 2 + 5 / 4, 4 + 5 / 2, 5]
    assert arrays["episodes/steps/factor.npy"].tolist() == [1 / 8, 1 / 4, 1 / 2]


@each([x for x in NAMES if x.startswith(("traces", "n_step"))])
@pytest.mark.parametrize("rounding", ["absent", "wrong"])
def test_the_true_values_suffice_to_go_on(name, rounding, tmp_path):
    agent = advanced(make(name), 0, SAVED_AT)
    header, arrays = fields_of(agent, tmp_path)
    if rounding == "absent":
        del header["content"]["episodes"]["rounding"]
    else:
        arrays["episodes/rounding/base.npy"] += 1
    loaded = fastrl.load(pack(tmp_path / "edited", header, arrays))
    assert_array_equal(learnt(loaded), learnt(agent))
    assert_allclose(finished(loaded), finished(agent), rtol=1e-9)


def test_edited_values_are_what_is_loaded(tmp_path):
    header, arrays = fields_of(walker(lam=0.5), tmp_path)
    arrays["values.npy"][:, 0] = 7, 8, 9
    assert fastrl.load(pack(tmp_path / "edited", header, arrays)).v.tolist() == [7, 8, 9]


def test_a_scale_that_the_kernel_would_divide_by_is_checked(tmp_path):
    header, arrays = unpacked(file_of("traces-table"))
    arrays["episodes/scale.npy"][...] = 0
    with pytest.raises(FileFormatError, match="1e-4 to 1e4"):
        fastrl.load(pack(tmp_path / "edited", header, arrays))


def test_a_large_table_with_traces_has_no_second_copy(tmp_path):
    agent = fastrl.TDPrediction(n_states=2_000_000, n_actions=1, lam=0.9)
    for state in range(0, 1_800_000, 100_000):
        agent.observe(state, 0, 1, state + 100_000, False)
    assert peak_of(lambda: agent.save(tmp_path / "agent"))[1] < 0.1 * agent.v.nbytes
