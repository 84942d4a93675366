from streamhmm.runtime.snapshot_trigger import SnapshotTrigger


def test_each_entry_adds_the_larger_of_its_size_and_cpu_fractions():
    trigger = SnapshotTrigger(max_bytes=1000, max_cpu_seconds=2)
    trigger.record_entries(byte_count=500, cpu_seconds=0.5)
    trigger.record_entries(byte_count=10, cpu_seconds=0.5)
    assert not trigger.is_due
    trigger.record_entries(byte_count=250, cpu_seconds=0)
    assert trigger.is_due


def test_entries_recorded_during_a_snapshot_count_toward_the_next():
    trigger = SnapshotTrigger(max_bytes=1000, max_cpu_seconds=2)
    trigger.request_snapshot()
    covered_cost = trigger.replay_cost
    trigger.record_entries(byte_count=500, cpu_seconds=0)
    trigger.record_snapshot(covered_cost)
    assert trigger.replay_cost == 0.5


def test_request_does_not_lower_the_replay_cost():
    trigger = SnapshotTrigger(max_bytes=1000, max_cpu_seconds=2)
    trigger.record_entries(byte_count=3000, cpu_seconds=0)
    trigger.request_snapshot()
    assert trigger.replay_cost == 3
