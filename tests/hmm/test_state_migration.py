"""Transfer of streams to a filter bank with a different model or different outputs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from streamhmm.hmm.output_spec import OutputSpec
from streamhmm.hmm.step import Segment
from tests.support.filter_banks import FIRST_SLOT, create_bank, process_readings
from tests.support.oracle_cases import SEEDS

REVERSED_STATES = {
    "states": ["run", "idle"],
    "transition": [[0.8, 0.2], [0.1, 0.9]],
    "emissions": {"w": {"type": "gaussian", "mean": [100, 5], "sd": [10, 2]}},
}


def convert_segments(bank, result):
    return [
        Segment(
            state=bank.model.states[segment["state"]],
            first=segment["first_step"],
            last=segment["last_step"],
            forced=segment["forced"],
        )
        for segment in result.segments
    ]


@pytest.mark.parametrize("lag", [2, 36])
def test_beliefs_are_matched_by_state_name(lag):
    old_bank = create_bank(OutputSpec(lag=lag))
    new_bank = create_bank(OutputSpec(lag=lag, window=8), **REVERSED_STATES)
    process_readings(old_bank, [5, 100, 21])
    new_bank.migrate_from(old_bank, FIRST_SLOT)
    expected = process_readings(old_bank, [21] * 50)
    actual = process_readings(new_bank, [21] * 50)
    assert_array_equal(actual.steps, expected.steps)
    assert_allclose(actual.posteriors[:, ::-1], expected.posteriors)
    assert np.isnan(actual.smoothed_times[: lag - 1]).all()
    assert_array_equal(actual.smoothed_times[lag - 1 :], expected.smoothed_times[lag - 1 :])
    assert_allclose(actual.smoothed[lag - 1 :, ::-1], expected.smoothed[lag - 1 :])


def test_stream_restarts_from_start_when_all_states_are_removed():
    old_bank = create_bank()
    new_bank = create_bank(states=["x", "y"], temperature=2)
    process_readings(old_bank, [100, 100])
    new_bank.migrate_from(old_bank, FIRST_SLOT)
    result = process_readings(new_bank, [np.nan])
    assert result.steps.tolist() == [3]
    assert result.posteriors.tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("states", [["resting", "run"], ["off", "on"]], ids=str)
def test_renamed_state_keeps_its_probability(states):
    left_to_right = {"start": [1, 0], "transition": [[0.999, 0.001], [0, 1]]}
    old_bank = create_bank(**left_to_right)
    new_bank = create_bank(states=states, **left_to_right)
    process_readings(old_bank, [5, 5, 21])
    new_bank.migrate_from(old_bank, FIRST_SLOT)
    expected = process_readings(old_bank, [21]).posteriors
    assert_allclose(process_readings(new_bank, [21]).posteriors, expected)


def test_open_segment_continues_as_forced_after_a_model_change():
    old_bank = create_bank()
    new_bank = create_bank(**REVERSED_STATES)
    result = process_readings(old_bank, [5, 5, 100, 100, 100])
    assert convert_segments(old_bank, result) == [Segment("idle", first=1, last=2, forced=False)]
    new_bank.migrate_from(old_bank, FIRST_SLOT)
    result = process_readings(new_bank, [100, 5, 5, 100, 100])
    assert convert_segments(new_bank, result) == [
        Segment("run", first=3, last=6, forced=True),
        Segment("idle", first=7, last=8, forced=False),
    ]
    assert result.segments["start_time"].tolist() == [30, 70]
    assert result.segments["end_time"].tolist() == [60, 80]


@settings(max_examples=60)
@given(SEEDS, st.integers(0, 20), st.integers(1, 6), st.sampled_from([["x", "y"], ["run", "idle"]]))
def test_segments_stay_contiguous_across_any_migration(seed, migration_row, window, new_states):
    readings = np.random.default_rng(seed).choice([5, 21, 100, np.nan], 40).tolist()
    old_bank = create_bank(OutputSpec(window=4))
    new_bank = create_bank(OutputSpec(window=window), states=new_states)
    old_result = process_readings(old_bank, readings[:migration_row])
    new_bank.migrate_from(old_bank, FIRST_SLOT)
    new_result = process_readings(new_bank, [*readings[migration_row:], 5, 100, 5, 5])
    segments = np.concatenate([old_result.segments, new_result.segments])
    assert segments["first_step"].tolist() == [1, *(segments["last_step"][:-1] + 1)]
    assert segments["last_step"][-1] == 42
    assert_array_equal(segments["start_time"], 10 * segments["first_step"])
    assert_array_equal(segments["end_time"], 10 * segments["last_step"])
