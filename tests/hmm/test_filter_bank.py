"""Batch filtering of many streams in shared arrays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from streamhmm.hmm.batch_result import SEGMENT
from streamhmm.hmm.filter_bank import FilterBank
from streamhmm.hmm.output_spec import OutputSpec
from tests.support.filter_banks import FIRST_SLOT, create_bank, process_readings
from tests.support.oracle_cases import SEEDS, TIME_MODES, generate_case

ROW_FIELDS = ("steps", "states", "logliks", "posteriors", "forecasts", "smoothed", "smoothed_times")
SEGMENT_FIELDS = [field for field in SEGMENT.names if field != "row"]


def serialize_rows(result):
    """Return the bytes of every output of each row, by name."""
    serialized_rows = []
    for row in range(len(result.steps)):
        runs = slice(result.run_offsets[row], result.run_offsets[row + 1])
        segments = result.get_segments(row)
        assert (segments["row"] == row).all()
        arrays = {field: getattr(result, field)[row] for field in ROW_FIELDS}
        arrays |= {"run_states": result.run_states[runs], "run_lengths": result.run_lengths[runs]}
        arrays |= {f"segment_{field}": segments[field] for field in SEGMENT_FIELDS}
        serialized_rows.append({name: array.tobytes() for name, array in arrays.items()})
    return serialized_rows


@pytest.mark.parametrize("time_mode", TIME_MODES)
@settings(max_examples=25)
@given(SEEDS, st.sampled_from([0, 3, 36]), st.sampled_from([0, 5, 40]))
def test_results_are_independent_of_batching_other_streams_and_restarts(
    time_mode, seed, lag, window
):
    row_count = 240
    case = generate_case(seed, 3, row_count, time_mode)
    rng = np.random.default_rng(seed)
    output_spec = OutputSpec(every=case.every, lag=lag, window=window)
    slots = rng.integers(3, size=row_count)
    gaps = case.gaps + rng.random(row_count)

    def process_rows(bank, rows):
        result = bank.process_batch(slots[rows], case.times[rows], case.x[rows].T, gaps[rows])
        return serialize_rows(result)

    expected = process_rows(FilterBank(case.model, output_spec, capacity=3), np.arange(row_count))
    bank = FilterBank(case.model, output_spec, capacity=50)
    actual_by_row = {}
    rows_by_slot = np.argsort(slots, kind="stable")
    for rows in np.split(rows_by_slot, np.unique(rng.integers(1, row_count, 30))):
        actual_by_row.update(zip(rows, process_rows(bank, rows), strict=True))
        if rng.random() < 0.2:
            saved_arrays = bank.arrays
            bank = FilterBank(case.model, output_spec, capacity=50)
            for name, array in saved_arrays.items():
                bank.arrays[name][:] = array
    assert [actual_by_row[row] for row in range(row_count)] == expected


def test_zeroed_slot_is_a_new_stream():
    bank = create_bank(OutputSpec(lag=40))
    readings = [5, 100, 100, 22, 5] * 20
    expected = serialize_rows(process_readings(bank, readings))
    for array in bank.arrays.values():
        array[0] = 0
    assert serialize_rows(process_readings(bank, readings)) == expected


def test_large_batch_returns_all_runs_and_segments():
    result = process_readings(create_bank(), [5, 100] * 2500)
    expected_run_count = 32 * 5000 - sum(range(32))
    assert result.run_offsets[-1] == expected_run_count
    assert len(result.run_states) == len(result.run_lengths) == expected_run_count
    assert result.segments["first_step"].tolist() == list(range(1, len(result.segments) + 1))
    assert result.segment_offsets[-1] == len(result.segments) >= 4998


def test_strided_arrays_of_other_dtypes_are_accepted():
    bank = create_bank(capacity=2)
    slots = np.array([1, 0] * 3, np.int32)[::2]
    values = np.array([[5, 0, 100, 0, 21, 0]])[:, ::2]
    result = bank.process_batch(slots, np.arange(3), values)
    assert_array_equal(result.posteriors, bank.model.filter([5, 100, 21]))


def test_arrays_of_different_lengths_are_rejected():
    with pytest.raises(ValueError, match="must have the same length, but have 1, 2, 1 and 1"):
        create_bank().process_batch(FIRST_SLOT, np.zeros(2), np.array([[5]]))


def test_later_batch_does_not_modify_an_earlier_result():
    bank = create_bank()
    result = process_readings(bank, [5, 100, 5, 5])
    expected = serialize_rows(result)
    process_readings(bank, [100, 5, 100, 5, 100])
    assert serialize_rows(result) == expected


@pytest.mark.parametrize("rows", [[], [0], [1, 4, 5], [5, 2]])
def test_select_rows_keeps_every_output_except_segments(rows):
    readings = [5, 100, 100, 21, 5, 100]
    result = process_readings(create_bank(OutputSpec(lag=1)), readings)
    without_segments = process_readings(create_bank(OutputSpec(lag=1, segments=False)), readings)
    expected = serialize_rows(without_segments)
    selected = result.select_rows(np.array(rows, np.int64))
    assert serialize_rows(selected) == [expected[row] for row in rows]


def test_smoothed_times_are_those_of_the_lagged_steps():
    result = process_readings(create_bank(OutputSpec(lag=2)), [5] * 40)
    assert_array_equal(result.smoothed_times, [np.nan, np.nan, *range(10, 390, 10)])


def test_get_posteriors_applies_the_temperature():
    bank = create_bank(temperature=500)
    posterior = process_readings(bank, [5, 100]).posteriors[-1]
    assert 0.01 < posterior[0] < 0.5
    assert_array_equal(bank.get_posteriors(FIRST_SLOT), [posterior])


def test_get_history_returns_the_steps_in_the_ring_buffers():
    bank = create_bank(OutputSpec(lag=2, window=4))
    assert bank.get_history(slot=0, max_step_count=6).step_count == 0
    result = process_readings(bank, [5, 5, 21, 100, 100, 5, 100, 21])
    history = bank.get_history(slot=0, max_step_count=6)
    assert history.last_step == 8
    assert history.step_count == 6
    assert history.times.tolist() == [40, 50, 60, 70, 80]
    assert_array_equal(history.posteriors, result.posteriors[-3:])
    assert_array_equal(history.viterbi_path, result.get_viterbi_path(row=7))


def test_long_gap_equals_missing_readings_at_each_period():
    clocked_bank = create_bank(OutputSpec(every=30))
    clocked = process_readings(clocked_bank, [100, np.nan, 22], gaps=[0, 91, 0])
    unclocked = process_readings(create_bank(), [100, np.nan, np.nan, np.nan, 22], gaps=[1e9] * 5)
    assert_allclose(clocked.posteriors, unclocked.posteriors[[0, 3, 4]], atol=1e-14)


def test_negative_nan_and_infinite_gaps_give_valid_posteriors():
    bank = create_bank(transition=None, dwell=[1, 2])
    gaps = [np.nan, -5, np.nan, np.inf, 1e300]
    result = process_readings(bank, [100, np.nan, np.nan, np.nan, np.nan], gaps)
    assert_allclose(result.posteriors, [[0, 1]] * 3 + [[1 / 3, 2 / 3]] * 2, atol=1e-12)


def test_continuous_time_model_requires_gaps():
    with pytest.raises(ValueError, match="needs `gaps`"):
        process_readings(create_bank(transition=None, dwell=[1, 2]), [5])


@pytest.mark.parametrize("time_mode", TIME_MODES)
def test_stream_with_four_states_takes_under_1000_bytes(time_mode):
    case = generate_case(seed=0, state_count=4, step_count=1, time_mode=time_mode)
    arrays = FilterBank.allocate_arrays(case.model, OutputSpec(every=case.every), capacity=1)
    assert sum(array.nbytes for array in arrays.values()) < 1000


def test_layout_depends_on_model_and_stored_outputs_only():
    bank = create_bank()
    assert create_bank(OutputSpec(forecast=[2, 3]), capacity=9).has_same_layout(bank)
    for overrides in ({"lag": 4}, {"window": 9}, {"every": 1}, {"segments": False}):
        assert not create_bank(OutputSpec(**overrides)).has_same_layout(bank)
    assert not create_bank(start=[0.4, 0.6]).has_same_layout(bank)
