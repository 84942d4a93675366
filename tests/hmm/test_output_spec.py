"""Validation of the output fields, and conversion of forecast horizons."""

import pytest
from pydantic import ValidationError

from streamhmm.common.errors import FieldError
from streamhmm.hmm.output_spec import OutputSpec


@pytest.mark.parametrize(
    ("fields", "continuous", "expected_spans"),
    [
        ({}, False, {"1": 1}),
        ({}, True, {}),
        ({"every": "30s"}, True, {"1": 30}),
        ({"forecast": []}, False, {}),
        ({"every": "30s", "forecast": [2, "10m", "600s"]}, False, {"2": 2, "10m": 20, "600s": 20}),
        ({"every": "100ms", "forecast": ["300ms", "7d"]}, False, {"300ms": 3, "7d": 6_048_000}),
        ({"every": "30s", "forecast": [2, "45s"]}, True, {"2": 60, "45s": 45}),
        ({"forecast": ["1h30m"]}, True, {"1h30m": 5400}),
    ],
)
def test_horizons_are_keyed_by_notation_and_round_trip_through_json(
    fields, continuous, expected_spans
):
    output_spec = OutputSpec(**fields)
    assert output_spec.resolve_horizons(continuous) == expected_spans
    assert OutputSpec.model_validate_json(output_spec.model_dump_json()) == output_spec


@pytest.mark.parametrize(
    ("fields", "continuous", "message"),
    [
        ({"forecast": ["10m"]}, False, "needs `every`"),
        ({"forecast": ["45s"], "every": 30}, False, "not a multiple"),
        ({"forecast": ["1ms"], "every": "1d"}, False, "not a multiple"),
        ({"forecast": [3]}, True, "write a duration"),
    ],
)
def test_horizon_that_cannot_be_converted_to_the_time_unit_is_rejected(fields, continuous, message):
    with pytest.raises(FieldError, match=message) as error_info:
        OutputSpec(**fields).resolve_horizons(continuous)
    assert error_info.value.key_path == ("forecast",)


@pytest.mark.parametrize("horizon", [0, -1, 1.5, True, None, "soon", "0s", "", 10**13, [1]])
def test_horizon_must_be_a_step_count_or_a_duration(horizon):
    with pytest.raises(ValidationError, match="neither a number of steps"):
        OutputSpec(forecast=[horizon])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"forecast": [1, "1"]}, "appears twice"),
        ({"forecast": list(range(1, 66))}, "at most 64"),
        ({"every": "9ms"}, "at least 10ms"),
        ({"lag": 10_001}, "10000"),
        ({"window": 10_001}, "10000"),
    ],
)
def test_duplicate_and_out_of_range_values_are_rejected(fields, message):
    with pytest.raises(ValidationError, match=message):
        OutputSpec(**fields)
