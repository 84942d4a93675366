"""Segments: the complete runs of one state on the Viterbi path, each emitted once.

When paths tie, rounding selects the survivor, and the segments depend on that selection. So the
property tests read the filter's own survivor paths, have the oracle confirm that each is optimal,
and derive the expected segments from them.
"""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from streamhmm import Filter, Model
from streamhmm.hmm.filter_bank import FilterBank
from streamhmm.hmm.kernels.backpointers import trace_path
from streamhmm.hmm.output_spec import OutputSpec
from streamhmm.hmm.step import Segment
from tests.support import configs
from tests.support.oracle_cases import SEEDS, TIME_MODES, generate_case

DIAGONAL_WEIGHTS = st.sampled_from([0, 3, 30])
TIME_PER_STEP = -1.5
"""Times only label the steps, so any numbers must work."""


class Run(NamedTuple):
    state: int
    first_step: int
    last_step: int

    @classmethod
    def from_segment(cls, segment):
        return cls(*(int(segment[field]) for field in cls._fields))


def split_into_runs(path):
    runs = []
    first_step = 1
    for state, steps in itertools.groupby(path):
        last_step = first_step + len(list(steps)) - 1
        runs.append(Run(state, first_step, last_step))
        first_step = last_step + 1
    return runs


def find_common_runs(paths):
    return set.intersection(*(set(split_into_runs(path)) for path in paths))


def generate_segment_case(
    seed, state_count, step_count, time_mode, diagonal_weight, missing_levels
):
    """Ties are frequent with `missing_levels`, and rare without."""
    case = generate_case(
        seed, state_count, 3 * step_count, time_mode, diagonal_weight=diagonal_weight
    )
    is_kept = missing_levels | ~np.isnan(case.get_feature("level"))
    rows = np.flatnonzero(is_kept)[:step_count]
    return case._replace(
        x=case.x[rows], times=case.times[: len(rows)], log_densities=case.log_densities[rows]
    )


def create_bank(case, window):
    return FilterBank(case.model, OutputSpec(every=case.every, lag=2, window=window), capacity=1)


def process_rows(bank, case, rows):
    slots = np.zeros(len(rows), np.int64)
    return bank.process_batch(slots, TIME_PER_STEP * (rows + 1), case.x[rows].T, case.gaps[rows])


def process_case(case, window):
    return process_rows(create_bank(case, window), case, np.arange(len(case.x)))


def read_survivor_path(bank, state, step):
    """Return the whole path into `state`. The bank's window must be longer than `step`."""
    run_states = np.empty(step, np.int64)
    run_lengths = np.empty(step, np.int64)
    (ring,) = bank.state.backpointers
    run_count = trace_path(ring, step, step, state, run_states, run_lengths)
    return run_states[:run_count].repeat(run_lengths[:run_count]).tolist()


def collect_verified_survivors(case, oracle):
    """Return, for each row, the filter's best path into each possible state."""
    bank = create_bank(case, window=len(case.x) + 1)
    survivors_by_row = []
    previous_survivors = [[]]
    for row in range(len(case.x)):
        process_rows(bank, case, np.array([row]))
        states = oracle.get_possible_states(row)
        survivors = [read_survivor_path(bank, state, step=row + 1) for state in states]
        assert [path[-1] for path in survivors] == states
        for path in survivors:
            # By induction: a survivor is a previous survivor plus an optimal transition.
            assert path[:-1] in previous_survivors
            assert oracle.is_survivor(path[-2:], row)
        survivors_by_row.append(survivors)
        previous_survivors = survivors
    assert all(oracle.is_survivor(path, len(case.x) - 1) for path in previous_survivors)
    return survivors_by_row


@pytest.mark.parametrize("time_mode", TIME_MODES)
@settings(max_examples=80)
@given(
    seed=SEEDS,
    state_count=st.integers(1, 5),
    diagonal_weight=DIAGONAL_WEIGHTS,
    missing_levels=st.booleans(),
)
# In discrete time, this example has two paths with equal scores.
@example(seed=110410997, state_count=2, diagonal_weight=0, missing_levels=False)
def test_segment_is_emitted_as_soon_as_all_survivors_contain_it(
    time_mode, seed, state_count, diagonal_weight, missing_levels
):
    case = generate_segment_case(seed, state_count, 40, time_mode, diagonal_weight, missing_levels)
    expected_rows = {}
    for row, survivors in enumerate(collect_verified_survivors(case, case.build_viterbi_oracle())):
        for run in find_common_runs(survivors):
            if run.last_step <= row:  # a run that includes step `row + 1` may still continue
                expected_rows.setdefault(run, row)

    segments = process_case(case, window=41).segments
    assert {Run.from_segment(segment): segment["row"] for segment in segments} == expected_rows
    assert len(segments) == len(expected_rows)
    assert not segments["forced"].any()


