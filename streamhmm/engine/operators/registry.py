"""The operators that `derived` accepts, and the record that describes one derived feature."""

from streamhmm.common.arrays import make_record_dtype
from streamhmm.engine.operators import (
    arithmetic,
    change,
    ewma,
    hour,
    logarithm,
    magnitude,
    maximum,
    moments,
    rate,
    since,
    sinusoid,
    summation,
)
from streamhmm.engine.operators.base import MAX_OPERANDS, OperatorSpec

OPERATORS: list[type[OperatorSpec]] = [
    logarithm.LogSpec,
    magnitude.MagnitudeSpec,
    change.ChangeSpec,
    since.SinceSpec,
    hour.HourSpec,
    moments.MeanSpec,
    moments.SdSpec,
    moments.RmsSpec,
    maximum.MaxSpec,
    summation.SumSpec,
    rate.RateSpec,
    arithmetic.AddSpec,
    arithmetic.SubtractSpec,
    sinusoid.SinSpec,
    sinusoid.CosSpec,
    ewma.EwmaSpec,
]

OPERATION_DTYPE = make_record_dtype(
    operator_index=int,  # in OPERATORS; it is never stored, so the order may change
    state_offset=int,  # in bytes, within a stream's row of operator states
    operand_count=int,
    operand_channels=(int, MAX_OPERANDS),
    is_per_step=bool,  # the result has a value only at steps
    is_measurement=bool,
    depends_on_pace=bool,
    unpaced_reset_bytes=int,  # of the state, which a sample with an unknown time zeroes
    **{name: float for operator in OPERATORS for name in operator.kernels.parameter_names},
)
