"""The options of conftest.py that scale and reseed the property tests."""

import subprocess
import sys
from collections import defaultdict

from tests.support.shared import REPOSITORY_ROOT

PROPERTY_TESTS = """
import pytest
from hypothesis import given, settings, strategies as st

@pytest.mark.parametrize("name", ["first", "second"])
@settings(max_examples=4)
@given(st.integers(0, 2**64))
def test_explicit_settings(name, value):
    print(f"\\nexample {name} {value}")

@given(st.integers(0, 2**64))
def test_default_settings(value):
    print(f"\\nexample default {value}")
"""


def collect_examples(directory, *options):
    """Run PROPERTY_TESTS with `options`, and return the generated values by test."""
    test_path = directory / "test_properties.py"
    test_path.write_text(PROPERTY_TESTS)
    command = [sys.executable, "-m", "pytest", "-s", "-p", "tests.conftest", *options, test_path]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    examples = defaultdict(list)
    for line in process.stdout.splitlines():
        if line.startswith("example "):
            _, name, value = line.split()
            examples[name].append(value)
    return examples


def test_example_factor_scales_every_test_and_example_seed_changes_the_values(tmp_path):
    examples = collect_examples(tmp_path, "--example-factor=3")
    reseeded_examples = collect_examples(tmp_path, "--example-factor=3", "--example-seed=1")
    example_counts = {name: len(values) for name, values in examples.items()}
    assert example_counts == {"first": 12, "second": 12, "default": 300}
    assert reseeded_examples["first"] != examples["first"]
    assert reseeded_examples["default"] != examples["default"]
