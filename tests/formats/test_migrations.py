"""Data that another version stored is either migrated as declared, or refused."""

import json

import msgspec
import numpy as np
import pytest
from numpy.lib.recfunctions import repack_fields

from streamhmm.cluster import entries as cluster_entries
from streamhmm.common.errors import UserError
from streamhmm.daemon.state_directory import StateDirectory
from streamhmm.engine.engine import Engine
from streamhmm.engine.snapshot import capture_engine, capture_full_snapshot, restore_engine
from streamhmm.engine.spec.pipeline import EngineSpec, PipelineSpec
from streamhmm.engine.storage import migrations
from streamhmm.engine.storage.layout import split_columns
from streamhmm.engine.storage.specs import dump_spec, load_spec
from streamhmm.engine.storage.version import FORMAT_VERSION, StoredFormatError
from streamhmm.inputs.message import Message
from tests.support.configs import make_config

SPEC = EngineSpec.model_validate(make_config(alerts={"running": {"state": "run", "for": "2s"}}))


@pytest.fixture
def engine():
    engine = Engine(SPEC)
    engine.process([Message(2e9 + index, f"in/s{index % 2}", b"99") for index in range(7)])
    return engine


def get_columns(engine):
    pipeline = engine.pipelines["m"]
    slot_count = len(pipeline.stream_table.names)
    arrays = {name: array[:slot_count] for name, array in pipeline.slot_arrays.items()}
    return {name: column.tolist() for name, column in split_columns(arrays).items()}


def capture_with_arrays(engine, **changed_arrays):
    """Capture the snapshot of a version with other arrays. A value of None omits the array."""
    pipeline = engine.pipelines["m"]
    current_arrays = pipeline.slot_arrays
    arrays = current_arrays | changed_arrays
    pipeline.slot_arrays = {name: array for name, array in arrays.items() if array is not None}
    snapshot = capture_full_snapshot(engine)
    pipeline.slot_arrays = current_arrays
    return snapshot


def restore_snapshot(snapshot):
    return restore_engine(snapshot.header, snapshot.blocks.get)


def get_statuses(engine):
    return engine.pipelines["m"].slot_arrays["statuses"]


def build_record_array(columns):
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


def get_status_columns(engine):
    statuses = get_statuses(engine)
    return {field: statuses[field] for field in statuses.dtype.names}


def capture_with_renamed_field(engine, current_name, stored_name):
    columns = get_status_columns(engine)
    columns[stored_name] = columns.pop(current_name)
    return capture_with_arrays(engine, statuses=build_record_array(columns))


def capture_without_field(engine, field):
    columns = get_status_columns(engine)
    del columns[field]
    return capture_with_arrays(engine, statuses=build_record_array(columns))


def test_reordered_fields_are_read_by_name(engine):
    columns = dict(reversed(get_status_columns(engine).items()))
    snapshot = capture_with_arrays(engine, statuses=build_record_array(columns))
    restored_engine = restore_snapshot(snapshot)
    assert get_columns(restored_engine) == get_columns(engine)
    assert capture_engine(restored_engine).blocks, "blocks in the old layout must be rewritten"


def test_other_padding_and_byte_order_are_converted(engine):
    statuses = repack_fields(get_statuses(engine))
    snapshot = capture_with_arrays(engine, statuses=statuses.astype(statuses.dtype.newbyteorder()))
    assert get_columns(restore_snapshot(snapshot)) == get_columns(engine)


def test_undeclared_rename_is_refused_even_if_the_field_has_an_initial_value(engine, monkeypatch):
    monkeypatch.setitem(migrations.ADDED_COLUMNS, "statuses.step", 0)
    with pytest.raises(StoredFormatError, match=r"pipeline m: .* statuses\.old_step is unknown"):
        restore_snapshot(capture_with_renamed_field(engine, "step", "old_step"))


def test_declared_rename_keeps_the_values(engine, monkeypatch):
    def rename_step(columns, spec):
        assert spec["model"]["states"] == ["idle", "run"]
        columns["statuses.step"] = columns.pop("statuses.old_step")
        return columns

    snapshot = capture_with_renamed_field(engine, "step", "old_step")
    monkeypatch.setitem(migrations.MIGRATION_STEPS, FORMAT_VERSION, rename_step)
    monkeypatch.setattr(migrations, "FORMAT_VERSION", FORMAT_VERSION + 1)
    assert get_columns(restore_snapshot(snapshot)) == get_columns(engine)


