"""`hour`: the hour of the day at the step, in a time zone."""

from zoneinfo import ZoneInfo

import numpy as np

from streamhmm.common.arrays import FloatArray, Record
from streamhmm.common.jit import internal_kernel
from streamhmm.common.timezones import add_utc_offsets
from streamhmm.engine.operators.base import OperatorKernels, OperatorSpec, StepContext
from streamhmm.hmm.features import Feature
from streamhmm.inputs.spec import ZoneName

_SECONDS_PER_DAY = 86400
_SECONDS_PER_HOUR = 3600


@internal_kernel
def _process_step(operation: Record, state: None, step: StepContext) -> float:
    """Kernels cannot read the time zone database, so `finalize_values` adds the hour to this."""
    return 0.0


class HourSpec(OperatorSpec):
    key = "hour"
    kernels = OperatorKernels(process_step=_process_step)
    is_per_step = True
    is_measurement = False

    hour: ZoneName

    @property
    def operands(self) -> list[str]:
        return []

    def finalize_values(
        self, values: FloatArray, times: FloatArray, feature: Feature
    ) -> FloatArray:
        local_seconds = add_utc_offsets(times, ZoneInfo(self.hour))
        hours = local_seconds % _SECONDS_PER_DAY / _SECONDS_PER_HOUR
        is_continuous = type(feature) is Feature
        return values + (hours if is_continuous else np.floor(hours))
