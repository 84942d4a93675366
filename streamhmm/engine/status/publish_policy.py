"""The kernel that applies `publish.tolerance` and `publish.at_most_every` to posteriors."""

from streamhmm.common.arrays import FloatArray, Record
from streamhmm.common.jit import internal_kernel
from streamhmm.engine.status.dtypes import TIME_TOLERANCE_SECONDS


@internal_kernel
def apply_publish_policy(
    status: Record,
    last_published: FloatArray,
    posterior: FloatArray,
    interval: float,
    tolerance: float,
    min_interval: float,
) -> bool:
    """Return whether to publish `posterior`, and if so, record it as published.

    `last_published` is empty without a tolerance. A stream's first posterior is always published.
    """
    status.seconds_since_publish += interval
    exceeds_tolerance = len(last_published) == 0
    for state in range(len(last_published)):
        exceeds_tolerance |= abs(posterior[state] - last_published[state]) > tolerance
    has_interval_elapsed = status.seconds_since_publish >= min_interval - TIME_TOLERANCE_SECONDS
    if status.has_published and not (exceeds_tolerance and has_interval_elapsed):
        return False

    status.has_published = True
    status.seconds_since_publish = 0.0
    for state in range(len(last_published)):
        last_published[state] = posterior[state]
    return True
