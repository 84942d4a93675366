"""The constants that snapshots of the filter state depend on. Changing one needs a migration."""

import numpy as np
import pytest

from streamhmm.common.limits import MAX_STATES, MAX_WINDOW
from streamhmm.hmm.kernels.backpointers import MAX_SELF_TRANSITION_COUNT, SELF_TRANSITION_BASE
from streamhmm.hmm.kernels.fixed_lag import count_blocks


def test_backpointer_encoding_is_unchanged():
    assert SELF_TRANSITION_BASE == 1024
    assert MAX_SELF_TRANSITION_COUNT == 10_000


def test_backpointer_encoding_covers_the_limits():
    assert MAX_STATES <= SELF_TRANSITION_BASE
    assert MAX_WINDOW <= MAX_SELF_TRANSITION_COUNT
    assert np.iinfo(np.uint16).max >= SELF_TRANSITION_BASE + MAX_SELF_TRANSITION_COUNT


@pytest.mark.parametrize(
    ("state_count", "lag", "expected"),
    [(2, 0, 0), (2, 29, 0), (2, 30, 6), (2, 36, 6), (16, 95, 0), (16, 96, 6), (4, 10_000, 100)],
)
def test_smoother_block_count_is_unchanged(state_count, lag, expected):
    assert count_blocks(state_count, lag) == expected
