"""A fitted model file and a recording from the first release replay with the same results."""

import gzip
import json

from tests.formats.fixture_files import FORMAT1_DIRECTORY, add_float_tolerance
from tests.support.processes import run_cli


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_recording_replays_through_the_fitted_model():
    result = run_cli(
        "replay", FORMAT1_DIRECTORY / "replay_config.yaml", FORMAT1_DIRECTORY / "recording.jsonl"
    )
    assert result.returncode == 0, result.stderr
    expected_output = gzip.decompress((FORMAT1_DIRECTORY / "replay_expected.jsonl.gz").read_bytes())
    assert parse_json_lines(result.stdout) == add_float_tolerance(parse_json_lines(expected_output))
