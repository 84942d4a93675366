"""The intervals between training steps, when timestamps are coarse, wrong or far apart."""

import numpy as np

from streamhmm.common.arrays import BoolArray, FloatArray

_OUTAGE_GAP_RATIO = 100
_REGULAR_GAP_TOLERANCE = 0.25


def spread_tied_gaps(gaps: FloatArray, is_sequence_start: BoolArray) -> FloatArray:
    """Space the rows that share a timestamp evenly over the resolution of the timestamps."""
    is_group_start = is_sequence_start | (gaps > 0)
    positive_gaps = gaps[~is_sequence_start & (gaps > 0)]
    if is_group_start.all() or not len(positive_gaps):
        return gaps
    starts = np.flatnonzero(is_group_start)
    sizes = np.diff(starts, append=len(gaps))
    has_next = np.append(~is_sequence_start[starts[1:]], False)
    next_gaps = np.where(has_next, np.append(gaps[starts[1:]], 0), np.inf)
    spacings = np.minimum(next_gaps, np.median(positive_gaps)) / sizes
    spread_gaps = spacings.repeat(sizes)
    spread_gaps[starts] = gaps[starts]
    spread_gaps[starts[1:]] -= (spacings * (sizes - 1) * has_next)[:-1]
    return spread_gaps


def compute_outage_threshold(gaps: FloatArray) -> float:
    """Return the length above which a gap is an outage, or a break between sessions."""
    positive_gaps = gaps[gaps > 0]
    return _OUTAGE_GAP_RATIO * float(np.median(positive_gaps)) if len(positive_gaps) else np.inf


def estimate_step_length(gaps: FloatArray) -> float:
    """Return the period if most `gaps` are regular, and otherwise their mean without outages."""
    median = np.median(gaps)
    is_regular = np.abs(gaps - median) < _REGULAR_GAP_TOLERANCE * median
    is_counted = is_regular if is_regular.mean() > 0.5 else gaps <= compute_outage_threshold(gaps)
    return float(gaps[is_counted].mean())