def test_undeclared_added_field_is_refused(engine):
    with pytest.raises(StoredFormatError, match=r"statuses\.step is not stored"):
        restore_snapshot(capture_without_field(engine, "step"))


def test_declared_added_field_gets_its_initial_value(engine, monkeypatch):
    monkeypatch.setitem(migrations.ADDED_COLUMNS, "statuses.step", 42)
    restored_engine = restore_snapshot(capture_without_field(engine, "step"))
    assert get_columns(restored_engine) == get_columns(engine) | {"statuses.step": [42, 42]}


def test_free_slot_does_not_get_the_initial_value(engine, monkeypatch):
    monkeypatch.setitem(migrations.ADDED_COLUMNS, "statuses.step", 42)
    engine.pipelines["m"].stream_table.remove_streams(np.array([0]))
    restored_engine = restore_snapshot(capture_without_field(engine, "step"))
    assert get_columns(restored_engine)["statuses.step"] == [0, 42]


def test_added_array_is_declared_with_one_pattern(engine, monkeypatch):
    snapshot = capture_with_arrays(engine, statuses=None)
    with pytest.raises(StoredFormatError, match="no declared initial value"):
        restore_snapshot(snapshot)
    monkeypatch.setitem(migrations.ADDED_COLUMNS, "statuses.*", 1)
    assert get_columns(restore_snapshot(snapshot))["statuses.step"] == [1, 1]


def test_undeclared_dropped_array_is_refused(engine):
    with pytest.raises(StoredFormatError, match="obsolete is unknown"):
        restore_snapshot(capture_with_arrays(engine, obsolete=np.ones(2)))


def test_changed_type_of_the_same_size_is_refused(engine):
    columns = get_status_columns(engine)
    columns["step"] = columns["step"].astype(np.float64)
    with pytest.raises(StoredFormatError, match=r"step has type float64 .* expects int64"):
        restore_snapshot(capture_with_arrays(engine, statuses=build_record_array(columns)))


def test_changed_shape_of_the_same_size_is_refused(engine):
    beliefs = engine.pipelines["m"].slot_arrays["beliefs"]
    with pytest.raises(StoredFormatError, match=r"beliefs .* shape \(2, 6\), .* \(6, 2\)"):
        restore_snapshot(capture_with_arrays(engine, beliefs=beliefs.swapaxes(1, 2)))


def test_snapshot_in_a_newer_format_is_refused(engine):
    snapshot = capture_full_snapshot(engine)
    snapshot.header.pipelines["m"].layout.format_version += 1
    with pytest.raises(StoredFormatError, match="written by a newer streamhmm"):
        restore_snapshot(snapshot)


def test_declared_spec_key_is_inserted_only_where_it_is_missing(monkeypatch):
    monkeypatch.setitem(migrations.ADDED_SPEC_KEYS, "pipelines.*.inputs.*.zone", "Asia/Tokyo")
    assert load_spec(EngineSpec, dump_spec(SPEC)) == SPEC
    document = json.loads(dump_spec(SPEC))
    pipeline_document = document["pipelines"]["m"]
    del pipeline_document["inputs"][0]["zone"]
    pipeline_spec = load_spec(PipelineSpec, json.dumps(pipeline_document))
    assert pipeline_spec.inputs[0].zone == "Asia/Tokyo"
    assert load_spec(EngineSpec, json.dumps(document)).pipelines["m"] == pipeline_spec


def test_unknown_spec_key_is_refused():
    document = json.loads(dump_spec(SPEC))
    document["pipelines"]["m"]["obsolete"] = 1
    with pytest.raises(StoredFormatError, match=r"pipelines\.m\.obsolete"):
        load_spec(EngineSpec, json.dumps(document))


def test_journal_entry_with_an_unknown_field_is_refused_but_not_called_corrupt(tmp_path):
    entry = {"type": "connected", "now": 2e9, "resumed": True, "obsolete": 1}
    with StateDirectory(tmp_path) as directory:
        directory.open_for_writing().journal.append(1, msgspec.msgpack.encode(entry), 0)
        with pytest.raises(UserError, match=r"unsupported state format: .* field `obsolete`"):
            directory.recover(lambda offset, result: None)


def test_cluster_entry_in_a_newer_format_is_reported_by_its_version():
    entry = {"type": "configured", "spec": "{}", "feeds": {}, "format": 99, "new_field": 1}
    with pytest.raises(StoredFormatError, match=r"newer streamhmm \(format 99"):
        cluster_entries.decode_entry(msgspec.msgpack.encode(entry))
