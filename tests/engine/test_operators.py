"""The contract that every registered operator meets, and the registration of a new one."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from streamhmm.engine.operators.registry import OPERATORS
from streamhmm.engine.snapshot import capture_full_snapshot, dump_spec, restore_engine
from streamhmm.engine.spec.pipeline import EngineSpec
from tests.support.configs import make_config, make_model
from tests.support.engines import EngineHarness, parse_engine_spec
from tests.support.shared import REPOSITORY_ROOT

# An operator that is not listed here is tested with its key set to the signal `x`.
SPECIAL_OPTIONS = {
    "magnitude": {"magnitude": ["x", "y"]},
    "hour": {"hour": "Europe/Berlin"},
    "rate": {"rate": "counter"},
    "add": {"add": ["x", "y"]},
    "subtract": {"subtract": ["x", "y"]},
    "sin": {"sin": "x", "period": 360},
    "cos": {"cos": "x", "period": 360},
    "ewma": {"ewma": "x", "span": "20s"},
}
SAMPLE_SECONDS = range(1, 60, 3)
INTERRUPTION_SECOND = 25
"""Within a tick, so that aggregates are incomplete."""


@pytest.fixture(params=OPERATORS, ids=lambda operator: operator.key)
def options(request):
    return SPECIAL_OPTIONS.get(request.param.key, {request.param.key: "x"})


def make_derived_config(derived):
    """Return a clocked pipeline whose features are the signal `y` and the `derived` ones."""
    emission = make_model()["emissions"]["w"]
    model = make_model(emissions=dict.fromkeys(["y", *derived], emission))
    return make_config(model=model, derived=derived, every=10)


def compute_feature_values(options, interrupt=None, other_stream=None):
    """Return the derived values of stream `a`. `interrupt` is called once with the harness."""
    harness = EngineHarness(make_derived_config({"w": options})).enable_explanations()
    for second in SAMPLE_SECONDS:
        payload = {"x": max(second * 7 % 11 - 3, 0), "y": 1, "counter": second**2 % 1000}
        harness.send_message(second, payload)
        if other_stream:
            harness.send_message(second, {"x": second, "y": 2, "counter": 5}, f"in/{other_stream}")
        if interrupt and second == INTERRUPTION_SECOND:
            interrupt(harness)
            harness.enable_explanations()
    return [
        posterior["explain"]["features"]["w"]
        for posterior in harness.advance_to(80).posteriors
        if posterior["stream"] == "a"
    ]


def restart_from_snapshot(harness):
    snapshot = capture_full_snapshot(harness.engine)
    harness.engine = restore_engine(snapshot.header, snapshot.blocks.get)


def test_operator_keys_are_unique_fields():
    assert len({operator.key for operator in OPERATORS}) == len(OPERATORS)
    assert all(operator.key in operator.model_fields for operator in OPERATORS)


def test_spec_round_trips_through_json(options):
    spec = parse_engine_spec(make_derived_config({"w": options}))
    assert EngineSpec.model_validate_json(dump_spec(spec)) == spec


def test_streams_have_independent_state(options):
    expected = compute_feature_values(options)
    assert any(expected)
    assert compute_feature_values(options, other_stream="b") == expected


def test_state_is_restored_from_a_snapshot(options):
    assert compute_feature_values(options, restart_from_snapshot) == compute_feature_values(options)


def test_state_survives_a_reload_that_moves_it(options):
    def insert_derived_feature(harness):
        derived = {"first": {"change": "y"}, "w": options}
        harness.engine.configure(parse_engine_spec(make_derived_config(derived)))

    expected = compute_feature_values(options)
    assert compute_feature_values(options, insert_derived_feature) == expected


def test_state_is_reset_if_a_reload_changes_the_operator():
    harness = EngineHarness(make_derived_config({"w": {"max": "x"}}))
    harness.send_message(1, {"x": 100})
    harness.engine.configure(parse_engine_spec(make_derived_config({"w": {"sum": "x"}})))
    harness.enable_explanations().send_message(2, {"x": 3}).advance_to(10)
    assert harness.get_feature_values() == [3]


def test_timestamps_in_the_state_follow_the_system_clock_back():
    harness = EngineHarness(make_derived_config({"w": {"since": "x"}})).enable_explanations()
    harness.send_message(3601, {"x": 0}).advance_to(3615).advance_to(15).advance_to(20)
    assert harness.get_feature_values() == [9, 19]


NEW_OPERATOR_MODULE = """
import math

import numpy as np
from pydantic import Field

from streamhmm.common.arrays import make_record_dtype
from streamhmm.common.jit import internal_kernel
from streamhmm.common.schema import Name
from streamhmm.engine.operators.base import OperatorKernels, OperatorSpec


@internal_kernel
def _process_sample(operation, state, sample):
    state.recent_values[state.sample_count % 3] = sample.value
    state.sample_count += 1
    return math.nan


@internal_kernel
def _process_step(operation, state, step):
    total = 0.0
    for index in range(3):
        total += state.recent_values[index]
    return operation.gain * total


class RollingSumSpec(OperatorSpec):
    key = "rolling_sum"
    kernels = OperatorKernels(
        process_sample=_process_sample,
        process_step=_process_step,
        state_dtype=make_record_dtype(sample_count=np.int32, recent_values=(np.float32, 3)),
        parameter_names=("gain",),
    )
    is_per_step = True

    rolling_sum: Name
    gain: float = Field(default=1, gt=0)
"""

NEW_OPERATOR_SCRIPT = """
import json

from streamhmm.engine.scheduler.event_loop import run_event_loop
from tests.engine.test_operators import (
    compute_feature_values,
    make_derived_config,
    parse_engine_spec,
    restart_from_snapshot,
)

options = {"rolling_sum": "x", "gain": 2}


def restart_and_reload(harness):
    restart_from_snapshot(harness)
    derived = {"first": {"change": "y"}, "w": options}
    harness.engine.configure(parse_engine_spec(make_derived_config(derived)))


values = compute_feature_values(options, restart_and_reload)
print(json.dumps({"values": values, "is_cached": not run_event_loop.stats.cache_misses}))
"""


def copy_package_with_new_operator(directory):
    package = shutil.copytree(REPOSITORY_ROOT / "streamhmm", directory / "streamhmm")
    (package / "engine/operators/rolling_sum.py").write_text(NEW_OPERATOR_MODULE)
    registry = package / "engine/operators/registry.py"
    list_start = "OPERATORS: list[type[OperatorSpec]] = ["
    import_line = "from streamhmm.engine.operators import rolling_sum"
    new_list_start = f"{import_line}\n{list_start}\n    rolling_sum.RollingSumSpec,"
    registry.write_text(registry.read_text().replace(list_start, new_list_start))


def run_new_operator_script(directory):
    search_path = [str(directory), str(REPOSITORY_ROOT), os.environ.get("PYTHONPATH", "")]
    process = subprocess.run(
        [sys.executable, "-c", NEW_OPERATOR_SCRIPT],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_new_stateful_operator_needs_only_a_module_and_a_registry_entry(tmp_path):
    copy_package_with_new_operator(tmp_path)
    seconds = np.array(SAMPLE_SECONDS)
    samples = np.maximum(seconds * 7 % 11 - 3, 0)
    expected = [2 * samples[seconds < tick][-3:].sum() for tick in range(10, 81, 10)]
    assert run_new_operator_script(tmp_path)["values"] == expected
    assert run_new_operator_script(tmp_path) == {"values": expected, "is_cached": True}
