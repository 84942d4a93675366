"""The Viterbi oracle accepts exactly the optimal paths, including tied ones."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.oracle_cases import SEEDS, TIME_MODES, generate_case
from tests.support.oracles import ViterbiOracle


@settings(max_examples=60)
@given(SEEDS, st.integers(1, 3), st.integers(1, 5), st.sampled_from(TIME_MODES))
def test_viterbi_oracle_agrees_with_enumeration(seed, state_count, step_count, time_mode):
    case = generate_case(seed, state_count, step_count, time_mode)
    oracle = case.build_viterbi_oracle()
    enumeration = case.enumerate_paths()[-1]
    last_step = step_count - 1
    last_states = enumeration.paths[:, -1]
    for path, score in zip(enumeration.paths, enumeration.path_scores, strict=True):
        survivor_score = enumeration.path_scores[last_states == path[-1]].max()
        for is_accepted, best_score in [
            (oracle.is_optimal(path, last_step), 0),
            (oracle.is_survivor(path, last_step), survivor_score),
        ]:
            regret = best_score - score if score > -np.inf else np.inf
            # Very close to the tolerance, rounding may decide either way.
            if regret < enumeration.tie_tolerance / 2:
                assert is_accepted
            elif regret > enumeration.tie_tolerance * 2:
                assert not is_accepted


def build_alternating_oracle(evidence_for_first_state):
    """Only the paths 0, 1, 0 and 1, 0, 1 are possible."""
    log_densities = np.zeros((3, 2))
    log_densities[0, 0] = evidence_for_first_state
    transition = np.array([[0.0, 1.0], [1.0, 0.0]])
    return ViterbiOracle([0.5, 0.5], [transition] * 3, log_densities)


def test_viterbi_oracle_accepts_both_tied_paths_and_rejects_an_impossible_one():
    oracle = build_alternating_oracle(evidence_for_first_state=0)
    assert oracle.is_optimal([0, 1, 0], step=2)
    assert oracle.is_optimal([1, 0, 1], step=2)
    assert not oracle.is_optimal([0, 0, 1], step=2)


def test_viterbi_oracle_rejects_a_slightly_suboptimal_path_and_its_suffix():
    oracle = build_alternating_oracle(evidence_for_first_state=1e-8)
    assert oracle.is_optimal([1, 0], step=2)
    assert not oracle.is_optimal([1, 0, 1], step=2)
    assert not oracle.is_optimal([0, 1], step=2)
    assert oracle.is_survivor([1, 0, 1], step=2)