@pytest.mark.parametrize("time_mode", TIME_MODES)
@settings(max_examples=120)
@given(
    seed=SEEDS,
    state_count=st.integers(2, 5),
    diagonal_weight=DIAGONAL_WEIGHTS,
    missing_levels=st.booleans(),
    window=st.integers(1, 9),
)
# In discrete time, these examples have two paths with equal scores.
@example(seed=4, state_count=5, diagonal_weight=3, missing_levels=False, window=4)
@example(seed=4, state_count=5, diagonal_weight=3, missing_levels=False, window=2)
def test_segments_are_contiguous_and_unforced_segments_are_final(
    time_mode, seed, state_count, diagonal_weight, missing_levels, window
):
    case = generate_segment_case(seed, state_count, 60, time_mode, diagonal_weight, missing_levels)
    oracle = case.build_viterbi_oracle()
    survivors_by_row = collect_verified_survivors(case, oracle)
    result = process_case(case, window)

    segments = result.segments
    first_steps = segments["first_step"]
    last_steps = segments["last_step"]
    assert first_steps.tolist() == [1, *(last_steps + 1)][: len(segments)]
    assert (first_steps <= last_steps).all()
    assert (last_steps <= segments["row"]).all()
    assert (np.diff(segments["row"]) >= 0).all()
    assert_array_equal(segments["start_time"], TIME_PER_STEP * first_steps)
    assert_array_equal(segments["end_time"], TIME_PER_STEP * last_steps)
    final_runs = find_common_runs(survivors_by_row[-1])
    for segment in segments[~segments["forced"]]:
        run = Run.from_segment(segment)
        assert run in find_common_runs(survivors_by_row[segment["row"]])
        assert run in final_runs
    for row, survivors in enumerate(survivors_by_row):
        viterbi_window = result.get_viterbi_path(row).tolist()
        (best_path,) = [path for path in survivors if path[-window:] == viterbi_window]
        assert oracle.is_optimal(best_path, row)


def collect_segments(model, x, window):
    steps = Filter(model, window=window).update_many(x)
    return [segment for step in steps for segment in step.segments]


@pytest.mark.parametrize(("window", "run_length"), [(4, 100), (10_000, 70_000)])
def test_run_longer_than_the_window_is_not_forced(window, run_length):
    x = [5] * run_length + [100] * run_length + [5] * 3
    assert collect_segments(Model.from_dict(configs.make_model()), x, window) == [
        Segment("idle", first=1, last=run_length, forced=False),
        Segment("run", first=run_length + 1, last=2 * run_length, forced=False),
    ]


def test_best_path_forces_segments_when_survivors_never_merge():
    model = Model.from_dict(configs.make_model(transition=np.eye(2)))
    x = [5] * 10 + [100] * 10
    assert collect_segments(model, x, window=4) == [Segment("idle", first=1, last=7, forced=True)]
    assert Filter(model, window=4).update_many(x)[-1].viterbi.tolist() == [1] * 4


def test_segments_are_unforced_again_after_survivors_merge():
    emissions = {"w": {"type": "gaussian", "mean": [5, 100], "sd": 10}}
    transition = [[0.9, 0.1], [0.1, 0.9]]
    model = Model.from_dict(configs.make_model(transition=transition, emissions=emissions))
    ambiguous_readings = [51] + [52.4, 52.6] * 10
    x = [5] * 5 + [100] * 5 + ambiguous_readings + [100] + [5] * 5 + [100] * 5 + [5] * 5
    forced_flags = [segment.forced for segment in collect_segments(model, x, window=4)]
    assert forced_flags == [False, True, False, False]


@pytest.mark.parametrize("output_spec", [OutputSpec(segments=False), OutputSpec(window=0)])
def test_segments_can_be_disabled(output_spec):
    bank = FilterBank(Model.from_dict(configs.make_model()), output_spec, capacity=1)
    result = bank.process_batch(np.zeros(4, np.int64), np.zeros(4), np.array([[5.0, 100, 5, 100]]))
    assert len(result.segments) == 0
    assert not result.segment_offsets.any()
